"""Scaled dot-product attention, and the layer that runs it in several heads."""

import math

import numpy as np
from numpy.typing import DTypeLike

from tape.core.errors import ArgumentError, ShapeError
from tape.core.execute import apply
from tape.core.tensor import Tensor, TensorLike, operand
from tape.nn.layers import Linear
from tape.nn.module import Module
from tape.nn.noise import as_generator, checked_rate, dropout as drop
from tape.nn.parameters import Seed, as_rng, check_sizes
from tape.ops.basic.creation import arange
from tape.ops.basic.elementwise import where
from tape.ops.linalg.products import MATMUL, matmul
from tape.ops.math.softmax import MASKED_SOFTMAX, check_mask
from tape.random import Generator


def scaled_dot_product_attention(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    mask: TensorLike | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    dropout: float = 0.0,
    rng: Generator | None = None,
) -> Tensor:
    """softmax(query @ key.mT * scale) @ value, for arrays of (..., positions, features).

    `mask` broadcasts to (..., queries, keys): bools that are true where a query may look, or floats
    to add to the scores. With `causal`, the last query sees all keys, and each before it one fewer.
    A query that may look nowhere gives zeros. `scale` is 1 / sqrt(features) unless it is given.
    `dropout` is the share of the weights to drop, by draws from `rng`.
    """
    query, key, value = operand(query), operand(key), operand(value)
    if (
        min(query.ndim, key.ndim, value.ndim) < 2
        or query.shape[-1] != key.shape[-1]
        or key.shape[-2] != value.shape[-2]
    ):
        shapes = f"queries {query.shape}, keys {key.shape} and values {value.shape}"
        advice = "They must be (..., q, d), (..., k, d) and (..., k, e)."
        raise ShapeError(f"attention cannot match {shapes}", advice)
    scores = apply(MATMUL, query, key, transpose_b=True)
    allowed = operand(True if mask is None else mask)
    if causal:
        check_mask(allowed._layout, scores.shape)
        queries, keys = scores.shape[-2:]
        home = scores._layout.device
        past = arange(keys - queries, keys, device=home)[:, None] >= arange(keys, device=home)
        allowed = allowed & past if allowed.dtype.kind == "b" else where(past, allowed, -math.inf)
    scale = 1 / math.sqrt(query.shape[-1] or 1) if scale is None else float(scale)
    weights = apply(MASKED_SOFTMAX, scores, allowed, scale=scale)
    return matmul(drop(weights, dropout, rng), value)


class MultiHeadAttention(Module):
    """Attention in several heads, between linear maps, for inputs of (..., positions, features)."""

    def __init__(
        self,
        features: int,
        heads: int,
        *,
        dropout: float = 0.0,
        bias: bool = True,
        rng: Seed = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        check_sizes(features=features, heads=heads)
        if features % heads:
            raise ArgumentError(f"{features} features cannot be shared among {heads} heads")
        self.heads, self.dropout = heads, checked_rate(dropout)
        rng = as_rng(rng)
        self.query, self.key, self.value, self.output = (
            Linear(features, features, bias=bias, rng=rng, dtype=dtype) for _ in range(4)
        )
        self.rng = as_generator(rng) if dropout else None

    def forward(
        self,
        query: TensorLike,
        key: TensorLike | None = None,
        value: TensorLike | None = None,
        *,
        mask: TensorLike | None = None,
        causal: bool = False,
    ) -> Tensor:
        """`key` defaults to `query`, and `value` to `key`. A mask is (queries, keys), or else has
        all the axes of (..., heads, queries, keys), of size 1 where it does not vary."""
        key = query if key is None else key
        value = key if value is None else value
        q, k, v = map(self._split, (self.query(query), self.key(key), self.value(value)))
        if mask is not None and 2 < len(shape := operand(mask).shape) < q.ndim:
            problem = f"a mask of {shape} could vary by example or by head"
            raise ShapeError(problem, "Give it an axis for each, as in mask[:, None].")
        rate = self.dropout if self.dropout and self.training else 0.0
        mixed = scaled_dot_product_attention(
            q, k, v, mask, causal=causal, dropout=rate, rng=self.rng
        ).swapaxes(-2, -3)
        result: Tensor = self.output(mixed.reshape(*mixed.shape[:-2], self.heads * v.shape[-1]))
        return result

    def _split(self, x: Tensor) -> Tensor:
        if x.ndim < 2:
            raise ShapeError(f"attention needs (..., positions, features), not {x.shape}")
        return x.reshape(*x.shape[:-1], self.heads, x.shape[-1] // self.heads).swapaxes(-2, -3)
