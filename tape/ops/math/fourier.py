"""The three discrete Fourier transforms, along one axis, of which all the others are made."""

from typing import Any

import numpy as np

from tape.core.definition import OpDef
from tape.core.errors import ArgumentError, DTypeError, ShapeError
from tape.core.execute import apply
from tape.core.spec import TensorSpec, normalize_axis
from tape.core.tensor import Tensor
from tape.kernels.runtime.layout import Array, DType, Layout
from tape.ops.basic.batching import BATCHING, along_axis
from tape.ops.basic.slicing import ASSEMBLE, EVERYTHING, SLICE

# For each `norm`, the one that scales the opposite direction by as much.
OPPOSITE = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _spec(
    name: str, x: Layout, axis: int, norm: str, n: int, size: int, dtype: DType
) -> TensorSpec:
    """The result of a transform of `n` points, which has `size` elements along the axis."""
    if norm not in OPPOSITE:
        raise ArgumentError(f"norm must be 'backward', 'ortho' or 'forward', not {norm!r}")
    if n < 1:
        raise ShapeError(f"{name} needs at least one point along axis {axis} of {x.shape}")
    axis %= x.ndim
    return TensorSpec((*x.shape[:axis], size, *x.shape[axis + 1 :]), dtype)


def _length(name: str, x: Layout, axis: int) -> int:
    return x.shape[normalize_axis(name, axis, x.ndim)]


def _spectrum(
    x: Layout, *, axis: int = -1, norm: str = "backward", inverse: bool = False
) -> TensorSpec:
    n = _length("FFT", x, axis)
    return _spec("FFT", x, axis, norm, n, n, np.result_type(x.dtype, 1j))


def _half_spectrum(x: Layout, *, axis: int = -1, norm: str = "backward") -> TensorSpec:
    if x.dtype.kind == "c":
        raise DTypeError(f"RFFT needs real numbers, not {x.dtype}", "Use fft, or take .real.")
    n = _length("RFFT", x, axis)
    return _spec("RFFT", x, axis, norm, n, n // 2 + 1, np.result_type(x.dtype, 1j))


def _signal(x: Layout, *, n: int, axis: int = -1, norm: str = "backward") -> TensorSpec:
    if _length("IRFFT", x, axis) != n // 2 + 1:
        raise ShapeError(f"IRFFT needs {n // 2 + 1} frequencies for {n} points, not {x.shape}")
    return _spec("IRFFT", x, axis, norm, n, n, np.result_type(np.empty(0, x.dtype).real, 1.0))


def _transform(x: Array, *, inverse: bool, **attrs: Any) -> Array:
    return np.fft.ifft(x, **attrs) if inverse else np.fft.fft(x, **attrs)


FFT = OpDef("FFT", _spectrum, _transform)
RFFT = OpDef("RFFT", _half_spectrum, np.fft.rfft)
IRFFT = OpDef("IRFFT", _signal, np.fft.irfft)
BATCHING[FFT] = BATCHING[RFFT] = BATCHING[IRFFT] = along_axis


def resized(x: Tensor, size: int, axis: int) -> Tensor:
    """Cut short, or padded with zeros, along an axis."""
    if size == x.shape[axis]:
        return x
    key = (*[EVERYTHING] * axis, (None, min(size, x.shape[axis]), None))
    if size < x.shape[axis]:
        return apply(SLICE, x, key=key)
    return apply(ASSEMBLE, x, shape=(*x.shape[:axis], size, *x.shape[axis + 1 :]), keys=(key,))
