"""Convolutions on a GPU, as matrix products with an array of all the windows.

That array is (windows, groups, taps, channels of a group). It is made for a part of the batch at a
time, to bound its size.
"""

import math
from collections.abc import Iterator, Sequence

from tape.kernels.codegen.lanes import constant
from tape.kernels.cuda.language import (
    Cell,
    Kernel,
    Words,
    each,
    element,
    set_element,
    unravel,
    when,
)
from tape.kernels.cuda.matmul import multiply, transposed
from tape.kernels.cuda.program import GpuProgram
from tape.kernels.cuda.windows import Image, image_params
from tape.kernels.plan import convolution, loops
from tape.kernels.plan.windows import Slide
from tape.kernels.runtime.layout import DType
from tape.kernels.runtime.program import Ref

_WINDOW_BYTES = 256 << 20


def _unfold(operands: Words, params: Words, dtype: DType) -> None:
    """Copies each window's pixels, with zeros for the padding."""
    (x, windows), (count, groups, channels), image = operands, params[:3], Image.of(params[3:])
    with each(count) as index:
        sizes = [count, groups, image.down.taps, image.across.taps, channels]
        window, group, i, j, channel = unravel(index, sizes)
        (pixel, is_inside), value = image.pixel(window, i, j), Cell(constant(0, dtype))
        with when(is_inside):
            value.value = element(x, (pixel * groups + group) * channels + channel, dtype)
        set_element(windows, index, value.value)


def _fold(operands: Words, params: Words, dtype: DType) -> None:
    """The transpose: each pixel sums its places in the windows."""
    (x, windows), (count, groups, channels), image = operands, params[:3], Image.of(params[3:])
    taps = image.down.taps * image.across.taps
    with each(count) as index:
        pixel, group, channel = unravel(index, [count, groups, channels])
        total = Cell(constant(0, dtype))
        with image.windows_over(pixel) as (window, tap):
            place = ((window * groups + group) * taps + tap) * channels + channel
            total.value += element(windows, place, dtype)
        set_element(x, index, total.value)


class _Part:
    """Some images of the batch. `windows` and `features` have a matrix for each group."""

    def __init__(
        self, program: GpuProgram, x: Ref, y: Ref, slides: Sequence[Slide], groups: int
    ) -> None:
        _, *sizes, channels = x.layout.shape
        self._program, self._x = program, x
        self._params = [groups, channels // groups, *image_params(tuple(sizes), slides)]
        self._windows = program.scratch(
            (*y.layout.shape[:3], _taps(slides) * channels), x.layout.dtype
        )
        self.windows, self.features = _by_groups(self._windows, groups), _by_groups(y, groups)

    def unfold(self) -> None:
        self._call(_unfold, self._windows.layout.size)

    def fold(self) -> None:
        self._call(_fold, self._x.layout.size)

    def _call(self, kernel: Kernel, count: int) -> None:
        operands, dtype = [self._x, self._windows], self._x.layout.dtype
        self._program.call(kernel, operands, [count, *self._params], dtype, threads=count)


def _parts(
    program: GpuProgram, x: Ref, y: Ref, slides: Sequence[Slide], groups: int
) -> Iterator[_Part]:
    """There is one even for an empty batch, whose product is zeros."""
    batch, *windows, _ = y.layout.shape
    image_bytes = math.prod(windows) * _taps(slides) * x.layout.shape[-1] * x.layout.dtype.itemsize
    step = max(_WINDOW_BYTES // max(image_bytes, 1), 1)
    for start in range(0, max(batch, 1), step):
        count = min(step, batch - start)
        yield _Part(program, _images(x, start, count), _images(y, start, count), slides, groups)


def _images(x: Ref, start: int, count: int) -> Ref:
    return x.view((count, *x.layout.shape[1:]), x.layout.strides, start * x.layout.strides[0])


def _taps(slides: Sequence[Slide]) -> int:
    return math.prod(slide.taps for slide in slides)


def _by_groups(x: Ref, groups: int) -> Ref:
    """A contiguous array as a matrix for each group of its last axis."""
    (*rows, columns), size = x.layout.shape, x.layout.dtype.itemsize
    width = columns // groups
    return x.view((groups, math.prod(rows), width), (width * size, columns * size, size))


def _dense(program: GpuProgram, dtype: DType, *arrays: Ref) -> list[Ref]:
    return [loops.dense(program, x, x.layout.shape, dtype) for x in arrays]


@convolution.convolve.register(GpuProgram)
def _convolve(
    program: GpuProgram, x: Ref, w: Ref, y: Ref, slides: Sequence[Slide], groups: int
) -> None:
    x, w = _dense(program, y.layout.dtype, x, w)
    for part in _parts(program, x, y, slides, groups):
        part.unfold()
        multiply(program, part.windows, _by_groups(w, groups), part.features)


@convolution.correlate.register(GpuProgram)
def _correlate(
    program: GpuProgram, x: Ref, y: Ref, w: Ref, slides: Sequence[Slide], groups: int
) -> None:
    (x, y), total = _dense(program, w.layout.dtype, x, y), _by_groups(w, groups)
    for number, part in enumerate(_parts(program, x, y, slides, groups)):
        part.unfold()
        multiply(program, transposed(part.windows), part.features, total, total if number else None)


@convolution.convolve_transposed.register(GpuProgram)
def _convolve_transposed(
    program: GpuProgram, y: Ref, w: Ref, x: Ref, slides: Sequence[Slide], groups: int
) -> None:
    y, w = _dense(program, x.layout.dtype, y, w)
    for part in _parts(program, x, y, slides, groups):
        multiply(program, part.features, transposed(_by_groups(w, groups)), part.windows)
        part.fold()
