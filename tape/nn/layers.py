"""The plain layers. Their first weights are drawn from `rng`: a seed, or a generator."""

import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tape.core.errors import ArgumentError, ShapeError
from tape.core.execute import apply
from tape.core.tensor import Tensor, TensorLike, operand
from tape.nn.module import Module
from tape.nn.parameters import Seed, as_rng, check_sizes, parameter, uniform
from tape.ops.linalg.products import MATMUL
from tape.ops.nn.lookups import embedding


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


class Embedding(Module):
    """A table with a row of `features` for each of `count` indices.

    With `sparse`, a tape gives the table a `RowSparse` gradient, and a step costs by the look-ups.
    """

    def __init__(
        self,
        count: int,
        features: int,
        *,
        sparse: bool = False,
        rng: Seed = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        check_sizes(count=count, features=features)
        values = as_rng(rng).standard_normal((count, features), np.float32)
        self.weight, self.sparse = parameter("Embedding.weight", values, dtype), sparse

    def forward(self, indices: TensorLike) -> Tensor:
        return embedding(indices, self.weight, sparse=self.sparse)


class Sequential(Module):
    """Modules or plain functions, applied in turn. In the state, their names are 0, 1 and so on."""

    def __init__(self, *layers: Callable[[Any], object]) -> None:
        self.layers = [_checked_layer(*each) for each in enumerate(layers)]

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

    def __setitem__(self, index: int, layer: Callable[[Any], object]) -> None:
        self.layers[operator.index(index)] = _checked_layer(index, layer)

    def forward(self, x: object) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x

    def _attributes(self) -> Mapping[str, object]:
        others = {name: value for name, value in vars(self).items() if name != "layers"}
        return {str(index): layer for index, layer in enumerate(self.layers)} | others


def _checked_layer(index: int, layer: Callable[[Any], object]) -> Callable[[Any], object]:
    if not callable(layer) or isinstance(layer, type):
        problem = f"layer {index} is {layer!r}, not a module or a function"
        raise ArgumentError(problem, "Write Sequential(Linear(4, 8), relu).")
    return layer
