"""The loops of max pooling, with vectors along the channels. Padding is skipped, never read."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tape.kernels import target
from tape.kernels.layout import DType, Shape
from tape.kernels.native import bodies
from tape.kernels.native.lanes import (
    Cell,
    Lanes,
    constant,
    greatest,
    kernel,
    least,
    loop,
    select,
    when,
)
from tape.kernels.native.memory import first_lanes, load, store, words


class _Axis(NamedTuple):
    size: Lanes
    windows: Lanes
    taps: Lanes
    stride: Lanes
    before: Lanes

    def span(self, window: Lanes, clips: bool) -> tuple[Lanes, Lanes]:
        """A window's first pixel, and how many it has."""
        start = window * self.stride - self.before
        if not clips:
            return start, self.taps
        return greatest(start, 0), least(start + self.taps, self.size) - greatest(start, 0)


@contextlib.contextmanager
def _each_window(
    down: _Axis, across: _Axis, first: Lanes, last: Lanes, clips: bool
) -> Iterator[tuple[Lanes, Lanes, Lanes, Lanes]]:
    """Gives each window's number, that of its first pixel, and its height and width."""
    with loop(first // across.windows, (last - 1) // across.windows + 1) as line:
        top, height = down.span(line % down.windows, clips)
        row, start = (line // down.windows * down.size + top) * across.size, line * across.windows
        with loop(greatest(first - start, 0), least(last - start, across.windows)) as j:
            left, width = across.span(j, clips)
            yield start + j, row + left, height, width


def windows(
    mode: str, dtype: DType, unrolled: Shape | None, clips: bool, ragged: bool
) -> Callable[..., int]:
    """Finds each window's "maxima". At their places it may "take", "put" or "add" values.

    `unrolled` is the size of a window, if that is small. If it `clips`, some may be smaller.
    """
    lanes = target.VECTOR_BYTES // dtype.itemsize

    def pool(
        operands: list[Lanes],
        window: Lanes,
        places: Callable[[], Iterator[Lanes]],
        mask: Lanes | None,
    ) -> None:
        x, values, out = operands

        def read(address: Lanes) -> Lanes:
            return load(address, dtype, lanes, mask)

        def where_attained(at: Lanes, value: Lanes) -> Lanes:
            element = read(x + at)
            return select((element == top.value) | (element != element), value, 0)

        top, ties, total = (Cell(constant(start, dtype, lanes)) for start in (-math.inf, 0, 0))
        for at in places():
            top.value = bodies.maximum(top.value, read(x + at))
        if mode == "maxima":
            store(out + window, top.value, mask)
            return
        for at in places():
            ties.value += where_attained(at, constant(1, dtype, lanes))
            if mode == "take":
                total.value += where_attained(at, read(values + at))
        if mode == "take":
            store(out + window, total.value / ties.value, mask)
            return
        share = read(values + window) / ties.value
        for at in places():
            part = where_attained(at, share)
            store(out + at, read(out + at) + part if mode == "add" else part, mask)

    @kernel
    def emit(operands: Lanes, params: Lanes, task: Lanes) -> None:
        count, share, channels, *rest = words(params, 13)
        down, across, arrays = _Axis(*rest[:5]), _Axis(*rest[5:]), words(operands, 3)
        pixel = channels * dtype.itemsize
        row, first = across.size * pixel, task * share

        def in_loops() -> Iterator[Lanes]:
            with (
                loop(start, start + height * row, row) as line,
                loop(line, line + width * pixel, pixel) as at,
            ):
                yield at

        def one_by_one() -> Iterator[Lanes]:
            for i, j in itertools.product(*map(range, unrolled or ())):
                yield start + (i * row + j * pixel)

        last = least(first + share, count)
        with (
            _each_window(down, across, first, last, clips) as (window, corner, height, width),
            loop(0, channels, lanes) as channel,
        ):
            mask = first_lanes(channels - channel, lanes) if ragged else None
            start, result = (i * pixel + channel * dtype.itemsize for i in (corner, window))
            whole = (height == down.taps) & (width == across.taps) & bool(unrolled)
            if unrolled:
                with when(whole):
                    pool(arrays, result, one_by_one, mask)
            with when(~whole):
                pool(arrays, result, in_loops, mask)

    return emit
