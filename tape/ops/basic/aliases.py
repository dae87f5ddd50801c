"""Remembers which tensors are views of which, so that a write reaches all that it would in NumPy.

Values stay immutable. A view knows its root and the steps from there, the root knows its living
views, and `indexing/writes.py` uses both to rebind the handles.
"""

import functools
import operator
import weakref
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tape.core import trees
from tape.core.definition import Attrs, OpDef
from tape.core.execute import apply_unary
from tape.core.families import View
from tape.core.scope import local
from tape.core.sizes import Size, estimate, is_open
from tape.core.spec import Unknown
from tape.core.tensor import Tensor
from tape.kernels.runtime.layout import Array, Shape, contiguous, layout
from tape.ops.basic.overlaps import Grid, Place

# A slice may have the attr `picks`: tensors whose values are not known, by their places in its
# key, which holds 0 there.
Step: TypeAlias = tuple[OpDef, Attrs]
Steps: TypeAlias = list[Step]
_Place: TypeAlias = Place | None  # None where NumPy would copy

_PRUNED_FROM = 32
_FILED_FROM = 8  # views; among fewer, a write looks at each
_OVERLAP_EFFORT = 1000  # after this many steps of search, two views are taken to overlap
_MEMORY = np.empty(1, np.uint8)
_ENDLESS = as_strided(_MEMORY, (1 << 62,), (1,))
_ANYWHERE = contiguous((), _MEMORY.dtype), 0  # in a root whose shape is not known


class Origin:
    """How a view came about: by an op on its root, or on another view."""

    __slots__ = ("_place", "attrs", "is_picked", "op", "parent", "root")

    def __init__(self, root: Tensor, parent: "Origin | None", op: OpDef, attrs: Attrs) -> None:
        self.root, self.parent, self.op, self.attrs = root, parent, op, attrs
        self._place: _Place = None  # until it is asked for
        self.is_picked: bool = "picks" in attrs or bool(parent and parent.is_picked)

    def steps(self) -> Steps:
        steps, origin = [(self.op, self.attrs)], self
        while origin.parent:
            origin = origin.parent
            steps.append((origin.op, origin.attrs))
        return steps[::-1]

    def place(self) -> _Place:
        """Each step is taken once, so that a long chain of views costs linear time."""
        if self._place:
            return self._place
        unplaced, origin = [self], self.parent
        while origin and not origin._place:
            unplaced.append(origin)
            origin = origin.parent
        place = origin._place if origin else _whole(self.root._layout.shape)
        for each in reversed(unplaced):
            place = each._place = _after(place, each.op, each.attrs)
        return place

    def phantom(self) -> Array:
        """Its layout, as an array. Where it starts is not to be trusted if it `is_picked`."""
        return _phantom(self.place())

    def known_place(self) -> _Place:
        return (
            known_place(self.root, self.steps())
            if local.scope.tracer or self.is_picked
            else self.place()
        )


class Family:
    """A root's views, and what else is known of it."""

    __slots__ = ("_filed", "_limit", "_views", "attached", "smooth_square", "was_written")

    def __init__(self) -> None:
        self._views: list[weakref.ref[Tensor]] = []  # those that are not filed
        self._filed: Grid[weakref.ref[Tensor]] | None = None
        self._limit, self.was_written = _PRUNED_FROM, False
        self.attached: list[weakref.ref[Tensor]] = []  # see `writes._refresh`
        self.smooth_square: Callable[[], Tensor] | None = None  # see `elementwise.as_magnitude`

    def add(self, view: Tensor) -> None:
        self._views.append(weakref.ref(view))
        if len(self._views) > self._limit:
            self._views = [ref for ref in self._views if ref() is not None]
            self._limit = _PRUNED_FROM + 2 * len(self._views)

    def may_have_views(self) -> bool:
        while self._views and not origin(self._views[-1]()):
            self._views.pop()
        return bool(self._views or self._filed)

    def has_views(self) -> bool:
        cells = self._filed.near(None) if self._filed else ()
        return any(map(living, [self._views, *cells]))

    def overlapping(self, root: Tensor, steps: Steps) -> list[Tensor]:
        """The living views that may share an element with the one that some steps lead to."""
        views = living(self._views)
        if not views and not self._filed:
            return views
        if _whole(root._layout.shape) is _ANYWHERE or is_open(root._layout):
            return views
        place = known_place(root, steps)
        if len(views) >= _FILED_FROM:
            self._filed = self._filed or Grid(root._layout.shape)
            for x, ref in zip(views, self._views):
                self._filed.add(x._aliases.known_place(), ref)
            views, self._views = [], []
        for refs in self._filed.near(place) if self._filed else ():
            views += living(refs)
        return [x for x in views if _may_overlap(place, x._aliases.known_place())]


def living(refs: list[weakref.ref[Tensor]]) -> list[Tensor]:
    """The views that some references lead to. It removes the others."""
    views = [x for ref in refs if (x := ref()) is not None and type(x._aliases) is Origin]
    refs[:] = map(weakref.ref, views)
    return views


def _may_overlap(a: _Place, b: _Place) -> bool:
    return not (a and b) or np.may_share_memory(_phantom(a), _phantom(b), _OVERLAP_EFFORT)  # type: ignore[arg-type]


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


def is_contiguous(x: Tensor) -> bool:
    """Whether NumPy would hold it in C order, with no gaps. Every root counts as such."""
    if not (made := origin(x)):
        return True
    memory = made.phantom()
    is_dense = memory.flags.c_contiguous and memory.size == x.size
    return is_dense and all(isinstance(op, View) for op, _ in made.steps())  # `.real` is no `View`


def has_aliases(x: Tensor) -> bool:
    return bool(origin(x)) or family(x).has_views()


def known_place(root: Tensor, steps: Steps) -> _Place:
    """Where some steps lead, unless that depends on tensors or on sizes that are not known."""
    place = _whole(root._layout.shape)
    if place is _ANYWHERE or any("picks" in attrs for _, attrs in steps):
        return None
    if local.scope.tracer and is_open([root._layout, *[attrs for _, attrs in steps]]):
        return None
    for op, attrs in steps:
        place = _after(place, op, attrs)
    return place


def phantom(root: Tensor, steps: Steps) -> Array:
    """Where some steps lead, as an array whose memory is never touched. None of them may copy."""
    place = _whole(_as_now(root._layout.shape, fix=True))
    for op, attrs in map(resolved, steps):
        place = _after(place, op, _as_now(attrs, fix=True))
    return _phantom(place)


def _as_now(x: Any, fix: bool = False) -> Any:
    """A shape or attrs, with each open size as it is in this call. To `fix` them adds guards."""
    if not local.scope.tracer or not is_open(x):
        return x
    value = int if fix else estimate
    return trees.map_leaves(lambda n: value(n) if type(n) is Size else n, x)


def resolved(step: Step) -> Step:
    """The step with the values of any tensors that it picks by."""
    op, attrs = step
    if not (picks := attrs.get("picks")):
        return step
    key = [operator.index(picks[i]) if i in picks else x for i, x in enumerate(attrs["key"])]
    return op, {"key": tuple(key)}


def _whole(shape: Shape) -> _Place:
    is_known = not any(isinstance(size, Unknown) for size in shape)
    return (contiguous(_as_now(shape), _MEMORY.dtype), 0) if is_known else _ANYWHERE


def _after(place: _Place, op: OpDef, attrs: Attrs) -> _Place:
    if not place or place is _ANYWHERE or not isinstance(op, View):
        return place
    attrs = _as_now({"key": attrs["key"]} if "picks" in attrs else attrs)
    if not (found := op.restride(place[0], attrs)):
        return None
    shape, strides, offset = found
    return layout(shape, _MEMORY.dtype, strides), place[1] + offset


@functools.lru_cache(maxsize=1024)
def _phantom(place: _Place) -> Array:
    assert place
    like, offset = place
    return as_strided(_ENDLESS[offset:], like.shape, like.strides)
