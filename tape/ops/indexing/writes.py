"""A write to a tensor: it computes a new value of the root, and rebinds the handles that see it.

Values never change, but the buffer of one that nothing can see again is used for the next. So a
write of k elements costs O(k).
"""

import functools
import math
import weakref
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from tape.core import updates
from tape.core.definition import OpDef
from tape.core.errors import ArgumentError, GradientError
from tape.core.execute import apply
from tape.core.scope import local
from tape.core.sizes import estimate
from tape.core.tensor import Tensor, Variable, from_array, operand, wrap
from tape.kernels.runtime.buffers import POOLED_FROM
from tape.kernels.runtime.layout import Array, Shape
from tape.ops.basic import aliases
from tape.ops.basic.aliases import Origin, Step, Steps
from tape.ops.basic.assignment import assign
from tape.ops.basic.casts import from_parts
from tape.ops.basic.creation import arange
from tape.ops.basic.elementwise import IMAG, REAL
from tape.ops.basic.shapes import RESHAPE, TRANSPOSE
from tape.ops.basic.slicing import (
    EVERYTHING,
    SET_SLICE,
    SLICE,
    Key,
    Update,
    is_reusable,
    spelt_out,
)
from tape.ops.indexing.gathering import SCATTER
from tape.ops.indexing.getitem import Selection, detached, gathered, picked_items, select

_New: TypeAlias = Callable[[Callable[[], Tensor]], Tensor]  # gives a part, and may read the old

_LARGE = 4096  # elements; fewer are copied in the time that any op takes
_SPARSE = 8  # how many times smaller than a view a write must be, to be worth not copying that


def write(x: Tensor, more: Steps, new: _New, within: Key = ()) -> None:
    """Replaces the part of `x` that some steps lead to. It changes only `within` a key."""
    origin = aliases.origin(x)
    root, steps = (origin.root, origin.steps() + more) if origin else (x, more)
    for op, _ in steps:
        if op not in (SLICE, TRANSPOSE, RESHAPE, REAL, IMAG):
            raise ArgumentError(f"the result of {op.name} is a read-only view", "Copy it first.")
    if origin and isinstance(root, Variable) and is_watched(root):
        advice = "Write `a = a + b` for `a += b`, or copy the view first."
        raise GradientError("this writes to a view of a variable that a tape is watching", advice)

    family = aliases.family(root)
    views = family.overlapping(root, [*steps, (SLICE, {"key": within})] if within else steps)
    attached = aliases.living(family.attached) if family.attached else []
    try:
        for view in attached if local.scope.plain else ():
            view._data = None
        value = _replaced(root, steps, new)
        family.was_written = True
        if not isinstance(root, Variable):
            rebind(root, value)
        elif value is not root:
            assign(root, value)
    finally:
        if views or attached:
            _refresh(root, [*{id(x): x for x in views + attached}.values()], steps)


def rebind(handle: Tensor, value: Tensor) -> None:
    """Makes a handle stand for another value."""
    tracer = local.scope.tracer
    if not (tracer and tracer.assign(handle, value)):
        handle._take(value)


def is_watched(x: Tensor) -> bool:
    return any(tape.tracks(x) for tape in local.scope.all_tapes())


def scattered(x: Tensor, selection: Selection, values: Tensor, op: Update = SCATTER) -> Tensor:
    """`x`, with the values put or added at what an advanced index selects."""
    key, order, indices, axis = selection
    steps: Steps = [(SLICE, {"key": key})] if any(item is not EVERYTHING for item in key) else []
    steps += [(TRANSPOSE, {"axes": order})] if order else []
    if steps and None not in key and is_sparse(estimate(values.size), estimate(x.size)):
        return _updated(op, x, values, *_coordinates(x.shape, selection, values.shape))
    return _replaced(x, steps, lambda old: _updated(op, old(), values, *indices, axis=axis))


def _coordinates(shape: Shape, selection: Selection, result: Shape) -> list[Tensor]:
    """The same selection, as an array of indices for every axis."""
    key, order, indices, first = selection
    key, after = spelt_out(key, len(shape)), len(shape) - first - len(indices)
    found = {}
    for place, axis in enumerate(order or range(len(shape))):
        if 0 <= place - first < len(indices):
            index = indices[place - first]
            found[axis] = apply(RESHAPE, index, shape=index.shape + (1,) * after)
        else:
            later = len(result) - place if place < first else len(shape) - place
            positions = apply(SLICE, arange(shape[axis]), key=(key[axis],))
            found[axis] = apply(RESHAPE, positions, shape=(*positions.shape, *[1] * (later - 1)))
    return [found[axis] for axis in range(len(shape))]


def is_sparse(part: float, whole: int) -> bool:
    """Whether a part is so small that to copy the whole would be most of the work."""
    return whole > _LARGE and _SPARSE * part < whole


def _replaced(root: Tensor, steps: Steps, new: _New) -> Tensor:
    if not steps:
        return new(lambda: root)
    for op, _ in steps:
        if op is REAL or op is IMAG:  # taken last, so that only the chosen elements are rebuilt
            others = [step for step in steps if step[0] is not op]
            return _replaced(root, others, functools.partial(_with_part, op, new))

    def old() -> Tensor:
        return functools.reduce(_followed, steps, root)

    if len(steps) > 1 and (place := aliases.known_place(root, steps)):
        like, offset = place
        first, _ = aliases.known_place(root, steps[:1]) or place
        if is_sparse(like.size, first.size):  # so that no view on the way is copied
            grid = np.indices(like.shape, sparse=True)
            positions = offset + sum(axis * stride for axis, stride in zip(grid, like.strides))
            indices = np.unravel_index(np.broadcast_to(positions, like.shape), root.shape)
            return _updated(SCATTER, root, new(old), *[from_array(np.asarray(i)) for i in indices])

    bases = [root]
    for step in steps[:-1]:
        bases.append(_followed(bases[-1], step))
    part = new(lambda: _followed(bases[-1], steps[-1]))
    for step in reversed(steps):
        part = _put_back(bases.pop(), step, part)
    return part


def _with_part(op: OpDef, new: _New, old: Callable[[], Tensor]) -> Tensor:
    """Complex numbers, with their real or their imaginary parts replaced."""
    z = old()
    part = new(lambda: apply(op, z))
    return from_parts(part, apply(IMAG, z)) if op is REAL else from_parts(apply(REAL, z), part)


def _followed(x: Tensor, step: Step) -> Tensor:
    op, attrs = step
    return gathered(x, picked_items(attrs)) if "picks" in attrs else apply(op, x, **attrs)


def _put_back(x: Tensor, step: Step, part: Tensor) -> Tensor:
    op, attrs = step
    if "picks" in attrs:
        return scattered(x, select(x.shape, picked_items(attrs)), part)
    if op is SLICE:
        return _updated(SET_SLICE, x, part, **attrs)
    if op is TRANSPOSE:
        axes = [axis % x.ndim for axis in attrs["axes"]]
        return apply(op, part, axes=tuple(map(axes.index, range(x.ndim))))
    return apply(RESHAPE, part, shape=x.shape)


def _updated(op: Update, x: Tensor, part: Tensor, *indices: Tensor, **attrs: object) -> Tensor:
    """The op's result. For a large variable that is the variable itself, which it has changed."""
    inputs = [x, part, *map(operand, indices)]
    is_large = x._is_variable and x._layout.nbytes >= POOLED_FROM and local.scope.plain
    if not is_large or any(each._layout.strides is None for each in inputs):
        return apply(op, *inputs, **attrs, reuse=is_reusable(x))
    for tape in local.scope.tapes:
        tape.note_assignment(x, part)
    if local.monitor:
        local.monitor.arrive(part, "a variable")

    def update(arrays: list[Array], writable: set[int]) -> list[updates.Change]:
        plan = op.plan(tuple([each._layout for each in inputs]), {**attrs, "reuse": bool(writable)})
        return [(x, "_data", plan.run(*arrays))]

    updates.overwrite(inputs, [0], update)
    return x


def _refresh(root: Tensor, views: Sequence[Tensor], written: Steps) -> None:
    """Takes views of a root again. Most become copies, so that they do not hold its buffer. One
    that is much larger than the write stays `attached` to it, and lets go for each later write."""
    known: dict[Origin | None, Tensor] = {None: root}
    family, place = aliases.family(root), aliases.known_place(root, written)
    size = place[0].size if place else math.inf
    may_attach, attached = local.scope.plain and not root._is_variable, []
    for view in views:
        path = [view._aliases]
        while path[-1] not in known:
            path.append(path[-1].parent)
        for origin in reversed(path[:-1]):
            known[origin] = _followed(known[origin.parent], (origin.op, origin.attrs))
        fresh = known[view._aliases]
        # A record may keep the view, and the next write must then copy the whole root.
        is_cheap = _SPARSE * estimate(view.size) > estimate(root.size) or not is_watched(root)
        if may_attach and is_cheap and (view._data is None or is_sparse(size, view.size)):
            attached.append(weakref.ref(view))
            rebind(view, fresh)
        else:
            rebind(view, detached(wrap(fresh._data, fresh._layout, fresh._id)))
    family.attached = attached
