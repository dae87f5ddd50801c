"""The layers that convolve, and then add a bias."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from tape.core.errors import ArgumentError
from tape.core.tensor import Tensor, TensorLike
from tape.nn.convolution import conv1d, conv2d, conv_transpose1d, conv_transpose2d
from tape.nn.formats import channels_last, in_format
from tape.nn.module import Module
from tape.nn.parameters import Seed, as_rng, check_sizes, parameter, uniform
from tape.ops.nn.windows import Padding, Sizes, per_axis


class _Convolution(Module):
    _name: str
    _rank: int
    _is_transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Padding = "valid",
        dilation: Sizes = 1,
        groups: int = 1,
        *,
        data_format: str | None = None,
        bias: bool = True,
        rng: Seed = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        check_sizes(in_channels=in_channels, out_channels=out_channels, groups=groups)
        if in_channels % groups or out_channels % groups:
            channels = f"{in_channels} and {out_channels} channels"
            raise ArgumentError(f"{channels} cannot be shared among {groups} groups")
        self.stride, self.padding, self.dilation, self.groups = stride, padding, dilation, groups
        self.data_format = ("NWC", "NHWC")[self._rank - 1] if data_format is None else data_format
        first, second = (in_channels, out_channels)[:: -1 if self._is_transposed else 1]
        window = (*per_axis(self._name, "kernel_size", kernel_size, self._rank), first // groups)
        rng, fan_in = as_rng(rng), math.prod(window)
        values = uniform(rng, (*window, second), fan_in)
        self.weight = parameter(f"{self._name}.weight", values, dtype)
        values = uniform(rng, (out_channels,), fan_in)
        self.bias = parameter(f"{self._name}.bias", values, dtype) if bias else None

    def _apply(self, convolve: Callable[..., Tensor], x: TensorLike, **more: object) -> Tensor:
        x = channels_last(self._name, x, self._rank, self.data_format)
        y = convolve(x, self.weight, self.stride, self.padding, self.dilation, self.groups, **more)
        return in_format(y if self.bias is None else y + self.bias, self.data_format)


class Conv1d(_Convolution):
    """`conv1d` and a bias. The weight is (width, inputs of a group, outputs)."""

    _name, _rank = "Conv1d", 1

    def forward(self, x: TensorLike) -> Tensor:
        return self._apply(conv1d, x)


class Conv2d(_Convolution):
    """`conv2d` and a bias. The weight is (height, width, inputs of a group, outputs)."""

    _name, _rank = "Conv2d", 2

    def forward(self, x: TensorLike) -> Tensor:
        return self._apply(conv2d, x)


class ConvTranspose1d(_Convolution):
    """`conv_transpose1d` and a bias. The weight is (width, outputs of a group, inputs)."""

    _name, _rank, _is_transposed = "ConvTranspose1d", 1, True

    def forward(self, x: TensorLike, output_size: Sizes | None = None) -> Tensor:
        return self._apply(conv_transpose1d, x, output_size=output_size)


class ConvTranspose2d(_Convolution):
    """`conv_transpose2d` and a bias. The weight is (height, width, outputs of a group, inputs)."""

    _name, _rank, _is_transposed = "ConvTranspose2d", 2, True

    def forward(self, x: TensorLike, output_size: Sizes | None = None) -> Tensor:
        return self._apply(conv_transpose2d, x, output_size=output_size)
