"""Subscripts. An index is checked unless its bounds prove it, and before its loop if it can be."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from tape.adjoint import bounds, build
from tape.adjoint.build import add, less, maximum, minimum, multiply, state, subtract, where
from tape.adjoint.frontend import arrays, scalars
from tape.adjoint.frontend.arrays import Array, Index, Lazy, Shape, View
from tape.adjoint.frontend.scalars import Scalar, Unsupported
from tape.adjoint.ir import BOOL, INT, ONE, TRUE, ZERO, Failure, Var, constant
from tape.core.errors import ArgumentError, IndexingError

_OUT_OF_RANGE = Failure(IndexingError, "index {} is out of range for an axis of size {}")
_ZERO_STEP = Failure(ArgumentError, "the step of a slice or a range must not be zero")


def checked(index: object, size: Var) -> Var:
    """An index, counted from the front."""
    given = scalars.integer(index)
    is_negative = less(given, 0)
    if is_negative.constant is None and is_negative.block is state.block:
        return _checked_in_place(given, size)
    place = where(is_negative, add(given, size), given)
    for slack in place, subtract(subtract(size, 1), place):
        if build.less_equal(0, slack) is not TRUE and not _check_before_loop(slack, given, size):
            build.check(build.less_equal(0, slack), _OUT_OF_RANGE, given, size)
    return place


def _checked_in_place(index: Var, size: Var) -> Var:
    """Of an index that may be anything, one unsigned comparison checks both ends."""
    place = where(less(index, 0), add(index, size), index)
    unsigned = [build.cast(x, np.dtype(np.uint64)) for x in (place, size)]
    build.check(less(*unsigned), _OUT_OF_RANGE, index, size)
    return place


def _check_before_loop(slack: Var, index: Var, size: Var) -> bool:
    """Checks the worst turn instead, if every turn comes here and the index moves steadily."""
    body = state.block
    if not body.runs_through or not body.parent or size.block is body:
        return False
    counter = body.parameters[0]
    if any(x and x.block is body and x is not counter for x in slack.form | index.form):
        return False
    assert counter.greatest is not None
    worst = counter.greatest if slack.form.get(counter, 0) < 0 else {}
    with build.inside(body.parent):
        slack, index = (
            build.from_form(bounds.substituted(x.form, counter, worst)) for x in (slack, index)
        )
        is_skipped = less(build.from_form(counter.greatest), 0)
        build.check(
            build.either(is_skipped, build.less_equal(0, slack)), _OUT_OF_RANGE, index, size
        )
    return True


def steps_between(start: Var, stop: Var, step: Var) -> Var:
    """The length of a range, or a negative number if it is empty."""
    build.check(build.pure("not_equal", step, 0), _ZERO_STEP)
    distance = where(less(step, 0), subtract(start, stop), subtract(stop, start))
    if (stride := build.pure("absolute", step)) is ONE:
        return distance
    return build.pure("floor_divide", add(distance, subtract(stride, 1)), stride)


def _sliced(key: slice, size: Var) -> tuple[Var, Var, Var]:
    """The start, the length and the step."""
    step = ONE if key.step is None else scalars.integer(key.step)
    is_backward = less(step, 0)
    lowest = where(is_backward, -1, ZERO)
    highest = add(size, lowest)

    def clipped(bound: object, default: Var) -> Var:
        if bound is None:
            return default
        x = scalars.integer(bound)
        return where(less(x, 0), maximum(add(x, size), lowest), minimum(x, highest))

    start = clipped(key.start, where(is_backward, highest, lowest))
    stop = clipped(key.stop, where(is_backward, lowest, highest))
    return start, maximum(steps_between(start, stop, step), 0), step


def nonzero(mask: Array) -> list[View]:
    """For each axis, the indices of the true elements."""
    found = [arrays.empty((mask.size,), INT) for _ in mask.shape]

    def visit(index: Index, count: Var) -> list[Var]:
        for axis, i in zip(found, index):
            axis.put([count], i)
        return [add(count, build.cast(scalars.truth(mask.at(index)), INT))]

    (count,) = arrays.each(mask.shape, visit, ZERO)
    count.least = None if count.constant is not None else {}
    return [dataclasses.replace(x, shape=(count,)) for x in found]


def _spelt_out(x: Array, key: object) -> list[object]:
    """An item for each axis, and None for each new one. A mask becomes index arrays."""
    items = [*key] if isinstance(key, tuple) else [key]
    used = sum(map(_axes_used, items))
    if used > x.ndim:
        raise Unsupported("too many indices")
    place = items.index(...) if ... in items else len(items)
    items[place : place + 1] = [slice(None)] * (x.ndim - used)
    result: list[object] = []
    for item in items:
        if isinstance(item, Array) and _is_mask(item):
            for own, size in zip(item.shape, x.shape[sum(i is not None for i in result) :]):
                arrays.require_equal(own, size)
            result += nonzero(item)
        else:
            result.append(item)
    return result


def _axes_used(item: object) -> int:
    return item.ndim if isinstance(item, Array) and _is_mask(item) else item not in (None, ...)


def _is_mask(item: object) -> bool:
    return isinstance(item, Array) and item.dtype == BOOL


def _selection(x: Array, items: Sequence[object]) -> tuple[Shape, Callable[[Index], Index]]:
    """The shape of what some items select, and for each of its indices that of `x`."""
    sizes, shape = iter(x.shape), list[Var]()
    parts: list[Callable[[Index], Var]] = []
    gathers = [item for item in items if isinstance(item, Array)]
    places = [i for i, item in enumerate(items) if gathers and isinstance(item, Array | Var)]
    common = arrays.common_shape([x.shape for x in gathers]) if gathers else ()
    first = 0 if places and places[-1] - places[0] >= len(places) else None  # NumPy's odd rule
    shape += common if first == 0 else ()
    for item in items:
        size = ONE if item is None else next(sizes)
        if isinstance(item, Array):
            if first is None:
                first, shape = len(shape), [*shape, *common]
            element, span = arrays.broadcast(item, common), slice(first, first + len(common))
            parts.append(lambda i, at=element, span=span, n=size: checked(at(i[span]), n))  # type: ignore[misc]
        elif isinstance(item, slice):
            start, length, step = _sliced(item, size)
            axis = len(shape)
            parts.append(lambda i, a=start, b=step, k=axis: add(a, multiply(i[k], b)))  # type: ignore[misc]
            shape.append(length)
        elif item is None:
            shape.append(ONE)
        else:
            parts.append(lambda i, place=checked(item, size): place)  # type: ignore[misc]  # noqa: B008
    return tuple(shape), lambda index: [part(index) for part in parts]


def _view(x: View, items: Sequence[object]) -> View:
    offset, shape, strides = x.offset, [], []
    axes = zip(x.shape, x.strides)
    for item in items:
        size, stride = (ONE, ZERO) if item is None else next(axes)
        if item is None or isinstance(item, slice):
            start, length, step = _sliced(item or slice(None), size)
            shape.append(length)
            strides.append(multiply(stride, step))
        else:
            start = checked(item, size)
        offset = add(offset, multiply(start, stride))
    return View(x.pointer, offset, tuple(shape), tuple(strides), x.dtype)


def _is_basic(items: Sequence[object]) -> bool:
    return not any(isinstance(item, Array) for item in items)


def get(x: Array, key: object) -> Array | Scalar:
    items = _spelt_out(x, key)
    if isinstance(x, View) and _is_basic(items):
        result: Array = _view(x, items)
        if isinstance(x, arrays.List) and result.ndim:
            return arrays.as_list(arrays.copy(result))
    else:
        shape, source = _selection(x, items)
        result = Lazy(shape, lambda index: x.at(source(index)), [x, *items])
    return result if result.ndim else result.at([])


def put(x: View, key: object, value: object, op: str = "store") -> None:
    items = _spelt_out(x, key)
    if _is_basic(items):
        return arrays.assign(_view(x, items), value, op)
    anywhere = dataclasses.replace(x, offset=constant(-1))  # so that nothing counts as aligned
    items = [arrays.settled(i, anywhere) if isinstance(i, Array) else i for i in items]
    shape, target = _selection(x, items)
    element = arrays.broadcast(arrays.settled(value, anywhere), shape)
    arrays.each(shape, lambda index: x.put(target(index), element(index)))
    return None


def is_basic(key: object) -> bool:
    return _is_basic(key if isinstance(key, tuple) else [key])
