"""Plans max pooling over (batch, height, width, channels), its derivative and its transpose."""

import functools
import math
from collections.abc import Sequence
from typing import Literal

from tape.kernels.plan import loops
from tape.kernels.plan.windows import Slide
from tape.kernels.runtime import cache, target, threads
from tape.kernels.runtime.program import Program, Ref

_UNROLLED = 9  # the most taps for which a window gets a kernel of its own
_GRAIN = 6_000  # vectors read, that repay a thread


@functools.singledispatch
def maxima(program: Program, x: Ref, out: Ref, slides: Sequence[Slide]) -> None:
    """Each window's maximum."""
    _launch(program, "maxima", x, x, out, slides)


@functools.singledispatch
def take(program: Program, x: Ref, values: Ref, out: Ref, slides: Sequence[Slide]) -> None:
    """Each window's mean of `values`, over the places where `x` has its maximum."""
    _launch(program, "take", x, values, out, slides)


@functools.singledispatch
def spread(program: Program, x: Ref, values: Ref, out: Ref, slides: Sequence[Slide]) -> None:
    """Shares each window's value among the places where `x` has its maximum."""
    overlaps = any(slide.taps > slide.stride for slide in slides)
    covers = all(
        slide.taps == slide.stride and windows * slide.stride >= slide.before + size
        for slide, size, windows in zip(slides, x.layout.shape[1:], values.layout.shape[1:])
    )
    if not covers:
        loops.fill(program, 0, out)
    _launch(program, "add" if overlaps else "put", x, values, out, slides)


def _launch(
    program: Program,
    mode: Literal["maxima", "take", "put", "add"],
    x: Ref,
    values: Ref,
    out: Ref,
    slides: Sequence[Slide],
) -> None:
    dtype, (batch, *sizes, channels) = out.layout.dtype, x.layout.shape
    if not out.layout.size:
        return
    same, x = values is x, loops.dense(program, x, x.layout.shape, dtype)
    values = x if same else loops.dense(program, values, values.layout.shape, dtype)
    counts = [slide.windows(size) for slide, size in zip(slides, sizes)]
    windows, taps = batch * math.prod(counts), tuple(slide.taps for slide in slides)
    vectors, ragged = divmod(channels * dtype.itemsize, target.VECTOR_BYTES)
    tasks = threads.share(windows * math.prod(taps) * (vectors + bool(ragged)), _GRAIN)
    unit = math.prod(counts) if mode == "add" else 1  # windows that overlap belong to one task
    share = -(-windows // (unit * tasks)) * unit
    unrolled = taps if math.prod(taps) <= _UNROLLED else None
    clips = not unrolled or any(slide.before or slide.after for slide in slides)
    kernel = cache.load("pooling.windows", mode, dtype, unrolled, clips, bool(ragged))
    params = [windows, share, channels]
    for slide, size, count in zip(slides, sizes, counts):
        params += size, count, slide.taps, slide.stride, slide.before
    program.launch(kernel, [x, values, out], params, -(-windows // share))
