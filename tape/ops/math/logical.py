"""Logical functions, which take any nonzero value as true."""

from tape.core.tensor import Tensor, TensorLike
from tape.ops.basic.casts import astype, numbers

__all__ = ["logical_and", "logical_not", "logical_or", "logical_xor"]


def _truth(x: TensorLike) -> Tensor:
    return astype(numbers("a logical function", x), bool, copy=False)


def logical_and(a: TensorLike, b: TensorLike, /) -> Tensor:
    """Whether both are true."""
    return _truth(a) & _truth(b)


def logical_or(a: TensorLike, b: TensorLike, /) -> Tensor:
    """Whether either is true."""
    return _truth(a) | _truth(b)


def logical_xor(a: TensorLike, b: TensorLike, /) -> Tensor:
    """Whether exactly one is true."""
    return _truth(a) ^ _truth(b)


def logical_not(x: TensorLike, /) -> Tensor:
    """Whether it is false."""
    return ~_truth(x)
