"""The loops of max pooling, with vectors along the channels. Padding is skipped, never read."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from tape.kernels.codegen import bodies
from tape.kernels.codegen.lanes import (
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
from tape.kernels.codegen.memory import first_lanes, load, store, words
from tape.kernels.runtime import target
from tape.kernels.runtime.layout import DType, Shape

_Pair: TypeAlias = tuple[Lanes, Lanes]


class _Axis(NamedTuple):
    size: Lanes
    windows: Lanes
    taps: Lanes
    stride: Lanes
    before: Lanes

    def span(self, window: Lanes, clips: bool) -> _Pair:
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


class _Pixels(NamedTuple):
    """The operands, as a vector of channels at a time."""

    x: Lanes
    values: Lanes
    out: Lanes
    dtype: DType
    mask: Lanes | None

    def read(self, address: Lanes) -> Lanes:
        return load(address, self.dtype, target.VECTOR_BYTES // self.dtype.itemsize, self.mask)

    def write(self, at: Lanes, x: Lanes) -> None:
        store(self.out + at, x, self.mask)

    def cell(self, start: float) -> Cell:
        return Cell(constant(start, self.dtype, target.VECTOR_BYTES // self.dtype.itemsize))


class _Rectangle:
    """A window of any size. Each iteration emits loops over its places and their `x`."""

    def __init__(self, pixels: _Pixels, start: Lanes, sizes: _Pair, steps: _Pair) -> None:
        self.pixels, self.start, self.sizes, self.steps = pixels, start, sizes, steps

    def __iter__(self) -> Iterator[_Pair]:
        (height, width), (row, pixel) = self.sizes, self.steps
        with (
            loop(self.start, self.start + height * row, row) as line,
            loop(line, line + width * pixel, pixel) as at,
        ):
            yield at, self.pixels.read(self.pixels.x + at)


def _pool(mode: str, pixels: _Pixels, window: Iterable[_Pair], result: Lanes) -> None:
    """Does one window, whose place among the pooled pixels is `result`."""
    top, ties, total = map(pixels.cell, (-math.inf, 0, 0))
    for _, x in window:
        top.value = bodies.maximum(top.value, x)
    if mode == "maxima":
        pixels.write(result, top.value)
        return

    def attains(x: Lanes) -> Lanes:
        return (x == top.value) | bodies.isnan(x)

    for at, x in window:
        ties.value = select(attains(x), ties.value + 1, ties.value)
        if mode == "take":
            total.value += select(attains(x), pixels.read(pixels.values + at), 0)
    if mode == "take":
        pixels.write(result, total.value / ties.value)
        return
    share = pixels.read(pixels.values + result) / ties.value
    for at, x in window:
        part = select(attains(x), share, 0)
        pixels.write(at, pixels.read(pixels.out + at) + part if mode == "add" else part)


def windows(
    mode: str, dtype: DType, unrolled: Shape | None, clips: bool, ragged: bool
) -> Callable[..., int]:
    """Finds each window's "maxima". At their places it may "take", "put" or "add" values.

    `unrolled` is the size of a window, if that is small. If it `clips`, some may be smaller.
    """
    lanes = target.VECTOR_BYTES // dtype.itemsize

    @kernel
    def emit(operands: Lanes, params: Lanes, task: Lanes) -> None:
        count, share, channels, *rest = words(params, 13)
        down, across, (x, values, out) = _Axis(*rest[:5]), _Axis(*rest[5:]), words(operands, 3)
        pixel, first = channels * dtype.itemsize, task * share
        row, last = across.size * pixel, least(first + share, count)
        with (
            _each_window(down, across, first, last, clips) as (number, corner, height, width),
            loop(0, channels, lanes) as channel,
        ):
            mask = first_lanes(channels - channel, lanes) if ragged else None
            pixels = _Pixels(x, values, out, dtype, mask)
            start, result = (i * pixel + channel * dtype.itemsize for i in (corner, number))
            whole = (height == down.taps) & (width == across.taps) & bool(unrolled)
            if unrolled:
                with when(whole):
                    places = [start + (i * row + j * pixel) for i, j in np.ndindex(unrolled)]
                    _pool(mode, pixels, [(at, pixels.read(x + at)) for at in places], result)
            with when(~whole):
                window = _Rectangle(pixels, start, (height, width), (row, pixel))
                _pool(mode, pixels, window, result)

    return emit
