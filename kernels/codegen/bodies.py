"""The body of each elementwise op, under the name that its declaration gives.

The operands arrive promoted, as the NumPy ufunc's own loop would have them.
"""

import math
import operator
from functools import partial

import numpy as np

from tape.kernels.codegen import exponential, powers, trigonometric
from tape.kernels.codegen.lanes import Lanes, call_libm, call_llvm, constant, select
from tape.kernels.runtime.layout import DType

exp, expm1, log, log1p = exponential.exp, exponential.expm1, exponential.log, exponential.log1p
tanh, tanh_slope = exponential.tanh, exponential.tanh_slope
sigmoid, sigmoid_slope = exponential.sigmoid, exponential.sigmoid_slope
erf, ndtr = exponential.erf, exponential.ndtr
sin, cos, power = trigonometric.sin, trigonometric.cos, powers.power

tan = partial(call_libm, "tan")
arcsin = partial(call_libm, "asin")
arccos = partial(call_libm, "acos")
arctan = partial(call_libm, "atan")
arctan2 = partial(call_libm, "atan2")
sinh = partial(call_libm, "sinh")
cosh = partial(call_libm, "cosh")
arcsinh = partial(call_libm, "asinh")
arccosh = partial(call_libm, "acosh")
arctanh = partial(call_libm, "atanh")
log2 = partial(call_libm, "log2")
log10 = partial(call_libm, "log10")
hypot = partial(call_libm, "hypot")
erfc = partial(call_libm, "erfc")
gamma = partial(call_libm, "tgamma")
gammaln = partial(call_libm, "lgamma")
cbrt = partial(call_libm, "cbrt")
nextafter = partial(call_libm, "nextafter")
sqrt = partial(call_llvm, "sqrt")
copysign = partial(call_llvm, "copysign")

subtract, divide, negative, absolute = operator.sub, operator.truediv, operator.neg, operator.abs
equal, less, less_equal = operator.eq, operator.lt, operator.le
not_equal, greater, greater_equal = operator.ne, operator.gt, operator.ge
bitwise_and, bitwise_or, bitwise_xor = operator.and_, operator.or_, operator.xor
invert, where = operator.invert, select


def add(a: Lanes, b: Lanes) -> Lanes:
    return a | b if a.dtype.kind == "b" else a + b


def multiply(a: Lanes, b: Lanes) -> Lanes:
    return a & b if a.dtype.kind == "b" else a * b


def chain(a: Lanes, b: Lanes) -> Lanes:
    return select((a != 0) & (b != 0), multiply(a, b), 0)


def square(x: Lanes) -> Lanes:
    return x * x


def maximum(a: Lanes, b: Lanes) -> Lanes:
    return select((b > a) | isnan(b), b, a)


def minimum(a: Lanes, b: Lanes) -> Lanes:
    return select((b < a) | isnan(b), b, a)


def clip(x: Lanes, low: Lanes, high: Lanes) -> Lanes:
    return minimum(maximum(x, low), high)


def relu(x: Lanes) -> Lanes:
    return select(x < 0, 0, x)


def sign(x: Lanes) -> Lanes:
    return select(isnan(x), x, (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype))


def isnan(x: Lanes) -> Lanes:
    return x != x


def isinf(x: Lanes) -> Lanes:
    return abs(x) == math.inf if x.is_float else x != x


def isfinite(x: Lanes) -> Lanes:
    return abs(x) < math.inf if x.is_float else x == x


def _rounding(name: str, x: Lanes) -> Lanes:
    return call_llvm(name, x) if x.is_float else x


floor, ceil, trunc, rint = (partial(_rounding, name) for name in ("floor", "ceil", "trunc", "rint"))


def logaddexp(a: Lanes, b: Lanes) -> Lanes:
    gap = select(a == b, 0, abs(a - b))  # equal infinities are no distance apart
    return maximum(a, b) + log1p(exp(-gap))


def remainder(a: Lanes, b: Lanes) -> Lanes:
    return _divmod(a, b)[1]


def floor_divide(a: Lanes, b: Lanes) -> Lanes:
    return _divmod(a, b)[0]


def _divmod(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    """Python's floored division, with NumPy's results for a zero divisor."""
    if a.is_float:
        rest = call_libm("fmod", a, b)
        wraps = (rest != 0) & ((b < 0) != (rest < 0))
        quotient = rint((a - rest) / b) - wraps.astype(a.dtype)
        quotient = select(b == 0, a / b, select(quotient == 0, copysign(quotient, a / b), quotient))
        return quotient, select(rest == 0, copysign(rest, b), select(wraps, rest + b, rest))
    negates = (b == -1) & (b < 0)
    divisor = select((b == 0) | negates, 1, b)  # the processor traps on 0, and on minimum // -1
    rest = a % divisor
    wraps = (rest != 0) & ((b < 0) != (rest < 0))
    quotient = select(negates, -a, a // divisor - wraps.astype(a.dtype))
    return select(b == 0, 0, quotient), select(wraps, rest + b, rest)


def left_shift(a: Lanes, b: Lanes) -> Lanes:
    return select(_within_word(b), a << b, 0)


def right_shift(a: Lanes, b: Lanes) -> Lanes:
    return select(_within_word(b), a >> b, -(a < 0).astype(a.dtype))


def _within_word(count: Lanes) -> Lanes:
    return (count >= 0) & (count < 8 * count.dtype.itemsize)


def cast(x: Lanes, dtype: DType) -> Lanes:
    """`astype`, but defined for every float: one that no integer holds gives the lowest int64."""
    if not x.is_float or dtype.kind in "fb":
        return x.astype(dtype)
    whole = select(abs(x) < 2.0**63, x.astype(np.int64), constant(-(2**63))).astype(dtype)
    if dtype == np.uint64:
        return select((x >= 2.0**63) & (x < 2.0**64), x.astype(dtype), whole)
    return whole
