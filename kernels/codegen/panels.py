"""Register tiles whose rows lie anywhere, and whose sum is in runs that lie anywhere."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tape.kernels.codegen.lanes import Cell, Lanes, fma, kernel, least, loop, opaque, shuffle, when
from tape.kernels.codegen.memory import first_lanes, load, on_stack, store, word, words
from tape.kernels.codegen.tile import Tile
from tape.kernels.runtime import target
from tape.kernels.runtime.layout import DType

RUN_BYTES = 4 * 8  # a run is its length, and its offsets in `a`, in the panel and in `b`


class Panel(NamedTuple):
    """A tile's width of a contraction, for a band of rows and a block of terms."""

    a: Lanes
    b: Lanes
    out: Lanes
    a_rows: Lanes  # a table of offsets, whose last is repeated to fill a tile
    out_rows: Lanes
    rows: Lanes
    runs: Lanes  # a table, and its end
    runs_end: Lanes
    a_step: Lanes  # from one term of a run to the next
    b_step: Lanes
    column_step: Lanes  # in `b`, if it is not packed
    columns: Lanes
    adds: Lanes  # whether `out` holds the sum of earlier terms

    @contextlib.contextmanager
    def each_run(self) -> Iterator[tuple[Lanes, Lanes, Lanes]]:
        """Gives each run's length, and where it starts in `a` and in `b`."""
        with loop(self.runs, self.runs_end, RUN_BYTES) as run:
            length, in_a, in_b = words(run, 3)
            yield length, self.a + in_a, self.b + in_b


class _PanelTile(Tile):
    """The rows of a panel from `top` on."""

    def __init__(self, dtype: DType, rows: int, vectors: int, panel: Panel, top: Lanes) -> None:
        super().__init__(dtype, rows, vectors)
        self.panel, self.count = panel, least(panel.rows - top, rows)
        self.a_rows, self.out_rows = words(panel.a_rows + 8 * top, rows), panel.out_rows + 8 * top

    def sum_terms(self, read: Callable[[Lanes], Sequence[Lanes]]) -> None:
        """`read(address)` gives a term of `a`, for each vector of the tile."""
        with self.panel.each_run() as (length, *starts):
            a, b = map(Cell, starts)
            with loop(0, length):
                term = opaque(a.value)
                b_row = [load(b.value + at, self.dtype, self.width) for at in self.offsets]
                for row, sums in zip(self.a_rows, self.sums):
                    for x, y, total in zip(read(term + row), b_row, sums):
                        total.value = fma(x, y, total.value)
                a.value, b.value = term + self.panel.a_step, b.value + self.panel.b_step

    def write_whole(self) -> None:
        """A repeated row is read twice before it is written, and so added once."""
        places = [
            (self.panel.out + row + at, total)
            for row, sums in zip(words(self.out_rows, self.rows), self.sums)
            for at, total in zip(self.offsets, sums)
        ]
        with when(self.panel.adds != 0):
            for address, total in places:
                total.value += load(address, self.dtype, self.width)
        for address, total in places:
            store(address, total.value)

    def write_part(self) -> None:
        """Goes by way of the stack, so that one short loop serves every size."""
        panel, size, pitch = self.panel, self.dtype.itemsize, self.vectors * target.VECTOR_BYTES
        spilled = on_stack(self.rows * pitch)
        self._store(spilled, pitch)
        with loop(0, panel.columns, self.width) as j, loop(0, self.count) as i:
            mask = first_lanes(panel.columns - j, self.width)
            address = panel.out + word(self.out_rows, i) + j * size
            x = Cell(load(spilled + i * pitch + j * size, self.dtype, self.width))
            with when(panel.adds != 0):
                x.value += load(address, self.dtype, self.width, mask)
            store(address, x.value, mask)


def tiles(dtype: DType, rows: int, vectors: int, lanewise: bool) -> Callable[..., int]:
    """Multiplies a `Panel`, with vectors along its columns. If `lanewise`, `a` has them too."""
    width = target.VECTOR_BYTES // dtype.itemsize

    def vectors_at(masks: Sequence[Lanes | None]) -> Callable[[Lanes], list[Lanes]]:
        return lambda address: [
            load(address + v * target.VECTOR_BYTES, dtype, width, mask)
            for v, mask in enumerate(masks)
        ]

    @kernel
    def multiply(table: Lanes, _: Lanes, __: Lanes) -> None:
        panel = Panel(*words(table, len(Panel._fields)))
        whole = panel.columns == vectors * width
        with loop(0, panel.rows, rows) as top:
            tile = _PanelTile(dtype, rows, vectors, panel, top)
            if lanewise:
                with when(whole):
                    tile.sum_terms(vectors_at([None] * vectors))
                with when(~whole):
                    counts = [panel.columns - v * width for v in range(vectors)]
                    tile.sum_terms(vectors_at([first_lanes(n, width) for n in counts]))
            else:
                tile.sum_terms(lambda address: [load(address, dtype).spread(width)] * vectors)
            with when(whole):
                tile.write_whole()
            with when(~whole):
                tile.write_part()

    return multiply


def dots(dtype: DType, rows: int, columns: int) -> Callable[..., int]:
    """Multiplies a `Panel` of a few columns, with vectors along runs that are contiguous."""
    size, width = dtype.itemsize, target.VECTOR_BYTES // dtype.itemsize

    def add_products(tile: _PanelTile, a: Lanes, b: Lanes, mask: Lanes | None = None) -> None:
        ys = [load(b + j * tile.panel.column_step, dtype, width, mask) for j in range(columns)]
        for row, sums in zip(tile.a_rows, tile.sums):
            x = load(a + row, dtype, width, mask)
            for y, total in zip(ys, sums):
                total.value = fma(x, y, total.value)

    @kernel
    def multiply(table: Lanes, _: Lanes, __: Lanes) -> None:
        panel = Panel(*words(table, len(Panel._fields)))
        with loop(0, panel.rows, rows) as top:
            tile = _PanelTile(dtype, rows, columns, panel, top)
            with panel.each_run() as (length, a, b):
                whole = (length & -width) * size
                with loop(0, whole, width * size) as at:
                    add_products(tile, opaque(a + at), b + at)
                with when(whole < length * size):
                    mask = first_lanes(length & (width - 1), width)
                    add_products(tile, opaque(a + whole), b + whole, mask)
            totals = [Cell(x) for x in _totals([x.value for sums in tile.sums for x in sums])]
            starts = [panel.out + row for row in words(tile.out_rows, rows)]
            addresses = [start + j * size for start in starts for j in range(columns)]
            with when(panel.adds != 0):
                for address, total in zip(addresses, totals):
                    total.value += load(address, dtype)
            for address, total in zip(addresses, totals):
                store(address, total.value)

    return multiply


def _totals(vectors: list[Lanes]) -> list[Lanes]:
    """The sum of each vector's lanes. Two vectors are halved at once, into the halves of one."""
    count, width = len(vectors), vectors[0].width
    for _ in range(width.bit_length() - 1):
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]])
        evens, odds = range(0, 2 * width, 2), range(1, 2 * width, 2)
        vectors = [shuffle(a, b, evens) + shuffle(a, b, odds) for a, b in pairs]
    return [vectors[i // width].lane(i % width) for i in range(count)]
