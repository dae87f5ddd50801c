"""NumPy's elementwise functions, beyond those that are ops."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tape.core.bfloat16 import computed_as
from tape.core.errors import ArgumentError, DTypeError
from tape.core.spec import Casting, as_dtype, inexact
from tape.core.tensor import Tensor, TensorLike, operand
from tape.ops.basic import casts, elementwise
from tape.ops.basic.casts import asarray, astype, imag, real
from tape.ops.basic.creation import zeros_like
from tape.ops.basic.dtypes import result_type
from tape.ops.basic.elementwise import (
    abs,
    atan2,
    copysign,
    isfinite,
    isinf,
    isnan,
    logaddexp,
    maximum,
    minimum,
    pow,
    remainder,
    sign,
    sin,
    trunc,
    where,
)
from tape.ops.basic.opaque import run_numpy
from tape.ops.basic.shapes import broadcast_to
from tape.ops.indexing.selecting import nonzero
from tape.ops.interop.numpy.signatures import overrides, unsupported
from tape.ops.interop.protocols import IMPLEMENTATIONS
from tape.ops.linalg import products
from tape.ops.math import arithmetic, logical
from tape.ops.math.arithmetic import positive, signbit

_SINC_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(10))]


def _floats(*arrays: TensorLike) -> list[Tensor]:
    """The arrays, in the dtype that a ufunc of floats would give them."""
    dtype = np.promote_types(result_type(*arrays), np.float16)
    return [astype(x, dtype, copy=False) for x in arrays]


def _scaled(factor: float) -> Callable[[TensorLike], Tensor]:
    return lambda x: _floats(x)[0] * factor


def _skipping_nan(choose: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def function(a: TensorLike, b: TensorLike) -> Tensor:
        a, b = operand(a), operand(b)
        return where(isnan(b), a, where(isnan(a), b, choose(a, b)))

    return function


def _fmod(a: TensorLike, b: TensorLike) -> Tensor:
    a, b = (astype(x, result_type(a, b), copy=False) for x in (a, b))
    negative = signbit(a)
    size = remainder(where(negative, -a, a), abs(b))
    return where(negative, -size, size)


def _heaviside(x: TensorLike, at_zero: TensorLike) -> Tensor:
    x, at_zero = _floats(x, at_zero)
    return where(x == 0, at_zero, maximum(sign(x), 0))


def _logaddexp2(a: TensorLike, b: TensorLike) -> Tensor:
    a, b = _floats(a, b)
    return logaddexp(a * math.log(2), b * math.log(2)) / math.log(2)


def _float_power(x: TensorLike, exponent: TensorLike) -> Tensor:
    return pow(astype(x, result_type(x, exponent, float), copy=False), exponent)


def _ldexp(x: TensorLike, exponent: TensorLike) -> Tensor:
    """In two steps, since the power of two may overflow where the result does not."""
    (x,), exponent = _floats(x), operand(exponent)
    if exponent.dtype.kind not in "biu":
        raise DTypeError(f"ldexp needs an integer exponent, not {exponent.dtype}")
    first, second = (2 ** astype(n, x.dtype) for n in (exponent // 2, exponent - exponent // 2))
    return x * first * second


def _frexp(x: TensorLike) -> tuple[Tensor, Tensor]:
    _, exponent = run_numpy(np.frexp, x)
    return _ldexp(x, -exponent), exponent


def _modf(x: TensorLike) -> tuple[Tensor, Tensor]:
    (x,) = _floats(x)
    return where(isinf(x), copysign(0.0, x), x - trunc(x)), trunc(x)


IMPLEMENTATIONS.update(elementwise.UFUNCS)
IMPLEMENTATIONS.update(
    {
        np.conjugate: casts.conj,
        np.deg2rad: _scaled(math.pi / 180),
        np.degrees: _scaled(180 / math.pi),
        np.divmod: lambda a, b: (elementwise.floor_divide(a, b), remainder(a, b)),
        np.exp2: lambda x: pow(2.0, *_floats(x)),
        np.fabs: lambda x: abs(*_floats(x)),
        np.float_power: _float_power,
        np.fmax: _skipping_nan(maximum),
        np.fmin: _skipping_nan(minimum),
        np.fmod: _fmod,
        np.frexp: _frexp,
        np.heaviside: _heaviside,
        np.ldexp: _ldexp,
        np.logaddexp2: _logaddexp2,
        np.logical_and: logical.logical_and,
        np.logical_not: logical.logical_not,
        np.logical_or: logical.logical_or,
        np.logical_xor: logical.logical_xor,
        np.matmul: products.matmul,
        np.modf: _modf,
        np.positive: positive,
        np.power: pow,
        np.rad2deg: _scaled(180 / math.pi),
        np.radians: _scaled(math.pi / 180),
        np.reciprocal: arithmetic.reciprocal,
        np.signbit: signbit,
    }
)

overrides(np.real)(real)
overrides(np.imag)(imag)
overrides(np.astype)(astype)
overrides(np.round, np.around)(arithmetic.round)
overrides(np.fix)(lambda x, /: trunc(x))
overrides(np.isposinf)(lambda x, /: x == math.inf)
overrides(np.isneginf)(lambda x, /: x == -math.inf)
overrides(np.isreal)(lambda x: imag(x) == 0)
overrides(np.iscomplex)(lambda x: imag(x) != 0)


def cast(
    x: Tensor,
    dtype: DTypeLike,
    order: str = "K",
    casting: Casting = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Tensor:
    """The values in another dtype. From complex to real, the imaginary part is dropped."""
    if casting != "unsafe" and not np.can_cast(x.dtype, as_dtype(dtype), casting):
        raise DTypeError(f"casting={casting!r} does not let {x.dtype} become {as_dtype(dtype)}")
    return astype(x, dtype, copy=copy)


@overrides(np.clip)
def clip(
    a: TensorLike,
    a_min: TensorLike | None = None,
    a_max: TensorLike | None = None,
    *,
    min: TensorLike | None = None,
    max: TensorLike | None = None,
) -> Tensor:
    """Limits the elements to a range. The gradient passes to them at the bounds too."""
    return elementwise.clip(a, min if a_min is None else a_min, max if a_max is None else a_max)


@overrides(np.where)
def _where(condition: TensorLike, /, *choices: TensorLike) -> Tensor | tuple[Tensor, ...]:
    if len(choices) == 1:
        raise ArgumentError("np.where needs both of x and y, or neither")
    return where(condition, *choices) if choices else nonzero(condition)


@overrides(np.select)
def select(
    condlist: Sequence[TensorLike], choicelist: Sequence[TensorLike], default: TensorLike = 0
) -> Tensor:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ArgumentError(f"select has {len(condlist)} conditions for {len(choicelist)} choices")
    result = astype(default, result_type(default, *choicelist))
    for condition, choice in reversed([*zip(condlist, choicelist)]):
        result = where(condition, choice, result)
    return result


@overrides(np.piecewise)
def piecewise(
    x: TensorLike, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any
) -> Tensor:
    """Each function sees all of `x`, so that no shape depends on the data."""
    x = asarray(x)
    is_single = not isinstance(condlist, list | tuple) and operand(condlist).ndim <= x.ndim
    conditions = [condlist] if is_single else [*condlist]
    if len(funclist) - len(conditions) not in (0, 1):
        raise ArgumentError(
            f"piecewise has {len(funclist)} pieces for {len(conditions)} conditions"
        )
    pieces = [astype(f(x, *args, **kw) if callable(f) else f, x.dtype) for f in funclist]
    result = pieces[-1] if len(pieces) > len(conditions) else zeros_like(x)
    for condition, piece in zip(conditions, pieces):
        result = where(broadcast_to(condition, x.shape), piece, result)
    return result


@overrides(np.angle)
def angle(z: TensorLike, deg: bool = False) -> Tensor:
    radians = atan2(imag(z), real(z))
    return radians * (180 / math.pi) if deg else radians


@overrides(np.sinc)
def sinc(x: Tensor) -> Tensor:
    """Near 0 it is a series, because the derivatives of the quotient cancel there."""
    y = math.pi * x
    series = zeros_like(y)
    for coefficient in _SINC_SERIES:
        series = series * (y * y) + coefficient
    return where(abs(y) < 1, series, sin(y) / y)


@overrides(np.nan_to_num)
def nan_to_num(
    x: Tensor,
    copy: bool = True,
    nan: TensorLike = 0.0,
    posinf: TensorLike | None = None,
    neginf: TensorLike | None = None,
) -> Tensor:
    if not copy:
        unsupported("nan_to_num", "copy", copy)
    if x.dtype.kind == "c":
        re, im = (nan_to_num(part(x), copy, nan, posinf, neginf) for part in (real, imag))
        return re + 1j * im
    x = astype(x, computed_as(x.dtype), copy=False)
    if x.dtype.kind != "f":
        return positive(x)
    limits = np.finfo(x.dtype)
    high, low = limits.max if posinf is None else posinf, limits.min if neginf is None else neginf
    return astype(
        where(isfinite(x), x, where(isnan(x), astype(nan, x.dtype), where(x > 0, high, low))),
        x.dtype,
        copy=False,
    )


@overrides(np.real_if_close)
def real_if_close(a: Tensor, tol: float = 100) -> Tensor:
    """The result's dtype depends on the values, so this has to read them."""
    if a.dtype.kind != "c":
        return a
    tolerance = np.finfo(a.dtype).eps * tol if tol > 1 else tol
    return positive(real(a)) if (abs(imag(a)) < tolerance).all() else a


@overrides(np.isclose)
def isclose(
    a: TensorLike,
    b: TensorLike,
    rtol: TensorLike = 1e-5,
    atol: TensorLike = 1e-8,
    equal_nan: bool = False,
) -> Tensor:
    a, b = (astype(x, inexact(result_type(a, b)), copy=False) for x in (a, b))
    close = ((abs(a - b) <= abs(b) * rtol + atol) & isfinite(b)) | (a == b)
    return close | (isnan(a) & isnan(b)) if equal_nan else close
