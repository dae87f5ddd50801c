"""The plain layers. Their first weights are drawn from `rng`: a seed, or a generator."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from tape.core.errors import ArgumentError, DTypeError, ShapeError
from tape.core.execute import apply
from tape.core.spec import as_dtype
from tape.core.tensor import Tensor, TensorLike, Variable, operand
from tape.kernels.runtime.layout import Array, Shape
from tape.nn.convolution import conv2d
from tape.nn.formats import channels_last, in_format
from tape.nn.module import Module
from tape.ops.indexing.gathering import GATHER
from tape.ops.linalg.products import MATMUL
from tape.ops.math.softmax import CHECK_LABELS
from tape.ops.nn.windows import Padding, Sizes, per_axis
from tape.random import Generator

Seed: TypeAlias = int | np.random.Generator | Generator | None


def check_sizes(**sizes: int) -> None:
    for name, size in sizes.items():
        if not isinstance(size, int | np.integer) or size < 1:
            raise ArgumentError(f"{name} must be a positive integer, not {size!r}")


def as_rng(rng: Seed) -> np.random.Generator:
    if isinstance(rng, Generator):
        rng = int(rng.integers(2**63))
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise ArgumentError(f"rng must be a seed or a generator, not {rng!r}") from None


def parameter(name: str, values: Array, dtype: DTypeLike) -> Variable:
    if as_dtype(dtype).kind not in "fc":
        raise DTypeError(f"{name} must be of floats, not {as_dtype(dtype)}")
    return Variable(values, dtype, name)


def uniform(rng: np.random.Generator, shape: Shape, fan_in: int) -> Array:
    bound = 1 / math.sqrt(fan_in)
    return rng.uniform(-bound, bound, shape)


def linear(x: TensorLike, weight: TensorLike, bias: TensorLike | None = None) -> Tensor:
    """x @ weight.T + bias, for a weight of shape (outputs, inputs)."""
    x, weight = operand(x), operand(weight)
    if weight.ndim != 2 or not x.ndim or x.shape[-1] != weight.shape[1]:
        problem = f"a weight of shape {weight.shape} cannot take an input of {x.shape}"
        raise ShapeError(problem, "The last size of both is the number of input features.")
    if x.ndim == 1:
        return linear(x[None], weight, bias)[0]
    product = apply(MATMUL, x, weight, transpose_b=True)
    return product if bias is None else product + bias


def embedding(indices: TensorLike, table: TensorLike) -> Tensor:
    """The rows of a table. A negative index is an error, as is one past the end."""
    table = operand(table)
    if not table.ndim:
        raise ShapeError("embedding needs a table of rows, not a scalar")
    checked = apply(CHECK_LABELS, indices, classes=table.shape[0], of_table=True)
    return apply(GATHER, table, checked)


class Linear(Module):
    """x @ weight.T + bias. The weight is (outputs, inputs), so an `Embedding` can share it."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        bias: bool = True,
        rng: Seed = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        check_sizes(in_features=in_features, out_features=out_features)
        rng = as_rng(rng)
        values = uniform(rng, (out_features, in_features), in_features)
        self.weight = parameter("Linear.weight", values, dtype)
        values = uniform(rng, (out_features,), in_features)
        self.bias = parameter("Linear.bias", values, dtype) if bias else None

    def forward(self, x: TensorLike) -> Tensor:
        return linear(x, self.weight, self.bias)


class Conv2d(Module):
    """`conv2d` and a bias. The weight is (height, width, inputs of a group, outputs)."""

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
        data_format: str = "NHWC",
        bias: bool = True,
        rng: Seed = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        check_sizes(in_channels=in_channels, out_channels=out_channels, groups=groups)
        if in_channels % groups or out_channels % groups:
            channels = f"{in_channels} and {out_channels} channels"
            raise ArgumentError(f"{channels} cannot be shared among {groups} groups")
        self.stride, self.padding, self.dilation = stride, padding, dilation
        self.groups, self.data_format = groups, data_format
        window = (*per_axis("Conv2d", "kernel_size", kernel_size, 2), in_channels // groups)
        rng, fan_in = as_rng(rng), math.prod(window)
        values = uniform(rng, (*window, out_channels), fan_in)
        self.weight = parameter("Conv2d.weight", values, dtype)
        values = uniform(rng, (out_channels,), fan_in)
        self.bias = parameter("Conv2d.bias", values, dtype) if bias else None

    def forward(self, x: TensorLike) -> Tensor:
        x = channels_last("Conv2d", x, 2, self.data_format)
        y = conv2d(x, self.weight, self.stride, self.padding, self.dilation, self.groups)
        return in_format(y if self.bias is None else y + self.bias, self.data_format)


class Embedding(Module):
    """A table with a row of `features` for each of `count` indices."""

    def __init__(
        self, count: int, features: int, *, rng: Seed = None, dtype: DTypeLike = np.float32
    ) -> None:
        check_sizes(count=count, features=features)
        values = as_rng(rng).standard_normal((count, features), np.float32)
        self.weight = parameter("Embedding.weight", values, dtype)

    def forward(self, indices: TensorLike) -> Tensor:
        return embedding(indices, self.weight)


class Sequential(Module):
    """Modules or plain functions, applied in turn. In the state, their names are 0, 1 and so on."""

    def __init__(self, *layers: Callable[[Any], object]) -> None:
        for index, layer in enumerate(layers):
            if not callable(layer) or isinstance(layer, type):
                problem = f"layer {index} is {layer!r}, not a module or a function"
                raise ArgumentError(problem, "Write Sequential(Linear(4, 8), relu).")
        self.layers = [*layers]

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layers)

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return self.layers[index]
        part = Sequential(*self.layers[index])
        part._training = self._training
        return part

    def forward(self, x: object) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x

    def _attributes(self) -> Mapping[str, object]:
        others = {name: value for name, value in vars(self).items() if name != "layers"}
        return {str(index): layer for index, layer in enumerate(self.layers)} | others
