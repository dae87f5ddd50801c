"""The ops behind indexing by arrays. The index arrays apply to adjacent axes, from `axis` on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tape.core.definition import Attrs, Layouts, OpDef
from tape.core.errors import IndexingError, ShapeError
from tape.core.spec import TensorSpec, broadcast_shapes, shapes_differ
from tape.kernels.plan import gather, loops
from tape.kernels.plan.bfloat16 import as_bits, is_bfloat16
from tape.kernels.runtime.layout import Array, Layout, Shape
from tape.kernels.runtime.program import Program, Ref
from tape.ops.basic.slicing import Update


def selected_shape(shape: Shape, indices: Sequence[Layout], axis: int) -> Shape:
    if not indices or not 0 <= axis <= len(shape) - len(indices):
        raise IndexingError(f"{len(indices)} index arrays do not fit {shape} from axis {axis} on")
    for index in indices:
        if index.dtype.kind not in "iu":
            raise IndexingError(f"an index array must hold integers or bools, not {index.dtype}")
    try:
        common = broadcast_shapes("indexing", *(index.shape for index in indices))
    except ShapeError as error:
        raise IndexingError(error.args[0]) from None
    return (*shape[:axis], *common, *shape[axis + len(indices) :])


def checked_key(shape: Shape, indices: Sequence[Array], axis: int) -> tuple[Any, ...]:
    """The indices as NumPy takes them, or an error that names the first bad one."""
    selects = all(map(np.size, indices))  # if not, NumPy checks only plain integers
    for index, size in zip(indices, shape[axis:]):
        stray = np.extract((index < -size) | (index >= size), index)
        if stray.size and (selects or not np.ndim(index)):
            raise IndexingError(f"index {stray[0]} is out of range for an axis of size {size}")
    return (*[slice(None)] * axis, *indices)


def _gathered(x: Layout, *indices: Layout, axis: int = 0) -> TensorSpec:
    return TensorSpec(selected_shape(x.shape, indices, axis), x.dtype)


def _gather(x: Array, *indices: Array, axis: int) -> Any:
    return x[checked_key(x.shape, indices, axis)]


def _lower_gather(program: Program, x: Ref, *refs: Ref, axis: int) -> None:
    *indices, out = refs
    if is_bfloat16(x.layout.dtype):
        x, out = as_bits(x), as_bits(out)
    gather.gather(program, x, indices, axis, out)


class Gather(OpDef):
    """Selects by index arrays."""

    def __init__(self, name: str) -> None:
        super().__init__(name, _gathered, _gather, _lower_gather, can_fail=True, takes_strings=True)

    def is_native(self, inputs: Layouts, outputs: Layouts, attrs: Attrs) -> bool:
        return is_bfloat16(inputs[0].dtype) or super().is_native(inputs, outputs, attrs)


def _scattered(
    base: Layout, updates: Layout, *indices: Layout, axis: int = 0, reuse: bool = False
) -> TensorSpec:
    if shapes_differ(updates.shape, selected := selected_shape(base.shape, indices, axis)):
        raise ShapeError(f"the indices select {selected}, but the updates are {updates.shape}")
    return TensorSpec(base.shape, base.dtype)


def _scatter_add(base: Array, updates: Array, *indices: Array, axis: int, reuse: bool) -> Array:
    result = base if reuse else base.copy()
    np.add.at(result, checked_key(base.shape, indices, axis), updates)
    return result


def _lower_scatter_add(
    program: Program, base: Ref, updates: Ref, *refs: Ref, axis: int, reuse: bool
) -> None:
    *indices, out = refs
    loops.copy(program, base, out)
    gather.scatter(program, "add", out, indices, axis, updates)


def _scatter(base: Array, updates: Array, *indices: Array, axis: int, reuse: bool) -> Array:
    result = base if reuse else base.copy()
    result[checked_key(base.shape, indices, axis)] = updates
    return result


def _lower_scatter(
    program: Program, base: Ref, updates: Ref, *refs: Ref, axis: int, reuse: bool
) -> None:
    *indices, out = refs
    loops.copy(program, base, out)
    gather.scatter(program, "put", out, indices, axis, updates)


def _gather_add(base: Array, x: Array, sources: Array, targets: Array) -> Array:
    return _scatter_add(base, _gather(x, sources, axis=0), targets, axis=0, reuse=False)


def _lower_gather_add(
    program: Program, base: Ref, x: Ref, sources: Ref, targets: Ref, out: Ref
) -> None:
    loops.copy(program, base, out)
    gather.add_picked_rows(program, out, targets, x, sources)


class _GatherAdd(OpDef):
    """What the compiler makes of a ScatterAdd of a Gather's rows."""

    def __reduce__(self) -> str:
        return "GATHER_ADD"


GATHER = Gather("Gather")
GATHER_ADD = _GatherAdd(
    "GatherAdd",
    lambda base, x, sources, targets: TensorSpec(base.shape, base.dtype),
    _gather_add,
    _lower_gather_add,
    can_fail=True,
    register=False,
)
SCATTER_ADD = Update("ScatterAdd", _scattered, _scatter_add, _lower_scatter_add, can_fail=True)
# Of several writes to one place, the last wins.
SCATTER = Update("Scatter", _scattered, _scatter, _lower_scatter, can_fail=True, takes_strings=True)
NONZERO = OpDef("NonZero", lambda mask: None, np.nonzero)
