"""Plans gathers and scatters: `x[..., i, j, ...]` for arrays of indices into adjacent axes.

Indices are first checked and turned into byte offsets, so the kernels that move data cannot
stray, and nothing is written if an index is bad.
"""

import functools
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from tape.kernels.plan import loops
from tape.kernels.runtime import cache, threads
from tape.kernels.runtime.buffers import ALIGNMENT
from tape.kernels.runtime.layout import Shape, contiguous
from tape.kernels.runtime.program import Program, Ref

_INT64 = np.dtype(np.int64)
_GRAIN = 64 << 10  # bytes


@functools.singledispatch
def gather(program: Program, x: Ref, indices: Sequence[Ref], axis: int, out: Ref) -> None:
    """out = x[:, ..., *indices], the first index array applying to `axis`."""
    shape, dtype = x.layout.shape, x.layout.dtype
    after = axis + len(indices)
    rows_are_dense = x.layout.strides[after:] == contiguous(shape[after:], dtype).strides
    if not rows_are_dense or sum(size > 1 for size in shape[:axis]) > 1:
        x = loops.dense(program, x, shape, dtype)
    _move_rows(program, "take", x, indices, axis, out)


@functools.singledispatch
def scatter(
    program: Program,
    mode: Literal["add", "maximum", "put"],
    out: Ref,
    indices: Sequence[Ref],
    axis: int,
    updates: Ref,
) -> None:
    """Folds `updates` into, or writes them to, out[:, ..., *indices], in order.

    `out` is contiguous.
    """
    shape = out.layout.shape
    selected = (*shape[:axis], *_index_shape(indices), *shape[axis + len(indices) :])
    updates = loops.dense(program, updates, selected, out.layout.dtype)
    _move_rows(program, mode, out, indices, axis, updates)


@functools.singledispatch
def add_picked_rows(program: Program, out: Ref, targets: Ref, x: Ref, sources: Ref) -> None:
    """Adds x[sources] to the contiguous out[targets], in order, with no array of those rows."""
    x = loops.dense(program, x, x.layout.shape, out.layout.dtype)
    picks, size = program.scratch(sources.layout.shape, _INT64), x.layout.shape[0]
    _add_offsets(program, sources, picks, -size, size, x.layout.strides[0], first=True)
    _move_rows(program, "add", out, [targets], 0, x, picks)


@functools.singledispatch
def check_range(program: Program, index: Ref, size: int, out: Ref) -> None:
    """Copies `index` to the int64 `out`, and fails unless 0 <= index < size."""
    _add_offsets(program, index, out, lowest=0, size=size, stride=1, first=True)


def _index_shape(indices: Sequence[Ref]) -> Shape:
    return np.broadcast_shapes(*(index.layout.shape for index in indices))


def _add_offsets(
    program: Program, index: Ref, offsets: Ref, lowest: int, size: int, stride: int, first: bool
) -> None:
    index = loops.dense(program, index, offsets.layout.shape, _INT64)
    params = [offsets.layout.size, lowest, size, stride, first]
    program.launch(cache.load("gather.offsets"), [index, offsets], params, can_fail=True)


def _move_rows(
    program: Program,
    mode: str,
    table: Ref,
    indices: Sequence[Ref],
    axis: int,
    rows: Ref,
    *picks: Ref,
) -> None:
    shape, strides, dtype = table.layout.shape, table.layout.strides, table.layout.dtype
    offsets = program.scratch(_index_shape(indices), _INT64)
    for place, index in enumerate(indices, axis):
        size = shape[place]
        _add_offsets(program, index, offsets, -size, size, strides[place], first=place == axis)
        if not offsets.layout.size and not index.layout.shape:  # NumPy checks an integer anyway
            _add_offsets(program, index, program.scratch((), _INT64), -size, size, 0, first=True)
    if not rows.layout.size or not offsets.layout.size:
        return
    outer, count = math.prod(shape[:axis]), offsets.layout.size
    outer_stride = next((stride for stride in reversed(strides[:axis]) if stride), 0)
    width = math.prod(shape[axis + len(indices) :])
    tasks = threads.share(outer * count * width * dtype.itemsize, _GRAIN)
    if mode != "take" and width * dtype.itemsize < ALIGNMENT:
        tasks = min(tasks, outer)  # skipping a short row costs as much as writing it
    # Tasks divide the outer axis if they can. If not, readers divide the indices, and writers the
    # table's bytes, so that no two writes meet.
    inner = count if mode == "take" else table.layout.nbytes // outer
    by_inner = outer < tasks
    shares = (outer, -(-inner // tasks)) if by_inner else (-(-outer // tasks), inner)
    params = [outer, outer_stride, count, width, by_inner, *shares]
    element = np.dtype(f"u{dtype.itemsize}") if mode in ("take", "put") else dtype
    kernel = cache.load("gather.rows", mode, element, width == 1, bool(picks))
    program.launch(kernel, [table, offsets, rows, *picks], params, tasks)
