"""Finds a step that meets the strong Wolfe conditions (Nocedal and Wright, section 3.5)."""

import math
from collections.abc import Callable
from typing import NamedTuple

from tape.kernels.runtime.layout import Array

_DECREASE, _CURVATURE = 1e-4, 0.9
_TRIALS = 25
_MARGIN = 0.1  # of a bracket, at each end, in which no two trials in a row may fall


class Trial(NamedTuple):
    """The loss after a step along the line, and its slope there."""

    step: float
    loss: float
    slope: float
    gradient: Array


def search(evaluate: Callable[[float], Trial], start: Trial, step: float, finest: float) -> Trial:
    """The step to take, which is `start` if none lowers the loss.

    Steps that differ by less than `finest` count as one.
    """

    def overshoots(trial: Trial, best: Trial) -> bool:
        is_low = trial.loss <= start.loss + _DECREASE * trial.step * start.slope
        return not (is_low and math.isfinite(trial.slope) and trial.loss < best.loss)

    low, high, was_at_edge = start, None, False  # a good step lies between `low` and `high`
    for _ in range(_TRIALS):
        trial, previous = evaluate(step), low
        if overshoots(trial, low):
            high = trial
        elif abs(trial.slope) <= -_CURVATURE * start.slope:
            return trial
        else:
            is_past = trial.slope * (high.step - low.step if high else 1.0) >= 0
            low, high = trial, low if is_past else high
        if not high:
            step = _cubic_minimum(previous, low, step + 0.01 * (step - previous.step), 10 * step)
            continue
        left, right = sorted([low.step, high.step])
        if right - left < finest:
            break
        step, margin = _cubic_minimum(low, high, left, right), _MARGIN * (right - left)
        inside = min(max(step, left + margin), right - margin)
        was_at_edge = step != inside and not was_at_edge and left < step < right
        step = step if was_at_edge else inside
    return low


def _cubic_minimum(a: Trial, b: Trial, least: float, most: float) -> float:
    """Of the cubic through two trials, within bounds. If it has none, their middle."""
    a, b = sorted([a, b], key=lambda trial: trial.step)
    bend = a.slope + b.slope - 3 * (b.loss - a.loss) / (b.step - a.step)
    square = bend * bend - a.slope * b.slope
    root = math.sqrt(square) if square >= 0 else math.nan
    place = b.step - (b.step - a.step) * (b.slope + root - bend) / (
        b.slope - a.slope + 2 * root or math.nan
    )
    return min(max(place, least), most) if math.isfinite(place) else (least + most) / 2
