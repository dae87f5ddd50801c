"""Narrows a disagreement down to one element of the Jacobian."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tape.kernels.runtime.layout import Array
from tape.testing.comparison import Finding
from tape.testing.differences import SAFETY
from tape.testing.subjects import Element, Subject

_PARTS = 16  # into which the suspects are divided at a time


class Mismatch(NamedTuple):
    """The derivative of an output by an input, from the rules and from differences."""

    output: str
    input: Element
    analytic: float
    numerical: float


def worst_element(subject: Subject, finding: Finding) -> Mismatch:
    narrow = _in_forward_mode if finding.forward else _in_reverse_mode
    return narrow(subject, finding.direction, finding.weights)


def _in_forward_mode(subject: Subject, direction: Array, weights: Array) -> Mismatch:
    gradient = subject.pull_back(weights)

    def gap(places: Array) -> float:
        some = _only(direction, places)
        return float(abs(weights @ subject.push_forward(some) - gradient @ some))

    place = _narrow(np.flatnonzero(direction), gap)
    step = _only(direction, place)
    analytic = subject.push_forward(step) / direction[place]
    numerical = subject.line(step).slope(subject.bench.tolerance).value / direction[place]
    row = int(np.argmax(abs(analytic - numerical)))
    output, element = str(subject.outputs.element(row)), subject.inputs.element(place)
    return Mismatch(output, element, float(analytic[row]), float(numerical[row]))


def _worst_input(subject: Subject, direction: Array, weights: Array) -> tuple[int, bool]:
    """The place where the weighted gradient is furthest off, and whether it is off at all."""
    gradient, tolerance = subject.pull_back(weights), subject.bench.tolerance

    def input_gap(places: Array) -> float:
        slope = subject.line(_only(direction, places)).slope(tolerance)
        seen = np.isfinite(slope.error)
        analytic = gradient[places] @ direction[places]
        if not np.isfinite(analytic) and not seen[weights != 0].all():
            return -np.inf
        moved = seen & (slope.value != 0)
        allowed = SAFETY * abs(weights[moved]) @ slope.error[moved]
        if places.size == 1 and np.isfinite(analytic):
            allowed += tolerance * abs(analytic)
        gap = abs(analytic - weights @ slope.value) - allowed
        return float(gap / abs(direction[places]).max())

    place = _narrow(np.flatnonzero(direction), input_gap)
    return place, not input_gap(np.array([place])) <= 0


def _in_reverse_mode(subject: Subject, direction: Array, weights: Array) -> Mismatch:
    # Equal weights find the largest error, unless a large output's rounding drowns it.
    place, is_off = _worst_input(subject, direction, np.sign(weights))
    if not is_off:
        place, _ = _worst_input(subject, direction, weights)
    tolerance = subject.bench.tolerance
    column = subject.line(_only(direction, place)).slope(tolerance).value / direction[place]

    def output_gap(places: Array) -> float:
        some = _only(weights, places)
        return float(abs(subject.pull_back(some)[place] - some @ column))

    element = subject.inputs.element(place)
    moved = np.flatnonzero(weights * column)
    for rows in (moved, np.flatnonzero(weights)):
        if rows.size:
            row = _narrow(rows, output_gap)
            analytic = subject.pull_back(_only(np.ones_like(weights), row))[place]
            if not np.isclose(analytic, column[row], rtol=tolerance, atol=0):
                output = str(subject.outputs.element(row))
                return Mismatch(output, element, float(analytic), float(column[row]))
    # The rule is right for a weight of 1, so it misuses the gradient that it is given.
    analytic = subject.pull_back(weights)[place]
    return Mismatch("a weighted sum", element, float(analytic), float(weights @ column))


def _only(values: Array, places: Array | int) -> Array:
    result = np.zeros_like(values)
    result[places] = values[places]
    return result


def _narrow(places: Array, gap: Callable[[Array], float]) -> int:
    """The place with the widest gap. A NaN is the widest of all."""
    while places.size > 1:
        parts = np.array_split(places, min(places.size, _PARTS if places.size < 4096 else 2))
        places = parts[np.argmax([*map(gap, parts)])]
    return int(places[0])
