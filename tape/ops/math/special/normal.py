"""The error function's relatives, and the normal distribution."""

import math

from tape.core.execute import apply
from tape.core.tensor import Tensor, TensorLike
from tape.ops.basic.elementwise import exp, log, log1p, where
from tape.ops.math.special.families import from_body, from_formula, from_scipy, scipy_special

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2

# Below `_TAIL`, the hazard's continued fraction converges within `_TAIL_TERMS` terms.
_TAIL, _TAIL_TERMS = -6.0, 20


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


ERFC = from_body("Erfc", "erfc", math.erfc)
ERFINV = from_scipy("ErfInv", 1, lambda x: scipy_special().erfinv(x))
NDTR = from_body("Ndtr", "ndtr", lambda x: 0.5 * math.erfc(-math.sqrt(0.5) * x))
LOG_NDTR = from_formula("LogNdtr", _log_ndtr)


def erfc(x: TensorLike, /) -> Tensor:
    """1 - erf(x), accurate for large x."""
    return apply(ERFC, x)


def erfinv(x: TensorLike, /) -> Tensor:
    """The inverse of `erf`. It needs SciPy."""
    return apply(ERFINV, x)


def ndtr(x: TensorLike, /) -> Tensor:
    """The distribution function of the standard normal."""
    return apply(NDTR, x)


def log_ndtr(x: TensorLike, /) -> Tensor:
    """log(ndtr(x)), accurate in both tails."""
    return apply(LOG_NDTR, x)
