"""Linear filters: the input is padded as `mode` says, and convolved."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tape.core.errors import ArgumentError, ShapeError
from tape.core.execute import apply
from tape.core.spec import Axes, normalize_axes
from tape.core.tensor import Tensor, TensorLike
from tape.ops.basic.casts import asarray, astype, conj, widened
from tape.ops.basic.dtypes import result_type
from tape.ops.basic.elementwise import exp
from tape.ops.basic.shapes import moveaxis
from tape.ops.indexing.rearranging import flip
from tape.ops.interop.numpy.padding import pad
from tape.ops.interop.originals import Unsupported, or_original
from tape.ops.math.convolving import CONVOLVE

# NumPy's name for each mode of padding.
PADDING = {
    "reflect": "symmetric", "grid-mirror": "symmetric", "mirror": "reflect", "nearest": "edge",
    "wrap": "wrap", "grid-wrap": "wrap", "constant": "constant", "grid-constant": "constant",
}  # fmt: skip


def image(input: TensorLike, output: object) -> Tensor:
    """The input, if the result is to be new floats. SciPy rounds it to an input's integers."""
    x = asarray(input)
    if output is not None or x.dtype.kind not in "fc" or not x.size:
        raise Unsupported("`output`" if output is not None else f"an input of {x._layout}")
    return x


def _per_axis(value: Any, axes: Sequence[int]) -> list[Any]:
    if not isinstance(value, list | tuple) and not getattr(value, "ndim", 0):
        return [value] * len(axes)
    if len(value) != len(axes):
        raise ShapeError(f"there are {len(value)} settings for {len(axes)} axes")
    return [*value]


def _filtered(
    x: Tensor,
    weights: TensorLike,
    axes: Axes,
    mode: str,
    cval: TensorLike,
    origin: Any,
    flips: bool,
    skips_zeros: bool = False,
) -> Tensor:
    """The convolution along some axes. With `flips`, the correlation. With `skips_zeros`, a NaN
    under a weight of 0 does not count."""
    axes, weights = normalize_axes("a filter", axes, x.ndim), widened(asarray(weights), float)
    if weights.ndim != len(axes) or not weights.size:
        raise ShapeError(f"weights of shape {weights.shape} do not fit {len(axes)} axes")
    if mode not in PADDING:
        raise ArgumentError(f"there is no boundary mode {mode!r}")
    widths = {}
    for axis, size, shift in zip(axes, weights.shape, _per_axis(origin, axes)):
        if not 0 <= (reach := size // 2 + int(shift)) < size:
            raise ArgumentError(f"the origin {shift} lies outside weights of size {size}")
        widths[axis] = (reach, size - 1 - reach)[:: 1 if flips else -1]
    kernel = flip(conj(weights)) if flips else weights
    kernel = moveaxis(kernel[(..., *[None] * (x.ndim - len(axes)))], range(len(axes)), axes)
    padded = pad(widened(x, float), widths, PADDING[mode], constant_values=cval)
    dtype = result_type(x, 1j) if weights.dtype.kind == "c" else x.dtype
    result = apply(CONVOLVE, padded, kernel, mode="valid", zero_wins=skips_zeros)
    return astype(result, dtype, copy=False)


@or_original("scipy.ndimage.convolve")
def convolve(
    input: TensorLike, weights: TensorLike, output: None = None, mode: str = "reflect",
    cval: TensorLike = 0.0, origin: Any = 0, *, axes: Axes = None,
) -> Tensor:  # fmt: skip
    """The convolution with some weights, in the shape of the input."""
    return _filtered(
        image(input, output), weights, axes, mode, cval, origin, flips=False, skips_zeros=True
    )


@or_original("scipy.ndimage.correlate")
def correlate(
    input: TensorLike, weights: TensorLike, output: None = None, mode: str = "reflect",
    cval: TensorLike = 0.0, origin: Any = 0, *, axes: Axes = None,
) -> Tensor:  # fmt: skip
    """The correlation with some weights, in the shape of the input."""
    return _filtered(
        image(input, output), weights, axes, mode, cval, origin, flips=True, skips_zeros=True
    )


@or_original("scipy.ndimage.convolve1d")
def convolve1d(
    input: TensorLike, weights: TensorLike, axis: int = -1, output: None = None,
    mode: str = "reflect", cval: TensorLike = 0.0, origin: int = 0,
) -> Tensor:  # fmt: skip
    """`convolve`, along one axis."""
    return _filtered(image(input, output), weights, axis, mode, cval, origin, flips=False)


@or_original("scipy.ndimage.correlate1d")
def correlate1d(
    input: TensorLike, weights: TensorLike, axis: int = -1, output: None = None,
    mode: str = "reflect", cval: TensorLike = 0.0, origin: int = 0,
) -> Tensor:  # fmt: skip
    """`correlate`, along one axis."""
    return _filtered(image(input, output), weights, axis, mode, cval, origin, flips=True)


@or_original("scipy.ndimage.gaussian_filter1d")
def gaussian_filter1d(
    input: TensorLike, sigma: Any, axis: int = -1, order: int = 0, output: None = None,
    mode: str = "reflect", cval: TensorLike = 0.0, truncate: float = 4.0, *,
    radius: int | None = None,
) -> Tensor:  # fmt: skip
    """The convolution with a Gaussian, or with a derivative of one. Without a `radius`, the value
    of `sigma` decides the kernel's size."""
    if radius is None:
        radius = int(np.floor(truncate * sigma + 0.5))
    if order < 0 or radius < 0 or not isinstance(radius, int | np.integer):
        raise ArgumentError(f"a Gaussian filter cannot have {order=} and {radius=}")
    z = np.arange(-radius, radius + 1) / (sigma := astype(sigma, float))
    bell = exp(-0.5 * z * z)
    before, weights = 0.0 * bell, bell / bell.sum()
    for k in range(order):  # Hermite's recurrence
        before, weights = weights, -(z * weights + k * before / sigma) / sigma
    return _filtered(image(input, output), weights, axis, mode, cval, 0, flips=False)


@or_original("scipy.ndimage.gaussian_filter")
def gaussian_filter(
    input: TensorLike, sigma: Any, order: Any = 0, output: None = None, mode: Any = "reflect",
    cval: TensorLike = 0.0, truncate: float = 4.0, *, radius: Any = None, axes: Axes = None,
) -> Tensor:  # fmt: skip
    """`gaussian_filter1d` along each of some axes, or all. A setting may be given for each."""
    x = image(input, output).copy()
    axes = normalize_axes("gaussian_filter", axes, x.ndim)
    for axis, width, k, each, reach in zip(
        axes, *(_per_axis(y, axes) for y in (sigma, order, mode, radius))
    ):
        if width > 1e-15:
            x = gaussian_filter1d(x, width, axis, k, None, each, cval, truncate, radius=reach)
    return x


@or_original("scipy.ndimage.uniform_filter")
def uniform_filter(
    input: TensorLike, size: Any = 3, output: None = None, mode: Any = "reflect",
    cval: TensorLike = 0.0, origin: Any = 0, *, axes: Axes = None,
) -> Tensor:  # fmt: skip
    """The mean of a box around each element."""
    x = image(input, output).copy()
    axes = normalize_axes("uniform_filter", axes, x.ndim)
    for axis, n, each, shift in zip(axes, *(_per_axis(y, axes) for y in (size, mode, origin))):
        if n > 1:
            x = _filtered(x, np.full(int(n), 1 / int(n)), axis, each, cval, shift, flips=True)
    return x
