"""`scipy.fft` for tensors. It accepts `overwrite_x` and `workers`, and they have no effect."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape import fft as _fft
from tape.core.errors import ArgumentError, ShapeError
from tape.core.spec import as_shape, normalize_axes, normalize_axis
from tape.core.tensor import Tensor, TensorLike, operand
from tape.ops.basic.casts import asarray, astype, from_parts, widened
from tape.ops.basic.shapes import moveaxis
from tape.ops.interop.originals import fall_through, or_original
from tape.ops.math.fourier import resized

__all__ = [  # noqa: F822  (the loops below define them)
    "dct", "dctn", "dst", "dstn", "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "idct",
    "idctn", "idst", "idstn", "ifft", "ifft2", "ifftn", "ifftshift", "ihfft", "irfft", "irfft2",
    "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip

_Transform = Callable[..., Tensor]

# A term of a cosine or sine transform is x[j] * 2 * wave(2 pi (j + a) (k + b) / period). These are
# a, b, half the period less the size, and the ends of x and of the result that count only half.
_WAVES = {
    ("c", 1): (0.0, 0.0, -1, [0, -1], [0, -1]),
    ("c", 2): (0.5, 0.0, 0, [], [0]),
    ("c", 3): (0.0, 0.5, 0, [0], []),
    ("c", 4): (0.5, 0.5, 0, [], []),
    ("s", 1): (1.0, 1.0, 1, [], []),
    ("s", 2): (0.5, 1.0, 0, [], [-1]),
    ("s", 3): (1.0, 0.5, 0, [-1], []),
    ("s", 4): (0.5, 0.5, 0, [], []),
}


def _fourier(name: str) -> _Transform:
    ours, last_two = getattr(_fft, name), (-2, -1) if name.endswith("2") else None

    def along_one(
        x: TensorLike, n: int | None = None, axis: int = -1, norm: str | None = None,
        overwrite_x: bool = False, workers: int | None = None,
    ) -> Any:  # fmt: skip
        return ours(widened(operand(x)), n, axis, norm)

    def along_several(
        x: TensorLike, s: Sequence[int] | None = None, axes: Sequence[int] | None = last_two,
        norm: str | None = None, overwrite_x: bool = False, workers: int | None = None,
    ) -> Any:  # fmt: skip
        return ours(widened(operand(x)), s, axes, norm)

    return along_several if name[-1] in "2n" else along_one


def _trigonometric(
    wave: str, is_inverse: bool, x: Tensor, type: int, norm: str | None, orthogonalize: bool | None
) -> Tensor:
    """Along the last axis, as a part of a Fourier transform of twice the size."""
    if type not in (1, 2, 3, 4) or norm not in (None, "backward", "ortho", "forward"):
        raise ArgumentError(f"there is no transform of {type=} with {norm=}")
    if x.dtype.kind == "c":
        parts = (
            _trigonometric(wave, is_inverse, y, type, norm, orthogonalize) for y in (x.real, x.imag)
        )
        return from_parts(*parts)
    a, b, extra, halved, halved_results = _WAVES[
        wave, {2: 3, 3: 2}.get(type, type) if is_inverse else type
    ]
    if (size := x.shape[-1]) + extra < 1:
        raise ShapeError(f"this transform needs more points than {size}")
    period, j = 2 * (size + extra), np.arange(size)
    before, after = (
        2 * np.exp(-2j * np.pi * b / period * j),
        np.exp(-2j * np.pi * a / period * (j + b)),
    )
    is_orthogonal = norm == "ortho" if orthogonalize is None else orthogonalize
    before[halved] /= np.sqrt(2) if is_orthogonal else 2
    after[halved_results] /= np.sqrt(2) if is_orthogonal else 1
    after /= period ** (0.5 if norm == "ortho" else (norm == "forward") != is_inverse)
    sums = _fft.fft(x * before, period)[..., :size] * after
    return astype(sums.real if wave == "c" else -sums.imag, widened(x).dtype)


def _cosine_or_sine(name: str) -> _Transform:
    wave, is_inverse = name.removeprefix("i")[1], name.startswith("i")

    def along_one(
        x: TensorLike, type: int = 2, n: int | None = None, axis: int = -1, norm: str | None = None,
        overwrite_x: bool = False, workers: int | None = None, orthogonalize: bool | None = None,
    ) -> Tensor:  # fmt: skip
        x = operand(x)
        axis = normalize_axis(name, axis, x.ndim)
        lines = moveaxis(x if n is None else resized(x, n, axis), axis, -1)
        return moveaxis(
            _trigonometric(wave, is_inverse, lines, type, norm, orthogonalize), -1, axis
        )

    def along_several(
        x: TensorLike, type: int = 2, s: Sequence[int] | None = None,
        axes: Sequence[int] | None = None, norm: str | None = None, overwrite_x: bool = False,
        workers: int | None = None, orthogonalize: bool | None = None,
    ) -> Tensor:  # fmt: skip
        x = asarray(x)
        last = None if s is None else range(-len(as_shape(s)), 0)
        axes = normalize_axes(name, last if axes is None else axes, x.ndim)
        if len(sizes := [-1] * len(axes) if s is None else as_shape(s)) != len(axes):
            raise ShapeError(f"{name} has {len(sizes)} sizes for {len(axes)} axes")
        for n, axis in zip(sizes, axes):
            x = along_one(x, type, None if n == -1 else n, axis, norm, orthogonalize=orthogonalize)
        return x

    return along_several if name.endswith("n") else along_one


for _name in __all__:
    if _name.endswith(("freq", "shift")):
        _function = getattr(_fft, _name)
    else:
        _function = _fourier(_name) if "fft" in _name else _cosine_or_sine(_name)
        _function.__name__ = _function.__qualname__ = _name
        _function.__doc__ = f"`scipy.fft.{_name}`, for tensors."
    globals()[_name] = or_original(f"scipy.fft.{_name}")(_function)

__getattr__, __dir__ = fall_through(__name__)
