"""Running sums and products, and the differences that undo a running sum."""

from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from tape.core.definition import OpDef
from tape.core.errors import ArgumentError
from tape.core.execute import apply
from tape.core.spec import TensorSpec, normalize_axis, reduced_shape
from tape.core.tensor import Tensor, TensorLike, operand
from tape.kernels.plan.scan import scan
from tape.kernels.runtime.layout import Layout
from tape.kernels.runtime.program import Program, Ref
from tape.ops.basic.batching import BATCHING, along_axis
from tape.ops.basic.casts import asarray, astype
from tape.ops.basic.creation import full
from tape.ops.basic.shapes import broadcast_to, concat
from tape.ops.indexing.selecting import along, part

__all__ = ["cumulative_prod", "cumulative_sum", "diff"]


def _running(name: str, body: Literal["add", "multiply"]) -> OpDef:
    accumulate = getattr(np, body).accumulate

    def infer(x: Layout, *, axis: int = -1) -> TensorSpec:
        normalize_axis(name, axis, x.ndim)
        return TensorSpec(x.shape, accumulate(np.zeros(1, x.dtype)).dtype)

    def lower(program: Program, x: Ref, out: Ref, *, axis: int) -> None:
        scan(program, body, x, axis % x.layout.ndim, out)

    op = OpDef(name, infer, accumulate, lower)
    BATCHING[op] = along_axis
    return op


CUMSUM = _running("CumSum", "add")
CUMPROD = _running("CumProd", "multiply")


def _accumulate(
    op: OpDef, x: TensorLike, axis: int | None, dtype: DTypeLike | None, initial: int | None
) -> Tensor:
    x = operand(x) if dtype is None else astype(x, dtype, copy=False)
    if axis is None and x.ndim > 1:
        raise ArgumentError(f"{op.name} needs an axis for an array of shape {x.shape}")
    x, axis = along(op.name, x, axis if x.ndim else None)
    y = apply(op, x, axis=axis)
    if initial is not None:
        y = concat([full(reduced_shape(y.shape, (axis,), True), initial, y.dtype), y], axis)
    return y if dtype is None else astype(y, dtype, copy=False)


def cumulative_sum(
    x: TensorLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Tensor:
    """The running sum along an axis. Float32 is accumulated in float64."""
    return _accumulate(CUMSUM, x, axis, dtype, 0 if include_initial else None)


def cumulative_prod(
    x: TensorLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Tensor:
    """The running product along an axis."""
    return _accumulate(CUMPROD, x, axis, dtype, 1 if include_initial else None)


def diff(
    x: TensorLike,
    /,
    n: int = 1,
    axis: int = -1,
    prepend: TensorLike | None = None,
    append: TensorLike | None = None,
) -> Tensor:
    """Each element less the one before it along an axis, `n` times over."""
    x, axis = along("diff", asarray(x), axis)
    if n < 0:
        raise ArgumentError(f"diff needs an order of 0 or more, not {n}")
    if n and (prepend is not None or append is not None):
        layer = reduced_shape(x.shape, (axis,), keepdims=True)
        pieces = [operand(piece) for piece in (prepend, x, append) if piece is not None]
        x = concat([p if p.ndim else broadcast_to(p, layer) for p in pieces], axis)
    for _ in range(n):
        later, earlier = part(x, axis, 1, None), part(x, axis, None, -1)
        x = later != earlier if x.dtype.kind == "b" else later - earlier
    return x
