"""Packs a program's scratch buffers into one block, by their lifetimes."""

import bisect
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from tape.kernels.runtime.buffers import ALIGNMENT, POOLED_FROM

_STAGGER = 3 * ALIGNMENT  # keeps buffers of power-of-two sizes out of each other's cache sets


@dataclass(slots=True, eq=False)
class Buffer:
    """Memory that a program uses from its `first` launch to its `last`."""

    nbytes: int
    first: int = -1
    last: int = -1
    slot: int = 0  # which of the program's arrays holds it
    start: int = 0  # and where in that array


def pack(buffers: Iterable[Buffer]) -> int:
    """Sets the `start` of each buffer, and returns the size of the block."""
    small: list[Buffer] = []
    large: list[Buffer] = []
    for buffer in buffers:
        (small if buffer.nbytes < POOLED_FROM else large).append(buffer)
    return _pack_by_fit(large, _pack_by_size(small))


def _events(buffers: list[Buffer]) -> list[tuple[int, bool, int]]:
    """(launch, whether the buffer dies, buffer), a launch's births before its deaths."""
    births = [(buffer.first, False, i) for i, buffer in enumerate(buffers)]
    return sorted(births + [(buffer.last, True, i) for i, buffer in enumerate(buffers)])


def _aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def _pack_by_size(buffers: list[Buffer]) -> int:
    """Reuses the last freed place of the same size: constant time, and warm in the cache."""
    end = 0
    free: defaultdict[int, list[int]] = defaultdict(list)
    for _, dies, index in _events(buffers):
        buffer = buffers[index]
        size = _aligned(buffer.nbytes)
        if dies:
            free[size].append(buffer.start)
        elif free[size]:
            buffer.start = free[size].pop()
        else:
            buffer.start, end = end, end + size
    return end


def _pack_by_fit(buffers: list[Buffer], end: int) -> int:
    """Takes the tightest gap, and joins neighbouring gaps: the least memory."""
    gaps: list[tuple[int, int]] = []  # (start, stop), in order
    for _, dies, index in _events(buffers):
        buffer = buffers[index]
        size = _aligned(buffer.nbytes) + _STAGGER
        if dies:
            _open_gap(gaps, buffer.start, buffer.start + size)
            continue
        fits = [(stop - start, i) for i, (start, stop) in enumerate(gaps) if stop - start >= size]
        if fits:
            buffer.start, stop = gaps.pop(min(fits)[1])
            if buffer.start + size < stop:
                _open_gap(gaps, buffer.start + size, stop)
        else:
            buffer.start = gaps.pop()[0] if gaps and gaps[-1][1] == end else end
            end = buffer.start + size
    return end


def _open_gap(gaps: list[tuple[int, int]], start: int, stop: int) -> None:
    index = bisect.bisect(gaps, (start, stop))
    if index < len(gaps) and gaps[index][0] == stop:
        stop = gaps.pop(index)[1]
    if index and gaps[index - 1][1] == start:
        index -= 1
        start = gaps.pop(index)[0]
    gaps.insert(index, (start, stop))
