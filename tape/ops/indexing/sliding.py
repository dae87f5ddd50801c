"""Overlapping windows along an axis, as a view."""

import functools

from numpy.lib.stride_tricks import sliding_window_view

from tape.core.errors import ShapeError
from tape.core.families import View
from tape.core.spec import TensorSpec, normalize_axis
from tape.kernels.runtime.layout import Layout
from tape.ops.basic.batching import BATCHING, along_axis


def _windows(x: Layout, *, size: int, axis: int) -> TensorSpec:
    axis, shape = normalize_axis("Windows", axis, x.ndim), [*x.shape]
    if size < 0 or size > shape[axis]:
        raise ShapeError(f"a window of {size} elements does not fit axis {axis} of {x.shape}")
    shape[axis] -= size - 1
    return TensorSpec((*shape, size), x.dtype)


# Along `axis` lie the windows, and along a new last axis the elements of each.
WINDOWS = View(
    "Windows",
    _windows,
    lambda size, axis: functools.partial(sliding_window_view, window_shape=size, axis=axis),
)
BATCHING[WINDOWS] = along_axis
