"""The batching rules of the core ops."""

from tape.core.definition import Attrs, OpDef
from tape.core.execute import apply
from tape.core.families import Elementwise, Reduction
from tape.core.recording import Flags
from tape.core.spec import normalize_axes, reduced_shape
from tape.core.tensor import Tensor
from tape.ops.basic.batching import (
    BATCHING,
    Tensors,
    aligned,
    all_mapped,
    along_axis,
    batch_size,
    broadcasting,
    example_layout,
    example_layouts,
    over_leading_axes,
    padded,
)
from tape.ops.basic.casts import IDENTITY, STOP_GRADIENT
from tape.ops.basic.creation import arange
from tape.ops.basic.reductions import ARGMAX, ARGMIN, MEAN
from tape.ops.basic.shapes import BROADCAST_TO, CONCAT, RESHAPE, TRANSPOSE, moveaxis, reshape
from tape.ops.basic.slicing import ASSEMBLE, EVERYTHING, SET_SLICE, SLICE
from tape.ops.basic.transfers import TRANSFER
from tape.ops.indexing.gathering import SCATTER, SCATTER_ADD, Gather
from tape.ops.linalg.products import MATMUL, with_column, with_row
from tape.ops.math.softmax import CHECK_LABELS, LOG_SOFTMAX, LOGSUMEXP, SOFTMAX


@BATCHING.register(RESHAPE, BROADCAST_TO)
def _to_shape(op: OpDef, inputs: Tensors, mapped: Flags, attrs: Attrs) -> Tensors:
    """The shape is taken from one example's plan, since an empty batch cannot resolve a -1."""
    (x,) = inputs
    shape = op.plan((example_layout(x._layout),), attrs).output.shape
    return [apply(op, x if op is RESHAPE else padded(x, len(shape)), shape=(x.shape[0], *shape))]


@BATCHING.register(TRANSPOSE)
def _transpose(op: OpDef, inputs: Tensors, mapped: Flags, attrs: Attrs) -> Tensors:
    axes = normalize_axes(op.name, attrs["axes"], inputs[0].ndim - 1)
    return [apply(op, *inputs, axes=(0, *[axis + 1 for axis in axes]))]


@BATCHING.register(SLICE, SET_SLICE)
def _slice(op: OpDef, inputs: Tensors, mapped: Flags, attrs: Attrs) -> Tensors:
    return [apply(op, *all_mapped(inputs, mapped), key=(EVERYTHING, *attrs["key"]))]


@BATCHING.register(ASSEMBLE)
def _assemble(op: OpDef, inputs: Tensors, mapped: Flags, attrs: Attrs) -> Tensors:
    shape = (batch_size(inputs, mapped), *attrs["shape"])
    keys = tuple([(EVERYTHING, *key) for key in attrs["keys"]])
    return [apply(op, *all_mapped(inputs, mapped), shape=shape, keys=keys)]


@BATCHING.register(ARGMAX, ARGMIN)
def _arg_extreme(op: OpDef, inputs: Tensors, mapped: Flags, attrs: Attrs) -> Tensors:
    if attrs["axis"] is not None:
        return along_axis(op, inputs, mapped, attrs)
    (x,) = inputs
    positions = apply(op, reshape(x, (x.shape[0], example_layout(x._layout).size)), axis=1)
    return [reshape(positions, reduced_shape(x.shape, (*range(1, x.ndim),), attrs["keepdims"]))]


def _with_example_numbers(size: int, indices: Tensors, mapped: Flags) -> list[Tensor]:
    """The indices, after one more that picks each example's own part of a batch."""
    return aligned([arange(size), *indices], (True, *mapped))


@BATCHING.register(Gather)
def _gather(op: OpDef, inputs: Tensors, mapped: Flags, attrs: Attrs) -> Tensors:
    (x, *indices), axis = inputs, attrs["axis"]
    if True not in mapped[1:]:
        return [apply(op, *inputs, axis=axis + 1)]
    if mapped[0]:
        x, indices = moveaxis(x, 0, axis), _with_example_numbers(x.shape[0], indices, mapped[1:])
    else:
        indices = aligned(indices, mapped[1:])
    return [moveaxis(apply(op, x, *indices, axis=axis), axis, 0)]


@BATCHING.register(SCATTER, SCATTER_ADD)
def _scatter(op: OpDef, inputs: Tensors, mapped: Flags, attrs: Attrs) -> Tensors:
    (base, updates), indices, axis = all_mapped(inputs, mapped)[:2], inputs[2:], attrs["axis"]
    if True not in mapped[2:]:
        return [apply(op, base, updates, *indices, axis=axis + 1)]
    indices = _with_example_numbers(base.shape[0], indices, mapped[2:])
    base, updates = moveaxis(base, 0, axis), moveaxis(updates, 0, axis)
    return [moveaxis(apply(op, base, updates, *indices, axis=axis), axis, 0)]


@BATCHING.register(MATMUL)
def _product(op: OpDef, inputs: Tensors, mapped: Flags, attrs: Attrs) -> Tensors:
    """The kernel folds the batch into the rows or columns when one factor is shared."""
    left, right = example_layouts([x._layout for x in inputs], mapped)
    if left.ndim > 1 and right.ndim > 1:
        return broadcasting(op, inputs, mapped, attrs)
    a, b = inputs
    a = reshape(a, with_row(a.shape)) if left.ndim == 1 else a
    b = reshape(b, with_column(b.shape)) if right.ndim == 1 else b
    (product,) = broadcasting(op, [a, b], mapped, attrs)
    return [reshape(product, (product.shape[0], *op.plan((left, right), attrs).output.shape))]


BATCHING.add(broadcasting, Elementwise)
BATCHING.add(over_leading_axes, IDENTITY, STOP_GRADIENT, CHECK_LABELS, TRANSFER)
BATCHING.add(along_axis, Reduction, CONCAT, MEAN, LOGSUMEXP, SOFTMAX, LOG_SOFTMAX)
