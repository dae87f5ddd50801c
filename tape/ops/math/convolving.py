"""Convolution, and its inverse along an axis. Composed of other ops, they would need a matrix of
products, or an op for each step."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tape.core.definition import OpDef
from tape.core.errors import ArgumentError, ShapeError
from tape.core.spec import TensorSpec, inexact, promoted
from tape.kernels.runtime.layout import Array, Layout
from tape.ops.basic.batching import BATCHING, looping
from tape.ops.basic.extras import scipy_module


def _convolved(a: Layout, b: Layout, *, mode: str = "full", zero_wins: bool = False) -> TensorSpec:
    if a.ndim != b.ndim or not a.ndim or a.size == 0 or b.size == 0:
        problem = f"arrays of one rank that are not empty, not {a.shape} and {b.shape}"
        raise ShapeError(f"Convolve needs {problem}")
    if mode not in ("full", "valid"):
        raise ArgumentError(f"Convolve has no mode {mode!r}")
    sizes = [*zip(a.shape, b.shape)]
    if mode == "full":
        return TensorSpec([m + n - 1 for m, n in sizes], promoted(a, b))
    if any(m < n for m, n in sizes) and any(m > n for m, n in sizes):
        raise ShapeError(f"in the mode 'valid', one of {a.shape} and {b.shape} must hold the other")
    return TensorSpec([max(m - n, n - m) + 1 for m, n in sizes], promoted(a, b))


def _convolve(a: Array, b: Array, *, mode: str, zero_wins: bool) -> Array:
    """With `zero_wins`, zero times anything is zero, as in the chain rule."""
    result = _sums(a, b, mode)
    if not zero_wins or not np.isnan(result).any():
        return result
    bad_a, bad_b = ~np.isfinite(a), ~np.isfinite(b)
    is_spoilt = _sums(bad_a, b != 0, mode) | _sums(a != 0, bad_b, mode)
    return np.where(is_spoilt, result, _sums(np.where(bad_a, 0, a), np.where(bad_b, 0, b), mode))


def _sums(a: Array, b: Array, mode: str) -> Array:
    if a.ndim == 1:
        return np.convolve(a, b, mode)  # type: ignore[call-overload, no-any-return]
    a, b = (a, b) if a.size >= b.size else (b, a)
    if mode == "full":
        a = np.pad(a, [(size - 1, size - 1) for size in b.shape])
    taps = [*range(b.ndim)]
    return np.asarray(np.einsum(sliding_window_view(a, b.shape), [..., *taps], np.flip(b), taps))


def _deconvolved(x: Layout, a: Layout) -> TensorSpec:
    if not x.ndim or a.ndim != 1 or a.size == 0:
        raise ShapeError(f"Deconvolve needs signals and a vector, not {x.shape} and {a.shape}")
    return TensorSpec(x.shape, inexact(promoted(x, a)))


def _deconvolve(x: Array, a: Array) -> Array:
    lfilter = scipy_module("signal", "Deconvolve").lfilter
    dtype = np.result_type(x, a, float)
    return np.asarray(lfilter([1.0], a.astype(dtype), x.astype(dtype))) if x.size else x


CONVOLVE = OpDef("Convolve", _convolved, _convolve)
# Along the last axis, the y whose convolution with `a` begins with `x`: a recursive filter.
DECONVOLVE = OpDef("Deconvolve", _deconvolved, _deconvolve)
BATCHING[DECONVOLVE] = looping
