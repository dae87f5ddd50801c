"""`scipy.special`: the functions of `tape.special`, with the methods of SciPy's ufuncs."""

import scipy.special

import tape.special  # noqa: F401  (it fills SCIPY_UFUNCS)
from tape.core.spec import Axes
from tape.core.tensor import Tensor, TensorLike
from tape.ops.interop.originals import Original, fall_through, or_original
from tape.ops.interop.protocols import SCIPY_UFUNCS
from tape.ops.math import softmax as _softmax

__all__ = [*SCIPY_UFUNCS, "log_softmax", "softmax"]

for _name, _function in SCIPY_UFUNCS.items():
    globals()[_name] = Original(getattr(scipy.special, _name), f"scipy.special.{_name}", _function)


@or_original("scipy.special.log_softmax")
def log_softmax(x: TensorLike, axis: Axes = None) -> Tensor:
    """The logarithm of `softmax`, without overflow."""
    return _softmax.log_softmax(x, axis)


@or_original("scipy.special.softmax")
def softmax(x: TensorLike, axis: Axes = None) -> Tensor:
    """exp(x) over its sum, along some axes or all."""
    return _softmax.softmax(x, axis)


__getattr__, __dir__ = fall_through(__name__)
