"""`np.pad`, which works on one axis after another, as NumPy does."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tape.core.arrays import as_array
from tape.core.errors import ArgumentError, ShapeError
from tape.core.execute import apply
from tape.core.spec import normalize_axis
from tape.core.tensor import Tensor, TensorLike, from_array
from tape.ops.basic import reductions
from tape.ops.basic.casts import astype, identity
from tape.ops.basic.creation import linspace
from tape.ops.basic.elementwise import rint
from tape.ops.basic.shapes import broadcast_to, concat, moveaxis
from tape.ops.basic.slicing import ASSEMBLE
from tape.ops.indexing.rearranging import flip
from tape.ops.indexing.selecting import part, take
from tape.ops.interop.numpy.quantiles import median
from tape.ops.interop.numpy.signatures import overrides, unsupported

_COPYING = ("edge", "reflect", "symmetric", "wrap")
_STATISTICS: dict[str, Callable[..., Tensor]] = {
    "maximum": reductions.max,
    "minimum": reductions.min,
    "mean": reductions.mean,
    "median": median,
}


@overrides(np.pad)
def pad(
    array: Tensor,
    pad_width: object,
    mode: Any = "constant",
    *,
    constant_values: TensorLike = 0,
    end_values: TensorLike = 0,
    stat_length: object = None,
    reflect_type: str = "even",
) -> Tensor:
    if mode not in ("constant", "empty", "linear_ramp", *_COPYING, *_STATISTICS):
        unsupported("pad", "mode", mode)
    if reflect_type != "even":
        unsupported("pad", "reflect_type", reflect_type)
    if isinstance(pad_width, dict):
        by_axis = {
            normalize_axis("pad", axis, array.ndim): width for axis, width in pad_width.items()
        }
        pad_width = [np.broadcast_to(by_axis.get(axis, 0), 2) for axis in range(array.ndim)]
    widths = _sizes("pad_width", pad_width, array.ndim)
    if mode == "constant" and type(constant_values) is int and not constant_values:
        key = tuple([(before, -after or None, None) for before, after in widths])
        shape = tuple([size + sum(pair) for size, pair in zip(array.shape, widths)])
        return apply(ASSEMBLE, array, shape=shape, keys=(key,))
    lengths = _sizes("stat_length", array.size if stat_length is None else stat_length, array.ndim)
    values = astype(end_values if mode == "linear_ramp" else constant_values, array.dtype)
    values = broadcast_to(values, (array.ndim, 2))

    x = identity(array)
    for axis, (before, after) in enumerate(widths):
        if not before and not after:
            continue
        if not x.shape[axis] and mode not in ("constant", "empty"):
            raise ShapeError(f"pad cannot extend the empty axis {axis} in the mode {mode!r}")
        if mode in _COPYING:
            x = take(x, from_array(np.pad(np.arange(x.shape[axis]), (before, after), mode)), axis)
            continue
        first = _margin(x, axis, before, mode, values[axis, 0], lengths[axis][0])
        last = _margin(flip(x, axis), axis, after, mode, values[axis, 1], lengths[axis][1])
        x = concat([first, x, flip(last, axis)], axis)
    return x


def _sizes(name: str, given: object, ndim: int) -> Any:
    """A size before and one after, for each axis."""
    sizes = as_array(given)
    fits = sizes.ndim <= 2 and all(n in (1, m) for n, m in zip(sizes.shape[::-1], (2, ndim)))
    if sizes.dtype.kind not in "iu" or not fits or (sizes < 0).any():
        raise ArgumentError(f"{name} needs sizes that broadcast to {ndim, 2}, not {given!r}")
    return np.full((ndim, 2), sizes).tolist()


def _margin(x: Tensor, axis: int, width: int, mode: str, value: Tensor, length: int) -> Tensor:
    """What goes before `x` along an axis."""
    if mode == "linear_ramp":
        ramp = linspace(value, take(x, 0, axis), width, dtype=x.dtype, endpoint=False)
        return moveaxis(ramp, 0, axis)
    if mode in _STATISTICS:
        value = _STATISTICS[mode](part(x, axis, None, length), axis, keepdims=True)
        rounds = x.dtype.kind in "biu" and value.dtype != x.dtype
        value = astype(rint(value) if rounds else value, x.dtype)
    return broadcast_to(value, (*x.shape[:axis], width, *x.shape[axis + 1 :]))
