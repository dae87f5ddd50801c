"""`x[key]`: takes any of NumPy's indices apart into a view and a gather."""

import operator
from typing import Any, NamedTuple

import numpy as np

from tape.core.definition import Attrs
from tape.core.errors import DTypeError, IndexingError
from tape.core.execute import apply, apply_all, apply_unary
from tape.core.scope import local
from tape.core.sizes import Size
from tape.core.spec import shapes_differ
from tape.core.tensor import Tensor, from_array, operand, snapshot
from tape.kernels.runtime import buffers
from tape.kernels.runtime.layout import Shape, contiguous
from tape.ops.basic import aliases
from tape.ops.basic.casts import COPY
from tape.ops.basic.shapes import permute_dims
from tape.ops.basic.slicing import EVERYTHING, SLICE, Key, sliced_shape
from tape.ops.indexing import direct
from tape.ops.indexing.gathering import GATHER, NONZERO, selected_shape

_PLAIN_BOUND = frozenset((int, Size, type(None)))


def getitem(x: Tensor, key: object) -> Tensor:
    if direct.is_element(x, key) and (result := direct.read_element(x, key)) is not None:
        return result
    items = key if type(key) is tuple else (key,)
    if (basic := basic_key(items)) is not None:
        if (result := direct.read(x, items, basic)) is not None:
            return result
        attrs: Attrs = {"key": basic}
        result = apply_unary(SLICE, x, attrs)
        if aliases.was_written(x):
            result = detached(result)
    else:
        result = gathered(x, items)
        if not (picked := picked_step(items)):
            return result
        attrs, basic = picked[1], picked[1]["key"]
    is_scalar = not result._layout.shape and ... not in basic
    return result if is_scalar else aliases.link(result, x, SLICE, attrs)


def gathered(x: Tensor, items: tuple[object, ...]) -> Tensor:
    selection = select(x.shape, items)
    if any(item is not EVERYTHING for item in selection.key):
        x = apply(SLICE, x, key=selection.key)
    if selection.order:
        x = permute_dims(x, selection.order)
    return apply(GATHER, x, *selection.indices, axis=selection.axis)


def detached(view: Tensor) -> Tensor:
    """A new view, in memory of its own. One that a record kept would make each write copy all."""
    if not local.scope.plain or type(view._data) is not np.ndarray:
        return apply(COPY, view)
    view._data, view._layout = buffers.copy_of(view._data), contiguous(view.shape, view.dtype)
    return view


def picked_step(items: tuple[object, ...]) -> aliases.Step | None:
    """For an index that is basic but for integers whose values are not known."""
    picks = {
        i: snapshot(x) for i, x in enumerate(items) if isinstance(x, Tensor) and _is_integer(x)
    }
    key = basic_key(tuple([0 if i in picks else x for i, x in enumerate(items)])) if picks else None
    return None if key is None else (SLICE, {"key": key, "picks": picks})


def picked_items(attrs: Attrs) -> tuple[object, ...]:
    """Undoes `picked_step`."""
    items = [slice(*x) if type(x) is tuple else x for x in attrs["key"]]
    return tuple([attrs["picks"].get(i, x) for i, x in enumerate(items)])


def _is_integer(x: Tensor) -> bool:
    return not x._layout.shape and x._layout.dtype.kind in "iu"


def basic_key(items: tuple[object, ...]) -> Key | None:
    """The items as a `Key`, or None if one of them is an array or a bool."""
    key: list[Any] = []
    for item in items:
        if type(item) is int:
            key.append(item)
        elif type(item) is slice:
            bounds = item.start, item.stop, item.step
            key.append(bounds if _PLAIN_BOUND.issuperset(map(type, bounds)) else _bounds(bounds))
        elif item is None or item is ... or type(item) is Size:
            key.append(item)
        elif isinstance(item, int | np.integer) and not isinstance(item, bool):
            key.append(int(item))
        elif isinstance(item, Tensor) and _is_known_integer(item):
            key.append(int(item._data))
        else:
            return None
    return tuple(key)


def _is_known_integer(x: Tensor) -> bool:
    return type(x._data) is np.ndarray and _is_integer(x) and not local.scope.tracer


def _bounds(bounds: tuple[Any, ...]) -> tuple[int | None, ...]:
    try:
        return tuple([x if type(x) in _PLAIN_BOUND else operator.index(x) for x in bounds])
    except TypeError:
        raise IndexingError(f"the bounds of a slice must be integers, not {bounds}") from None


class Selection(NamedTuple):
    """An advanced index, in steps: view by `key`, transpose to `order`, gather along `axis`."""

    key: Key
    order: Shape  # empty if the indexed axes are adjacent already
    indices: list[Tensor]
    axis: int

    def shape(self, whole: Shape) -> Shape:
        """That of what it selects from an array."""
        view = sliced_shape(whole, self.key)
        view = tuple([view[axis] for axis in self.order]) or view
        return selected_shape(view, [x._layout for x in self.indices], self.axis)


def select(shape: Shape, items: tuple[object, ...]) -> Selection:
    entries = [_entry(item) for item in items]
    used = sum(map(_axes_used, entries))
    if used > len(shape):
        raise IndexingError(f"{used} indices are too many for an array of {len(shape)} dimensions")
    if sum(entry is ... for entry in entries) > 1:
        raise IndexingError("an index can have only one ellipsis")

    key: list[Any] = []
    indices: dict[int, Tensor] = {}  # by axis of the view
    axis = 0
    for entry in entries:
        count = len(shape) - used if entry is ... else _axes_used(entry)
        if isinstance(entry, Tensor):
            indices.update(enumerate(_positions(entry, shape[axis : axis + count]), len(key)))
            key += [EVERYTHING] * count or [None]  # a 0-d mask indexes a new axis
        else:
            key += [EVERYTHING] * count if entry is ... else [entry]
        axis += count

    # NumPy puts the indices' shape in their place, or first if anything stands between them.
    places = [place for place, entry in enumerate(entries) if isinstance(entry, Tensor)]
    if places[-1] - places[0] < len(places):
        return Selection(tuple(key), (), [*indices.values()], min(indices))
    ndim = len(key) + len(shape) - axis
    order = (*indices, *(axis for axis in range(ndim) if axis not in indices))
    return Selection(tuple(key), order, [*indices.values()], 0)


def _entry(item: object) -> Any:
    """One item of an advanced index, in which an integer counts as an array."""
    if item is None or item is ...:
        return item
    if type(item) is slice:
        bounds = _bounds((item.start, item.stop, item.step))
        return EVERYTHING if bounds == EVERYTHING else bounds
    try:
        index = operand(item)
    except DTypeError:
        raise IndexingError(f"a {type(item).__name__} cannot be an index") from None
    if isinstance(item, list | tuple) and not index.size:
        return from_array(np.empty(index.shape, np.int64))
    return index


def _axes_used(entry: object) -> int:
    if isinstance(entry, Tensor) and entry.dtype.kind == "b":
        return entry.ndim
    return entry is not None and entry is not ...


def _positions(index: Tensor, sizes: Shape) -> list[Tensor]:
    """An array of integers as it is, and a mask as the positions at which it holds."""
    if index.dtype.kind != "b":
        return [index]
    if shapes_differ(index.shape, sizes):
        raise IndexingError(f"a mask of shape {index.shape} cannot index axes of sizes {sizes}")
    return [*apply_all(NONZERO, [index if index.ndim else index[None]], {})]
