"""Follows a NaN or an infinity back to the op that made it, one element at a time.

Most that arise are harmless, so nothing is worked out until one arrives where it matters. Then
each op on the way is run again with its inputs mended, to see which of them was at fault.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tape.autodiff.vmap.interpreter import Mapped
from tape.core.definition import Plan
from tape.core.errors import AnomalyError
from tape.core.execute import apply_all
from tape.core.families import Elementwise
from tape.core.location import Site
from tape.core.recording import DROPPED, Record, label
from tape.core.scope import ROOT, entered
from tape.core.tensor import from_array
from tape.gradients.custom import passed_through
from tape.kernels.runtime.layout import Array

_PATCHES = (0.5, 2.0)  # one of them is in the domain of nearly any op


@dataclasses.dataclass(eq=False)
class Origin:
    """The making of an array that is not all finite."""

    plan: Plan | None  # None if a rule made it without ops
    output: int
    inputs: Sequence[Array]
    parents: Sequence[Origin | None]
    site: Site
    rule_of: Record | None  # the record whose rule was running
    time: int


class _Link(NamedTuple):
    origin: Origin
    position: tuple[int, ...]
    value: complex


def is_finite(array: Array) -> bool:
    return array.dtype.kind not in "fc" or bool(np.isfinite(array).all())


def anomaly_error(array: Array, origin: Origin, role: str, strict: bool) -> AnomalyError | None:
    """The error for an array that has reached its `role`. An infinity that came from outside the
    block may well be meant, so it is one only if `strict`."""
    chain, given = _trace(array, origin)
    link = chain[-1]
    if given is not None and not link.origin.rule_of:
        spoilt = [link for link in chain if np.isnan(link.value)]
        if np.isnan(given) or not spoilt:
            if not strict and not np.isnan(given):
                return None
            return _error(link, f"was given {given} from outside the block, which reaches {role}")
        link = spoilt[-1]
    return _error(link, f"made {link.value}, which reaches {role}")


def _trace(array: Array, origin: Origin | None) -> tuple[list[_Link], complex | None]:
    """The way back from a bad element, and the value at its end if no op made that."""
    chain, place = [], _bad(array)[0]
    while origin:
        position = (*map(int, np.unravel_index(place, array.shape)),)
        chain.append(_Link(origin, position, array[position].item()))
        if not (culprit := _culprit(origin, place)):
            return chain, None
        index, place = culprit
        array, origin = origin.inputs[index], origin.parents[index]
    return chain, array.flat[place].item()


def _bad(array: Array) -> Array:
    return np.flatnonzero(~np.isfinite(array))


def _culprit(origin: Origin, place: int) -> tuple[int, int] | None:
    """The input, and the place in it, that spoils an element of the output, if any does."""
    by_age = sorted(enumerate(origin.parents), key=lambda pair: pair[1].time if pair[1] else 0)
    suspects = {i: _bad(origin.inputs[i]) for i, _ in by_age if not is_finite(origin.inputs[i])}
    if not suspects:
        return None
    if origin.plan is None:
        return next((index, places[0]) for index, places in suspects.items())
    patch = next((p for p in _PATCHES if not _is_spoilt(origin, place, p, {})), None)
    if patch is None:
        return None
    for index, places in suspects.items():
        if _is_spoilt(origin, place, patch, {index: places}) or index == [*suspects][-1]:
            while places.size > 1:
                first, second = np.array_split(places, 2)
                places = first if _is_spoilt(origin, place, patch, {index: first}) else second
            break
    return index, places[0]


def _is_spoilt(origin: Origin, place: int, patch: float, left: dict[int, Array]) -> bool:
    """Whether the element is still bad when the inputs are patched, but for some places."""
    assert origin.plan
    inputs = []
    for index, x in enumerate(origin.inputs):
        patched = x.copy()
        patched.flat[np.setdiff1d(_bad(x), left.get(index, [])).astype(int)] = patch
        inputs.append(from_array(patched))
    try:
        with entered(ROOT):
            outputs = apply_all(origin.plan.op, inputs, origin.plan.attrs)
        return not np.isfinite(outputs[origin.output]._data.flat[place])
    except Exception:  # the op cannot take the patch, so the inputs keep the blame
        return bool(left)


def _error(link: _Link, deed: str) -> AnomalyError:
    origin, position, _ = link
    inputs: Sequence[Any]
    if origin.rule_of:
        plan, name = origin.rule_of[0].plan, label(origin.rule_of)
        subject, inputs = f"the gradient of {name}", [*map(_whole, origin.rule_of[2])]
        inputs = inputs[: len(plan.inputs)]
    else:
        assert origin.plan
        plan, inputs = origin.plan, origin.inputs
        subject = name = plan.label
    inputs = inputs[passed_through(plan) :]
    inputs = [x for x in inputs if isinstance(x, np.ndarray) and x is not DROPPED]
    aligned = isinstance(plan.op, Elementwise) or all(
        x.shape == y.shape for x in inputs for y in plan.outputs
    )
    shown = [_show(x, position if aligned else None) for x in inputs]
    where = f"At {list(position)}, its" if position else "Its"
    listed = f"input was {shown[0]}" if len(shown) == 1 else f"inputs were {', '.join(shown)}"
    line = origin.plan and origin.plan.op.find_anomaly(origin.inputs, origin.plan.attrs)
    advice = f"{where} {listed}." if shown else ""
    error = AnomalyError(f"{subject} {deed}", advice, line or origin.site)
    error.op_name, error.inputs = name, tuple([x.copy() for x in inputs])
    return error


def _whole(value: object) -> Any:
    """Under `vmap`, the batch that an example stands for."""
    return _whole(value.beneath._data) if isinstance(value, Mapped) else value


def _show(x: Array, position: tuple[int, ...] | None) -> str:
    """The element that broadcasts to a position, or else the array's range."""
    if position is not None and x.ndim <= len(position):
        own = tuple(
            [0 if n == 1 else i for i, n in zip(position[len(position) - x.ndim :], x.shape)]
        )
        if all(i < n for i, n in zip(own, x.shape)):
            return str(x[own])
    if x.size <= 4:
        return str(x.tolist())
    return f"{x.dtype}{list(x.shape)} from {x.min()} to {x.max()}"
