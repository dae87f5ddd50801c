"""SciPy for tensors: `from tape.scipy import linalg` in place of `from scipy import linalg`.

A name that has no differentiable version is SciPy's own, and raises if it would lose a gradient.
"""

from tape.ops.basic.extras import scipy_module as _scipy_module
from tape.ops.interop.originals import fall_through as _fall_through

_scipy_module("special", "tape.scipy")  # which says how to install SciPy, if that is missing

__getattr__, __dir__ = _fall_through(__name__)
