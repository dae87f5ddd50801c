"""Basic indexing, which gives views, and the ops that put such pieces back."""

import functools
import operator
from collections.abc import Callable
from types import EllipsisType, NoneType
from typing import Any, TypeAlias

import numpy as np

from tape.core.definition import Attrs, Layouts, OpDef, Plan
from tape.core.errors import ArgumentError, IndexingError, ShapeError
from tape.core.families import View, phantom_of
from tape.core.scope import local
from tape.core.sizes import Size, is_open
from tape.core.spec import TensorSpec, Unknown, promoted, shapes_differ
from tape.core.tensor import Tensor, is_unshared
from tape.kernels.plan import loops
from tape.kernels.runtime import buffers
from tape.kernels.runtime.layout import Array, Kind, Layout, Shape, contiguous, layout
from tape.kernels.runtime.program import Program, Ref

# A basic index, with each slice as (start, stop, step) so that it can be hashed.
Bounds: TypeAlias = tuple[int | None, int | None, int | None]
Key: TypeAlias = tuple[int | Bounds | EllipsisType | None, ...]

EVERYTHING: Bounds = (None, None, None)
_WHOLE_ITEMS = frozenset([EVERYTHING, None, ...])

_BASIC = frozenset((int, tuple, EllipsisType, NoneType))
_THREADED_BYTES = 1 << 20  # of a copy that repays planning a native one


def spelt_out(key: Key, ndim: int) -> Key:
    """The key with an entry for every axis, and no ellipsis."""
    used = sum(item is not None and item is not ... for item in key)
    if used > ndim:
        raise IndexingError(f"{used} indices are too many for an array of {ndim} dimensions")
    if key.count(...) > 1:
        raise IndexingError("an index can have only one ellipsis")
    at = key.index(...) if ... in key else len(key)
    return (*key[:at], *[EVERYTHING] * (ndim - used), *key[at + 1 :])


def sliced_shape(shape: Shape, key: Key) -> Shape:
    result, axes = [], enumerate(shape)
    for item in spelt_out(key, len(shape)):
        if item is None:
            result.append(1)
            continue
        axis, size = next(axes)
        if isinstance(item, tuple):
            result.append(_length(item, size))
        elif type(item) not in (int, Size) or item is ...:
            raise IndexingError(f"{item!r} is no basic index")
        elif item >= size or -item > size:
            raise IndexingError(f"index {item} is out of range for axis {axis} of size {size}")
    return tuple(result)


def _length(bounds: Bounds, size: int) -> int:
    if isinstance(size, Unknown):
        return size if bounds[:2] == (None, None) and bounds[2] in (None, 1, -1) else size + 0
    if is_open((bounds, size)):
        return _open_length(
            *bounds[:2], operator.index(1 if bounds[2] is None else bounds[2]), size
        )
    try:
        return len(range(size)[slice(*bounds)])
    except (TypeError, ValueError) as error:
        raise IndexingError(f"{slice(*bounds)} is no valid index: {error}") from None


def _open_length(start: int | None, stop: int | None, step: int, size: int) -> int:
    """What `range` would say, if it could take a `Size`."""
    first, last = (0, size) if step > 0 else (size - 1, -1)
    low, high = (first, last) if step > 0 else (last, first)
    first, last = (
        default if x is None else max(x + size, low) if x < 0 else min(x, high)
        for x, default in ((start, first), (stop, last))
    )
    return max(-((first - last) // step), 0)


def _sliced(x: Layout, *, key: Key) -> TensorSpec:
    return TensorSpec(sliced_shape(x.shape, key), x.dtype)


def only_adds_axes(key: Key) -> bool:
    """Whether it is a key such as `[:, None]`, which has no index and no bound."""
    return _WHOLE_ITEMS.issuperset(key)


def index_of(key: Key) -> tuple[Any, ...]:
    """The key as NumPy takes it. The ellipsis makes it give a 0-d view in place of a scalar."""
    index = [slice(*item) if type(item) is tuple else item for item in key]
    return tuple(index) if ... in key else (*index, ...)


def _slicer(*, key: Key) -> Callable[[Array], Array]:
    return operator.itemgetter(index_of(key))


class _Slice(View):
    def _new_plan(self, inputs: Layouts, attrs: Attrs) -> Plan:
        """A loop may use each key only once, so a plan must cost little more than the view."""
        (x,), key = inputs, attrs["key"]
        if x.strides is not None and x.kind is Kind.OWNED and _BASIC.issuperset(map(type, key)):
            try:
                view = (run := _slicer(key=key))(phantom_of(x))
                return Plan(self, attrs, inputs, (layout(view.shape, x.dtype, view.strides),), run)
            except (IndexError, TypeError, ValueError):
                pass  # the shape rule will say what is wrong
        return super()._new_plan(inputs, attrs)


SLICE = _Slice("Slice", _sliced, _slicer)


def _assembled(*pieces: Layout, shape: Shape, keys: tuple[Key, ...]) -> TensorSpec:
    if not pieces or len(pieces) != len(keys):
        raise ShapeError(f"Assemble has {len(keys)} keys for {len(pieces)} pieces")
    for piece, key in zip(pieces, keys):
        if shapes_differ(piece.shape, place := sliced_shape(shape, key)):
            raise ShapeError(f"Assemble cannot put {piece.shape} in a place of shape {place}")
    return TensorSpec(shape, promoted(*set(pieces)))


def _assemble(*pieces: Array, shape: Shape, keys: tuple[Key, ...]) -> Array:
    result = np.zeros(shape, np.result_type(*{np.result_type(piece) for piece in pieces}))
    for piece, key in zip(pieces, keys):
        _slicer(key=key)(result)[...] += piece
    return result


def _lower_assemble(program: Program, *refs: Ref, shape: Shape, keys: tuple[Key, ...]) -> None:
    *pieces, out = refs
    if sum(piece.layout.size for piece in pieces) == out.layout.size and _cover(shape, keys):
        copied = len(pieces)
    else:
        copied = 1
        if pieces[0].layout.size < out.layout.size:
            loops.fill(program, 0, out)
    for index, (piece, key) in enumerate(zip(pieces, keys)):
        (loops.copy if index < copied else loops.add_into)(program, piece, _place(out, key))


def _place(x: Ref, key: Key) -> Ref:
    view = SLICE.restride(x.layout, {"key": key})
    assert view
    return x.view(*view)


def _cover(shape: Shape, keys: tuple[Key, ...]) -> bool:
    """Whether some key selects each element."""
    selected = np.zeros(shape, bool)
    for key in keys:
        _slicer(key=key)(selected)[...] = True
    return bool(selected.all())


# Zeros, with each piece added at its key.
ASSEMBLE = OpDef(
    "Assemble",
    _assembled,
    _assemble,
    _lower_assemble,
    updates_first=lambda attrs: attrs["keys"][0] == (),
)


class Update(OpDef):
    """An op that gives its first input with a part replaced.

    With `reuse`, the caller vouches that nothing can see that input again, and it is overwritten.
    """

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, updates_first=lambda attrs: True, **options)

    def check_call(self, input_count: int, attrs: Attrs) -> None:
        if attrs.get("reuse"):
            raise ArgumentError(f"{self.name} decides for itself whether to reuse a buffer")
        super().check_call(input_count, attrs)

    def is_native(self, inputs: Layouts, outputs: Layouts, attrs: Attrs) -> bool:
        return not attrs["reuse"] and super().is_native(inputs, outputs, attrs)


def is_reusable(x: Tensor) -> bool:
    """Whether an `Update` may write into a value's buffer, because nothing else can see it."""
    return local.scope.plain and not x._is_variable and is_unshared(x)


def _updated(base: Layout, piece: Layout, *, key: Key, reuse: bool = False) -> TensorSpec:
    if shapes_differ(piece.shape, place := sliced_shape(base.shape, key)):
        raise ShapeError(f"SetSlice cannot put {piece.shape} in a place of shape {place}")
    return TensorSpec(base.shape, base.dtype)


def _set_slice(base: Array, piece: Array, *, key: Key, reuse: bool) -> Array:
    result = base if reuse else buffers.copy_of(np.asarray(base))
    result[index_of(key)] = piece
    return result


def _lower_set_slice(
    program: Program, base: Ref, piece: Ref, out: Ref, *, key: Key, reuse: bool
) -> None:
    loops.copy(program, base, out)
    loops.copy(program, piece, _place(out, key))


class _SetSlice(Update):
    def _new_plan(self, inputs: Layouts, attrs: Attrs) -> Plan:
        """As for a slice."""
        (base, piece), attrs = inputs, {"reuse": False, **attrs}
        is_here = base.strides is not None and piece.strides is not None
        if not is_here or not (attrs["reuse"] or base.nbytes < _THREADED_BYTES):
            return super()._new_plan(inputs, attrs)
        if not attrs["reuse"]:  # or else the caller is ours, and has checked the shapes
            self.specs(inputs, attrs)
        outputs = (contiguous(base.shape, base.dtype),)
        return Plan(self, attrs, inputs, outputs, functools.partial(_set_slice, **attrs))


SET_SLICE = _SetSlice("SetSlice", _updated, _set_slice, _lower_set_slice, takes_strings=True)
