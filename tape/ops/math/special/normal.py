"""The error function's relatives, and the normal distribution."""

import math

import numpy as np

from tape.core.execute import apply
from tape.core.tensor import Tensor, TensorLike
from tape.kernels.runtime.layout import Array
from tape.ops.basic.elementwise import exp, log, log1p, where
from tape.ops.math.special.families import from_body, from_formula, from_scipy, scipy_special

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2

# Below `_TAIL`, the hazard's continued fraction converges within `_TAIL_TERMS` terms.
_TAIL, _TAIL_TERMS = -6.0, 20
_ERFCX_TERMS = 70  # and that of `erfcx` within these, from 2 on


def density(x: Tensor) -> Tensor:
    """The derivative of `ndtr`."""
    return exp(-0.5 * x * x - LOG_ROOT_TWO_PI)


def hazard(x: Tensor) -> Tensor:
    """The derivative of `log_ndtr`."""
    return where(x < _TAIL, _tail_hazard(-x), density(x) / ndtr(x))


def _tail_hazard(depth: Tensor) -> Tensor:
    """Laplace's continued fraction. Nothing in it or in its derivatives underflows or cancels."""
    result = depth
    for k in range(_TAIL_TERMS, 0, -1):
        result = depth + k / result
    return result


def _log_ndtr(x: Tensor) -> Tensor:
    tail = -0.5 * x * x - LOG_ROOT_TWO_PI - log(_tail_hazard(-x))
    smaller = ndtr(-abs(x))
    return where(x < _TAIL, tail, where(x < 0, log(smaller), log1p(-smaller)))


def _erfcx(x: Array, *, n: int) -> Array:
    """The nth derivative. The recurrence of the derivatives cancels for a large `x`, so there it
    runs backwards, as a continued fraction for the ratio of each to the one before."""
    value = np.asarray(scipy_special().erfcx(x))
    if not n:
        return value
    before, near = value, 2 * x * value - 2 / math.sqrt(math.pi)
    for k in range(1, n):
        before, near = near, 2 * x * near + 2 * k * before
    ratio, far = np.zeros_like(x), value
    for k in range(n + _ERFCX_TERMS, 0, -1):
        ratio = 2 * k / (ratio - 2 * x)
        far = far * ratio if k <= n else far
    return np.where(x < 2, near, far)


ERFC = from_body("Erfc", "erfc", math.erfc)
ERFINV = from_scipy("ErfInv", 1, lambda x: scipy_special().erfinv(x))
ERFCINV = from_scipy("ErfcInv", 1, lambda x: scipy_special().erfcinv(x))
ERFCX = from_scipy("Erfcx", 1, _erfcx)
NDTRI = from_scipy("Ndtri", 1, lambda p: scipy_special().ndtri(p))
NDTR = from_body("Ndtr", "ndtr", lambda x: 0.5 * math.erfc(-math.sqrt(0.5) * x))
LOG_NDTR = from_formula("LogNdtr", _log_ndtr)


def erfc(x: TensorLike, /) -> Tensor:
    """1 - erf(x), accurate for large x."""
    return apply(ERFC, x)


def erfinv(x: TensorLike, /) -> Tensor:
    """The inverse of `erf`. It needs SciPy."""
    return apply(ERFINV, x)


def erfcinv(x: TensorLike, /) -> Tensor:
    """The inverse of `erfc`. It needs SciPy."""
    return apply(ERFCINV, x)


def erfcx(x: TensorLike, /) -> Tensor:
    """exp(x**2) * erfc(x), without overflow. It needs SciPy."""
    return apply(ERFCX, x, n=0)


def ndtri(p: TensorLike, /) -> Tensor:
    """The inverse of `ndtr`. It needs SciPy."""
    return apply(NDTRI, p)


def ndtr(x: TensorLike, /) -> Tensor:
    """The distribution function of the standard normal."""
    return apply(NDTR, x)


def log_ndtr(x: TensorLike, /) -> Tensor:
    """log(ndtr(x)), accurate in both tails."""
    return apply(LOG_NDTR, x)
