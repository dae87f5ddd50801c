"""Plans the convolution and its two transposes, each as contractions.

`x` is (batch, height, width, channels), `y` likewise, and `w` is (height, width, channels of `x`
in a group, channels of `y`). Each function writes one of them, which is contiguous, from the
other two, which may have any strides and dtype.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from tape.kernels.plan import loops
from tape.kernels.plan.contraction import Axis, Contraction, contract
from tape.kernels.plan.matmul import DOTS
from tape.kernels.plan.windows import Slide
from tape.kernels.runtime.layout import DType, Shape, c_strides
from tape.kernels.runtime.program import Program, Ref

_Margins: TypeAlias = Sequence[tuple[int, int]]  # before and after each axis; below 0 they crop

_CACHED_BYTES = 1 << 20  # an image up to this size is padded whole, at little cost


@functools.singledispatch
def convolve(
    program: Program, x: Ref, w: Ref, y: Ref, slides: Sequence[Slide], groups: int
) -> None:
    """y[b, i, j, o] = the sum of x[b, window (i, j), c] * w[window, c, o]."""
    w = _cast(program, w, y.layout.dtype)
    for a, out in _windows_in_pieces(
        program, x, y, slides, y.layout.dtype, w.layout.shape[-1] // groups
    ):
        pixels, taps, (group, inputs, outputs) = _axes(a, w, out, slides, groups)
        contract(program, Contraction(a, w, out, group, pixels, [*taps, inputs], outputs))


@functools.singledispatch
def correlate(
    program: Program, x: Ref, y: Ref, w: Ref, slides: Sequence[Slide], groups: int
) -> None:
    """w[window, c, o] = the sum of x[b, window (i, j), c] * y[b, i, j, o]."""
    dtype, total = w.layout.dtype, None
    y = _cast(program, y, dtype)
    for a, b in _windows_in_pieces(program, x, y, slides, dtype, w.layout.shape[-1] // groups):
        out = program.scratch(w.layout.shape, dtype) if total else w
        pixels, taps, (group, inputs, outputs) = (
            [axis._replace(b=axis.out, out=axis.b) for axis in axes]
            for axes in _axes(a, out, b, slides, groups)
        )
        contract(program, Contraction(a, b, out, group, [*taps, inputs], pixels, outputs))
        if total:
            loops.add_into(program, out, total)
        total = w


@functools.singledispatch
def convolve_transposed(
    program: Program, y: Ref, w: Ref, x: Ref, slides: Sequence[Slide], groups: int
) -> None:
    """x[b, window (i, j), c] = the sum of y[b, i, j, o] * w[window, c, o]."""
    w = _cast(program, w, x.layout.dtype)
    unpadded = [
        (slide.extent - slide.stride - slide.before, windows * slide.stride - slide.before)
        for slide, windows in zip(slides, y.layout.shape[1:])
    ]
    for corner, piece in _pieces(x, unpadded, y):
        shifted = [slide._replace(before=slide.before + at) for slide, at in zip(slides, corner)]
        _by_phases(program, y, w, piece, shifted, groups)


def _by_phases(
    program: Program, y: Ref, w: Ref, x: Ref, slides: Sequence[Slide], groups: int
) -> None:
    """Pixels a stride apart meet the same taps, so each such phase is a convolution of its own."""
    phases = [[*_phases(slide, size)] for slide, size in zip(slides, x.layout.shape[1:])]
    margins = [_margins(each, size) for each, size in zip(phases, y.layout.shape[1:])]
    y = _padded(program, y, margins, x.layout.dtype, w.layout.shape[-2])
    (batch, *_), _, (group, inputs, outputs) = (
        [axis._replace(a=axis.out, out=axis.a) for axis in axes]
        for axes in _axes(x, w, y, slides, groups)
    )
    for pair in itertools.product(*phases):
        a, b, out, pixels, taps = y, w, x, [batch], []
        steps = zip(y.layout.strides[1:], w.layout.strides, x.layout.strides[1:])
        for phase, slide, (before, _), (in_y, in_w, in_x) in zip(pair, slides, margins, steps):
            a = a._replace(offset=a.offset + (before + phase.window) * in_y)
            b = b._replace(offset=b.offset + phase.tap * in_w)
            out = out._replace(offset=out.offset + phase.pixel * in_x)
            pixels.append(Axis(phase.pixels, a=in_y, out=slide.stride * in_x))
            taps.append(Axis(phase.taps, phase.window_step * in_y, -phase.tap_step * in_w))
        contract(program, Contraction(a, b, out, group, pixels, [*taps, outputs], inputs))


class _Phase(NamedTuple):
    """Every `stride`th pixel along an axis, and the taps that fall on them, from last to first."""

    pixel: int  # the first
    pixels: int
    tap: int
    taps: int
    tap_step: int
    window: int  # the one whose `tap` falls on `pixel`
    window_step: int


def _phases(slide: Slide, size: int) -> Iterator[_Phase]:
    common = math.gcd(slide.stride, slide.dilation)
    for pixel in range(min(slide.stride, size)):
        reaches = {tap: pixel + slide.before - tap * slide.dilation for tap in range(slide.taps)}
        taps = [tap for tap, reach in reaches.items() if reach % slide.stride == 0]
        tap, window = (taps[-1], reaches[taps[-1]] // slide.stride) if taps else (0, 0)
        pixels = len(range(pixel, size, slide.stride))
        yield _Phase(
            pixel, pixels, tap, len(taps), slide.stride // common, window, slide.dilation // common
        )


def _margins(phases: Sequence[_Phase], windows: int) -> tuple[int, int]:
    """How many windows the phases read before the first and after the last."""
    read = [phase for phase in phases if phase.taps]
    ends = [p.window + p.pixels + (p.taps - 1) * p.window_step for p in read]
    return -min((phase.window for phase in read), default=0), max(ends, default=0) - windows


def _axes(x: Ref, w: Ref, y: Ref, slides: Sequence[Slide], groups: int) -> list[list[Axis]]:
    """The loops over pixels, taps and channels, with `x` as `a`, `w` as `b` and `y` as `out`."""
    in_x, in_w, in_y = x.layout.strides, w.layout.strides, y.layout.strides
    pixels, taps = [Axis(y.layout.shape[0], a=in_x[0], out=in_y[0])], []
    for axis, slide in enumerate(slides, 1):
        pixels.append(Axis(y.layout.shape[axis], a=slide.stride * in_x[axis], out=in_y[axis]))
        taps.append(Axis(slide.taps, slide.dilation * in_x[axis], in_w[axis - 1]))
    inputs = Axis(w.layout.shape[-2], in_x[-1], in_w[-2])
    outputs = Axis(w.layout.shape[-1] // groups, b=in_w[-1], out=in_y[-1])
    group = Axis(groups, inputs.size * in_x[-1], outputs.size * in_w[-1], outputs.size * in_y[-1])
    return [pixels, taps, [group, inputs, outputs]]


def _cast(program: Program, x: Ref, dtype: DType) -> Ref:
    return x if x.layout.dtype == dtype else loops.dense(program, x, x.layout.shape, dtype)


def _windows_in_pieces(
    program: Program, x: Ref, y: Ref, slides: Sequence[Slide], dtype: DType, outputs: int
) -> Iterator[tuple[Ref, Ref]]:
    """Pieces of `y`, each after the part of the padded `x` that its windows reach."""
    sizes = x.layout.shape[1:]
    unpadded = [
        (-(-slide.before // slide.stride), slide._replace(after=0).windows(size))
        for slide, size in zip(slides, sizes)
    ]
    for corner, piece in _pieces(y, unpadded, x):
        margins = [
            (slide.before - at * slide.stride, slide.least_size(at + count) + slide.after - size)
            for slide, size, at, count in zip(slides, sizes, corner, piece.layout.shape[1:])
        ]
        yield _padded(program, x, margins, dtype, outputs), piece


def _pieces(
    image: Ref, unpadded: Sequence[tuple[int, int]], source: Ref
) -> Iterator[tuple[Shape, Ref]]:
    """An image in pieces, and the corner of each.

    Within the `unpadded` bounds, its pixels meet none of the source's padding. If they are most
    of it and the source is large, the borders go apart, so that only they need a padded copy.
    """
    sizes, corner = image.layout.shape[1:-1], [0, 0]
    bounds = [(max(start, 0), min(stop, size)) for (start, stop), size in zip(unpadded, sizes)]
    area = math.prod(max(stop - start, 0) for start, stop in bounds)
    if source.layout.nbytes > _CACHED_BYTES and 4 * area > 3 * math.prod(sizes):
        for axis, (start, stop) in enumerate(bounds):
            for at, size in (0, start), (stop, sizes[axis] - stop):
                corner[axis] = at
                if size:
                    yield tuple(corner), _slab(image, axis + 1, at, size)
            corner[axis], image = start, _slab(image, axis + 1, start, stop - start)
    yield tuple(corner), image


def _padded(program: Program, x: Ref, margins: _Margins, dtype: DType, outputs: int) -> Ref:
    """`x` within margins of zeros, for a contraction with so many `outputs` in each group.

    If they are few, vectors go along its channels, which must then be contiguous. Otherwise
    channels that come as planes stay so.
    """
    batch, *sizes, channels = x.layout.shape
    sizes, leads = [size + sum(margin) for size, margin in zip(sizes, margins)], []
    for axis, (size, (before, _)) in enumerate(zip(sizes, margins), 1):
        leads.append(min(max(before, 0), size))
        start = max(-before, 0)
        x = _slab(x, axis, start, max(0, min(x.layout.shape[axis] - start, size - leads[-1])))
    shape, steps = (batch, *sizes, channels), x.layout.strides
    by_pixels = outputs <= DOTS
    scattered = channels > 1 and steps[-1] != x.layout.dtype.itemsize
    if (x.layout.shape, x.layout.dtype) == (shape, dtype) and not (scattered and by_pixels):
        return x
    padded = program.scratch(shape, dtype)
    if scattered and not by_pixels and steps[-2] == x.layout.dtype.itemsize:
        image, plane, *within = c_strides((batch, channels, *sizes), dtype.itemsize)
        padded = padded.view(shape, (image, *within, plane))
    inside = padded
    for axis, start in enumerate(leads, 1):
        stop = start + x.layout.shape[axis]
        loops.fill(program, 0, _slab(inside, axis, 0, start))
        loops.fill(program, 0, _slab(inside, axis, stop, shape[axis] - stop))
        inside = _slab(inside, axis, start, stop - start)
    loops.copy(program, x, inside)
    return padded


def _slab(x: Ref, axis: int, start: int, size: int) -> Ref:
    shape, strides = x.layout.shape, x.layout.strides
    return x.view((*shape[:axis], size, *shape[axis + 1 :]), strides, start * strides[axis])
