"""Random generators whose methods take tensors and give them."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tape.jit.authors import AUTHORS, Author
from tape.ops.interop.originals import call_original, stands_in


def _with_tensors(kind: type) -> Any:
    members = {
        name: _method(member, f"numpy.random.{kind.__name__}.{name}")
        for name, member in vars(kind).items()
        if callable(member) and not name.startswith("_")
    }
    return type(kind.__name__, (kind,), members | {"__module__": __name__, "__doc__": kind.__doc__})


def _method(original: Callable[..., object], name: str) -> Callable[..., Any]:
    @functools.wraps(original)
    def method(*args: object, **kwargs: object) -> Any:
        # Generators are handed to libraries, which count on getting arrays from them.
        if AUTHORS[sys._getframe(1).f_code.co_filename] is not Author.USER:
            return original(*args, **kwargs)
        return call_original(original, name, args, kwargs)

    return method


Generator = _with_tensors(np.random.Generator)
RandomState = stands_in(np.random.RandomState)(_with_tensors(np.random.RandomState))


@stands_in(np.random.default_rng)
def default_rng(seed: Any = None) -> Any:
    """NumPy's default generator, from a seed."""
    made: np.random.Generator = call_original(np.random.default_rng, "default_rng", [seed], {})
    return made if made is seed else Generator(made.bit_generator)
