"""Ops that fold axes."""

import builtins
import functools
import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tape.compiler.composite import Composite
from tape.core.definition import Kernel, OpDef
from tape.core.errors import ShapeError
from tape.core.execute import apply, apply_unary
from tape.core.families import Reduction
from tape.core.spec import Axes, TensorSpec, as_shape, inexact, normalize_axes, reduced_shape
from tape.core.tensor import Tensor, TensorLike
from tape.kernels.plan import search
from tape.kernels.runtime.layout import Layout, Shape
from tape.kernels.runtime.program import Program, Ref
from tape.ops.basic.casts import astype
from tape.ops.basic.shapes import reshape

__all__ = ["all", "any", "argmax", "argmin", "max", "mean", "min", "prod", "sum"]

SUM = Reduction("Sum", "sum", np.add)
PROD = Reduction("Prod", "prod", np.multiply)
MAX = Reduction("Max", "max", np.maximum)
MIN = Reduction("Min", "min", np.minimum)


def averaged(name: str) -> Any:
    """The shape rule of a reduction that gives floats, whatever it is given."""

    def infer(x: Layout, *, axis: Axes = None, keepdims: bool = False) -> TensorSpec:
        shape = reduced_shape(x.shape, normalize_axes(name, axis, x.ndim), keepdims)
        return TensorSpec(shape, inexact(x.dtype))

    return infer


def _mean(x: Tensor, *, axis: Axes, keepdims: bool) -> Tensor:
    axes, dtype = normalize_axes("Mean", axis, x.ndim), inexact(x.dtype)
    total = sum(x, axes, np.promote_types(dtype, np.float32), keepdims=True)
    result = astype(total / (1.0 * math.prod(x.shape[axis] for axis in axes)), dtype)
    return reshape(result, reduced_shape(x.shape, axes, keepdims))


MEAN = Composite("Mean", averaged("Mean"), _mean)


def _arg_extreme(name: str, kernel: Kernel, largest: bool) -> OpDef:
    def infer(x: Layout, *, axis: int | None = None, keepdims: bool = False) -> TensorSpec:
        axes = normalize_axes(name, None if axis is None else (axis,), x.ndim)
        if builtins.any(x.shape[axis] == 0 for axis in axes):
            raise ShapeError(f"{name} has no value over an empty axis of {x.shape}")
        return TensorSpec(reduced_shape(x.shape, axes, keepdims), np.int64)

    def lower(program: Program, x: Ref, out: Ref, *, axis: int | None, keepdims: bool) -> None:
        search.arg_extreme(program, x, axis and axis % x.layout.ndim, largest, out)

    return OpDef(name, infer, kernel, lower)


ARGMAX = _arg_extreme("ArgMax", np.argmax, largest=True)
ARGMIN = _arg_extreme("ArgMin", np.argmin, largest=False)


def as_axes(axis: Axes) -> int | Shape | None:
    """An `axis` argument as an attr."""
    return axis if axis is None or type(axis) is int else as_shape(axis)


def _reduce(
    op: OpDef, x: TensorLike, axis: Axes, dtype: DTypeLike | None, keepdims: bool
) -> Tensor:
    if dtype is None:
        return apply_unary(op, x, {"axis": as_axes(axis), "keepdims": keepdims})
    cast = functools.partial(astype, copy=False)
    return cast(_reduce(op, cast(x, dtype), axis, None, keepdims), dtype)


def sum(
    x: TensorLike, /, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Tensor:
    """The sum over some axes, or all. Float32 is accumulated in float64."""
    return _reduce(SUM, x, axis, dtype, keepdims)


def prod(
    x: TensorLike, /, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Tensor:
    """The product over some axes, or all."""
    return _reduce(PROD, x, axis, dtype, keepdims)


def mean(
    x: TensorLike, /, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Tensor:
    """The mean over some axes, or all."""
    return _reduce(MEAN, x, axis, dtype, keepdims)


def max(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The largest element. Ties share the gradient equally."""
    return _reduce(MAX, x, axis, None, keepdims)


def min(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The smallest element. Ties share the gradient equally."""
    return _reduce(MIN, x, axis, None, keepdims)


def any(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether some element is nonzero."""
    return sum(astype(x, bool, copy=False), axis, keepdims=keepdims) > 0


def all(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether every element is nonzero."""
    return sum(~astype(x, bool, copy=False), axis, keepdims=keepdims) == 0


def argmax(x: TensorLike, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The first position of the largest element, along an axis or in the flattened array."""
    return apply(ARGMAX, x, axis=axis, keepdims=keepdims)


def argmin(x: TensorLike, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The first position of the smallest element, along an axis or in the flattened array."""
    return apply(ARGMIN, x, axis=axis, keepdims=keepdims)
