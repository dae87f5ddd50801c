"""Copies a block of a matrix into panels, which a tile reads from start to end.

A panel holds `panel_width` columns, row after row, and has room for a whole number of
vectors each way. There is a packer, a kernel, for each way in which the source may lie.
"""

from collections.abc import Callable, Iterator

import numpy as np

from tape.kernels.codegen.blocks import Matrix, call_kernel
from tape.kernels.codegen.lanes import Lanes, constant, kernel, least, loop, shuffle, when
from tape.kernels.codegen.memory import first_lanes, gather, load, store, words
from tape.kernels.runtime import target
from tape.kernels.runtime.layout import DType

_STREAMS = 16  # how many rows of the source to read side by side


def pack(
    packer: Lanes, source: Matrix, rows: Lanes, columns: Lanes, panels: Matrix, panel_width: Lanes
) -> None:
    """Calls a packer. Column `j` starts a panel at `panels.at(0, j)`, if it starts one at all."""
    call_kernel(packer, *source, *panels, rows, columns, panel_width)


def stored_as(dtype: DType, narrow: bool) -> DType:
    """What to load. A source that is `narrow` holds bfloat16, the upper halves of floats."""
    return np.dtype(np.uint16) if narrow else dtype


def widened(x: Lanes) -> Lanes:
    """The floats that were loaded as `stored_as` says."""
    return x if x.is_float else (x.astype(np.uint32) << 16).view(np.float32)


def copier(dtype: DType, gathers: bool, narrow: bool = False) -> Callable[..., int]:
    """Packs a source whose rows are contiguous, or, if it `gathers`, any source."""
    width, stored = target.VECTOR_BYTES // dtype.itemsize, stored_as(dtype, narrow)

    @kernel
    def copy(table: Lanes, _: Lanes, __: Lanes) -> None:
        source, panels, rows, columns, panel_width = _arguments(table)
        with (
            loop(0, rows, _STREAMS) as top,
            loop(0, columns, panel_width) as left,
            loop(0, panel_width, width) as j,
        ):
            for mask in _whole_or_ragged(columns - left - j, width):
                with loop(top, least(top + _STREAMS, rows)) as i:
                    if gathers:
                        x = gather(source.at(i, left + j + constant(range(width))), stored, mask)
                    else:
                        x = load(source.at(i, left + j), stored, width, mask)
                    store(panels.at(i, left) + j * dtype.itemsize, widened(x))

    return copy


def transposer(dtype: DType, narrow: bool = False) -> Callable[..., int]:
    """Packs a source whose columns are contiguous."""
    width, stored = target.VECTOR_BYTES // dtype.itemsize, stored_as(dtype, narrow)

    @kernel
    def transpose(table: Lanes, _: Lanes, __: Lanes) -> None:
        source, panels, rows, columns, panel_width = _arguments(table)
        with loop(0, columns, panel_width) as left, loop(0, panel_width, width) as j:
            starts = [source.at(0, least(left + j + n, columns - 1)) for n in range(width)]
            with loop(0, rows, width) as i:
                for mask in _whole_or_ragged(rows - i, width):
                    square = [load(at + i * stored.itemsize, stored, width, mask) for at in starts]
                    address = panels.at(i, left) + j * dtype.itemsize
                    for x in _transposed([*map(widened, square)]):
                        store(address, x)
                        address += panels.row_stride

    return transpose


def _arguments(table: Lanes) -> tuple[Matrix, Matrix, Lanes, Lanes, Lanes]:
    *matrices, rows, columns, panel_width = words(table, 9)
    return Matrix(*matrices[:3]), Matrix(*matrices[3:]), rows, columns, panel_width


def _whole_or_ragged(count: Lanes, width: int) -> Iterator[Lanes | None]:
    """Masks for `count` lanes. Where masks are slow, whole vectors get a branch without one."""
    if target.has("avx512f"):
        yield first_lanes(count, width)
        return
    with when(count >= width):
        yield None
    with when(count < width):
        yield first_lanes(count, width)


def _transposed(square: list[Lanes]) -> list[Lanes]:
    """Swaps the corners of blocks of every size, from the whole square down to pairs."""
    width = len(square)
    for half in (width >> level for level in range(1, width.bit_length())):
        upper = [n + width - half if n & half else n for n in range(width)]
        lower = [n + half for n in upper]
        square = [
            shuffle(square[i & ~half], square[i | half], lower if i & half else upper)
            for i in range(width)
        ]
    return square
