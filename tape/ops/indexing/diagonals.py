"""Diagonals and traces."""

import operator

from numpy.typing import DTypeLike

from tape.core.definition import Attrs, OpDef
from tape.core.execute import apply
from tape.core.families import View
from tape.core.recording import Flags
from tape.core.spec import TensorSpec, as_shape, least, normalize_axes, reduced_shape
from tape.core.tensor import Tensor, TensorLike
from tape.kernels.runtime.layout import Layout, Shape
from tape.ops.basic.aliases import view
from tape.ops.basic.batching import BATCHING, Tensors


def _diagonal(x: Layout, *, offset: int = 0, axes: Shape = (0, 1)) -> TensorSpec:
    rows, columns = axes = normalize_axes("Diagonal", axes, x.ndim)
    count = least(x.shape[rows] - max(-offset, 0), x.shape[columns] - max(offset, 0))
    return TensorSpec((*reduced_shape(x.shape, axes, keepdims=False), max(count, 0)), x.dtype)


def _batched(op: OpDef, inputs: Tensors, mapped: Flags, attrs: Attrs) -> Tensors:
    axes = tuple([axis + (axis >= 0) for axis in attrs["axes"]])
    return [apply(op, *inputs, offset=attrs["offset"], axes=axes)]


DIAGONAL = View(
    "Diagonal", _diagonal, lambda offset, axes: operator.methodcaller("diagonal", offset, *axes)
)
BATCHING[DIAGONAL] = _batched


def diagonal(a: TensorLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The elements [i, i + offset] of two axes, along a new last axis. It is a read-only view."""
    offset, *axes = as_shape((offset, axis1, axis2))
    return view(DIAGONAL, a, offset=offset, axes=tuple(axes))


def trace(
    a: TensorLike, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None
) -> Tensor:
    """The sum along a diagonal."""
    return diagonal(a, offset, axis1, axis2).sum(-1, dtype)
