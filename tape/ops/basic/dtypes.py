"""The dtypes, which are NumPy's own, the questions that can be asked of them, and constants."""

import builtins
from math import e, inf, nan, pi
from typing import Any

import numpy as np

from tape.core.errors import ArgumentError, DTypeError
from tape.core.spec import as_dtype, promoted
from tape.core.tensor import Tensor, operand
from tape.kernels.runtime.layout import DType, Layout, contiguous

__all__ = [
    "bfloat16", "bool", "can_cast", "complex64", "complex128", "e", "finfo", "float16", "float32",
    "float64", "iinfo", "inf", "int8", "int16", "int32", "int64", "isdtype", "nan", "newaxis", "pi",
    "result_type", "uint8", "uint16", "uint32", "uint64",
]  # fmt: skip

bool = as_dtype("?")
int8, int16, int32, int64 = map(as_dtype, ("i1", "i2", "i4", "i8"))
uint8, uint16, uint32, uint64 = map(as_dtype, ("u1", "u2", "u4", "u8"))
float16, float32, float64 = map(as_dtype, ("f2", "f4", "f8"))
complex64, complex128 = map(as_dtype, ("c8", "c16"))
bfloat16 = "bfloat16"  # by name, because the dtype comes from an extra
newaxis = None


def _layout(x: Any) -> Layout:
    """That of an array or a scalar, or of a scalar of a given dtype."""
    if isinstance(x, type | str | np.dtype):
        return contiguous((), as_dtype(x))
    return operand(x)._layout


def result_type(*arrays_and_dtypes: object) -> DType:
    """The dtype that arithmetic on all of these gives. Python scalars yield to the rest."""
    if not arrays_and_dtypes:
        raise ArgumentError("result_type needs at least one array or dtype")
    return promoted(*map(_layout, arrays_and_dtypes))


def can_cast(from_: Tensor | DType, to: DType, /) -> builtins.bool:
    """Whether NumPy deems the conversion safe."""
    return np.can_cast(_layout(from_).dtype, as_dtype(to))


def isdtype(dtype: DType, kind: DType | str | tuple[DType | str, ...]) -> builtins.bool:
    """Whether a dtype is another, or is of a kind such as "integral" or "real floating"."""
    try:
        return np.isdtype(dtype, kind)
    except (TypeError, ValueError) as error:
        raise ArgumentError(str(error)) from None


def finfo(type: Tensor | DType, /) -> "np.finfo[Any]":
    """The limits of a floating-point dtype."""
    return np.finfo(_of_kind("finfo", type, "fc"))


def iinfo(type: Tensor | DType, /) -> "np.iinfo[Any]":
    """The limits of an integer dtype."""
    return np.iinfo(_of_kind("iinfo", type, "iu"))


def _of_kind(name: str, x: Tensor | DType, kinds: str) -> DType:
    if (dtype := _layout(x).dtype).kind not in kinds:
        raise DTypeError(f"{name} is not defined for {dtype}")
    return dtype
