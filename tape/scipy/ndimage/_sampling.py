"""`map_coordinates`: the values of a B-spline through an array's elements."""

import functools
import operator
from typing import Any

import numpy as np

from tape import fft
from tape.core.errors import ArgumentError, ShapeError
from tape.core.tensor import Tensor, TensorLike
from tape.ops.basic.casts import astype, from_parts, widened
from tape.ops.basic.elementwise import clip, floor, where
from tape.ops.basic.shapes import moveaxis, stack
from tape.ops.interop.numpy.padding import pad
from tape.ops.interop.originals import or_original
from tape.scipy.ndimage._filters import PADDING, image

_MARGIN = 12  # SciPy pads by this much, for the modes in which the spline does not repeat
# How the spline's coefficients go on, in the modes that do not mirror them about an element.
_REPEATING = {
    "reflect": "symmetric", "grid-mirror": "symmetric", "nearest": "symmetric", "grid-wrap": "wrap",
}  # fmt: skip


@or_original("scipy.ndimage.map_coordinates")
def map_coordinates(
    input: TensorLike, coordinates: TensorLike, output: None = None, order: int = 3,
    mode: str = "constant", cval: TensorLike = 0.0, prefilter: bool = True,
) -> Tensor:  # fmt: skip
    """The input at points between its elements, by a spline of an order from 0 to 5. The first
    axis of `coordinates` runs over the input's axes."""
    x, points = image(input, output), astype(coordinates, float)
    if order not in range(6) or mode not in PADDING:
        raise ArgumentError(f"there is no spline of {order=} with {mode=}")
    if not x.ndim or points.ndim < 2 or len(points) != x.ndim:
        raise ShapeError(f"coordinates of shape {points.shape} do not fit an array of {x.shape}")
    values = widened(x, float)
    if prefilter and order > 1:
        if mode in ("nearest", "grid-constant"):
            values, points = (
                pad(values, _MARGIN, PADDING[mode], constant_values=cval),
                points + _MARGIN,
            )
        for axis in range(x.ndim):
            values = moveaxis(_coefficients(moveaxis(values, axis, -1), order, mode), -1, axis)

    indices, weights, tests = [], [], []
    for axis, (point, size) in enumerate(zip(points, values.shape)):
        if mode == "wrap" and size > 1:  # in which the last element lies on the first
            point = where((point < 0) | (point > size - 1), point % (size - 1), point)
        shifted = point if order % 2 else point + 0.5
        shape = (*[order + 1 if other == axis else 1 for other in range(x.ndim)], *point.shape)
        offsets = np.arange(order + 1).reshape(-1, *[1] * point.ndim) - order // 2
        taps = (astype(floor(shifted), int) + offsets).reshape(shape)
        weights.append(stack(_basis(shifted - floor(shifted), order)).reshape(shape))
        indices.append(_folded(taps, size, mode))
        tests.append(
            (taps >= 0) & (taps < size)
            if mode == "grid-constant"
            else (point >= 0) & (point <= size - 1)
        )
    near, is_inside = values[tuple(indices)], functools.reduce(operator.and_, tests)
    if mode == "grid-constant":
        near = where(is_inside, near, cval)
    result = (functools.reduce(operator.mul, weights) * near).sum(tuple(range(x.ndim)))
    return astype(where(is_inside, result, cval) if mode == "constant" else result, x.dtype)


def _basis(t: Any, order: int) -> list[Any]:
    """The B-splines that are not zero at a fraction of a step past a knot, by de Boor's rule."""
    weights = [1.0 + 0.0 * t]
    for k in range(1, order + 1):
        pairs = enumerate(zip([0.0, *weights], [*weights, 0.0]))
        weights = [((t + (k - j)) * left + ((j + 1) - t) * right) / k for j, (left, right) in pairs]
    return weights


def _folded(index: Tensor, size: int, mode: str) -> Tensor:
    """The element that stands at a position, which may lie beyond the array."""
    if mode in ("nearest", "grid-constant") or size == 1:
        return clip(index, 0, size - 1)
    period = _period(size, mode)
    index = index % period
    return where(index < size, index, period - index - (period == 2 * size))


def _period(size: int, mode: str) -> int:
    return {"symmetric": 2 * size, "wrap": size}.get(_REPEATING.get(mode, ""), 2 * size - 2)


def _coefficients(x: Tensor, order: int, mode: str) -> Tensor:
    """Those of the spline through the elements of the last axis. They repeat, so this divides by
    the B-spline's own spectrum."""
    if (size := x.shape[-1]) == 1:
        return x
    if x.dtype.kind == "c":
        return from_parts(*(_coefficients(part, order, mode) for part in (x.real, x.imag)))
    period = _period(size, mode)
    angles = np.outer(2 * np.pi * np.fft.rfftfreq(period), np.arange(order + 1) - order // 2)
    spectrum = np.cos(angles) @ _basis(0.0 if order % 2 else 0.5, order)
    whole = pad(x, {-1: (0, period - size)}, _REPEATING.get(mode, "reflect"))
    return fft.irfft(fft.rfft(whole) / spectrum, period)[..., :size]
