"""Elementwise functions that other ops define."""

from tape.core.spec import inexact
from tape.core.tensor import Tensor, TensorLike, operand
from tape.ops.basic.casts import astype, numbers
from tape.ops.basic.elementwise import copysign, rint, trunc

__all__ = ["positive", "reciprocal", "round", "signbit"]


def positive(x: TensorLike, /) -> Tensor:
    """+x"""
    x = numbers("positive", x)
    return astype(x, x.dtype)


def reciprocal(x: TensorLike, /) -> Tensor:
    """1 / x, which for integers is rounded towards zero."""
    x = operand(x)
    return astype(trunc(1 / x), x.dtype) if x.dtype.kind in "biu" else 1 / x


def round(x: TensorLike, /, decimals: int = 0) -> Tensor:
    """Rounds to so many decimal places, and halves to the even neighbour."""
    x = numbers("round", x)
    if x.dtype.kind in "biu" and decimals >= 0:
        return positive(x)
    if not decimals:
        return rint(x)
    scale = 10.0 ** abs(decimals)
    return astype(rint(x * scale) / scale if decimals > 0 else rint(x / scale) * scale, x.dtype)


def signbit(x: TensorLike, /) -> Tensor:
    """Whether the sign is negative, as that of -0.0 is."""
    x = operand(x)
    return copysign(1.0, astype(x, inexact(x.dtype), copy=False)) < 0
