"""What the ops of sliding windows share. Their images are (batch, *sizes, channels)."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from tape.core.definition import Attrs, Layouts, OpDef
from tape.core.errors import ArgumentError, ShapeError
from tape.core.execute import apply_all
from tape.core.recording import Flags
from tape.core.spec import as_shape
from tape.core.tensor import Tensor
from tape.kernels.plan.windows import Slide
from tape.kernels.runtime.layout import Shape
from tape.kernels.runtime.program import Ref
from tape.ops.basic.batching import Tensors, all_mapped, batch_size

Sizes: TypeAlias = int | Sequence[int]  # one for all axes, or one for each
Padding: TypeAlias = str | int | Sequence[Sizes]
Margins: TypeAlias = tuple[Shape, ...]  # the padding before and after, along each axis


class WindowOp(OpDef):
    """Native for floats. NumPy computes the rest."""

    def is_native(self, inputs: Layouts, outputs: Layouts, attrs: Attrs) -> bool:
        return outputs[0].dtype.kind == "f" and super().is_native(inputs, outputs, attrs)


def per_axis(name: str, setting: str, value: Any, rank: int, lowest: int = 1) -> Shape:
    """An integer for each axis, from one for all or one for each."""
    if type(value) is int and value >= lowest:
        return (value,) * rank
    try:
        sizes = as_shape(value)
    except ArgumentError:
        sizes = ()
    if len(sizes) not in (1, rank) or any(size < lowest for size in sizes):
        wanted = f"an integer of at least {lowest}" + (f", or {rank} of them" if rank > 1 else "")
        raise ArgumentError(f"{name} needs {setting} to be {wanted}, not {value!r}")
    return sizes if len(sizes) == rank else sizes * rank


def slides_of(
    name: str, sizes: Shape, taps: object, stride: object, padding: Padding, dilation: object = 1
) -> list[Slide]:
    """How a window slides over an image of these sizes, from settings in any of their forms."""
    rank = len(sizes)
    settings = ("the window's size", taps), ("stride", stride), ("dilation", dilation)
    slides = map(Slide, *(per_axis(name, *setting, rank) for setting in settings))
    if isinstance(padding, str):
        if padding.lower() not in ("same", "valid"):
            problem = f"{name} knows no padding {padding!r}"
            raise ArgumentError(problem, 'Give "same", "valid" or amounts.')
        return [*(map(_keeping_size, slides, sizes) if padding.lower() == "same" else slides)]
    margins = _margins(name, padding, rank)
    return [Slide(*slide[:3], *margin) for slide, margin in zip(slides, margins)]


def _keeping_size(slide: Slide, size: int) -> Slide:
    """Padded to have ceil(size / stride) windows. An odd one out goes after."""
    total = max(0, slide.extent - 1 - (size - 1) % slide.stride)
    return slide._replace(before=total // 2, after=total - total // 2)


def _margins(name: str, padding: Any, rank: int) -> list[Shape]:
    is_several = isinstance(padding, Sequence) or np.ndim(padding) > 0
    is_pair = is_several and rank == 1 and len(padding) == 2
    each = padding if is_several and not is_pair else [padding] * rank
    if len(each) != rank:
        raise ArgumentError(f"{name} needs padding for {rank} axes, not {padding!r}")
    return [per_axis(name, "padding", margin, 2, lowest=0) for margin in each]


def window_counts(name: str, sizes: Shape, slides: Sequence[Slide]) -> Shape:
    counts = tuple(map(Slide.windows, slides, sizes))
    if any(count < 1 for count in counts):
        extent = tuple(slide.extent for slide in slides)
        padded = tuple(size + slide.before + slide.after for size, slide in zip(sizes, slides))
        raise ShapeError(f"{name} cannot fit a window of {extent} in a padded input of {padded}")
    return counts


def check_ranks(name: str, *shapes: Shape) -> None:
    if {*map(len, shapes)} not in ({3}, {4}):
        listed = " and ".join(map(str, shapes))
        raise ShapeError(f"{name} needs arrays of 3 dimensions or arrays of 4, not {listed}")


def each_tap(
    sizes: Shape, slides: Sequence[Slide]
) -> Iterator[tuple[Shape, tuple[slice, ...], tuple[slice, ...]]]:
    """NumPy's keys for each tap, the pixels that it falls on, and the windows in which it does."""

    def along(size: int, slide: Slide) -> Iterator[tuple[int, slice, slice]]:
        for tap in range(slide.taps):
            shift, step = tap * slide.dilation - slide.before, slide.stride
            first, last = max(0, -(shift // step)), (size - 1 - shift) // step
            if first < (stop := min(last + 1, slide.windows(size))):
                pixels = slice(first * step + shift, (stop - 1) * step + shift + 1, step)
                yield tap, pixels, slice(first, stop)

    for keys in itertools.product(*map(along, sizes, slides)):
        tap, pixels, windows = zip(*keys)
        yield tap, (slice(None), *pixels), (slice(None), *windows)


def in_two_dimensions(x: Ref, axis: int = 1) -> Ref:
    """A signal or its kernel with a height of 1 at `axis`: native kernels know only images."""
    if x.layout.ndim == 4:
        return x
    shape, strides = x.layout.shape, x.layout.strides
    return x.view((*shape[:axis], 1, *shape[axis:]), (*strides[:axis], 0, *strides[axis:]))


def down_and_across(slides: Sequence[Slide]) -> Sequence[Slide]:
    return [Slide(), *slides][-2:]


def as_more_images(op: OpDef, inputs: Tensors, mapped: Flags, attrs: Attrs) -> Tensors:
    """The batching rule of an op whose inputs and output all hold images."""
    inputs = all_mapped(inputs, mapped)
    (result,) = apply_all(op, [*map(joined_batches, inputs)], attrs)
    return [result.reshape(batch_size(inputs, mapped), inputs[0].shape[1], *result.shape[1:])]


def joined_batches(x: Tensor) -> Tensor:
    return x.reshape(x.shape[0] * x.shape[1], *x.shape[2:])
