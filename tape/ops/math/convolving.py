"""The convolution of two vectors. Composed of other ops, it would need a matrix of products."""

import numpy as np

from tape.core.definition import OpDef
from tape.core.errors import ArgumentError, ShapeError
from tape.core.spec import TensorSpec, promoted
from tape.kernels.runtime.layout import Layout


def _convolved(a: Layout, b: Layout, *, mode: str = "full") -> TensorSpec:
    if a.ndim != 1 or b.ndim != 1 or a.size == 0 or b.size == 0:
        raise ShapeError(f"Convolve needs vectors that are not empty, not {a.shape} and {b.shape}")
    if mode not in ("full", "valid"):
        raise ArgumentError(f"Convolve has no mode {mode!r}")
    size = a.size + b.size - 1 if mode == "full" else max(a.size - b.size, b.size - a.size) + 1
    return TensorSpec(size, promoted(a, b))


CONVOLVE = OpDef("Convolve", _convolved, np.convolve)
