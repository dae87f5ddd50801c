"""Numbers, with Numba's promotion. A complex number is a pair of real ones."""

import dataclasses
import functools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from tape.adjoint import build, rules
from tape.adjoint.build import pure, where
from tape.adjoint.ir import BOOL, FLOAT, INT, Failure, Var, constant
from tape.core.location import Location
from tape.kernels.runtime.layout import DType
from tape.ops.interop.protocols import IMPLEMENTATIONS

_UNROLLED_POWER = 16
_DIVISION = Failure(ZeroDivisionError, "integer division by zero")
_DIRECT = """add subtract multiply divide negative equal not_equal less less_equal greater
    greater_equal bitwise_and bitwise_or bitwise_xor invert maximum minimum remainder floor_divide
    left_shift right_shift absolute""".split()  # noqa: SIM905


class Unsupported(Exception):
    """The small language has no form for this. Numba may still compile it, with no derivative."""

    line: Location | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Complex:
    real: Var
    imag: Var

    @property
    def dtype(self) -> DType:
        return np.promote_types(self.real.dtype, np.complex64)


Scalar: TypeAlias = Var | Complex


def real_dtype(dtype: DType) -> DType:
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def number(x: object) -> Scalar:
    value = np.asarray(x)
    if value.dtype.kind not in "biufc" or value.dtype.char in "egG":
        raise Unsupported(f"a number of type {value.dtype}")
    if value.dtype.kind == "c":
        return Complex(*[constant(part.item(), part.dtype) for part in (value.real, value.imag)])
    return constant(value.item(), value.dtype)


def converted(x: Scalar, dtype: DType) -> Scalar:
    if dtype.kind == "c":
        parts = (x.real, x.imag) if isinstance(x, Complex) else (x, constant(0))
        return Complex(*[build.cast(part, real_dtype(dtype)) for part in parts])
    if isinstance(x, Complex):
        raise Unsupported(f"the conversion of a complex number to {dtype}")
    return build.cast(x, dtype)


def truth(x: object) -> Var:
    if isinstance(x, Complex):
        return build.either(truth(x.real), truth(x.imag))
    if not isinstance(x, Var):
        raise Unsupported("the truth of something other than a number")
    return build.cast(x, BOOL)


def integer(x: object) -> Var:
    if not isinstance(x, Var) or x.is_float:
        raise Unsupported("an index or a size that is no integer")
    return build.cast(x, INT)


def common_dtype(*dtypes: DType, in_array: bool = False) -> DType:
    """Integers are as wide as the machine's. In an array, they leave a float32 as it is."""
    inexact = [x for x in dtypes if x.kind in "fc"]
    if inexact:
        return np.result_type(*(inexact if in_array else dtypes))
    kinds = {x.kind for x in dtypes}
    return BOOL if kinds == {"b"} else np.dtype(np.uint64) if kinds == {"u"} else INT


def select(condition: Var, a: Scalar, b: Scalar) -> Scalar:
    a, b = (converted(x, common_dtype(a.dtype, b.dtype)) for x in (a, b))
    if isinstance(a, Var) and isinstance(b, Var):
        return where(condition, a, b)
    assert isinstance(a, Complex) and isinstance(b, Complex)
    return Complex(where(condition, a.real, b.real), where(condition, a.imag, b.imag))


def apply(ufunc: np.ufunc, *xs: Scalar, in_array: bool = False) -> Scalar:
    """Narrow integers wrap around in an array, and so do unsigned ones that are negated."""
    result, dtypes = _widely(ufunc, *xs, in_array=in_array), [x.dtype for x in xs]
    stays_narrow = in_array or (ufunc in (np.negative, np.invert) and dtypes[0].kind == "u")
    if stays_narrow and result.dtype.kind in "iu" and np.result_type(*dtypes).kind in "iu":
        return converted(result, np.result_type(*dtypes))
    return result


def _widely(ufunc: np.ufunc, *xs: Scalar, in_array: bool) -> Scalar:
    name, dtype = ufunc.__name__, common_dtype(*[x.dtype for x in xs], in_array=in_array)
    if name.startswith("logical_"):
        return pure(
            name.replace("logical_", "bitwise_").replace("bitwise_not", "invert"), *map(truth, xs)
        )
    exponent = xs[-1].constant if name == "power" and isinstance(xs[-1], Var) else None
    if exponent is not None and abs(exponent) <= _UNROLLED_POWER and exponent == int(exponent):
        base = converted(xs[0], dtype if xs[-1].dtype.kind == "f" else common_dtype(xs[0].dtype))
        if exponent >= 0 or base.dtype.kind in "fc":
            return _whole_power(base, int(exponent))
    if (dtype.kind in "biu" and not any(loop.startswith(("l", "?")) for loop in ufunc.types)) or (
        name == "divide" and dtype.kind in "biu"
    ):
        dtype = FLOAT
    elif dtype == BOOL and (name in ("subtract", "negative") or (name == "add" and not in_array)):
        dtype = INT
    reals = [x for x in (converted(x, dtype) for x in xs) if isinstance(x, Var)]
    if not reals:
        return _complex(name, *[converted(x, dtype) for x in xs])  # type: ignore[arg-type]
    if exponent == 0.5:
        return pure("sqrt", reals[0])
    if name == "power" and dtype.kind != "f":
        raise Unsupported("a power of integers")
    if name in ("remainder", "floor_divide") and dtype.kind != "f" and not in_array:
        build.check(pure("not_equal", reals[1], 0), _DIVISION)
    if name in _DIRECT:
        return pure(name, *reals)
    return reals[0] if name == "conjugate" else composed(IMPLEMENTATIONS.get(ufunc), name, *reals)


def composed(function: Callable[..., object] | None, name: str, *xs: Var) -> Var:
    """The library's own function of tensors, on scalars."""
    try:
        if function:
            return rules.apply(function, xs)  # type: ignore[arg-type]
    except rules.NotElementwise:
        pass
    raise Unsupported(name)


add, subtract, multiply, divide = (
    functools.partial(apply, ufunc) for ufunc in (np.add, np.subtract, np.multiply, np.divide)
)


def _whole_power(x: Scalar, exponent: int) -> Scalar:
    one = converted(constant(1), x.dtype)
    if exponent <= 1:
        return x if exponent == 1 else divide(one, _whole_power(x, -exponent)) if exponent else one
    half = _whole_power(x, exponent // 2)
    square = pure("square", half) if isinstance(half, Var) else multiply(half, half)
    return multiply(square, x) if exponent % 2 else square


def _complex(name: str, a: Complex, b: Complex | None = None) -> Scalar:
    x, y, times = a.real, a.imag, build.multiply
    if b and name in ("add", "subtract"):
        return Complex(pure(name, x, b.real), pure(name, y, b.imag))
    if b and name == "multiply":
        real = build.subtract(times(x, b.real), times(y, b.imag))
        return Complex(real, build.add(times(x, b.imag), times(y, b.real)))
    if b and name == "divide":  # scaled, so that no square overflows
        scale = pure("stop", build.maximum(pure("absolute", b.real), pure("absolute", b.imag)))
        u, v = pure("divide", b.real, scale), pure("divide", b.imag, scale)
        size = build.add(times(b.real, u), times(b.imag, v))
        product = _complex("multiply", a, Complex(u, pure("negative", v)))
        assert isinstance(product, Complex)
        return Complex(pure("divide", product.real, size), pure("divide", product.imag, size))
    if b and name in ("equal", "not_equal"):
        is_equal = build.both(build.equal(x, b.real), build.equal(y, b.imag))
        return is_equal if name == "equal" else build.invert(is_equal)
    if b and name == "power":
        return apply(np.exp, multiply(b, _complex("log", a)))
    if name in ("negative", "conjugate"):
        return Complex(pure("negative", x) if name == "negative" else x, pure("negative", y))
    if name == "absolute":
        return pure("hypot", x, y)
    if name == "square":
        return multiply(a, a)
    if name == "log":
        return Complex(pure("log", pure("hypot", x, y)), pure("arctan2", y, x))
    if name in ("exp", "sqrt"):
        size = pure("exp", x) if name == "exp" else pure("sqrt", pure("hypot", x, y))
        angle = y if name == "exp" else times(pure("arctan2", y, x), 0.5)
        return Complex(times(size, pure("cos", angle)), times(size, pure("sin", angle)))
    if name in ("sin", "cos"):
        other = pure("cos", x) if name == "sin" else pure("negative", pure("sin", x))
        return Complex(times(pure(name, x), pure("cosh", y)), times(other, pure("sinh", y)))
    raise Unsupported(f"{name} of a complex number")
