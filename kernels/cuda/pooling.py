"""Max pooling on a GPU, with its derivative and its transpose. Ties share equally."""

from collections.abc import Sequence

from tape.kernels.codegen import bodies
from tape.kernels.codegen.lanes import Lanes, constant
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
from tape.kernels.cuda.program import GpuProgram
from tape.kernels.cuda.windows import Image, image_params
from tape.kernels.plan import loops, pooling
from tape.kernels.plan.windows import Slide
from tape.kernels.runtime.layout import DType
from tape.kernels.runtime.program import Ref


def _attains(x: Lanes, top: Lanes) -> Lanes:
    return (x == top) | bodies.isnan(x)


def _maxima(operands: Words, params: Words, dtype: DType) -> None:
    (x, out), (count, channels), image = operands, params[:2], Image.of(params[2:])
    with each(count) as index:
        window, channel = unravel(index, [count, channels])
        top = Cell(constant(-float("inf"), dtype))
        with image.pixels_in(window) as pixel:
            top.value = bodies.maximum(top.value, element(x, pixel * channels + channel, dtype))
        set_element(out, index, top.value)


def _shares(operands: Words, params: Words, dtype: DType, by_pixel: bool) -> None:
    """Divides a value by its window's ties: the window's own, or the sum of those at the ties."""
    (x, tops, values, out), (count, channels), image = operands, params[:2], Image.of(params[2:])
    with each(count) as index:
        window, channel = unravel(index, [count, channels])
        top, ties = element(tops, index, dtype), Cell(constant(0, dtype))
        total = Cell(constant(0, dtype) if by_pixel else element(values, index, dtype))
        with image.pixels_in(window) as pixel:
            place = pixel * channels + channel
            with when(_attains(element(x, place, dtype), top)):
                ties.value += 1
                if by_pixel:
                    total.value += element(values, place, dtype)
        set_element(out, index, total.value / ties.value)


def _collect(operands: Words, params: Words, dtype: DType) -> None:
    """Each pixel sums the shares of the windows whose maximum it is."""
    (x, tops, shares, out), (count, channels), image = operands, params[:2], Image.of(params[2:])
    with each(count) as index:
        pixel, channel = unravel(index, [count, channels])
        own, total = element(x, index, dtype), Cell(constant(0, dtype))
        with image.windows_over(pixel) as (window, _):
            place = window * channels + channel
            with when(_attains(own, element(tops, place, dtype))):
                total.value += element(shares, place, dtype)
        set_element(out, index, total.value)


def _call(
    program: GpuProgram, kernel: Kernel, refs: Sequence[Ref], slides: Sequence[Slide], *more: bool
) -> None:
    """The first operand is the image, and the last is the result."""
    shape, out = refs[0].layout.shape, refs[-1].layout
    operands = [loops.dense(program, x, x.layout.shape, out.dtype) for x in refs]
    params = [out.size, shape[-1], *image_params(shape[1:3], slides)]
    program.call(kernel, operands, params, out.dtype, *more, threads=out.size)


@pooling.maxima.register(GpuProgram)
def _pool(program: GpuProgram, x: Ref, out: Ref, slides: Sequence[Slide]) -> None:
    _call(program, _maxima, [x, out], slides)


@pooling.take.register(GpuProgram)
def _take(program: GpuProgram, x: Ref, values: Ref, out: Ref, slides: Sequence[Slide]) -> None:
    _pool(program, x, tops := program.scratch(out.layout.shape, out.layout.dtype), slides)
    _call(program, _shares, [x, tops, values, out], slides, True)


@pooling.spread.register(GpuProgram)
def _spread(program: GpuProgram, x: Ref, values: Ref, out: Ref, slides: Sequence[Slide]) -> None:
    tops, shares = (program.scratch(values.layout.shape, out.layout.dtype) for _ in range(2))
    _pool(program, x, tops, slides)
    _call(program, _shares, [x, tops, values, shares], slides, False)
    _call(program, _collect, [x, tops, shares, out], slides)
