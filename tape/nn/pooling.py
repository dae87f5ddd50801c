"""Maxima and means over the windows of signals and images."""

import math
from typing import Any

from tape.core.execute import apply
from tape.core.spec import inexact
from tape.core.tensor import Tensor, TensorLike
from tape.kernels.runtime.layout import Shape
from tape.nn.formats import channels_last, in_format
from tape.ops.basic.creation import full, ones
from tape.ops.nn.convolution import CONV
from tape.ops.nn.pooling import MAX_POOL, pooled_shape
from tape.ops.nn.windows import Margins, Padding, Sizes, slides_of


def max_pool1d(
    x: TensorLike,
    size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = "valid",
    data_format: str = "NWC",
) -> Tensor:
    """As `max_pool2d`, along one axis. `data_format` is "NWC" or "NCW"."""
    x = channels_last("max_pool1d", x, 1, data_format)
    attrs = _attrs("max_pool1d", x, size, stride, padding)
    return in_format(apply(MAX_POOL, x, **attrs), data_format)


def max_pool2d(
    x: TensorLike,
    size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = "valid",
    data_format: str = "NHWC",
) -> Tensor:
    """The maximum of each window. Ties share the gradient equally, and NaN propagates.

    `stride` defaults to `size`. `padding` is as for `conv2d`, but is never the maximum.
    """
    x = channels_last("max_pool2d", x, 2, data_format)
    attrs = _attrs("max_pool2d", x, size, stride, padding)
    return in_format(apply(MAX_POOL, x, **attrs), data_format)


def avg_pool1d(
    x: TensorLike,
    size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = "valid",
    data_format: str = "NWC",
) -> Tensor:
    """As `avg_pool2d`, along one axis. `data_format` is "NWC" or "NCW"."""
    x = channels_last("avg_pool1d", x, 1, data_format)
    attrs = _attrs("avg_pool1d", x, size, stride, padding)
    return in_format(_means(x, **attrs), data_format)


def avg_pool2d(
    x: TensorLike,
    size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = "valid",
    data_format: str = "NHWC",
) -> Tensor:
    """The mean of each window.

    `stride` defaults to `size`. `padding` is as for `conv2d`, but does not count in the mean.
    """
    x = channels_last("avg_pool2d", x, 2, data_format)
    attrs = _attrs("avg_pool2d", x, size, stride, padding)
    return in_format(_means(x, **attrs), data_format)


def _attrs(
    name: str, x: Tensor, size: Sizes, stride: Sizes | None, padding: Padding
) -> dict[str, Any]:
    """The settings in the one form that a record shows."""
    slides = slides_of(name, x.shape[1:-1], size, size if stride is None else stride, padding)
    sizes, strides, _, *margins = zip(*slides)
    return {"size": sizes, "stride": strides, "padding": (*zip(*margins),)}


def _means(x: Tensor, size: Shape, stride: Shape, padding: Margins) -> Tensor:
    """A convolution of each channel with a constant."""
    pooled_shape("AvgPool", x.shape, size, stride, padding)
    is_padded = any(map(sum, padding))
    if size == x.shape[1:-1] and not is_padded:
        return x.mean(tuple(range(1, x.ndim - 1)), keepdims=True)
    channels, dtype, count = x.shape[-1], inexact(x.dtype), math.prod(size)

    def convolved(image: Tensor, channels: int) -> Tensor:
        kernel = full((*size, min(channels, 1), channels), 1 / count, dtype)
        return apply(CONV, image, kernel, stride=stride, padding=padding, groups=max(channels, 1))

    means = convolved(x, channels)
    if is_padded:
        return means / convolved(ones((1, *x.shape[1:-1], 1), dtype), 1)
    return means
