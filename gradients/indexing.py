"""Rules of indexing and of its transposes."""

import math
from collections.abc import Sequence

from tape.core.definition import Plan
from tape.core.execute import apply
from tape.core.sizes import estimate
from tape.core.tensor import Tensor
from tape.gradients.registry import (
    ForwardOp,
    Gradients,
    built_in,
    has_few_inputs,
    not_differentiable,
)
from tape.gradients.sums import Piece, Rows
from tape.kernels.runtime.layout import Shape
from tape.ops.basic.casts import COPY
from tape.ops.basic.creation import arange, zeros, zeros_like
from tape.ops.basic.elementwise import where
from tape.ops.basic.shapes import reshape
from tape.ops.basic.slicing import SET_SLICE, SLICE, is_reusable
from tape.ops.indexing.gathering import GATHER, SCATTER
from tape.ops.nn.lookups import FIRST_OCCURRENCE

not_differentiable("NonZero")

_SPARSE = 8  # how many times smaller than an array a part must be, to be worth handling alone


def _takes_much(plan: Plan) -> bool:
    """A compiled rule makes the gradient dense, which costs as much as the input is large."""
    return bool(_SPARSE * plan.output.size >= plan.inputs[0].size)


@built_in("Slice", "nothing", fuse=_takes_much)
def slice_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    (x,), key = op._plan.inputs, op._plan.attrs["key"]
    if grad.size == x.size and not any(type(k) is tuple and k[2] for k in key):
        return [reshape(grad, x.shape)]  # the key only added or removed axes of size 1
    return [Piece(grad, key)]


@built_in("Assemble", "nothing", fuse=has_few_inputs)
def assemble_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    keys = enumerate(op.attrs["keys"])
    return [apply(SLICE, grad, key=key) if op.needs_gradient(i) else None for i, key in keys]


@built_in("Gather", slice(1, None), fuse=False)
def gather_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    return [Rows(grad, op.inputs[1:], op.attrs["axis"])]


@built_in("ScatterAdd", slice(2, None), fuse=False)
def scatter_add_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    if not op.needs_gradient(1):
        return [grad]
    return grad, apply(GATHER, grad, *op.inputs[2:], axis=op.attrs["axis"])


@built_in(
    "SetSlice", "nothing", fuse=lambda plan: _SPARSE * plan.inputs[1].size >= plan.output.size
)
def set_slice_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    """The piece's is a copy, since a view would keep this whole gradient alive."""
    piece = apply(COPY, apply(SLICE, grad, key=op.attrs["key"]))
    return apply(SET_SLICE, grad, zeros_like(piece), key=op.attrs["key"]), piece


@built_in("Scatter", slice(2, None), fuse=False)
def scatter_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    """Of several writes to one place, only the last has an effect."""
    (_, updates, *indices), axis = op.inputs, op.attrs["axis"]
    for_base = for_updates = None
    if op.needs_gradient(1):
        for_updates = apply(GATHER, grad, *indices, axis=axis)
        after = grad.ndim - axis - len(indices)
        if math.prod(common := updates.shape[axis : updates.ndim - after]) > 1:
            is_last = _are_last(indices, common, grad.shape[axis : axis + len(indices)])
            for_updates = where(reshape(is_last, common + (1,) * after), for_updates, 0.0)
    if op.needs_gradient(0):  # last, so that a program can do it in place
        reuse = is_reusable(grad)
        for_base = apply(SCATTER, grad, zeros_like(updates), *indices, axis=axis, reuse=reuse)
    return for_base, for_updates


def _are_last(indices: Sequence[Tensor], common: Shape, sizes: Shape) -> Tensor:
    """For each write, whether no later one goes to the same place."""
    writes = reshape(arange(math.prod(common)), common)
    if estimate(math.prod(sizes)) <= _SPARSE * estimate(writes.size):
        return (
            apply(GATHER, apply(SCATTER, zeros(sizes, int), writes, *indices), *indices) == writes
        )
    places = zeros(common, int)
    for index, size in zip(indices, sizes):
        places = places * size + index.astype(int) % size
    last = apply(FIRST_OCCURRENCE, reshape(places, -1)[::-1])[::-1]
    return reshape(last, common) + writes == writes.size - 1
