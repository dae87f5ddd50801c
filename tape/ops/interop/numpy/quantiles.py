"""Medians and quantiles: interpolation between sorted elements, which take the gradient."""

import math
from collections.abc import Callable

import numpy as np

from tape.core.arrays import as_array
from tape.core.errors import ArgumentError, DTypeError
from tape.core.spec import Axes, inexact, normalize_axes, reduced_shape
from tape.core.tensor import Tensor, TensorLike, operand
from tape.ops.basic.casts import astype
from tape.ops.basic.creation import full
from tape.ops.basic.dtypes import result_type
from tape.ops.basic.elementwise import ceil, chain, clip, floor, isnan, maximum, rint, where
from tape.ops.basic.shapes import concat, moveaxis, reshape
from tape.ops.indexing.selecting import count_nonzero, take_along_axis
from tape.ops.indexing.sorting import sort
from tape.ops.interop.numpy.signatures import overrides, unsupported

# For each method, where the quantile q lies among n sorted elements, counting from 0.
_POSITIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "linear": lambda n, q: (n - 1) * q,
    "lower": lambda n, q: floor((n - 1) * q),
    "higher": lambda n, q: ceil((n - 1) * q),
    "nearest": lambda n, q: rint((n - 1) * q),
    "midpoint": lambda n, q: (floor((n - 1) * q) + ceil((n - 1) * q)) / 2,
    "inverted_cdf": lambda n, q: ceil(n * q - 1),
    "averaged_inverted_cdf": lambda n, q: (ceil(n * q - 1) + floor(n * q)) / 2,
    "closest_observation": lambda n, q: rint(n * q) - 1,
    "interpolated_inverted_cdf": lambda n, q: n * q - 1,
    "hazen": lambda n, q: n * q - 1 / 2,
    "weibull": lambda n, q: (n + 1) * q - 1,
    "median_unbiased": lambda n, q: (n + 1 / 3) * q - 2 / 3,
    "normal_unbiased": lambda n, q: (n + 1 / 4) * q - 5 / 8,
}
_PICKING = ("lower", "higher", "nearest", "inverted_cdf", "closest_observation")


def _sorted_rows(a: Tensor, axis: Axes, skips_nan: bool) -> tuple[Tensor, Tensor]:
    """The elements to be reduced, in order along a last axis, and how many of each row count.
    None do in a row that a NaN spoils."""
    if a.dtype.kind == "c":
        raise DTypeError("complex numbers have no quantiles")
    axes = normalize_axes("quantile", axis, a.ndim)
    size = math.prod(a.shape[each] for each in axes)
    others = reduced_shape(a.shape, axes, keepdims=False)
    rows = reshape(moveaxis(a, axes, range(-len(axes), 0)), (*others, size))
    count = count_nonzero(~isnan(rows), -1, keepdims=True)
    rows = sort(rows) if size else full((*others, 1), math.nan, inexact(a.dtype))
    return rows, count if skips_nan else where(count == size, count, 0)


def _shaped(
    values: Tensor, a: Tensor, axis: Axes, keepdims: bool, levels: tuple[int, ...]
) -> Tensor:
    shape = reduced_shape(a.shape, normalize_axes("quantile", axis, a.ndim), keepdims)
    return reshape(moveaxis(values, -1, 0), (*levels, *shape))


def _median(skips_nan: bool) -> Callable[..., Tensor]:
    def median(
        a: Tensor, axis: Axes = None, *, overwrite_input: bool = False, keepdims: bool = False
    ) -> Tensor:
        rows, count = _sorted_rows(a, axis, skips_nan)
        middle = take_along_axis(rows, concat([(count - 1) // 2, count // 2], -1))
        values = where(count % 2 == 1, middle[..., :1], middle.mean(-1, keepdims=True))
        return _shaped(where(count > 0, values, math.nan), a, axis, keepdims, ())

    return median


def _quantile(whole: int, skips_nan: bool) -> Callable[..., Tensor]:
    def quantile(
        a: TensorLike,
        q: TensorLike,
        axis: Axes = None,
        *,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
    ) -> Tensor:
        if method not in _POSITIONS:
            unsupported("quantile", "method", method)
        a, levels = operand(a), operand(q)
        if isinstance(q, float | int) or isinstance(levels._data, np.ndarray):
            given = as_array(levels._read())
            if not np.all((given >= 0) & (given <= whole)):
                raise ArgumentError(f"q must lie between 0 and {whole}, not {given}")
        rows, count = _sorted_rows(a, axis, skips_nan)
        fraction = reshape(astype(levels, float), -1) / whole
        valid = (count > 0) & (fraction >= 0) & (fraction <= 1)
        position = where(valid, clip(_POSITIONS[method](count, fraction), 0, count - 1), 0)
        if method in _PICKING:
            values = take_along_axis(rows, astype(position, int))
        else:
            values = _between(astype(rows, result_type(inexact(a.dtype), levels)), position, count)
        if values.dtype.kind == "f":
            values = where(valid, values, math.nan)
        return _shaped(values, a, axis, keepdims, levels.shape)

    return quantile


def _between(rows: Tensor, position: Tensor, count: Tensor) -> Tensor:
    """Interpolates from the nearer neighbour, so that a whole position gives just that element."""
    last = maximum(count - 1, 0)
    index = clip(astype(position, int), 0, maximum(last - 1, 0))
    low, high = take_along_axis(rows, index), take_along_axis(rows, clip(index + 1, 0, last))
    share, gap = astype(position - index, rows.dtype), high - low
    return where(share < 0.5, low + chain(gap, share), high - chain(gap, 1 - share))


median = overrides(np.median)(_median(skips_nan=False))
overrides(np.nanmedian)(_median(skips_nan=True))
overrides(np.quantile)(_quantile(1, skips_nan=False))
overrides(np.nanquantile)(_quantile(1, skips_nan=True))
overrides(np.percentile)(_quantile(100, skips_nan=False))
overrides(np.nanpercentile)(_quantile(100, skips_nan=True))
