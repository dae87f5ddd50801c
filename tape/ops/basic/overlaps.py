"""Finds, among many views of one array, the few that a write may touch.

An element's position, modulo the size of the array's last few axes, is its position within those
axes. For each such period a view covers one interval, and two views that overlap do so in all. A
view is filed under its narrowest: rows by the whole array, and columns by the last axis.
"""

import itertools
import operator
from collections import defaultdict
from collections.abc import Iterator
from typing import Generic, TypeAlias, TypeVar

from tape.kernels.runtime.layout import Layout, Shape

_T = TypeVar("_T")
Place: TypeAlias = tuple[Layout, int]  # a view's layout and offset, counted in elements


class Grid(Generic[_T]):
    """Intervals of about one length share a row of cells as long as they are."""

    def __init__(self, shape: Shape) -> None:
        self._periods = {max(n, 1) for n in itertools.accumulate(shape[::-1], operator.mul)} or {1}
        self._rows: defaultdict[tuple[int, int], dict[int, list[_T]]] = defaultdict(dict)

    def add(self, place: Place | None, item: _T) -> None:
        """A place of None may be anywhere."""
        intervals = [(*_interval(place, period), period) for period in self._periods]
        first, last, period = min(intervals, key=lambda x: (x[1] - x[0] + 1) / x[2])
        level = (last - first).bit_length()
        self._rows[period, level].setdefault(first >> level, []).append(item)

    def near(self, place: Place | None) -> Iterator[list[_T]]:
        """Lists that hold all the items which overlap a place. The caller may remove some."""
        for (period, level), cells in self._rows.items():
            first, last = _interval(place, period)
            numbers = range((first >> level) - 1, (last >> level) + 1)
            fewer, more = (numbers, cells) if len(numbers) < len(cells) else (cells, numbers)
            for number in [x for x in fewer if x in more]:
                yield cells[number]
                if not cells[number]:
                    del cells[number]


def _interval(place: Place | None, period: int) -> tuple[int, int]:
    if not place:
        return 0, period - 1
    like, start = place
    steps = [(max(size - 1, 0), stride) for size, stride in zip(like.shape, like.strides)]
    first = (start + sum(count * stride for count, stride in steps if stride < 0)) % period
    last = first + sum(count * (abs(stride) % period) for count, stride in steps)
    return (first, last) if last < period else (0, period - 1)
