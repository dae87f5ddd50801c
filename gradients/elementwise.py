"""Rules of the elementwise ops.

Rules are differentiated in turn, so each is written in a form whose own derivative does not cancel.
"""

import math
from collections.abc import Callable

from tape.core.recording import Reads
from tape.core.tensor import Tensor
from tape.gradients.registry import ForwardOp, Gradients, built_in, not_differentiable, other_factor
from tape.ops.basic.casts import astype, conj, imag, widened
from tape.ops.basic.creation import zeros_like
from tape.ops.basic.elementwise import (
    chain,
    copysign,
    cos,
    cosh,
    exp,
    floor_divide,
    hypot,
    isfinite,
    isnan,
    log,
    maximum,
    sigmoid,
    sigmoid_slope,
    sign,
    sin,
    sinh,
    sqrt,
    square,
    tanh,
    tanh_slope,
    where,
)

for _name in (
    *("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual"),
    *("IsNan", "IsInf", "IsFinite", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseInvert"),
    *("BitwiseLeftShift", "BitwiseRightShift"),
):
    not_differentiable(_name)


def times(grad: Tensor, derivative: Tensor) -> Tensor:
    """One link of the chain rule. A complex gradient points uphill, so it meets the conjugate."""
    return chain(grad, conj(derivative) if derivative.dtype.kind == "c" else derivative)


def by_input(name: str, derivative: Callable[[Tensor], Tensor]) -> None:
    """The rule of y = f(x), from f' as a function of x."""
    built_in(name, "inputs")(lambda op, grad: [times(grad, derivative(op.inputs[0]))])


def by_output(name: str, derivative: Callable[[Tensor], Tensor]) -> None:
    """The rule of y = f(x), from f' as a function of y."""
    built_in(name, "outputs")(lambda op, grad: [times(grad, derivative(op.outputs[0]))])


def by_partials(name: str, reads: Reads, *partials: Callable[..., Tensor]) -> None:
    """The rule of y = f(a, b, ...), from each partial derivative as a function of a, b, ..., y."""

    @built_in(name, reads)
    def rule(op: ForwardOp, grad: Tensor) -> Gradients:
        values = [*(_promoted(x, grad) for x in op.inputs), *op.outputs]
        return [
            times(grad, partial(*values)) if op.needs_gradient(index) else None
            for index, partial in enumerate(partials)
        ]


def _promoted(x: Tensor, grad: Tensor) -> Tensor:
    """An input as the op saw it."""
    return x if x.dtype == grad.dtype else astype(x, grad.dtype)


by_input("Square", lambda x: 2.0 * x)
by_input("Expm1", exp)
by_input("Log", lambda x: 1.0 / x)
by_input("Log1p", lambda x: 1.0 / (1.0 + x))
by_input("Log2", lambda x: (1 / math.log(2)) / x)
by_input("Log10", lambda x: (1 / math.log(10)) / x)
by_input("Sin", cos)
by_input("Cos", lambda x: -sin(x))
by_input("Asin", lambda x: 1.0 / sqrt(_one_minus_square(x)))
by_input("Acos", lambda x: -1.0 / sqrt(_one_minus_square(x)))
by_input("Atan", lambda x: 1.0 / (1.0 + square(widened(x, float))))
by_input("Sinh", cosh)
by_input("Cosh", sinh)
by_input("Acosh", lambda x: 1.0 / (sqrt(x - 1.0) * sqrt(x + 1.0)))
by_input("Atanh", lambda x: 1.0 / _one_minus_square(x))
by_input("Erf", lambda x: 2 / math.sqrt(math.pi) * exp(-(x * x)))
by_output("Exp", lambda y: y)
by_output("Sqrt", lambda y: 0.5 / y)
by_output("Cbrt", lambda y: (1 / 3) / (y * y))
by_output("Tan", lambda y: 1.0 + y * y)
by_output("Asinh", lambda y: 1.0 / cosh(y))

by_partials("Tanh", "all", tanh_slope)
by_partials("Sigmoid", "all", sigmoid_slope)
by_partials("Power", "all", lambda a, b, y: _by_base(a, b, y), lambda a, b, y: chain(y, log(a)))
by_partials("Hypot", "inputs", lambda a, b, _: _cosine(a, b), lambda a, b, _: _cosine(b, a))
by_partials("LogAddExp", "inputs", lambda a, b, _: _share(a, b), lambda a, b, _: _share(b, a))
by_partials("Atan2", "inputs", lambda a, b, _: _by_radius(b, a), lambda a, b, _: -_by_radius(a, b))
by_partials(
    "Maximum", "inputs", lambda a, b, _: _won(a, b, a > b), lambda a, b, _: _won(b, a, b > a)
)
by_partials(
    "Minimum", "inputs", lambda a, b, _: _won(a, b, a < b), lambda a, b, _: _won(b, a, b < a)
)


def _one_minus_square(x: Tensor) -> Tensor:
    """Factored near 1, where the value would cancel, but not near 0, where the slope would."""
    return where(abs(x) < 0.5, 1.0 - x * x, (1.0 - x) * (1.0 + x))


def _by_base(a: Tensor, b: Tensor, power: Tensor) -> Tensor:
    """b * a ** (b - 1). A small `b` is multiplied in first, or the rest could overflow."""
    is_small = (abs(b) < 0.5) & (a != 0) & isfinite(a)
    return where(is_small, chain(b, power) / a, chain(b, a ** (b - 1.0)))


def _share(a: Tensor, b: Tensor) -> Tensor:
    """exp(a) / (exp(a) + exp(b)), which is a half for equal infinities too."""
    gap = a - b
    return sigmoid(where(isnan(gap) & (a == b), 0.0, gap))


def _cosine(a: Tensor, b: Tensor) -> Tensor:
    """a / hypot(a, b), with its limit at infinity, and 0 at the origin."""
    a, b = widened(a, float), widened(b, float)
    is_steep = abs(a) < abs(b)
    ratio = where(is_steep, a, b) / where(is_steep, b, a)
    cosine = where(is_steep, ratio * sign(b), sign(a)) / sqrt(1.0 + square(ratio))
    return where(isnan(ratio) & (abs(a) == abs(b)), sign(a) * math.sqrt(0.5), cosine)


def _by_radius(a: Tensor, b: Tensor) -> Tensor:
    """a / (a**2 + b**2), without overflow."""
    a, b = widened(a, float), widened(b, float)
    inverse = 1.0 / hypot(a, b)
    return chain(chain(a, inverse), inverse)


def _won(a: Tensor, b: Tensor, beats: Tensor) -> Tensor:
    """1 where `a` is the result, and a half in a tie."""
    return where(a == b, 0.5, astype(beats | isnan(a), a.dtype))


@built_in("TanhSlope", lambda x, y: [False, True, False])
def tanh_slope_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    """That of 1 - y * y."""
    return None, times(grad, -2.0 * op.inputs[1])


@built_in("SigmoidSlope", lambda x, y: [True, False, True])
def sigmoid_slope_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    """The slope times 1 - 2 * y, in a form that does not cancel near 0."""
    return times(grad, op.outputs[0] * tanh(-0.5 * op.inputs[0])), None


@built_in("Add", "nothing")
def add_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    return grad, grad


@built_in("Subtract", "nothing")
def subtract_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    return grad, -grad if op.needs_gradient(1) else None


@built_in("Negative", "nothing")
def negative_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    return [-grad]


@built_in("Chain", other_factor)
@built_in("Multiply", other_factor)
def multiply_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    a, b = op.inputs
    return (
        times(grad, b) if op.needs_gradient(0) else None,
        times(grad, a) if op.needs_gradient(1) else None,
    )


@built_in("Divide", lambda a, b: [False, True, b])
def divide_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    """`grad` meets the quotient first: their product has the target's scale, so is in range."""
    inverse = 1.0 / _promoted(op.inputs[1], grad)
    return (
        times(grad, inverse) if op.needs_gradient(0) else None,
        times(times(grad, op.outputs[0]), -inverse) if op.needs_gradient(1) else None,
    )


@built_in("Remainder", "inputs")
def remainder_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    return grad, chain(grad, -floor_divide(*op.inputs)) if op.needs_gradient(1) else None


@built_in("CopySign", "all")
def copysign_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    return chain(grad, sign(op.inputs[0]) * copysign(1.0, op.outputs[0])), zeros_like(grad)


@built_in("NextAfter", "nothing")
def nextafter_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    return grad, zeros_like(grad)


@built_in("Floor", "nothing")
@built_in("Ceil", "nothing")
@built_in("Trunc", "nothing")
@built_in("Rint", "nothing")
@built_in("FloorDivide", "nothing")
def step_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    """Flat between the steps."""
    return [zeros_like(grad)] * len(op.inputs)


@built_in("Abs", "inputs")
def abs_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    return [chain(grad, sign(op.inputs[0]))]


@built_in("Sign", "all")
def sign_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    """Flat for a real number. A complex one's sign turns with it."""
    if grad.dtype.kind != "c":
        return [zeros_like(grad)]
    (x,), (y,) = op.inputs, op.outputs
    return [chain(1j * y * imag(conj(y) * grad), 1.0 / abs(x))]


@built_in("Relu", "outputs")
def relu_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    return [where(op.outputs[0] <= 0.0, 0.0, grad)]


@built_in("Where", slice(1))
def where_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    condition = op.inputs[0]
    return (
        zeros_like(condition) if op.needs_gradient(0) else None,
        where(condition, grad, 0.0) if op.needs_gradient(1) else None,
        where(condition, 0.0, grad) if op.needs_gradient(2) else None,
    )


@built_in("Clip", "inputs")
def clip_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    """All of it goes to one input, and at a bound that is `x`."""
    x, low, high = (_promoted(x, grad) for x in op.inputs)
    above = maximum(x, low) > high
    below = (x < low) & ~above
    chosen = [~(above | below), below, above]
    return [
        where(mask, grad, 0.0) if op.needs_gradient(i) else None for i, mask in enumerate(chosen)
    ]


@built_in("AsType", "nothing")
@built_in("Copy", "nothing")
@built_in("Real", "nothing")
def cast_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    """The walk gives every gradient its input's dtype."""
    return [grad]


@built_in("Imag", "nothing")
def imag_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    return [1j * grad]


@built_in("Conj", "nothing")
def conj_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    return [conj(grad)]
