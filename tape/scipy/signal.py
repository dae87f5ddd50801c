"""`scipy.signal`: convolution and linear filters."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.fft
import scipy.signal

from tape import fft as _fft
from tape.core.errors import ArgumentError, ShapeError
from tape.core.execute import apply
from tape.core.spec import Axes, inexact, normalize_axes
from tape.core.tensor import Tensor, TensorLike, operand
from tape.ops.basic.casts import asarray, astype, conj
from tape.ops.basic.creation import zeros
from tape.ops.basic.dtypes import result_type
from tape.ops.basic.shapes import broadcast_to, moveaxis, stack
from tape.ops.indexing.checks import require
from tape.ops.indexing.rearranging import flip
from tape.ops.interop.numpy.padding import pad
from tape.ops.interop.numpy.shapes import at_least
from tape.ops.interop.originals import Unsupported, fall_through, or_original
from tape.ops.math.convolving import CONVOLVE, DECONVOLVE

__all__ = [
    "convolve", "convolve2d", "correlate", "correlate2d", "fftconvolve", "lfilter", "oaconvolve",
    "sosfilt",
]  # fmt: skip

_PADDING = {
    "fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap", "symm": "symmetric",
    "symmetric": "symmetric",
}  # fmt: skip


def _operands(in1: TensorLike, in2: TensorLike, mode: str) -> tuple[Tensor, Tensor]:
    a, b = asarray(in1), asarray(in2)
    if mode not in ("full", "same", "valid"):
        raise ArgumentError(f"the mode must be 'valid', 'same' or 'full', not {mode!r}")
    if a.ndim != b.ndim:
        raise ShapeError(f"a convolution needs arrays of one rank, not {a.shape} and {b.shape}")
    if not a.ndim or not a.size or not b.size:
        raise Unsupported("an array that is 0-d or empty")
    return a, b


def _centre(x: Tensor, shape: Sequence[int]) -> Tensor:
    starts = [(old - new) // 2 for old, new in zip(x.shape, shape)]
    return x[tuple([slice(start, start + size) for start, size in zip(starts, shape)])].copy()


@or_original("scipy.signal.convolve")
def convolve(in1: TensorLike, in2: TensorLike, mode: str = "full", method: str = "auto") -> Tensor:
    """The convolution of two arrays of any rank, directly or by Fourier transforms."""
    a, b = _operands(in1, in2, mode)
    if method not in ("auto", "direct", "fft"):
        raise ArgumentError(f"the method must be 'auto', 'direct' or 'fft', not {method!r}")
    if method == "auto":
        blanks = (np.broadcast_to(0.0, x.shape) for x in (a, b))
        method = scipy.signal.choose_conv_method(*blanks, mode)
    if method == "fft" and result_type(a, b).kind in "fc":
        return fftconvolve(a, b, mode)
    result = apply(CONVOLVE, a, b, mode="valid" if mode == "valid" else "full")
    return _centre(result, a.shape) if mode == "same" else result


@or_original("scipy.signal.correlate")
def correlate(in1: TensorLike, in2: TensorLike, mode: str = "full", method: str = "auto") -> Tensor:
    """The convolution with the second array reversed and conjugated."""
    return convolve(in1, flip(conj(in2)), mode, method)


@or_original("scipy.signal.fftconvolve")
def fftconvolve(in1: TensorLike, in2: TensorLike, mode: str = "full", axes: Axes = None) -> Tensor:
    """The convolution along some axes, or all, by Fourier transforms. The others broadcast."""
    a, b = _operands(in1, in2, mode)
    sizes = [*zip(a.shape, b.shape)]
    axes = [i for i in normalize_axes("fftconvolve", axes, a.ndim) if 1 not in sizes[i]]
    if mode == "valid" and len({m < n for m, n in (sizes[i] for i in axes) if m != n}) > 1:
        raise ShapeError(f"in the mode 'valid', one of {a.shape} and {b.shape} must hold the other")
    is_real = result_type(a, b).kind != "c"
    forward, back = (_fft.rfftn, _fft.irfftn) if is_real else (_fft.fftn, _fft.ifftn)
    lengths = [scipy.fft.next_fast_len(sum(sizes[i]) - 1, is_real) for i in axes]
    if axes:
        padded = back(forward(a, lengths, axes) * forward(b, lengths, axes), lengths, axes)
        full = padded[tuple([slice(m + n - 1) for m, n in sizes])]
    else:
        full = a * b
    valid = [abs(m - n) + 1 if i in axes else full.shape[i] for i, (m, n) in enumerate(sizes)]
    return _centre(full, {"full": full.shape, "same": a.shape, "valid": valid}[mode])


@or_original("scipy.signal.oaconvolve")
def oaconvolve(in1: TensorLike, in2: TensorLike, mode: str = "full", axes: Axes = None) -> Tensor:
    """As `fftconvolve`."""
    return fftconvolve(in1, in2, mode, axes)


def _in_the_plane(
    in1: TensorLike,
    in2: TensorLike,
    mode: str,
    boundary: str,
    fillvalue: TensorLike,
    rounds_up: bool,
) -> Tensor:
    """`rounds_up` says where the centre of a kernel of even size is."""
    a, b = _operands(in1, in2, mode)
    if a.ndim != 2 or boundary not in _PADDING:
        raise ArgumentError(
            f"this needs matrices and a known boundary, not {a.shape} and {boundary!r}"
        )
    if mode != "valid":
        skipped = [(size - 1 + rounds_up) // 2 for size in b.shape]
        widths = [
            (n - 1, n - 1) if mode == "full" else (n - 1 - k, k) for n, k in zip(b.shape, skipped)
        ]
        a = astype(a, result_type(a, b), copy=False)
        a = pad(a, widths, _PADDING[boundary], constant_values=fillvalue)
    return apply(CONVOLVE, a, b, mode="valid")


@or_original("scipy.signal.convolve2d")
def convolve2d(
    in1: TensorLike,
    in2: TensorLike,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: TensorLike = 0,
) -> Tensor:
    """The convolution of two matrices, of which the first goes on as `boundary` says."""
    return _in_the_plane(in1, in2, mode, boundary, fillvalue, rounds_up=False)


@or_original("scipy.signal.correlate2d")
def correlate2d(
    in1: TensorLike,
    in2: TensorLike,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: TensorLike = 0,
) -> Tensor:
    """As `convolve2d`, with the second matrix reversed and conjugated."""
    return _in_the_plane(in1, flip(conj(in2)), mode, boundary, fillvalue, rounds_up=True)


def _along_lines(x: Tensor, taps: Tensor) -> Tensor:
    """The full convolution along the last axis."""
    if not x.size:
        return zeros((*x.shape[:-1], x.shape[-1] + len(taps) - 1), x.dtype)
    return apply(CONVOLVE, x, taps.reshape(*[1] * (x.ndim - 1), -1), mode="full")


def _extended(x: Tensor, size: int) -> Tensor:
    return pad(x, {-1: (0, size - x.shape[-1])})


@or_original("scipy.signal.lfilter")
def lfilter(
    b: TensorLike, a: TensorLike, x: TensorLike, axis: int = -1, zi: TensorLike | None = None
) -> Any:
    """The y for which convolve(a, y) begins as convolve(b, x) does, along an axis. Given the
    state `zi` at the start, it also gives the state at the end."""
    b, a, x = at_least(1, b), at_least(1, a), moveaxis(x, axis, -1)
    if a.ndim != 1 or b.ndim != 1 or not a.size or not b.size:
        raise ShapeError(f"lfilter needs vectors of coefficients, not {b.shape} and {a.shape}")
    require(a[0] != 0, "the first coefficient of `a` must not be 0")
    dtype = inexact(result_type(b, a, x, *[] if zi is None else [operand(zi)]))
    b, a, count, delays = (
        astype(b, dtype) / a[0],
        astype(a, dtype) / a[0],
        x.shape[-1],
        max(len(a), len(b)) - 1,
    )
    drive = _extended(_along_lines(x, b), count + delays)
    if zi is not None:
        state = asarray(zi)
        if state.ndim != x.ndim or state.shape[axis] != delays:
            raise ShapeError(
                f"zi needs {delays} delays along axis {axis}, not the shape {state.shape}"
            )
        state = broadcast_to(moveaxis(state, axis, -1), (*x.shape[:-1], delays))
        drive = drive + _extended(state, count + delays)
    y = apply(DECONVOLVE, drive[..., :count], a)
    if zi is None:
        return moveaxis(y, -1, axis)
    last = y[..., max(count - delays, 0) :]  # which are all that still act on the state
    feedback = _extended(_along_lines(last, a)[..., last.shape[-1] :], delays)
    return moveaxis(y, -1, axis), moveaxis(drive[..., count:] - feedback, -1, axis)


@or_original("scipy.signal.sosfilt")
def sosfilt(sos: TensorLike, x: TensorLike, axis: int = -1, zi: TensorLike | None = None) -> Any:
    """`lfilter` with each section in turn. A section is three of `b`, and then three of `a`."""
    sections, states = at_least(2, sos), []
    if sections.ndim != 2 or sections.shape[1] != 6:
        raise ShapeError(f"sos must have the shape (sections, 6), not {sections.shape}")
    starts = [] if zi is None else [*asarray(zi)]
    if zi is not None and len(starts) != len(sections):
        raise ShapeError(f"zi has {len(starts)} states for {len(sections)} sections")
    require(sections[:, 3] == 1, "sos[:, 3] must be all ones")
    for index, section in enumerate(sections):
        if zi is None:
            x = lfilter(section[:3], section[3:], x, axis)
        else:
            x, state = lfilter(section[:3], section[3:], x, axis, starts[index])
            states.append(state)
    return x if zi is None else (x, stack(states))


__getattr__, __dir__ = fall_through(__name__)
