"""Rules of the Fourier transforms: each is the opposite transform, scaled as this one was."""

import numpy as np

from tape.core.execute import apply
from tape.core.tensor import Tensor, from_array
from tape.gradients.registry import ForwardOp, Gradients, built_in
from tape.ops.math.fourier import FFT, IRFFT, OPPOSITE, RFFT


def _multiplicity(signal: Tensor, axis: int) -> Tensor:
    """How many frequencies each of a half spectrum stands for: itself, and most a mirror image."""
    n = signal.shape[axis]
    counts = np.where(2 * np.arange(n // 2 + 1) % n, 2, 1).astype(np.float32)
    return from_array(counts.reshape(-1, *[1] * (~axis % signal.ndim)))


@built_in("FFT", "nothing")
def fft_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    axis, norm = op.attrs["axis"], OPPOSITE[op.attrs["norm"]]
    return [apply(FFT, grad, axis=axis, norm=norm, inverse=not op.attrs["inverse"])]


@built_in("RFFT", "nothing")
def rfft_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    (x,), axis, norm = op.inputs, op.attrs["axis"], OPPOSITE[op.attrs["norm"]]
    return [
        apply(IRFFT, grad * (1 / _multiplicity(x, axis)), n=x.shape[axis], axis=axis, norm=norm)
    ]


@built_in("IRFFT", "nothing")
def irfft_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    axis, norm = op.attrs["axis"], OPPOSITE[op.attrs["norm"]]
    return [apply(RFFT, grad, axis=axis, norm=norm) * _multiplicity(grad, axis)]
