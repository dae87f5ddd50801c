"""Remembers which tensors are views of which, so that a write reaches all that it would in NumPy.

Values stay immutable. A view knows its root and the steps from there, the root knows its living
views, and `item_assignment` uses both to rebind the handles.
"""

import functools
import weakref
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tape.core.definition import Attrs, OpDef
from tape.core.execute import apply_unary
from tape.core.families import View
from tape.core.spec import Unknown
from tape.core.tensor import Tensor
from tape.kernels.runtime.layout import Array, Layout, Shape, contiguous, layout

Steps: TypeAlias = list[tuple[OpDef, Attrs]]
# A view's layout and offset, if its root were contiguous bytes. None where NumPy would copy.
_Place: TypeAlias = tuple[Layout, int] | None

_PRUNED_FROM = 32
_MEMORY = np.empty(1, np.uint8)
_ANYWHERE = contiguous((), _MEMORY.dtype), 0  # in a root whose shape is not known


class Origin:
    """How a view came about: by an op on its root, or on another view."""

    __slots__ = ("_place", "attrs", "op", "parent", "root")

    def __init__(self, root: Tensor, parent: "Origin | None", op: OpDef, attrs: Attrs) -> None:
        self.root, self.parent, self.op, self.attrs = root, parent, op, attrs
        self._place: _Place = None  # until it is asked for

    def steps(self) -> Steps:
        steps, origin = [(self.op, self.attrs)], self
        while origin.parent:
            origin = origin.parent
            steps.append((origin.op, origin.attrs))
        return steps[::-1]

    def place(self) -> _Place:
        """Each step is taken once, so that a long chain of views costs linear time."""
        unplaced, origin = [self], self.parent
        while origin and not origin._place:
            unplaced.append(origin)
            origin = origin.parent
        place = origin._place if origin else _whole(self.root._layout.shape)
        for each in reversed(unplaced):
            place = each._place = _after(place, each.op, each.attrs)
        return place

    def phantom(self) -> Array:
        return _phantom(self._place or self.place())


class Family:
    """A root's views, and what else is known of it."""

    __slots__ = ("_limit", "_views", "smooth_square", "was_written")

    def __init__(self) -> None:
        self._views: list[weakref.ref[Tensor]] = []
        self._limit, self.was_written = _PRUNED_FROM, False
        self.smooth_square: Callable[[], Tensor] | None = None  # see `elementwise.as_magnitude`

    def add(self, view: Tensor) -> None:
        self._views.append(weakref.ref(view))
        if len(self._views) > self._limit:
            self._views = [ref for ref in self._views if ref() is not None]
            self._limit = _PRUNED_FROM + 2 * len(self._views)

    def living(self) -> list[tuple[Tensor, Origin]]:
        alive = [x for ref in self._views if (x := ref()) is not None]
        views = [(x, found) for x in alive if (found := origin(x))]
        self._views = [weakref.ref(x) for x, _ in views]
        return views


def view(op: OpDef, x: object, **attrs: object) -> Tensor:
    """Applies an op whose result, in NumPy, may share the memory of `x`."""
    return link(apply_unary(op, x, attrs), x, op, attrs)


def link(result: Tensor, x: object, op: OpDef, attrs: Attrs) -> Tensor:
    """Notes that `result` is a view of `x`."""
    if not isinstance(x, Tensor):
        return result
    parent = x._aliases if type(x._aliases) is Origin else None
    made = Origin(parent.root if parent else x, parent, op, attrs)
    result._aliases = made
    (made.root._aliases or family(made.root)).add(result)
    return result


def link_steps(result: Tensor, x: object, steps: Steps) -> None:
    """Notes that `result` is the view of `x` that some steps lead to."""
    if isinstance(x, Tensor):
        parent = origin(x)
        root = parent.root if parent else x
        for op, attrs in steps:
            parent = Origin(root, parent, op, attrs)
        result._aliases = parent
        family(root).add(result)


def unlinked(x: Tensor) -> Tensor:
    """A function's own new tensor, as the copy that NumPy would have made."""
    if origin(x):
        x._aliases = None
    return x


def origin(x: object) -> Origin | None:
    aliases = getattr(x, "_aliases", None)
    return aliases if type(aliases) is Origin else None


def family(root: Tensor) -> Family:
    aliases: Family | None = root._aliases
    if aliases is None:
        aliases = root._aliases = Family()
    return aliases


def was_written(x: Tensor) -> bool:
    """Whether this tensor, or its root, has been assigned to."""
    aliases = x._aliases.root._aliases if type(x._aliases) is Origin else x._aliases
    return aliases is not None and aliases.was_written


def smooth_square(x: object) -> Callable[[], Tensor] | None:
    aliases = getattr(x, "_aliases", None)
    return aliases.smooth_square if type(aliases) is Family and not aliases.was_written else None


def has_aliases(x: Tensor) -> bool:
    return bool(origin(x) or family(x).living())


def phantom(root: Tensor, steps: Steps) -> Array:
    """Where some steps lead, as an array whose memory is never touched. None of them may copy."""
    place = _whole(root._layout.shape)
    for op, attrs in steps:
        place = _after(place, op, attrs)
    return _phantom(place)


@functools.lru_cache(maxsize=1024)
def _whole(shape: Shape) -> _Place:
    is_known = not any(isinstance(size, Unknown) for size in shape)
    return (contiguous(shape, _MEMORY.dtype), 0) if is_known else _ANYWHERE


def _after(place: _Place, op: OpDef, attrs: Attrs) -> _Place:
    if not place or place is _ANYWHERE or not isinstance(op, View):
        return place
    if not (found := op.restride(place[0], attrs)):
        return None
    shape, strides, offset = found
    return layout(shape, _MEMORY.dtype, strides), place[1] + offset


@functools.lru_cache(maxsize=1024)
def _phantom(place: _Place) -> Array:
    assert place
    like, offset = place
    start = as_strided(_MEMORY, (offset + 1,), (1,))[offset:]
    return as_strided(start, like.shape, like.strides)
