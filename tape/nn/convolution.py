"""Convolutions of signals and images, and their transposes."""

from typing import Any

from tape.core.errors import ShapeError
from tape.core.execute import apply
from tape.core.tensor import Tensor, TensorLike, operand
from tape.kernels.plan.windows import Slide
from tape.kernels.runtime.layout import Shape
from tape.nn.formats import channels_last, in_format
from tape.ops.nn.convolution import CONV, CONV_TRANSPOSE
from tape.ops.nn.windows import Padding, Sizes, per_axis, slides_of


def conv1d(
    x: TensorLike,
    kernel: TensorLike,
    stride: Sizes = 1,
    padding: Padding = "valid",
    dilation: Sizes = 1,
    groups: int = 1,
    data_format: str = "NWC",
) -> Tensor:
    """As `conv2d`, along one axis. The kernel is (width, input channels, output channels).

    `data_format` is "NWC" or "NCW". A pair as `padding` is the amounts before and after.
    """
    x, kernel = _operands("conv1d", x, kernel, 1, data_format)
    attrs = _attrs("conv1d", x.shape[1:-1], kernel, stride, padding, dilation, groups)
    return in_format(apply(CONV, x, kernel, **attrs), data_format)


def conv2d(
    x: TensorLike,
    kernel: TensorLike,
    stride: Sizes = 1,
    padding: Padding = "valid",
    dilation: Sizes = 1,
    groups: int = 1,
    data_format: str = "NHWC",
) -> Tensor:
    """Slides a kernel over a batch of images, without flipping it.

    The kernel is (height, width, input channels of a group, output channels), whether the
    `data_format` is "NHWC" or "NCHW". `padding` is "valid", "same", or zeros to add: one amount,
    one for each axis, or a pair (before, after) for each axis.
    """
    x, kernel = _operands("conv2d", x, kernel, 2, data_format)
    attrs = _attrs("conv2d", x.shape[1:-1], kernel, stride, padding, dilation, groups)
    return in_format(apply(CONV, x, kernel, **attrs), data_format)


def conv_transpose1d(
    x: TensorLike,
    kernel: TensorLike,
    stride: Sizes = 1,
    padding: Padding = "valid",
    dilation: Sizes = 1,
    groups: int = 1,
    data_format: str = "NWC",
    output_size: Sizes | None = None,
) -> Tensor:
    """As `conv_transpose2d`, along one axis."""
    x, kernel = _operands("conv_transpose1d", x, kernel, 1, data_format)
    y = _transposed("conv_transpose1d", x, kernel, stride, padding, dilation, groups, output_size)
    return in_format(y, data_format)


def conv_transpose2d(
    x: TensorLike,
    kernel: TensorLike,
    stride: Sizes = 1,
    padding: Padding = "valid",
    dilation: Sizes = 1,
    groups: int = 1,
    data_format: str = "NHWC",
    output_size: Sizes | None = None,
) -> Tensor:
    """The transpose of `conv2d` with the same kernel and settings, which enlarges an image.

    So the kernel is (height, width, output channels of a group, input channels). `output_size`
    chooses among the sizes that `conv2d` would take to that of `x`. By default it is the smallest,
    or, with "same" padding, the size of `x` times the stride.
    """
    x, kernel = _operands("conv_transpose2d", x, kernel, 2, data_format)
    y = _transposed("conv_transpose2d", x, kernel, stride, padding, dilation, groups, output_size)
    return in_format(y, data_format)


def _operands(
    name: str, x: TensorLike, kernel: TensorLike, rank: int, data_format: str
) -> tuple[Tensor, Tensor]:
    x, kernel = channels_last(name, x, rank, data_format), operand(kernel)
    if kernel.ndim != x.ndim or 0 in kernel.shape[:-2]:
        axes = "height, width" if rank == 2 else "width"
        raise ShapeError(
            f"{name} needs a kernel of ({axes}, channels, channels), not {kernel.shape}"
        )
    return x, kernel


def _attrs(
    name: str,
    sizes: Shape,
    kernel: Tensor,
    stride: Sizes,
    padding: Padding,
    dilation: Sizes,
    groups: int,
) -> dict[str, Any]:
    """The settings in the one form that a record shows."""
    slides = slides_of(name, sizes, kernel.shape[:-2], stride, padding, dilation)
    _, strides, dilations, *margins = zip(*slides)
    (groups,) = per_axis(name, "groups", groups, 1)
    return {
        "stride": strides,
        "padding": (*zip(*margins),),
        "dilation": dilations,
        "groups": groups,
    }


def _transposed(
    name: str,
    x: Tensor,
    kernel: Tensor,
    stride: Sizes,
    padding: Padding,
    dilation: Sizes,
    groups: int,
    output_size: Sizes | None,
) -> Tensor:
    counts = x.shape[1:-1]
    slides = slides_of(name, counts, kernel.shape[:-2], stride, padding, dilation)
    if output_size is not None:
        sizes = per_axis(name, "output_size", output_size, len(counts))
    elif isinstance(padding, str) and padding.lower() == "same":
        sizes = tuple([count * slide.stride for count, slide in zip(counts, slides)])
    else:
        sizes = tuple(map(Slide.least_size, slides, counts))
    if any(size < 1 for size in sizes):
        raise ShapeError(f"{name} would turn an input of size {counts} into one of {sizes}")
    attrs = _attrs(name, sizes, kernel, stride, padding, dilation, groups)
    return apply(CONV_TRANSPOSE, x, kernel, size=sizes, **attrs)
