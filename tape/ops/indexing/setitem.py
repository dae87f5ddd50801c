"""`x[key] = value` and `x += value`: they compute a new value, and rebind the handles to it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape.core.errors import ArgumentError, DTypeError, GradientError, ShapeError
from tape.core.execute import apply
from tape.core.scope import local
from tape.core.spec import shapes_differ
from tape.core.tensor import Tensor, TensorLike, Variable, is_unshared, operand
from tape.kernels.runtime.layout import Shape
from tape.ops.basic import aliases
from tape.ops.basic.aliases import Steps
from tape.ops.basic.assignment import assign
from tape.ops.basic.casts import COPY, astype
from tape.ops.basic.elementwise import where
from tape.ops.basic.shapes import BROADCAST_TO, RESHAPE, TRANSPOSE
from tape.ops.basic.slicing import EVERYTHING, SET_SLICE, SLICE, sliced_shape
from tape.ops.indexing.gathering import SCATTER, selected_shape
from tape.ops.indexing.getitem import basic_key, select

_Update = Callable[[Callable[[], Tensor]], Tensor]  # gives the new part, and may read the old
_OVERLAP_EFFORT = 1000  # after this many steps of search, two views are taken to overlap


def setitem(x: Tensor, key: object, value: TensorLike) -> None:
    items = key if type(key) is tuple else (key,)
    value = _cast(value, x)
    if (basic := basic_key(items)) is not None:
        piece = _fitted(value, sliced_shape(x.shape, basic))
        _write(x, [(SLICE, {"key": basic})], lambda _: piece)
    elif value.size == 1 and len(items) == 1 and _is_mask(items[0], x.shape):
        mask = operand(items[0])  # no shape then depends on the data
        mask = apply(RESHAPE, mask, shape=mask.shape + (1,) * (x.ndim - mask.ndim))
        _write(x, [], lambda old: where(mask, apply(RESHAPE, value, shape=()), old()))
    else:
        view_key, order, indices, axis = select(x.shape, items)
        steps: Steps = []
        if any(item is not EVERYTHING for item in view_key):
            steps.append((SLICE, {"key": view_key}))
        if order:
            steps.append((TRANSPOSE, {"axes": order}))

        def scatter(old: Callable[[], Tensor]) -> Tensor:
            base = old()
            updates = _fitted(value, selected_shape(base.shape, [i._layout for i in indices], axis))
            return apply(SCATTER, base, updates, *indices, axis=axis, reuse=_is_reusable(base))

        _write(x, steps, scatter)


def in_place(
    operator: Callable[[Tensor, TensorLike], Tensor],
) -> Callable[[Tensor, TensorLike], Tensor]:
    """The augmented form of an operator."""

    def update(x: Tensor, other: TensorLike) -> Tensor:
        result = operator(x, other)
        if not x.ndim and not aliases.origin(x):  # NumPy would have a scalar, which never changes
            return result
        if shapes_differ(result.shape, x.shape):
            raise ShapeError(f"a result of shape {result.shape} does not fit in place of {x.shape}")
        if not np.can_cast(result.dtype, x.dtype, "same_kind"):
            raise DTypeError(f"a tensor of {x.dtype} cannot hold {result.dtype} values in place")
        _write(x, [], lambda _: astype(result, x.dtype, copy=False))
        return x

    return update


def _write(x: Tensor, more: Steps, new: _Update) -> None:
    """Replaces the part of `x` that some steps lead to."""
    origin = aliases.origin(x)
    root, steps = (origin.root, origin.steps() + more) if origin else (x, more)
    for op, _ in steps:
        if op not in (SLICE, TRANSPOSE, RESHAPE):
            raise ArgumentError(f"the result of {op.name} is a read-only view", "Copy it first.")
    if origin and isinstance(root, Variable) and _is_watched(root):
        advice = "Write `a = a + b` for `a += b`, or copy the view first."
        raise GradientError("this writes to a view of a variable that a tape is watching", advice)

    value = _replaced(root, steps, new)
    family = aliases.family(root)
    family.was_written = True
    if isinstance(root, Variable):
        assign(root, value)
    else:
        rebind(root, value)
    views = family.living()
    written = aliases.phantom(root, steps) if views else None
    for view, path in views:
        if np.may_share_memory(written, path.phantom(), _OVERLAP_EFFORT):  # type: ignore[arg-type]
            fresh = functools.reduce(
                lambda x, step: apply(step[0], x, **step[1]), path.steps(), root
            )
            rebind(view, apply(COPY, fresh))


def _replaced(x: Tensor, steps: Steps, new: _Update) -> Tensor:
    if not steps:
        return new(lambda: x)
    (op, attrs), *rest = steps
    old = functools.partial(apply, op, x, **attrs)
    part = _replaced(old(), rest, new) if rest else new(old)
    if op is SLICE:
        return apply(SET_SLICE, x, part, **attrs, reuse=_is_reusable(x))
    if op is TRANSPOSE:
        axes = [axis % x.ndim for axis in attrs["axes"]]
        return apply(op, part, axes=tuple(map(axes.index, range(x.ndim))))
    return apply(RESHAPE, part, shape=x.shape)


def rebind(handle: Tensor, value: Tensor) -> None:
    """Makes a handle stand for another value."""
    tracer = local.scope.tracer
    if not (tracer and tracer.assign(handle, value)):
        handle._take(value)


def _is_reusable(x: Tensor) -> bool:
    """Whether the op may write into the old value's buffer, because nothing else can see it."""
    return local.scope.plain and not isinstance(x, Variable) and is_unshared(x)


def _is_watched(x: Tensor) -> bool:
    return any(tape.tracks(x) for tape in local.scope.all_tapes())


def _cast(value: TensorLike, x: Tensor) -> Tensor:
    value = operand(value)
    if x.dtype.kind not in "fc" and _is_watched(value):
        advice = "Make the tensor of floats, or round the value first with .astype()."
        raise DTypeError(
            f"a watched value would lose its gradient in a tensor of {x.dtype}", advice
        )
    if value.dtype.kind == "c" and x.dtype.kind != "c":
        raise DTypeError(f"a tensor of {x.dtype} cannot hold complex values")
    return astype(value, x.dtype, copy=False)


def _fitted(value: Tensor, shape: Shape) -> Tensor:
    """The value, broadcast to the selection. As in NumPy, it may have leading axes of size 1."""
    extra = max(value.ndim - len(shape), 0)
    sizes: Sequence[int] = value.shape[extra:]
    clashes = any(old != 1 and old != new for old, new in zip(sizes[::-1], shape[::-1]))
    if clashes or any(size != 1 for size in value.shape[:extra]):
        raise ShapeError(f"a value of shape {value.shape} cannot fill a selection of {shape}")
    value = apply(RESHAPE, value, shape=sizes) if extra else value
    return value if sizes == shape else apply(BROADCAST_TO, value, shape=shape)


def _is_mask(item: Any, shape: Shape) -> bool:
    if getattr(item, "dtype", None) != np.bool_:
        return False
    return not shapes_differ(item.shape, shape[: item.ndim])
