"""`scipy.special`: the functions of `tape.special`, and SciPy's others."""

from tape import special as _special
from tape.ops.interop.originals import fall_through
from tape.special import *  # noqa: F403

__all__ = [*_special.__all__]

__getattr__, __dir__ = fall_through(__name__)
