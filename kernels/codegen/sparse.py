"""Products with a matrix in compressed rows. With `single`, the dense operands have one column."""

import contextlib
from collections.abc import Callable, Iterator

from tape.kernels.codegen import memory
from tape.kernels.codegen.lanes import (
    Cell,
    Lanes,
    constant,
    fma,
    fold,
    kernel,
    least,
    loop,
    select,
    when,
)
from tape.kernels.runtime import target
from tape.kernels.runtime.buffers import ALIGNMENT
from tape.kernels.runtime.layout import DType

_TILES = 8, 4, 2, 1  # how many vectors of a dense row are held in registers, while so many remain
_AHEAD = 8  # stored elements between the one that is used and the one whose dense row is fetched


class _Tile:
    """Some consecutive columns of the dense operands."""

    def __init__(self, dtype: DType, at: Lanes, count: int, lanes: int, mask: Lanes | None) -> None:
        self.dtype, self.lanes, self.mask = dtype, lanes, mask
        self.offsets = [(at + i * lanes) * dtype.itemsize for i in range(count)]

    def load(self, row: Lanes) -> list[Lanes]:
        return [memory.load(row + at, self.dtype, self.lanes, self.mask) for at in self.offsets]

    def store(self, row: Lanes, vectors: list[Lanes]) -> None:
        for at, vector in zip(self.offsets, vectors):
            memory.store(row + at, vector, self.mask)

    def prefetch(self, row: Lanes) -> None:
        if self.lanes > 1:  # a single column is small enough to stay in the caches
            for at in self.offsets[:: max(1, ALIGNMENT // target.VECTOR_BYTES)]:
                memory.prefetch(row + at)


class _Matrix:
    """The operands and params that all these kernels begin with."""

    def __init__(
        self, operands: Lanes, params: Lanes, dtype: DType, index: DType, single: bool
    ) -> None:
        self.indices, self.indptr, self.values = memory.words(operands, 3)
        self.row_count, self.stored, self.tasks, width = memory.words(params, 4)
        self.dtype, self.index, self.single = dtype, index, single
        self.width = constant(1) if single else width

    @contextlib.contextmanager
    def rows(self, task: Lanes) -> Iterator[Lanes]:
        with loop(self._first_row(task), self._first_row(task + 1)) as row:
            yield row

    def elements(self, row: Lanes) -> contextlib.AbstractContextManager[Lanes]:
        return loop(self._entry(self.indptr, row), self._entry(self.indptr, row + 1))

    def value(self, element: Lanes) -> Lanes:
        return memory.load(self.values + element * self.dtype.itemsize, self.dtype)

    def dense_row(self, array: Lanes, row: Lanes) -> Lanes:
        return array + row * self.width * self.dtype.itemsize

    def selected_row(self, array: Lanes, element: Lanes, tile: _Tile) -> Lanes:
        """The address of the dense row that a stored element's column selects."""
        later = self._entry(self.indices, least(element + _AHEAD, self.stored - 1))
        tile.prefetch(self.dense_row(array, later))
        return self.dense_row(array, self._entry(self.indices, element))

    def tiles(self) -> Iterator[_Tile]:
        """The body of a loop over these is emitted once for each size of tile."""
        if self.single:
            yield _Tile(self.dtype, constant(0), 1, 1, None)
            return
        lanes, done = target.VECTOR_BYTES // self.dtype.itemsize, constant(0)
        for count in _TILES:
            end = self.width & -(count * lanes)
            with loop(done, end, count * lanes) as at:
                yield _Tile(self.dtype, at, count, lanes, None)
            done = end
        with when(done < self.width):
            yield _Tile(self.dtype, done, 1, lanes, memory.first_lanes(self.width - done, lanes))

    def _entry(self, table: Lanes, place: Lanes) -> Lanes:
        return memory.load(table + place * self.index.itemsize, self.index).astype("int64")

    def _first_row(self, task: Lanes) -> Lanes:
        """By bisection, so that the tasks have as many rows and elements together."""
        wanted = (self.stored + self.row_count) * task // self.tasks
        low, high = Cell(constant(0)), Cell(self.row_count)
        with loop(0, 8 * self.index.itemsize), when(low.value < high.value):
            middle = (low.value + high.value) >> 1
            is_early = self._entry(self.indptr, middle) + middle < wanted
            low.value = select(is_early, middle + 1, low.value)
            high.value = select(is_early, high.value, middle)
        return low.value


def gathered(dtype: DType, index: DType, single: bool) -> Callable[..., int]:
    """out = A @ x: each row of the result is a sum of rows of x."""

    @kernel
    def emit(operands: Lanes, params: Lanes, task: Lanes) -> None:
        a, (x, out) = _Matrix(operands, params, dtype, index, single), memory.words(operands, 5)[3:]
        with a.rows(task) as row:
            for tile in a.tiles():
                sums = [Cell(constant(0, dtype, tile.lanes)) for _ in tile.offsets]
                with a.elements(row) as element:
                    value = a.value(element)
                    for total, term in zip(sums, tile.load(a.selected_row(x, element, tile))):
                        total.value = fma(value, term, total.value)
                tile.store(a.dense_row(out, row), [total.value for total in sums])

    return emit


def scattered(dtype: DType, index: DType, single: bool) -> Callable[..., int]:
    """A task's part of A.T @ x: each row of x is added to rows of the result."""

    @kernel
    def emit(operands: Lanes, params: Lanes, task: Lanes) -> None:
        a = _Matrix(operands, params, dtype, index, single)
        x, first, others = memory.words(operands, 6)[3:]
        nbytes = memory.word(params, 4) * dtype.itemsize
        out = select(task == 0, first, others + (task - 1) * nbytes)
        with loop(0, nbytes, dtype.itemsize) as at:
            memory.store(out + at, constant(0, dtype))
        with a.rows(task) as row:
            for tile in a.tiles():
                terms = tile.load(a.dense_row(x, row))
                with a.elements(row) as element:
                    value, sums = a.value(element), a.selected_row(out, element, tile)
                    tile.store(sums, [fma(value, *pair) for pair in zip(terms, tile.load(sums))])

    return emit


def sampled(dtype: DType, index: DType, single: bool) -> Callable[..., int]:
    """Each stored element becomes the product of a row of `left` and a row of `right`."""
    lanes = 1 if single else target.VECTOR_BYTES // dtype.itemsize

    @kernel
    def emit(operands: Lanes, params: Lanes, task: Lanes) -> None:
        a = _Matrix(operands, params, dtype, index, single)
        left, right = memory.words(operands, 5)[3:]
        with a.rows(task) as row, a.elements(row) as element:
            sums = [Cell(constant(0, dtype, lanes)) for _ in range(2)]  # two, to overlap latencies
            for tile in a.tiles():
                theirs = tile.load(a.selected_row(right, element, tile))
                for i, pair in enumerate(zip(tile.load(a.dense_row(left, row)), theirs)):
                    sums[i % 2].value = fma(*pair, sums[i % 2].value)
            total = fold(sums[0].value + sums[1].value, Lanes.__add__)
            memory.store(a.values + element * dtype.itemsize, total)

    return emit
