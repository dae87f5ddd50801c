"""Turns uniform draws into those of other distributions."""

import math

import numpy as np

from tape.core.definition import OpDef
from tape.core.execute import apply
from tape.core.recording import GRADIENTS, NOT_DIFFERENTIABLE
from tape.core.spec import TensorSpec
from tape.core.tensor import Tensor
from tape.kernels.runtime.layout import Array, Layout
from tape.ops.basic.batching import BATCHING, over_leading_axes
from tape.ops.basic.creation import arange
from tape.ops.basic.elementwise import minimum, where
from tape.ops.basic.shapes import broadcast_to
from tape.ops.indexing.gathering import GATHER
from tape.ops.math.scans import cumulative_sum
from tape.ops.math.special.families import from_scipy, scipy_special


def drawn_by_weight(weights: Tensor, uniform: Tensor) -> Tensor:
    """For each uniform draw, a position along the last axis of the weights, found by bisection."""
    *rows, classes = weights.shape
    totals = cumulative_sum(weights, axis=-1)
    first = classes * arange(math.prod(rows), device=weights._layout.device).reshape(rows)
    flat, target, last = totals.reshape(-1), uniform * totals[..., -1], first + (classes - 1)
    place = broadcast_to(first, uniform.shape)
    for level in reversed(range((classes - 1).bit_length())):
        is_past = apply(GATHER, flat, minimum(place + (2**level - 1), last)) <= target
        place = where(is_past, place + 2**level, place)
    return minimum(place, last) - first


def _counts(seed: Layout, rates: Layout) -> TensorSpec:
    return TensorSpec(rates.shape, np.int64)


def _poisson(seed: Array, rates: Array) -> Array:
    """NumPy's sampler, which takes as many bits as it needs. One seed serves a whole batch."""
    return np.asarray(np.random.Generator(np.random.Philox(seed.ravel()[:2])).poisson(rates))


class _Poisson(OpDef):
    def __reduce__(self) -> str:
        return "POISSON"


POISSON = _Poisson("Poisson", _counts, _poisson, register=False)
BATCHING[POISSON], GRADIENTS[POISSON] = over_leading_axes, NOT_DIFFERENTIABLE
# A draw that is a quantile is a smooth function of the shape, as one by rejection is not.
GAMMA_QUANTILE = from_scipy("GammaQuantile", 2, lambda a, u: scipy_special().gammaincinv(a, u))
