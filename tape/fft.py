"""Discrete Fourier transforms: the Array API's extension, and NumPy's names for two dimensions.
`np.fft` comes here when it is given a tensor.

`n`, or `s` for several axes, is the number of points: the input is cut short or padded to fit.
`norm` says which direction divides by that: "backward", "forward", or "ortho" to share it.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from tape.core.errors import AxisError, DTypeError, ShapeError
from tape.core.execute import apply
from tape.core.spec import Axes, as_dtype, as_shape, normalize_axes, normalize_axis
from tape.core.tensor import Tensor, TensorLike, operand
from tape.ops.basic.casts import asarray, astype, conj
from tape.ops.basic.transfers import Place
from tape.ops.indexing.rearranging import roll
from tape.ops.interop.numpy.signatures import overrides
from tape.ops.math.fourier import FFT, IRFFT, OPPOSITE, RFFT, resized

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

_Ints: TypeAlias = Sequence[int] | None
_Norm: TypeAlias = str | None


def _points(n: int) -> int:
    (n,) = as_shape([n])
    if n < 1:
        raise ShapeError(f"a Fourier transform needs at least one point, not {n}")
    return n


def _fitted(a: TensorLike, n: int | None, axis: int) -> Tensor:
    a = operand(a)
    axis = normalize_axis("fft", axis, a.ndim)
    return a if n is None else resized(a, _points(n), axis)


def _named(norm: _Norm) -> str:
    return "backward" if norm is None else norm


def fft(a: TensorLike, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Tensor:
    """The transform along an axis."""
    return apply(FFT, _fitted(a, n, axis), axis=axis, norm=_named(norm))


def ifft(a: TensorLike, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Tensor:
    """The inverse of `fft`."""
    return apply(FFT, _fitted(a, n, axis), axis=axis, norm=_named(norm), inverse=True)


def rfft(a: TensorLike, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Tensor:
    """The n // 2 + 1 frequencies of a real signal that are not negative."""
    return apply(RFFT, _fitted(a, n, axis), axis=axis, norm=_named(norm))


def irfft(a: TensorLike, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Tensor:
    """The inverse of `rfft`. Without `n`, the signal is taken to have an even length."""
    a = _fitted(a, None, axis)
    n = _points(2 * (a.shape[axis] - 1) if n is None else n)
    return apply(IRFFT, _fitted(a, n // 2 + 1, axis), n=n, axis=axis, norm=_named(norm))


def hfft(a: TensorLike, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Tensor:
    """The real spectrum of a Hermitian signal, of which `a` is the first half."""
    return irfft(conj(a), n, axis, OPPOSITE.get(_named(norm), norm))


def ihfft(a: TensorLike, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Tensor:
    """The inverse of `hfft`."""
    return conj(rfft(a, n, axis, OPPOSITE.get(_named(norm), norm)))


def _passes(a: Tensor, s: _Ints, axes: _Ints) -> list[tuple[Any, int]]:
    """The number of points and the axis of each transform. A size of -1 keeps the axis's own."""
    if axes is None:
        axes = range(a.ndim) if s is None else range(-len(as_shape(s)), 0)
    axes = [normalize_axis("fftn", axis, a.ndim) for axis in as_shape(axes)]
    if s is None:
        return [(None, axis) for axis in axes]
    if len(sizes := as_shape(s)) != len(axes):
        raise ShapeError(f"fftn has {len(sizes)} sizes for {len(axes)} axes")
    return [(a.shape[axis] if n == -1 else n, axis) for n, axis in zip(sizes, axes)]


def _each(
    transform: Callable[..., Tensor], a: Tensor, passes: list[tuple[Any, int]], norm: _Norm
) -> Tensor:
    for n, axis in passes:
        a = transform(a, n, axis, norm)
    return asarray(a)


def _real_passes(a: Tensor, s: _Ints, axes: _Ints) -> list[tuple[Any, int]]:
    if not (passes := _passes(a, s, axes)):
        raise AxisError("a real Fourier transform needs at least one axis")
    return passes


def fftn(a: TensorLike, s: _Ints = None, axes: _Ints = None, norm: _Norm = "backward") -> Tensor:
    """The transform along several axes, or all."""
    a = operand(a)
    return _each(fft, a, _passes(a, s, axes)[::-1], norm)


def ifftn(a: TensorLike, s: _Ints = None, axes: _Ints = None, norm: _Norm = "backward") -> Tensor:
    """The inverse of `fftn`."""
    a = operand(a)
    return _each(ifft, a, _passes(a, s, axes)[::-1], norm)


def rfftn(a: TensorLike, s: _Ints = None, axes: _Ints = None, norm: _Norm = "backward") -> Tensor:
    """`rfft` along the last of the axes, and `fft` along the others."""
    a = operand(a)
    *others, last = _real_passes(a, s, axes)
    return _each(fft, rfft(a, *last, norm), others[::-1], norm)


def irfftn(a: TensorLike, s: _Ints = None, axes: _Ints = None, norm: _Norm = "backward") -> Tensor:
    """The inverse of `rfftn`."""
    a = operand(a)
    *others, last = _real_passes(a, s, axes)
    return irfft(_each(ifft, a, others, norm), *last, norm)


def fft2(a: TensorLike, s: _Ints = None, axes: _Ints = (-2, -1), norm: _Norm = None) -> Tensor:
    """`fftn`, along the last two axes by default."""
    return fftn(a, s, axes, norm)


def ifft2(a: TensorLike, s: _Ints = None, axes: _Ints = (-2, -1), norm: _Norm = None) -> Tensor:
    """The inverse of `fft2`."""
    return ifftn(a, s, axes, norm)


def rfft2(a: TensorLike, s: _Ints = None, axes: _Ints = (-2, -1), norm: _Norm = None) -> Tensor:
    """`rfftn`, along the last two axes by default."""
    return rfftn(a, s, axes, norm)


def irfft2(a: TensorLike, s: _Ints = None, axes: _Ints = (-2, -1), norm: _Norm = None) -> Tensor:
    """The inverse of `rfft2`."""
    return irfftn(a, s, axes, norm)


def _rolled_halfway(x: TensorLike, axes: Axes, sign: int) -> Tensor:
    x = operand(x)
    axes = normalize_axes("fftshift", axes, x.ndim)
    return roll(x, [sign * (x.shape[axis] // 2) for axis in axes], axes)


def fftshift(x: TensorLike, axes: Axes = None) -> Tensor:
    """Moves frequency zero to the middle of some axes, or of all."""
    return _rolled_halfway(x, axes, 1)


def ifftshift(x: TensorLike, axes: Axes = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _rolled_halfway(x, axes, -1)


def _frequencies(
    cycles: TensorLike, span: float | Tensor, dtype: DTypeLike | None, device: Place
) -> Tensor:
    if as_dtype(dtype).kind != "f":
        raise DTypeError(f"frequencies are real floats, not {as_dtype(dtype)}")
    return astype(asarray(cycles, float, device=device) / span, as_dtype(dtype), copy=False)


def fftfreq(
    n: int, /, d: float | Tensor = 1.0, *, dtype: DTypeLike | None = None, device: Place = None
) -> Tensor:
    """The frequencies that `fft` gives, for n samples that are `d` apart."""
    n = _points(n)
    return _frequencies(np.fft.ifftshift(np.arange(n) - n // 2), n * d, dtype, device)


def rfftfreq(
    n: int, /, d: float | Tensor = 1.0, *, dtype: DTypeLike | None = None, device: Place = None
) -> Tensor:
    """The frequencies that `rfft` gives, for n samples that are `d` apart."""
    return _frequencies(np.arange(_points(n) // 2 + 1), n * d, dtype, device)


for _name in {*__all__} - {"fftfreq", "rfftfreq"}:  # NumPy does not dispatch those two
    overrides(getattr(np.fft, _name))(globals()[_name])
