"""The gamma function, the derivatives of its logarithm, and the beta function."""

import math

import numpy as np

from tape.core.arrays import as_array
from tape.core.errors import ArgumentError
from tape.core.execute import apply
from tape.core.tensor import Tensor, TensorLike
from tape.ops.basic.elementwise import chain, log, log1p, maximum, minimum, rint, sin, where
from tape.ops.math.special.families import (
    from_body,
    from_formula,
    from_scipy,
    polynomial,
    scipy_special,
)
from tape.ops.math.special.normal import LOG_ROOT_TWO_PI

# From here on, Stirling's series with these Bernoulli numbers is exact in float64.
_LARGE = 10
_BERNOULLI = {
    2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6,
    16: -3617 / 510,
}  # fmt: skip
# The positive root of digamma, in two parts, and the Taylor series about it.
_ROOT, _ROOT_RADIUS = (1.4616321449683622, 9.549995429965697e-17), 1 / 64
_ABOUT_ROOT = (
    0.0, 0.9676722454476212, -0.4427631689835921, 0.258499760955651, -0.16394270544240652,
    0.10782405069126237, -0.07219956125645471, 0.04880428816414311, -0.03316112647484736,
    0.022597648232218104,
)  # fmt: skip
_HIGHEST_ORDER = 100  # not much further, the reflection's coefficients overflow


def _scalar_gammaln(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):
        return math.inf


def _scalar_gamma(x: float) -> float:
    try:
        return math.gamma(x)
    except (ValueError, OverflowError):
        return math.nan if x <= -1 else math.copysign(math.inf, x)


def _polygamma(x: Tensor, *, n: int) -> Tensor:
    """The reflection formula leads to a positive number, and the recurrence to a large one."""
    if type(n) is not int or not 0 <= n <= _HIGHEST_ORDER:
        raise ArgumentError(f"polygamma's order must be from 0 to {_HIGHEST_ORDER}, not {n!r}")
    z = where(x < 0, 1.0 - x, x)
    total = _large_polygamma(z + _LARGE, n)
    for k in reversed(range(_LARGE)):
        total = total + _power(1.0 / (z + k if k else z), n + 1)
    result = (-1.0) ** (n + 1) * math.factorial(n) * total
    turn = x - rint(x)
    reflected = (-1.0) ** n * result - _cotangent(turn, n)
    if n:
        return where(x < 0, reflected, result)
    offset = x - _ROOT[0] - _ROOT[1]
    result = where(abs(offset) < _ROOT_RADIUS, polynomial(offset, _ABOUT_ROOT), result)
    return where(x < 0, where(turn == 0, math.nan, reflected), result)


def _large_polygamma(z: Tensor, n: int) -> Tensor:
    """The sum of (z + k) ** -(n + 1) over all k. For n = 0, that stands for -digamma(z)."""
    u = 1.0 / z
    coefficients = [number * math.comb(k + n - 1, n) / k for k, number in _BERNOULLI.items()]
    rest = 0.5 * u + polynomial(u * u, [0, *coefficients])
    return _power(u, n) * (1 / n + rest) if n else rest - log(z)


def _power(x: Tensor, exponent: int) -> Tensor:
    if exponent == 1:
        return x
    half = _power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def _cotangent(turn: Tensor, n: int) -> Tensor:
    """The nth derivative of pi * cot(pi * turn), which is a polynomial in the cotangent."""
    cotangent = sin(math.pi * (0.5 - abs(turn))) / sin(math.pi * turn)  # exactly 0 at a half
    coefficients = np.array([0.0, math.pi])
    for _ in range(n):
        derivative = coefficients[1:] * np.arange(1, len(coefficients))
        coefficients = np.convolve(derivative, [-math.pi, 0, -math.pi])
    return polynomial(cotangent, coefficients.tolist())


def _stirling_remainder(x: Tensor) -> Tensor:
    """gammaln(x) - ((x - 1/2) * log(x) - x + log(2 * pi) / 2), for a large x."""
    u = 1.0 / x
    return u * polynomial(u * u, [b / (k * (k - 1)) for k, b in _BERNOULLI.items()])


def _betaln(a: Tensor, b: Tensor) -> Tensor:
    """Where an argument is large, the leading terms of the gammalns are cancelled by algebra."""
    low, high, total = minimum(a, b), maximum(a, b), a + b
    of_low = gammaln(low)
    shared = _stirling_remainder(high) - _stirling_remainder(total)
    shared = shared - chain(high - 0.5, log1p(low / high))
    one_large = of_low + low * (1.0 - log(total)) + shared
    both_large = LOG_ROOT_TWO_PI - 0.5 * log(low) - low * log1p(high / low)
    both_large = both_large + _stirling_remainder(low) + shared
    neither = of_low + gammaln(high) - gammaln(total)
    otherwise = where(minimum(high, total) >= _LARGE, one_large, neither)
    return where(low >= _LARGE, both_large, otherwise)


def digamma_rise(a: Tensor, b: Tensor) -> Tensor:
    """digamma(a + b) - digamma(a). With `b` factored out of each term, it may be far below `a`."""
    total = a + b
    u, v = 1.0 / (a + _LARGE), 1.0 / (total + _LARGE)
    at_v: Tensor | float = 0.0
    slope: Tensor | float = 0.0  # of the Bernoulli terms, between v**2 and u**2
    for k, number in reversed(_BERNOULLI.items()):
        at_v = at_v * (v * v) + number / k
        slope = slope * (u * u) + at_v
    result = log1p(b * u) + b * v * u * (0.5 + (u + v) * slope)
    for k in reversed(range(_LARGE)):
        result = result + b / (total + k) / (a + k)
    return where(abs(b) < a, result, digamma(total) - digamma(a))


GAMMALN = from_body("GammaLn", "gammaln", _scalar_gammaln)
GAMMA = from_body("Gamma", "gamma", _scalar_gamma)
POLYGAMMA = from_formula("Polygamma", _polygamma)
BETA = from_scipy("Beta", 2, lambda a, b: scipy_special().beta(a, b))
BETALN = from_formula("BetaLn", _betaln)


def gammaln(x: TensorLike, /) -> Tensor:
    """log(abs(gamma(x))), without overflow."""
    return apply(GAMMALN, x)


def gamma(x: TensorLike, /) -> Tensor:
    """The gamma function."""
    return apply(GAMMA, x)


def digamma(x: TensorLike, /) -> Tensor:
    """The derivative of `gammaln`."""
    return apply(POLYGAMMA, x, n=0)


def polygamma(n: TensorLike, x: TensorLike) -> Tensor:
    """The nth derivative of `digamma`. An array of orders broadcasts with `x`."""
    orders = as_array(n)
    if orders.dtype.kind not in "iu":
        raise ArgumentError(f"polygamma's order must be an integer, not {orders.dtype}")
    results = {k: apply(POLYGAMMA, x, n=k) for k in np.unique(orders).tolist() or [0]}
    result = next(iter(results.values()))
    if orders.ndim:
        for k, value in results.items():
            result = where(orders == k, value, result)
    return result


def beta(a: TensorLike, b: TensorLike, /) -> Tensor:
    """gamma(a) * gamma(b) / gamma(a + b). It needs SciPy."""
    return apply(BETA, a, b)


def betaln(a: TensorLike, b: TensorLike, /) -> Tensor:
    """gammaln(a) + gammaln(b) - gammaln(a + b), accurate for large arguments."""
    return apply(BETALN, a, b)
