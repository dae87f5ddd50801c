"""NumPy's functions that pick, sort and search."""

from collections.abc import Sequence

import numpy as np

from tape.core.errors import ShapeError
from tape.core.tensor import Tensor, TensorLike, operand
from tape.ops.basic.casts import astype
from tape.ops.basic.elementwise import clip
from tape.ops.basic.opaque import run_numpy
from tape.ops.basic.shapes import stack
from tape.ops.indexing import selecting, sorting
from tape.ops.indexing.rearranging import broadcast_arrays
from tape.ops.indexing.selecting import along, as_indices, nonzero, take_along_axis
from tape.ops.interop.numpy.shapes import at_least, ravel
from tape.ops.interop.numpy.signatures import overrides, unsupported

overrides(np.nonzero)(nonzero)
overrides(np.flatnonzero)(lambda a: nonzero(ravel(a))[0])
overrides(np.searchsorted)(sorting.searchsorted)
overrides(np.take_along_axis)(take_along_axis)
overrides(np.unique_all)(sorting.unique_all)
overrides(np.unique_counts)(sorting.unique_counts)
overrides(np.unique_inverse)(sorting.unique_inverse)
overrides(np.unique_values)(sorting.unique_values)


def _in_range(name: str, indices: TensorLike, size: int, mode: str) -> Tensor:
    indices = as_indices(indices)
    if mode == "wrap":
        return astype(indices, int, copy=False) % size
    if mode == "clip":
        return clip(indices, 0, size - 1)
    return indices if mode == "raise" else unsupported(name, "mode", mode)


@overrides(np.take)
def take(
    a: TensorLike, indices: TensorLike, axis: int | None = None, *, mode: str = "raise"
) -> Tensor:
    """The elements at some positions along an axis, or in the flattened array."""
    a, axis = along("take", a, axis)
    return selecting.take(a, _in_range("take", indices, a.shape[axis], mode), axis)


@overrides(np.choose)
def choose(a: TensorLike, choices: Sequence[TensorLike], *, mode: str = "raise") -> Tensor:
    """From each of several arrays, the elements at which this one has its number."""
    index, *options = broadcast_arrays(_in_range("choose", a, len(choices), mode), *choices)
    beyond = index + 2 * len(options) * (index < 0)  # here a negative index is out of range
    return take_along_axis(stack(options), beyond[None], 0)[0]


@overrides(np.compress)
def compress(condition: TensorLike, a: TensorLike, axis: int | None = None) -> Tensor:
    if (condition := operand(condition)).ndim != 1:
        raise ShapeError(f"compress needs a vector as its condition, not {condition.shape}")
    return take(a, nonzero(condition)[0], axis)


@overrides(np.extract)
def extract(condition: TensorLike, arr: TensorLike) -> Tensor:
    return compress(ravel(condition), arr)


@overrides(np.sort)
def sort(
    a: Tensor, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None
) -> Tensor:
    return sorting.sort(a, axis)


@overrides(np.argsort)
def argsort(
    a: Tensor, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None
) -> Tensor:
    """The positions that sort along an axis. Equal elements always keep their order."""
    return sorting.argsort(at_least(1, a), axis)


@overrides(np.partition)
def partition(a: Tensor, kth: object, axis: int | None = -1, kind: str = "introselect") -> Tensor:
    return take_along_axis(a, run_numpy(np.argpartition, a, kth, axis, kind)[0], axis)


@overrides(np.unique)
def unique(
    ar: Tensor,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Tensor | tuple[Tensor, ...]:
    _, *found = run_numpy(np.unique, ar, True, True, True, axis, equal_nan=equal_nan)
    wanted = [x for x, asked in zip(found, (return_index, return_inverse, return_counts)) if asked]
    values = take(ar, found[0], axis)
    return (values, *wanted) if wanted else values


@overrides(np.trim_zeros)
def trim_zeros(filt: Tensor, trim: str = "fb") -> Tensor:
    if filt.ndim != 1:
        raise ShapeError(f"trim_zeros supports only vectors, not a tensor of {filt.shape}")
    kept = nonzero(filt)[0].tolist()
    if not kept:
        return filt[:0]
    return filt[
        kept[0] if "f" in trim.lower() else 0 : kept[-1] + 1 if "b" in trim.lower() else None
    ]
