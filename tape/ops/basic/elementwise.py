"""Elementwise ops. A declaration gives the op's name, its body, and NumPy's version of it."""

import builtins
import copy
import functools
import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from tape.core.definition import OpDef
from tape.core.execute import apply, binary, unary
from tape.core.families import Elementwise, typed_as
from tape.core.scope import local
from tape.core.spec import promoted
from tape.core.tensor import Tensor, TensorLike, operand, snapshot
from tape.kernels.runtime.layout import Array, DType, Layout
from tape.ops.basic import aliases

__all__ = [
    "abs", "acos", "acosh", "add", "asin", "asinh", "atan", "atan2", "atanh", "bitwise_and",
    "bitwise_invert", "bitwise_left_shift", "bitwise_or", "bitwise_right_shift", "bitwise_xor",
    "ceil", "chain", "clip", "copysign", "cos", "cosh", "divide", "equal", "erf", "exp", "expm1",
    "floor", "floor_divide", "greater", "greater_equal", "hypot", "isfinite", "isinf", "isnan",
    "less", "less_equal", "log", "log1p", "log2", "log10", "logaddexp", "maximum", "minimum",
    "multiply", "negative", "nextafter", "not_equal", "pow", "remainder", "sign", "sin", "sinh",
    "sqrt", "square", "subtract", "tan", "tanh", "trunc", "where",
]  # fmt: skip

_F = TypeVar("_F", bound=Callable[..., Tensor])

UFUNCS: dict[np.ufunc, Callable[..., Tensor]] = {}  # what NumPy's ufuncs do to tensors


def _described(function: _F, op: OpDef, doc: str) -> _F:
    function.__name__ = function.__qualname__ = getattr(op, "body", None) or op.name.lower()
    function.__doc__, function.__module__ = doc, "tape"
    if isinstance(op.kernel, np.ufunc):
        UFUNCS[op.kernel] = function
    return function


def _unary(name: str, ufunc: np.ufunc, doc: str) -> Callable[[TensorLike], Tensor]:
    """The function for an op whose body has the name of its ufunc."""
    op = Elementwise(name, ufunc.__name__, ufunc)
    return _described(unary(op), op, doc)


def _binary(
    name: str, ufunc: np.ufunc, doc: str, strings: bool = False
) -> Callable[[TensorLike, TensorLike], Tensor]:
    op = Elementwise(name, ufunc.__name__, ufunc, takes_strings=strings)
    return _described(binary(op), op, doc)


ADD = Elementwise("Add", "add", np.add)
add = _described(binary(ADD), ADD, "a + b")
subtract = _binary("Subtract", np.subtract, "a - b")
divide = _binary("Divide", np.divide, "a / b")
floor_divide = _binary("FloorDivide", np.floor_divide, "a // b")
remainder = _binary("Remainder", np.remainder, "a % b, with the sign of b.")
maximum = _binary("Maximum", np.maximum, "The larger of a and b. A tie shares the gradient.")
minimum = _binary("Minimum", np.minimum, "The smaller of a and b. A tie shares the gradient.")
atan2 = _binary("Atan2", np.arctan2, "The angle of the point (b, a).")
logaddexp = _binary("LogAddExp", np.logaddexp, "log(exp(a) + exp(b)), without overflow.")
copysign = _binary("CopySign", np.copysign, "The magnitude of a with the sign of b.")
nextafter = _binary("NextAfter", np.nextafter, "The float next to a, towards b.")

negative = _unary("Negative", np.negative, "-x")
sign = _unary("Sign", np.sign, "x / abs(x), and 0 at 0.")
sqrt = _unary("Sqrt", np.sqrt, "The square root.")
cbrt = _unary("Cbrt", np.cbrt, "The cube root.")
exp = _unary("Exp", np.exp, "e ** x")
expm1 = _unary("Expm1", np.expm1, "exp(x) - 1, accurate near 0.")
log = _unary("Log", np.log, "The natural logarithm.")
log1p = _unary("Log1p", np.log1p, "log(1 + x), accurate near 0.")
log2 = _unary("Log2", np.log2, "The logarithm to base 2.")
log10 = _unary("Log10", np.log10, "The logarithm to base 10.")
sin = _unary("Sin", np.sin, "The sine.")
cos = _unary("Cos", np.cos, "The cosine.")
tan = _unary("Tan", np.tan, "The tangent.")
asin = _unary("Asin", np.arcsin, "The inverse sine.")
acos = _unary("Acos", np.arccos, "The inverse cosine.")
atan = _unary("Atan", np.arctan, "The inverse tangent.")
sinh = _unary("Sinh", np.sinh, "The hyperbolic sine.")
cosh = _unary("Cosh", np.cosh, "The hyperbolic cosine.")
tanh = _unary("Tanh", np.tanh, "The hyperbolic tangent.")
asinh = _unary("Asinh", np.arcsinh, "The inverse hyperbolic sine.")
acosh = _unary("Acosh", np.arccosh, "The inverse hyperbolic cosine.")
atanh = _unary("Atanh", np.arctanh, "The inverse hyperbolic tangent.")
floor = _unary("Floor", np.floor, "Rounds down.")
ceil = _unary("Ceil", np.ceil, "Rounds up.")
trunc = _unary("Trunc", np.trunc, "Rounds towards zero.")
rint = _unary("Rint", np.rint, "Rounds to the nearest integer, and halves to the even one.")

equal = _binary("Equal", np.equal, "a == b", strings=True)
not_equal = _binary("NotEqual", np.not_equal, "a != b", strings=True)
less = _binary("Less", np.less, "a < b", strings=True)
less_equal = _binary("LessEqual", np.less_equal, "a <= b", strings=True)
greater = _binary("Greater", np.greater, "a > b", strings=True)
greater_equal = _binary("GreaterEqual", np.greater_equal, "a >= b", strings=True)
isnan = _unary("IsNan", np.isnan, "Whether each element is NaN.")
isinf = _unary("IsInf", np.isinf, "Whether each element is infinite.")
isfinite = _unary("IsFinite", np.isfinite, "Whether each element is neither infinite nor NaN.")
bitwise_and = _binary("BitwiseAnd", np.bitwise_and, "a & b")
bitwise_or = _binary("BitwiseOr", np.bitwise_or, "a | b")
bitwise_xor = _binary("BitwiseXor", np.bitwise_xor, "a ^ b")
bitwise_invert = _unary("BitwiseInvert", np.invert, "~x")
bitwise_left_shift = _binary("BitwiseLeftShift", np.left_shift, "a << b")
bitwise_right_shift = _binary("BitwiseRightShift", np.right_shift, "a >> b")


def _chain(a: Array, b: Array) -> Array:
    return np.where((a == 0) | (b == 0), 0, np.multiply(a, b))


def _sigmoid(x: Array) -> Array:
    x = np.asarray(x, np.result_type(x, np.float16))
    negative = x.real < 0
    small = np.exp(np.where(negative, x, -x))
    return np.asarray(np.where(negative, small, 1) / (1 + small))


def _slope(name: str, body: str, of_input: Callable[[Array], Array]) -> OpDef:
    """The derivative of y = f(x), as an op on x and y. A formula in y alone is cheaper, but gives
    0 once y has rounded to its limit."""
    return Elementwise(
        name, body, lambda x, y: of_input(x + np.float16(0)), typed_as(np.divide), arity=2
    )


def _real_valued(x: Layout) -> tuple[DType, DType]:
    if x.dtype.kind == "c":
        raise TypeError
    return x.dtype, x.dtype


def _part(x: Layout) -> tuple[DType, DType]:
    return x.dtype, np.empty(0, x.dtype).real.dtype


def _choice(condition: Layout, a: Layout, b: Layout) -> tuple[DType, ...]:
    return np.dtype(bool), *[promoted(a, b)] * 3


ABS = Elementwise("Abs", "absolute", np.absolute)
HYPOT = Elementwise("Hypot", "hypot", np.hypot)
MULTIPLY = Elementwise("Multiply", "multiply", np.multiply)
SQUARE = Elementwise("Square", "square", np.square)
CHAIN = Elementwise("Chain", "chain", _chain, typed_as(np.multiply), arity=2)
SIGMOID = Elementwise("Sigmoid", "sigmoid", _sigmoid, typed_as(np.exp), arity=1)
SIGMOID_SLOPE = _slope("SigmoidSlope", "sigmoid_slope", lambda x: _sigmoid(x) * _sigmoid(-x))
TANH_SLOPE = _slope("TanhSlope", "tanh_slope", lambda x: 4 * _sigmoid(2 * x) * _sigmoid(-2 * x))
ERF = Elementwise("Erf", "erf", np.vectorize(math.erf, "d"), typed_as(np.cbrt), arity=1)
RELU = Elementwise("Relu", "relu", lambda x: np.maximum(x, 0), _real_valued, arity=1)
POWER = Elementwise("Power", "power", np.power, native_kinds="f")
WHERE = Elementwise("Where", "where", np.where, _choice, arity=3, takes_strings=True)
CLIP = Elementwise("Clip", "clip", np.clip, lambda *inputs: [promoted(*inputs)] * 4, arity=3)
REAL = Elementwise("Real", None, np.real, _part, arity=1)
IMAG = Elementwise("Imag", None, np.imag, _part, arity=1)
CONJ = Elementwise("Conj", None, np.conjugate)

chain = _described(binary(CHAIN), CHAIN, "a * b, but 0 wherever either is 0, even against NaN.")
sigmoid = _described(unary(SIGMOID), SIGMOID, "1 / (1 + exp(-x))")
erf = _described(unary(ERF), ERF, "The error function.")
relu = _described(unary(RELU), RELU, "maximum(x, 0), with a gradient of 0 at 0.")
sigmoid_slope, tanh_slope = binary(SIGMOID_SLOPE), binary(TANH_SLOPE)
_power, _multiply = binary(POWER), binary(MULTIPLY)
_abs, _square, _hypot = unary(ABS), unary(SQUARE), binary(HYPOT)


def as_magnitude(result: Tensor, square_of: Callable[..., Tensor], *inputs: TensorLike) -> Tensor:
    """Notes that `result` is the root of `square_of(*inputs)`.

    A magnitude has a corner at 0, where the chain rule would give its square no curvature. So there
    `square` and `multiply` take the smooth form, if anything can tell the difference.
    """
    if not local.scope.is_idle and local.scope.may_differentiate_twice():
        values = [snapshot(x) if isinstance(x, Tensor) else copy.copy(x) for x in inputs]
        aliases.family(result).smooth_square = functools.partial(square_of, *values)
    return result


def _smoothed(product: Tensor, x: object) -> Tensor:
    """`product` is x * x."""
    if not (smooth_square := aliases.smooth_square(x)) or product.dtype.kind != "f":
        return product
    return where(x == 0, smooth_square(), product)


def squared_magnitude(x: TensorLike) -> Tensor:
    """abs(x) ** 2, in a form that is smooth at 0."""
    x = operand(x)
    return _square(apply(REAL, x)) + _square(apply(IMAG, x)) if x.dtype.kind == "c" else square(x)


def abs(x: TensorLike, /) -> Tensor:
    """The magnitude. Its gradient at 0 is 0."""
    return as_magnitude(_abs(x), squared_magnitude, x)


def hypot(a: TensorLike, b: TensorLike, /) -> Tensor:
    """sqrt(a**2 + b**2), without overflow."""
    result = _hypot(a, b)
    zero = result.dtype.type(0)  # which gives the squares the result's dtype
    return as_magnitude(result, lambda a, b: _square(add(a, zero)) + _square(add(b, zero)), a, b)


def square(x: TensorLike, /) -> Tensor:
    """x * x"""
    return _smoothed(_square(x), x)


def times_itself(x: Tensor) -> Tensor:
    return _smoothed(_multiply(x, x), x)


multiply = _described(binary(MULTIPLY, with_itself=times_itself), MULTIPLY, "a * b")
UFUNCS |= {np.absolute: abs, np.hypot: hypot, np.square: square}


def pow(x: TensorLike, exponent: TensorLike, /) -> Tensor:
    """x ** exponent"""
    if type(exponent) in (int, float) and isinstance(x, Tensor) and x.dtype.kind == "f":
        if exponent == 2:
            return square(x)
        if exponent == 0.5:
            return sqrt(x)
    return _power(x, exponent)


def where(condition: TensorLike, a: TensorLike, b: TensorLike, /) -> Tensor:
    """`a` where the condition holds and `b` elsewhere. The other one's NaNs reach no gradient."""
    return apply(WHERE, condition, a, b)


def clip(x: TensorLike, /, min: TensorLike | None = None, max: TensorLike | None = None) -> Tensor:
    """Limits `x` to a range. The gradient passes to `x` at the bounds too."""
    x = operand(x)
    low: float = -math.inf
    high: float = math.inf
    if x.dtype.kind == "b":
        low, high = False, True
    elif x.dtype.kind in "iu":  # as in NumPy, an int beyond the dtype's range is no bound
        low, high = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
        min = builtins.max(min, low) if type(min) is int else min
        max = builtins.min(max, high) if type(max) is int else max
    return apply(CLIP, x, low if min is None else min, high if max is None else max)
