"""Max pooling, and the two linear maps that differentiate it and each other.

For each window, `MaxPoolTake` averages some values over the places where `x` has its maximum,
and `MaxPoolSpread` shares one value among those places.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tape.core.errors import DTypeError, ShapeError
from tape.core.spec import TensorSpec, inexact, promoted, shapes_differ
from tape.kernels.plan import pooling
from tape.kernels.plan.windows import Slide
from tape.kernels.runtime.layout import Array, Layout, Shape
from tape.kernels.runtime.program import Program, Ref
from tape.ops.basic.batching import BATCHING
from tape.ops.nn.windows import (
    Padding,
    WindowOp,
    as_more_images,
    check_ranks,
    down_and_across,
    each_tap,
    in_two_dimensions,
    slides_of,
    window_counts,
)


def pooled_shape(name: str, x: Shape, size: object, stride: object, padding: Padding) -> Shape:
    """The shape of a pooling's result, if each window has something in it."""
    check_ranks(name, x)
    slides = slides_of(name, x[1:-1], size, stride, padding)
    counts = window_counts(name, x[1:-1], slides)
    if 0 in x[1:-1] or any(max(slide.before, slide.after) >= slide.taps for slide in slides):
        problem = f"{name} would have a window of only padding, on an input of size {x[1:-1]}"
        raise ShapeError(problem, "Pad by less than the window's size.")
    return (x[0], *counts, x[-1])


def _pooled(x: Layout, *, size: Shape, stride: Shape, padding: Padding = "valid") -> TensorSpec:
    if x.dtype.kind == "c":
        raise DTypeError(f"MaxPool is not defined for {x.dtype}")
    return TensorSpec(pooled_shape("MaxPool", x.shape, size, stride, padding), x.dtype)


def _taken(
    x: Layout, values: Layout, *, size: Shape, stride: Shape, padding: Padding = "valid"
) -> TensorSpec:
    _check_values("MaxPoolTake", values, x.shape)
    shape = _pooled(x, size=size, stride=stride, padding=padding).shape
    return TensorSpec(shape, inexact(promoted(x, values)))


def _spread_out(
    x: Layout, values: Layout, *, size: Shape, stride: Shape, padding: Padding = "valid"
) -> TensorSpec:
    _check_values(
        "MaxPoolSpread", values, _pooled(x, size=size, stride=stride, padding=padding).shape
    )
    return TensorSpec(x.shape, inexact(promoted(x, values)))


def _check_values(name: str, values: Layout, shape: Shape) -> None:
    if shapes_differ(values.shape, shape):
        raise ShapeError(f"{name} needs values of shape {shape}, not {values.shape}")


def _slides(x: Shape, *, size: Shape, stride: Shape, padding: Padding) -> list[Slide]:
    return slides_of("MaxPool", x[1:-1], size, stride, padding)


def _maxima(x: Array, **attrs: Any) -> Array:
    top = np.full(pooled_shape("MaxPool", x.shape, **attrs), np.fmin.reduce(x, None, initial=0))
    for _, pixels, windows in each_tap(x.shape[1:-1], _slides(x.shape, **attrs)):
        np.maximum(top[windows], x[pixels], out=top[windows])
    return top


def _attained(x: Array, **attrs: Any) -> list[tuple[Any, Any, Array, Array]]:
    """For each tap: its pixels, their windows, which of them are maxima, and of how many."""
    top = _maxima(x, **attrs)
    ties, taps = np.zeros(top.shape, np.float32), []
    for _, pixels, windows in each_tap(x.shape[1:-1], _slides(x.shape, **attrs)):
        attains = (x[pixels] == top[windows]) | np.isnan(x[pixels])
        ties[windows] += attains
        taps.append((pixels, windows, attains, ties[windows]))
    return taps


def _take(x: Array, values: Array, **attrs: Any) -> Array:
    shape = pooled_shape("MaxPool", x.shape, **attrs)
    result = np.zeros(shape, np.result_type(values, np.float32))
    for pixels, windows, attains, ties in _attained(x, **attrs):
        result[windows] += np.where(attains, values[pixels] / ties, 0)
    return result


def _spread(x: Array, values: Array, **attrs: object) -> Array:
    result = np.zeros(x.shape, np.result_type(values, np.float32))
    for pixels, windows, attains, ties in _attained(x, **attrs):
        result[pixels] += np.where(attains, values[windows] / ties, 0)
    return result


def _pooling(
    name: str,
    infer: Callable[..., TensorSpec],
    kernel: Callable[..., Array],
    plan: Callable[..., None],
) -> WindowOp:
    def lower(program: Program, *refs: Ref, **attrs: Any) -> None:
        slides = down_and_across(_slides(refs[0].layout.shape, **attrs))
        plan(program, *map(in_two_dimensions, refs), slides)

    op = WindowOp(name, infer, kernel, lower)
    BATCHING[op] = as_more_images
    return op


MAX_POOL = _pooling("MaxPool", _pooled, _maxima, pooling.maxima)
MAX_POOL_TAKE = _pooling("MaxPoolTake", _taken, _take, pooling.take)
MAX_POOL_SPREAD = _pooling("MaxPoolSpread", _spread_out, _spread, pooling.spread)
