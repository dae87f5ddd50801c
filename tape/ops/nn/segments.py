"""Reductions of the rows that share a segment's number, as graph networks gather messages.

`segment_ids` has an integer from 0 up to `count` for each row of `data`, in any order.
"""

import math

import numpy as np

from tape.core.definition import Attrs, OpDef
from tape.core.errors import DTypeError, ShapeError
from tape.core.execute import apply
from tape.core.recording import Flags
from tape.core.spec import TensorSpec, as_shape, inexact, shapes_differ
from tape.core.tensor import Tensor, TensorLike, operand
from tape.kernels.plan import gather, loops
from tape.kernels.runtime.layout import Array, DType, Layout
from tape.kernels.runtime.program import Program, Ref
from tape.ops.basic.batching import BATCHING, Tensors, all_mapped
from tape.ops.basic.casts import astype, stop_gradient, widened
from tape.ops.basic.creation import arange, ones, zeros
from tape.ops.basic.elementwise import chain, exp, isfinite, maximum, where
from tape.ops.indexing.gathering import GATHER, SCATTER_ADD, checked_key
from tape.ops.nn.lookups import row_numbers


def _maxima(data: Layout, ids: Layout, *, count: int) -> TensorSpec:
    if data.dtype.kind not in "iuf" or ids.dtype.kind not in "iu":
        raise DTypeError(f"SegmentMax is not defined for {data.dtype} with ids of {ids.dtype}")
    _check_sizes("SegmentMax", data, ids, count)
    return TensorSpec((count, *data.shape[1:]), data.dtype)


def _check_sizes(name: str, data: Layout, ids: Layout, count: int) -> None:
    if ids.ndim != 1 or shapes_differ(ids.shape, data.shape[:1]):
        raise ShapeError(f"{name} needs an id for each row of {data.shape}, not ids of {ids.shape}")
    if count < 0:
        raise ShapeError(f"{name} cannot make {count} segments")


def _lowest(dtype: DType) -> float:
    return -math.inf if dtype.kind == "f" else np.iinfo(dtype).min


def _segment_max(data: Array, ids: Array, *, count: int) -> Array:
    result = np.full((count, *data.shape[1:]), _lowest(data.dtype), data.dtype)
    np.maximum.at(result, checked_key(result.shape, [ids], 0), data)
    return result


def _lower_max(program: Program, data: Ref, ids: Ref, out: Ref, *, count: int) -> None:
    loops.fill(program, _lowest(out.layout.dtype), out)
    gather.scatter(program, "maximum", out, [ids], 0, data)


# A segment with no rows has its dtype's lowest value.
SEGMENT_MAX = OpDef("SegmentMax", _maxima, _segment_max, _lower_max, can_fail=True)


@BATCHING.register(SEGMENT_MAX)
def _as_more_segments(op: OpDef, inputs: Tensors, mapped: Flags, attrs: Attrs) -> Tensors:
    (data, ids), count = all_mapped(inputs, mapped), attrs["count"]
    size, rows, *rest = data.shape
    ids = row_numbers(ids, count) + count * arange(size)[:, None]
    top = apply(op, data.reshape(size * rows, *rest), ids.reshape(-1), count=size * count)
    return [top.reshape(size, count, *rest)]


def _operands(name: str, data: TensorLike, ids: TensorLike, count: int) -> tuple[Tensor, Tensor]:
    data, ids = operand(data), operand(ids)
    _check_sizes(name, data._layout, ids._layout, *as_shape([count]))
    return data, row_numbers(ids, count)


def sums(data: Tensor, ids: Tensor, count: int) -> Tensor:
    return apply(SCATTER_ADD, zeros((count, *data.shape[1:]), data.dtype), data, ids)


def _sizes(data: Tensor, ids: Tensor, count: int) -> Tensor:
    """How many rows each segment has, shaped to broadcast against a result."""
    return sums(ones(ids.shape, np.int64), ids, count).reshape(count, *[1] * (data.ndim - 1))


def segment_sum(data: TensorLike, segment_ids: TensorLike, count: int) -> Tensor:
    """For each of `count` segments, the sum of the rows of `data` that have its number."""
    data, ids = _operands("segment_sum", data, segment_ids, count)
    if data.dtype.kind in "biu":  # as `sum` does, so that nothing overflows
        return sums(astype(data, np.zeros(0, data.dtype).sum().dtype, copy=False), ids, count)
    return astype(sums(widened(data), ids, count), inexact(data.dtype), copy=False)


def segment_mean(data: TensorLike, segment_ids: TensorLike, count: int) -> Tensor:
    """The mean of each segment's rows, or 0 if it has none."""
    data, ids = _operands("segment_mean", data, segment_ids, count)
    totals = sums(widened(data), ids, count)
    means = totals / astype(maximum(_sizes(data, ids, count), 1), totals.dtype)
    return astype(means, inexact(data.dtype), copy=False)


def segment_max(data: TensorLike, segment_ids: TensorLike, count: int) -> Tensor:
    """The maximum of each segment's rows, or 0 if it has none. Ties share the gradient."""
    data, ids = _operands("segment_max", data, segment_ids, count)
    return where(_sizes(data, ids, count) > 0, apply(SEGMENT_MAX, data, ids, count=count), 0)


def segment_softmax(data: TensorLike, segment_ids: TensorLike, count: int) -> Tensor:
    """exp(data), scaled so that each segment's rows sum to 1. A segment of -inf gives zeros."""
    data, ids = _operands("segment_softmax", data, segment_ids, count)
    wide = widened(data)
    top = apply(SEGMENT_MAX, stop_gradient(wide), ids, count=count)
    weights = exp(wide - apply(GATHER, where(isfinite(top), top, 0.0), ids))
    totals = sums(weights, ids, count)
    shares = chain(weights, apply(GATHER, 1.0 / where(totals == 0, 1.0, totals), ids))
    return astype(shares, inexact(data.dtype), copy=False)
