"""The normalisation layers."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from tape.core.errors import ArgumentError
from tape.core.spec import as_shape
from tape.core.tensor import Tensor, TensorLike
from tape.kernels.runtime.layout import Shape
from tape.nn.module import Module
from tape.nn.parameters import check_sizes, parameter
from tape.ops.nn.normalization import batch_norm, group_norm, layer_norm, rms_norm


class LayerNorm(Module):
    """`layer_norm` over the last axes, which have the sizes `features`."""

    def __init__(
        self,
        features: int | Sequence[int],
        *,
        eps: float = 1e-5,
        bias: bool = True,
        dtype: DTypeLike = np.float32,
    ) -> None:
        shape, self.eps = _sizes(features), eps
        self.weight = parameter("LayerNorm.weight", np.ones(shape), dtype)
        self.bias = parameter("LayerNorm.bias", np.zeros(shape), dtype) if bias else None

    def forward(self, x: TensorLike) -> Tensor:
        return layer_norm(x, self.weight, self.bias, axis=range(-self.weight.ndim, 0), eps=self.eps)


class RMSNorm(Module):
    """`rms_norm` over the last axes, which have the sizes `features`."""

    def __init__(
        self, features: int | Sequence[int], *, eps: float = 1e-6, dtype: DTypeLike = np.float32
    ) -> None:
        self.weight, self.eps = parameter("RMSNorm.weight", np.ones(_sizes(features)), dtype), eps

    def forward(self, x: TensorLike) -> Tensor:
        return rms_norm(x, self.weight, axis=range(-self.weight.ndim, 0), eps=self.eps)


class GroupNorm(Module):
    """`group_norm` of the channels along `axis`, for batches of any rank. Use axis=1 for NCHW."""

    def __init__(
        self,
        groups: int,
        channels: int,
        *,
        axis: int = -1,
        eps: float = 1e-5,
        dtype: DTypeLike = np.float32,
    ) -> None:
        check_sizes(groups=groups, channels=channels)
        if channels % groups:
            raise ArgumentError(f"{channels} channels cannot be shared among {groups} groups")
        self.groups, self.axis, self.eps = groups, axis, eps
        self.weight = parameter("GroupNorm.weight", np.ones(channels), dtype)
        self.bias = parameter("GroupNorm.bias", np.zeros(channels), dtype)

    def forward(self, x: TensorLike) -> Tensor:
        return group_norm(x, self.groups, self.weight, self.bias, axis=self.axis, eps=self.eps)


class BatchNorm(Module):
    """`batch_norm` of the channels along `axis`, for inputs of any rank. Use axis=1 for NCHW."""

    _statistics = ("running_mean", "running_var")

    def __init__(
        self,
        channels: int,
        *,
        axis: int = -1,
        momentum: float = 0.1,
        eps: float = 1e-5,
        dtype: DTypeLike = np.float32,
    ) -> None:
        check_sizes(channels=channels)
        if not 0 <= momentum <= 1:
            raise ArgumentError(f"momentum must be from 0 to 1, not {momentum}")
        self.axis, self.momentum, self.eps = axis, momentum, eps
        self.weight = parameter("BatchNorm.weight", np.ones(channels), dtype)
        self.bias = parameter("BatchNorm.bias", np.zeros(channels), dtype)
        self.running_mean = parameter("BatchNorm.running_mean", np.zeros(channels), dtype)
        self.running_var = parameter("BatchNorm.running_var", np.ones(channels), dtype)

    def forward(self, x: TensorLike) -> Tensor:
        return batch_norm(
            *(x, self.running_mean, self.running_var, self.weight, self.bias),
            training=self.training,
            momentum=self.momentum,
            axis=self.axis,
            eps=self.eps,
        )


def _sizes(features: int | Sequence[int]) -> Shape:
    shape = as_shape(features)
    check_sizes(features=min(shape, default=0))
    return shape
