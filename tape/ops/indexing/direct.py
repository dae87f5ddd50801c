"""Basic indexing of small parts, by NumPy itself, where nothing but tapes is following.

A loop over elements uses each key only once, so to plan each op would cost more than all the rest.
These record `Slice` and `SetSlice` with templates that all keys share, until one keeps recurring.
"""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from tape.core.definition import OpDef, Plan, replacements
from tape.core.location import attribution, user_site
from tape.core.recording import (
    DROPPED,
    Flags,
    Keyed,
    Recorder,
    RecordTemplate,
    new_template,
    next_id,
)
from tape.core.scope import local
from tape.core.tensor import Tensor, is_unshared, new_handle, operand
from tape.kernels.runtime.layout import DType, Kind, Layout, layout
from tape.ops.basic import aliases
from tape.ops.basic.slicing import SET_SLICE, SLICE, Key, only_adds_axes

_OWNED, _INT, _DOUBLE = Kind.OWNED, frozenset([int]), np.dtype(float)
_LARGE = 1 << 14  # elements; a larger part has a plan, so that its rule can join a compiled run
_RECURS, _MAX_KEYS = 64, 32  # uses of a key, and keys that are counted for each pair of layouts
_NO_VALUES = DROPPED, DROPPED


def is_element(x: Tensor, key: object) -> bool:
    """Whether a key is an int for each axis of an array, and nothing but tapes is following."""
    if not local.scope.plain or (like := x._layout).strides is None:
        return False
    if type(key) is int:
        return len(like.shape) == 1
    return type(key) is tuple and len(key) == len(like.shape) and _INT.issuperset(map(type, key))


def read_element(x: Tensor, key: Any) -> Tensor | None:
    """`read`, for a key that `is_element`."""
    dtype, tapes = x._layout.dtype, local.scope.tapes
    if tapes and SLICE.name in replacements:
        return None
    try:
        part = np.asarray(x._data[key], dtype)
    except IndexError:
        return None
    out = new_handle(Tensor)
    out._data, out._id, out._aliases = part, next_id(), None
    out._layout = _scalar_layout(dtype)
    if tapes:
        _record_read(tapes, x, out, key if type(key) is tuple else (key,))
    return out


def write_element(x: Tensor, key: Any, value: object) -> bool:
    """`write`, for a key that `is_element`."""
    dtype = x._layout.dtype
    if type(value) is Tensor and value._layout is _scalar_layout(dtype):
        number = value._data
    elif type(value) is float and dtype is _DOUBLE:
        number = value
    else:
        return False
    if ((tapes := local.scope.tapes) and SET_SLICE.name in replacements) or not _is_alone(x):
        return False
    try:
        x._data[key] = number
    except IndexError:
        return False
    id = next_id()
    if tapes:
        _record_write(tapes, x, operand(value), key if type(key) is tuple else (key,), id)
    x._id = id
    return True


def read(x: Tensor, items: tuple[object, ...], key: Key) -> Tensor | None:
    """`x[items]`, or None if that must go the long way."""
    scope, like = local.scope, x._layout
    if not scope.plain or like.strides is None or like.kind is not _OWNED:
        return None
    if SLICE.name in replacements:  # a user's rule may read the values
        return None
    if only_adds_axes(key):  # there are few such keys, and their rules can join runs
        return None
    try:
        part = x._data[items]
    except (IndexError, TypeError, ValueError):
        return None
    if is_view := type(part) is np.ndarray:
        if part.size >= _LARGE:
            return None
        if aliases.was_written(x):  # see `detached`
            part = part.copy()
    else:
        part = np.array(part, like.dtype)
    out = new_handle(Tensor)
    out._data, out._id, out._aliases = part, next_id(), None
    out._layout = layout(part.shape, like.dtype, part.strides)
    if scope.tapes:
        _record_read(scope.tapes, x, out, key)
    return aliases.link(out, x, SLICE, {"key": key}) if is_view else out


def write(x: Tensor, items: tuple[object, ...], key: Key, piece: Tensor) -> bool:
    """Does `x[items] = piece` if `x` is alone with its buffer and the piece fits as it is."""
    scope, like = local.scope, piece._layout
    if not scope.plain or not _is_alone(x) or SET_SLICE.name in replacements:
        return False
    if like.strides is None or like.dtype != x._layout.dtype or like.size >= _LARGE:
        return False
    try:
        part = x._data[items if ... in key else (*items, ...)]
    except (IndexError, TypeError, ValueError):
        return False
    if part.shape != like.shape:
        return False
    id = next_id()
    _record_write(scope.tapes, x, piece, key, id)
    part[...], x._id = piece._data, id
    return True


def replace(x: Tensor, value: Tensor) -> bool:
    """Does `x[...] = value`, for a value of its layout, if `x` is no view and has none."""
    family = x._aliases or aliases.family(x)
    if type(family) is not aliases.Family or family.may_have_views() or not local.scope.plain:
        return False
    family.was_written = True
    x._take(value)
    return True


def _record_read(tapes: Sequence[Recorder], x: Tensor, out: Tensor, key: Key) -> None:
    for tape in tapes:
        if x._id in tape.tracked or tape.tracks(x):
            site = attribution.site or user_site(sys._getframe(3))
            template = _template(SLICE, (True,), x._layout, out._layout)
            if 8 * out._layout.size >= x._layout.size and (own := _if_recurring(template, key)):
                tape.records.append((own, (x._id, out._id), _NO_VALUES, site))
            else:
                tape.records.append((template, (x._id, out._id), Keyed(key, 2), site))
            tape.tracked.add(out._id)


def _record_write(tapes: Sequence[Recorder], x: Tensor, piece: Tensor, key: Key, id: int) -> None:
    """`id` is the one that `x` will have."""
    for tape in tapes:
        if True in (tracked := (x._id in tape.tracked or tape.tracks(x), tape.tracks(piece))):
            site = attribution.site or user_site(sys._getframe(3))
            template = _template(SET_SLICE, tracked, x._layout, piece._layout, x._layout)
            tape.records.append((template, (x._id, piece._id, id), Keyed(key, 3), site))
            tape.tracked.add(id)


def _if_recurring(shared: RecordTemplate, key: Key) -> RecordTemplate | None:
    """The key's own template, whose rule is compiled, if it has been used often enough."""
    found = shared.programs.get(key, 0)
    if type(found) is RecordTemplate:
        return found
    if found >= _RECURS:
        plan = shared.plan
        plan = Plan(SLICE, {"key": key}, plan.inputs, plan.outputs, plan.run)
        own = shared.programs[key] = new_template(plan, shared.tracked, "nothing", None)
        own.key_recurs = True
    elif found or len(shared.programs) < _MAX_KEYS:
        shared.programs[key] = found + 1
    return None


def _is_alone(x: Tensor) -> bool:
    """Whether it has been written to before, and nothing else can see its buffer."""
    family = x._aliases
    if type(family) is not aliases.Family or not family.was_written or x._is_variable:
        return False
    return is_unshared(x) and not family.may_have_views()


@functools.cache
def _scalar_layout(dtype: DType) -> Layout:
    return layout((), dtype, ())


@functools.lru_cache(maxsize=4096)
def _template(op: OpDef, tracked: Flags, *layouts: Layout) -> RecordTemplate:
    plan = Plan(op, op.defaults, layouts[:-1], layouts[-1:], op.kernel)
    return new_template(plan, tracked, "nothing", None)
