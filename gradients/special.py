"""Rules of the special functions. Those that could lose digits work in float64."""

import functools
import math
from collections.abc import Callable

from tape.core.errors import GradientError
from tape.core.execute import apply
from tape.core.tensor import Tensor
from tape.gradients.elementwise import by_input, by_output, by_partials
from tape.gradients.registry import ForwardOp, Gradients, built_in
from tape.ops.basic.elementwise import chain, exp, log, log1p, sigmoid_slope, sign, where
from tape.ops.math.special.bessel import BESSEL, BESSEL_I
from tape.ops.math.special.families import double
from tape.ops.math.special.gamma import betaln, digamma, digamma_rise, gammaln, polygamma
from tape.ops.math.special.incomplete import BETAINC, GAMMAINC
from tape.ops.math.special.integrals import ELLIPTIC
from tape.ops.math.special.logarithms import expit, log_ratio
from tape.ops.math.special.normal import density, hazard
from tape.ops.math.special.taylor import Orders, splits

by_input("Erfc", lambda x: -2 / math.sqrt(math.pi) * exp(-(double(x) ** 2)))
by_input("Ndtr", lambda x: density(double(x)))
by_input("LogNdtr", lambda x: hazard(double(x)))
by_input("Logit", lambda p: 1.0 / (p * (1.0 - p)))
by_input("LogExpit", lambda x: expit(-x))
by_input("Entr", lambda x: -1.0 - log(double(x)))
by_input("GammaLn", digamma)
by_output("ErfInv", lambda y: math.sqrt(math.pi) / 2 * exp(y * y))
by_output("ErfcInv", lambda y: -math.sqrt(math.pi) / 2 * exp(y * y))
by_output("Ndtri", lambda y: 1.0 / density(double(y)))
by_input("Expi", lambda x: exp(double(x)) / x)
by_output("LambertW", lambda w: exp(-w) / (1.0 + w))

by_partials("Expit", "all", sigmoid_slope)
by_partials("Gamma", "all", lambda x, y: y * digamma(x))
by_partials("XLogY", "inputs", lambda x, y, _: log(y), lambda x, y, _: chain(x, 1.0 / y))
by_partials(
    "XLog1pY", "inputs", lambda x, y, _: log1p(y), lambda x, y, _: chain(x, 1.0 / (1.0 + y))
)
by_partials(
    "RelEntr",
    "inputs",
    lambda x, y, _: log_ratio(double(x), double(y)) + 1.0,
    lambda x, y, _: chain(-x, 1.0 / y),
)
by_partials(
    "Beta",
    "all",
    lambda a, b, y: -y * digamma_rise(double(a), double(b)),
    lambda a, b, y: -y * digamma_rise(double(b), double(a)),
)
by_partials(
    "BetaLn",
    "inputs",
    lambda a, b, _: -digamma_rise(double(a), double(b)),
    lambda a, b, _: -digamma_rise(double(b), double(a)),
)


@built_in("Polygamma", "inputs")
def polygamma_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    return [chain(grad, polygamma(op.attrs["n"] + 1, op.inputs[0]))]


@built_in(ELLIPTIC, "inputs")
@built_in("Erfcx", "inputs")
def next_derivative_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    """These ops are the nth derivatives of their functions."""
    attrs = {**op.attrs, "n": op.attrs["n"] + 1}
    return [chain(grad, apply(op._plan.op, op.inputs[0], **attrs))]


@built_in("Bessel", "inputs")
def bessel_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    """Half the sum or the difference of the neighbouring orders, and the slope of any scaling."""
    (v, x), kind = map(double, op.inputs), op.attrs["kind"]
    if op.needs_gradient(0):
        problem = f"{kind} has no derivative by its order"
        raise GradientError(problem, "Pass tape.stop_gradient of the order.", op.location)
    below, above = (apply(BESSEL, v + step, x, kind=kind) for step in (-1.0, 1.0))
    slope = (-0.5 if kind[0] == "k" else 0.5) * (
        below - above if kind[0] in "jy" else below + above
    )
    if kind.endswith("e"):
        slope = slope + (1.0 if kind == "kve" else -sign(x)) * apply(BESSEL, v, x, kind=kind)
    return None, chain(grad, slope)


@built_in("BesselI", "inputs")
def bessel_i_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    """The mean of the neighbouring orders, where order -1 is order 1."""
    (x,), order = op.inputs, op.attrs["order"]
    above = apply(BESSEL_I, x, order=order + 1)
    return [chain(grad, 0.5 * (above + apply(BESSEL_I, x, order=order - 1)) if order else above)]


@built_in("GammaInc", "inputs")
def gammainc_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    (a, x), upper, (order,) = map(double, op.inputs), op.attrs["upper"], op.attrs["orders"]

    def of_log_density(orders: Orders) -> Tensor:
        return log(x) - digamma(a) if orders == (1,) else -polygamma(orders[0] - 1, a)

    def by_x() -> Tensor:
        result = chain(_gamma_density(a, x), _bell(of_log_density, (order,)))
        return -result if upper else result

    return _needed(op, grad, lambda: apply(GAMMAINC, a, x, upper=upper, orders=(order + 1,)), by_x)


@built_in("BetaInc", "inputs")
def betainc_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    (a, b, x), (i, j) = map(double, op.inputs), op.attrs["orders"]
    upper = op.attrs.get("upper", False)

    def of_log_density(orders: Orders) -> Tensor:
        n = sum(orders) - 1
        if not n:
            return log(x) + digamma_rise(a, b) if orders[0] else log1p(-x) + digamma_rise(b, a)
        shared = polygamma(n, a + b)
        return shared if all(orders) else shared - polygamma(n, a if orders[0] else b)

    return _needed(
        op,
        grad,
        lambda: apply(BETAINC, a, b, x, orders=(i + 1, j), upper=upper),
        lambda: apply(BETAINC, a, b, x, orders=(i, j + 1), upper=upper),
        lambda: (-1.0) ** upper * chain(_beta_density(a, b, x), _bell(of_log_density, (i, j))),
    )


def _needed(op: ForwardOp, grad: Tensor, *partials: Callable[[], Tensor]) -> Gradients:
    return [chain(grad, f()) if op.needs_gradient(i) else None for i, f in enumerate(partials)]


def _gamma_density(a: Tensor, x: Tensor) -> Tensor:
    """Logarithms keep it in range. At 0 they would lose the derivatives, which a power keeps."""
    rest = -x - gammaln(a)
    inside = where(x == math.inf, 0.0, exp((a - 1.0) * log(x) + rest))
    return where(x == 0, chain(x ** (a - 1.0), exp(rest)), inside)


def _beta_density(a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    rest = -betaln(a, b)
    inside = exp((a - 1.0) * log(x) + (b - 1.0) * log1p(-x) + rest)
    at_ends = chain(x ** (a - 1.0) * (1.0 - x) ** (b - 1.0), exp(rest))
    return where((x == 0) | (x == 1), at_ends, inside)


def _bell(of_log: Callable[[Orders], Tensor], orders: Orders) -> Tensor | float:
    """A derivative of f, over f, from the derivatives of log(f): Leibniz's rule on f * log(f)'."""
    if not any(orders):
        return 1.0
    axis = next(axis for axis, order in enumerate(orders) if order)

    def moved(orders: Orders, step: int) -> Orders:
        return tuple(order + step * (other == axis) for other, order in enumerate(orders))

    lower = moved(orders, -1)
    terms = [
        math.prod(map(math.comb, lower, first)) * of_log(moved(first, 1)) * _bell(of_log, second)
        for first, second in splits(lower)
    ]
    return functools.reduce(Tensor.__add__, terms)
