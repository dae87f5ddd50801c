"""The modified Bessel functions of the first kind. Derivatives lead to the higher orders."""

import numpy as np

from tape.core.execute import apply
from tape.core.tensor import Tensor, TensorLike
from tape.kernels.runtime.layout import Array
from tape.ops.math.special.families import from_scipy, scipy_special


def _bessel_i(x: Array, *, order: int) -> Array:
    special = scipy_special()
    result = (special.i0, special.i1)[order](x) if order < 2 else special.iv(order, x)
    limit = np.sign(x) ** order * np.inf  # where SciPy gives NaN
    return np.asarray(np.where(np.isinf(x), limit, result))


BESSEL_I = from_scipy("BesselI", 1, _bessel_i)


def i0(x: TensorLike, /) -> Tensor:
    """The modified Bessel function of order 0. It needs SciPy."""
    return apply(BESSEL_I, x, order=0)


def i1(x: TensorLike, /) -> Tensor:
    """The modified Bessel function of order 1. It needs SciPy."""
    return apply(BESSEL_I, x, order=1)
