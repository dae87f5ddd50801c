"""Rules of the ops that rearrange: each undoes its op."""

import itertools

from tape.core.execute import apply
from tape.core.spec import normalize_axes
from tape.core.tensor import Tensor
from tape.gradients.registry import (
    ForwardOp,
    Gradients,
    built_in,
    has_few_inputs,
    not_differentiable,
)
from tape.ops.basic.shapes import moveaxis, permute_dims, reshape
from tape.ops.basic.slicing import ASSEMBLE, EVERYTHING, SLICE
from tape.ops.basic.transfers import TRANSFER, device_of

not_differentiable("StopGradient")


@built_in("Identity", "nothing")
@built_in("BroadcastTo", "nothing")
def identity_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    """The walk sums every gradient back to its input's shape."""
    return [grad]


@built_in("Transfer", "nothing", fuse=False)
def transfer_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    back = {"device": device_of(op.inputs[0]), "as_gradient": not op.attrs["as_gradient"]}
    return [apply(TRANSFER, grad, **back)]


@built_in("Reshape", "nothing")
def reshape_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    return [reshape(grad, op.inputs[0].shape)]


@built_in("Transpose", "nothing")
def transpose_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    axes = normalize_axes(op.name, op.attrs["axes"], grad.ndim)
    return [permute_dims(grad, sorted(range(grad.ndim), key=axes.__getitem__))]


@built_in("Diagonal", "nothing")
def diagonal_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    """In the flattened matrix, a diagonal is a slice."""
    (x,), axes, offset = op.inputs, op.attrs["axes"], op.attrs["offset"]
    *batch, count = grad.shape
    rows, columns = (x.shape[axis] for axis in axes)
    start, step = max(offset, -offset * columns), columns + 1
    key = ..., (start, start + count * step, step)
    flat = apply(ASSEMBLE, grad, shape=(*batch, rows * columns), keys=(key,))
    return [moveaxis(reshape(flat, (*batch, rows, columns)), (-2, -1), axes)]


@built_in("Concat", "nothing", fuse=has_few_inputs)
def concat_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    axis = op.attrs["axis"] % grad.ndim
    edges = itertools.accumulate((x.shape[axis] for x in op.inputs), initial=0)
    return [
        apply(SLICE, grad, key=(*[EVERYTHING] * axis, (start, stop, None)))
        if op.needs_gradient(index)
        else None
        for index, (start, stop) in enumerate(itertools.pairwise(edges))
    ]
