"""The regularised incomplete gamma and beta functions, and their derivatives in the parameters.

Those have no closed form, so they are ops too: the attr `orders` says how often each parameter is
differentiated. A tail of either distribution is a leading factor over a continued fraction, which
is evaluated on Taylor series. That gives the derivatives relative to the tail's own value, which
comes from SciPy. Each point takes the nearer tail, where the fraction converges fast.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from tape.core.errors import GradientError
from tape.core.execute import apply
from tape.core.tensor import Tensor, TensorLike
from tape.kernels.runtime.layout import Array
from tape.ops.math.special.families import from_scipy, scipy_special
from tape.ops.math.special.taylor import Orders, Taylor

# From k, x and the parameters to the kth denominator of a fraction, and the numerator after it.
Fraction: TypeAlias = Callable[..., tuple[Taylor, Taylor]]

_DEPTHS = [16 << doubling for doubling in range(13)]
_TOLERANCE = 1e-9  # on the change from half the depth; the error is then near its square
_NEARLY_ZERO = 1e-100  # stands in for a parameter of 0, at which the derivative is a limit


def _lower_gamma_fraction(k: int, x: Array, a: Taylor) -> tuple[Taylor, Taylor]:
    one = a * 0 + 1
    if not k:
        return one, one * -x
    return a + k, one * ((k + 1) // 2 * x) if k % 2 else (a + k // 2) * -x


def _upper_gamma_fraction(k: int, x: Array, a: Taylor) -> tuple[Taylor, Taylor]:
    return a * -1 + x + (2 * k + 1), (a - (k + 1)) * (k + 1)


def _beta_fraction(k: int, x: Array, a: Taylor, b: Taylor) -> tuple[Taylor, Taylor]:
    m = (k + 1) // 2
    if not k:
        return a * 0 + 1, (a + b) * -x
    return a + k, (b - m) * (m * x) if k % 2 else (a + m) * (a + b + m) * -x


def _relative_derivative(
    factor: Taylor, fraction: Fraction, x: Array, parameters: Sequence[Taylor]
) -> Array:
    """The highest derivative of factor / fraction, over its value."""
    result, unsettled = np.full(len(x), np.nan), np.arange(len(x))
    for depth in _DEPTHS:
        lead, *rest = (Taylor(t.terms[..., unsettled]) for t in (factor, *parameters))
        points = x[unsettled]
        divisor, _ = fraction(depth, points, *rest)
        for k in reversed(range(depth)):
            denominator, numerator = fraction(k, points, *rest)
            divisor = denominator + numerator / divisor
        lead, divisor = lead * (1 / lead.value), divisor * (1 / divisor.value)
        estimate = (lead / divisor).highest_derivative()
        scale = (abs(lead) * abs(divisor)).highest_derivative()
        settled = abs(estimate - result[unsettled]) <= _TOLERANCE * scale
        result[unsettled] = estimate
        if not len(unsettled := unsettled[~settled]):
            return result
    values = ", ".join(f"{t.value[unsettled[0]]:g}" for t in parameters)
    raise GradientError(f"an incomplete integral's derivative does not converge at {values}")


def _gammaln(x: Taylor) -> Taylor:
    """Less its value, which cancels in a relative derivative."""
    return x.through([0, *(scipy_special().polygamma(n, x.value) for n in range(sum(x.orders)))])


def _exp(x: Taylor) -> Taylor:
    """Over its value."""
    return x.through([1.0] * (sum(x.orders) + 1))


def _gamma_derivative(orders: Orders, a: Array, x: Array, *, lower: bool) -> Array:
    (p,) = Taylor.variables([a], orders)
    factor = _exp(p * np.log(x) - _gammaln(p + 1))
    if lower:
        return _relative_derivative(factor, _lower_gamma_fraction, x, [p])
    return _relative_derivative(factor * p, _upper_gamma_fraction, x, [p])


def _beta_derivative(orders: Orders, a: Array, b: Array, x: Array, *, lower: bool) -> Array:
    p, q = Taylor.variables([a, b], orders)
    # Each gammaln is taken one further on, away from its pole, and a ratio makes up for that.
    beta = _gammaln(p + 1) + _gammaln(q + 1) - _gammaln(p + q + 1)
    factor = _exp(p * np.log(x) + q * np.log1p(-x) - beta) / (p + q)
    if lower:
        return _relative_derivative(factor * q, _beta_fraction, x, [p, q])
    return _relative_derivative(factor * p, _beta_fraction, 1 - x, [q, p])


def _by_tail(
    derivative: Callable[..., Array], orders: Orders, tail: Array, is_lower: Array, *inputs: Array
) -> Array:
    """The derivative of the lower tail, from the value of the nearer one."""
    result = np.array(tail * 0)  # that is NaN outside the domain, and right at its ends
    for lower in True, False:
        if (chosen := (is_lower == lower) & (tail > 0)).any():
            points = [np.broadcast_to(x, tail.shape)[chosen] for x in inputs]
            relative = derivative(orders, *points, lower=lower)
            result[chosen] = relative * (tail if lower else -tail)[chosen]
    return result


def _off_zero(parameter: Array) -> Array:
    return np.where(parameter == 0, _NEARLY_ZERO, parameter)


def _gammainc(a: Array, x: Array, *, upper: bool, orders: Orders) -> Array:
    special = scipy_special()
    if not any(orders):
        return np.asarray(special.gammaincc(a, x) if upper else special.gammainc(a, x))
    a = _off_zero(a)
    is_lower = x < a + 1
    tail = np.where(is_lower, special.gammainc(a, x), special.gammaincc(a, x))
    result = _by_tail(_gamma_derivative, orders, tail, is_lower, a, x)
    return -result if upper else result


def _betainc(a: Array, b: Array, x: Array, *, orders: Orders, upper: bool = False) -> Array:
    special = scipy_special()
    if not any(orders):
        return np.asarray(special.betaincc(a, b, x) if upper else special.betainc(a, b, x))
    a, b = _off_zero(a), _off_zero(b)
    is_lower = x < 1 / (1 + (b + 1) / (a + 1))
    tail = np.where(is_lower, special.betainc(a, b, x), special.betaincc(a, b, x))
    result = _by_tail(_beta_derivative, orders, tail, is_lower, a, b, x)
    return -result if upper else result


GAMMAINC = from_scipy("GammaInc", 2, _gammainc)
BETAINC = from_scipy("BetaInc", 3, _betainc)


def gammainc(a: TensorLike, x: TensorLike, /) -> Tensor:
    """The distribution function at `x` of the gamma distribution of shape `a`. It needs SciPy."""
    return apply(GAMMAINC, a, x, upper=False, orders=(0,))


def gammaincc(a: TensorLike, x: TensorLike, /) -> Tensor:
    """1 - gammainc(a, x), accurate for large x. It needs SciPy."""
    return apply(GAMMAINC, a, x, upper=True, orders=(0,))


def betainc(a: TensorLike, b: TensorLike, x: TensorLike, /) -> Tensor:
    """The distribution function at `x` of the beta distribution. It needs SciPy."""
    return apply(BETAINC, a, b, x, orders=(0, 0))


def betaincc(a: TensorLike, b: TensorLike, x: TensorLike, /) -> Tensor:
    """1 - betainc(a, b, x), accurate where that is small. It needs SciPy."""
    return apply(BETAINC, a, b, x, orders=(0, 0), upper=True)
