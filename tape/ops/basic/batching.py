"""Batching rules that serve many ops, and the steps from which others are made.

`BATCHING[op] = rule` tells `vmap` how to run an op on many examples at once, as
`rule(op, inputs, mapped, attrs)`. An input whose `mapped` flag is set has the batch as its first
axis, and so does every output. At least one flag is set, and the op has accepted one example.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tape.core.definition import Attrs, OpDef, Table
from tape.core.errors import ShapeError
from tape.core.execute import apply, apply_all
from tape.core.recording import Flags
from tape.core.spec import normalize_axes
from tape.core.tensor import Tensor
from tape.kernels.runtime.layout import Kind, Layout, layout
from tape.ops.basic.creation import zeros
from tape.ops.basic.shapes import RESHAPE, broadcast_to, stack
from tape.ops.basic.slicing import SLICE

Tensors: TypeAlias = Sequence[Tensor]
BatchRule: TypeAlias = Callable[[OpDef, Tensors, Flags, Attrs], Tensors]

BATCHING: Table[BatchRule] = Table()


def batch_size(inputs: Tensors, mapped: Flags) -> int:
    return inputs[mapped.index(True)].shape[0]


def example_layout(x: Layout) -> Layout:
    """The layout of one example of a batch."""
    return layout(x.shape[1:], x.dtype, None, Kind.OWNED, x.device)


def example_layouts(inputs: Sequence[Layout], mapped: Flags) -> tuple[Layout, ...]:
    return tuple([example_layout(x) if flag else x for x, flag in zip(inputs, mapped)])


def all_mapped(inputs: Tensors, mapped: Flags) -> list[Tensor]:
    """The inputs, with those that the examples share repeated for each. Nothing is copied."""
    size = batch_size(inputs, mapped)
    return [x if flag else broadcast_to(x, (size, *x.shape)) for x, flag in zip(inputs, mapped)]


def padded(batch: Tensor, rank: int) -> Tensor:
    """A batch whose examples have leading axes of size 1 added, up to a rank."""
    size, *shape = batch.shape
    missing = rank - len(shape)
    return apply(RESHAPE, batch, shape=(size, *[1] * missing, *shape)) if missing > 0 else batch


def aligned(inputs: Tensors, mapped: Flags) -> list[Tensor]:
    """The inputs, padded so that they broadcast together as their examples do."""
    rank = max([x.ndim - flag for x, flag in zip(inputs, mapped)])
    return [padded(x, rank) if flag else x for x, flag in zip(inputs, mapped)]


def broadcasting(op: OpDef, inputs: Tensors, mapped: Flags, attrs: Attrs) -> Tensors:
    """For an op that lines its inputs up by their last axes, and broadcasts the leading ones."""
    return apply_all(op, aligned(inputs, mapped), attrs)


def over_leading_axes(op: OpDef, inputs: Tensors, mapped: Flags, attrs: Attrs) -> Tensors:
    """For an op that works on its inputs' last axes, and repeats over a first that all have."""
    return apply_all(op, all_mapped(inputs, mapped), attrs)


def along_axis(op: OpDef, inputs: Tensors, mapped: Flags, attrs: Attrs) -> Tensors:
    """For an op that works along the attr `axis` of its first input (one axis, several, or None
    for all), and repeats over the others."""
    inputs, axis = all_mapped(inputs, mapped), attrs["axis"]
    axes = tuple([a + 1 for a in normalize_axes(op.name, axis, inputs[0].ndim - 1)])
    shifted: Any = axes if axis is None or isinstance(axis, Sequence) else axes[0]
    return apply_all(op, inputs, {**attrs, "axis": shifted})


def looping(op: OpDef, inputs: Tensors, mapped: Flags, attrs: Attrs) -> Tensors:
    """For any op: one example after another."""
    results = [
        apply_all(
            op, [apply(SLICE, x, key=(i,)) if m else x for x, m in zip(inputs, mapped)], attrs
        )
        for i in range(batch_size(inputs, mapped))
    ]
    if not results:
        plan = op.plan(example_layouts([x._layout for x in inputs], mapped), attrs)
        if not plan.outputs:
            raise ShapeError(f"vmap cannot learn the shapes of {op.name} from an empty batch")
        return [zeros((0, *x.shape), x.dtype) for x in plan.outputs]
    if len({tuple([x.shape for x in outputs]) for outputs in results}) > 1:
        raise ShapeError(f"under vmap, {op.name} gave the examples results of different shapes")
    return [*map(stack, zip(*results))]
