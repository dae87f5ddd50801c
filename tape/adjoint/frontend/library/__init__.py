"""The functions of Python, `math` and NumPy that are translated directly. Those that read best as
loops are in `prelude.py`."""

from tape.adjoint.frontend.library import creation as creation, numbers as numbers
from tape.adjoint.frontend.library.iteration import series as series, truth as truth
from tape.adjoint.frontend.library.reductions import depending as depending
from tape.adjoint.frontend.library.registry import (
    find as find,
    invoke as invoke,
    is_pure as is_pure,
    known as known,
    name_of as name_of,
    takes_lists_as_tuples as takes_lists_as_tuples,
)
from tape.adjoint.frontend.library.views import ATTRIBUTES as ATTRIBUTES, method as method
