"""Compares the rules with finite differences, along a few random directions."""

import enum
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tape.kernels.runtime.layout import Array
from tape.testing.differences import SAFETY, Slope, random_factors, scales, typical
from tape.testing.subjects import Subject

_BAND = 32.0  # how many times as much as another an input may matter, and still move with it


class Verdict(enum.IntEnum):
    RIGHT = 0
    UNSURE = 1  # the two agree, but rounding blurs the differences
    KINK = 2  # the two agree as far as they can, where the function is not smooth
    WRONG = 3


class Finding(NamedTuple):
    """A verdict, and the direction and the outputs' weights that led to it."""

    verdict: Verdict
    direction: Array = np.empty(0)
    weights: Array = np.empty(0)
    forward: bool = False  # whether it is about forward mode


def compare(subject: Subject, rng: np.random.Generator, noise: float = 0.0) -> Finding:
    """The worst finding among the inputs. `noise` is a rounding error known to be in the values."""
    worst = Finding(Verdict.RIGHT)
    point = subject.inputs.vector
    if not point.size or not subject.outputs.vector.size:
        return worst
    for spans in _groups(subject, rng):
        findings = []
        for relative in (True, False):
            direction = np.zeros_like(point)
            for span in spans:
                direction[span] = scales(point[span], relative)
            # Rounding blurs a derivative over the distance to zero, which may be far below 1.
            blur = noise and noise * min((direction / scales(point, True)).max(), 1e8)
            direction *= random_factors(rng, point.size)
            findings.append(_along(subject, direction, rng, blur))
            if findings[-1].verdict is Verdict.WRONG:
                return findings[-1]
        worst = max(worst, min(findings, key=_gravity), key=_gravity)
    return worst


def _groups(subject: Subject, rng: np.random.Generator) -> list[list[slice]]:
    """The inputs, in groups that matter about equally, so that a large one hides no small one."""
    spans = [span for span in subject.inputs.spans if span.stop > span.start]
    if len(spans) == 1:
        return [spans]
    effects = subject.pull_back(random_factors(rng, subject.outputs.vector.size))
    effects = np.nan_to_num(effects * scales(subject.inputs.vector, relative=False))
    groups: dict[float, list[slice]] = {}
    least = -1.0
    for span in sorted(spans, key=lambda span: _norm(effects[span])):
        if (effect := _norm(effects[span])) > _BAND * least:
            least = effect
        groups.setdefault(least, []).append(span)
    return [*groups.values()]


def _gravity(finding: Finding) -> int:
    return finding.verdict


def _along(subject: Subject, direction: Array, rng: np.random.Generator, noise: float) -> Finding:
    line, tolerance = subject.line(direction, noise), subject.bench.tolerance
    factors, reach = random_factors(rng, line.centre.size), abs(direction).max()
    settled, certain = ~np.isfinite(line.centre), ~np.isfinite(line.centre)
    disputed = False

    def weigh(slope: Slope) -> tuple[Array, Array]:
        """Each output's error, and a weight that lets it count as far as it can be trusted."""
        # A rule may round a negligible derivative to zero.
        error = slope.error + 16 * line.eps * min(abs(slope.value).max(), reach)
        sizes = abs(slope.value) + error / tolerance
        sizes = np.where(sizes > 0, sizes, typical(sizes) or 1.0)
        seen = np.isfinite(sizes)
        return np.where(seen, error, 0.0), np.where(seen, factors * (sizes.min() / sizes), 0.0)

    def agrees(slope: Slope) -> bool:
        error, weights = weigh(slope)
        terms = subject.pull_back(weights) * direction
        terms[direction == 0] = 0.0
        if not np.isfinite(slope.error).all():  # outside a domain, a rule may give anything
            terms[~np.isfinite(terms)] = 0.0
        gap = abs(terms.sum() - (weights * slope.value).sum())
        allowed = tolerance * _norm(terms) + SAFETY * _norm(weights * error)
        return bool(np.isfinite(gap) and gap <= allowed)

    def settles(slope: Slope) -> bool:
        """Whether every output has now agreed at some step that measured it well: beside the
        typical output or, once any step has disagreed, beside itself."""
        nonlocal disputed
        flat = (slope.value == 0) & (slope.error <= tolerance * reach)
        sharp = slope.is_within(tolerance) | flat
        exact = (slope.error <= tolerance * abs(slope.value)) | flat
        if (sharp & ~settled | exact & ~certain).any():
            if agrees(slope):
                settled[sharp] = certain[exact] = True
            else:
                disputed = True
        return bool((certain if disputed else settled).all())

    if settles(line.usual()):
        return Finding(Verdict.RIGHT)
    if any(map(settles, line.ladder())):
        return Finding(Verdict.RIGHT)
    # Only the rules can tell a faint ripple from noise.
    if not agrees(best := line.best()) and not agrees(line.best(noisy=False)):
        return Finding(Verdict.WRONG, direction, weigh(best)[1])
    return Finding(Verdict.KINK if (best.is_rough(tolerance) & ~settled).any() else Verdict.UNSURE)


def compare_modes(subject: Subject, rng: np.random.Generator, noise: float = 0.0) -> Finding:
    """Forward mode against reverse mode: weighted, the one must sum to the same as the other."""
    point, values = subject.inputs.vector, subject.outputs.vector
    if not point.size or not values.size:
        return Finding(Verdict.RIGHT)
    direction = scales(point, relative=False) * random_factors(rng, point.size)
    weights = np.where(np.isfinite(values), random_factors(rng, values.size), 0.0)
    pushed = np.where(weights != 0, subject.push_forward(direction) * weights, 0.0)
    pulled = subject.pull_back(weights) * direction
    if not np.isfinite(pulled).all():
        return Finding(Verdict.UNSURE)
    allowed = subject.bench.tolerance * max(_norm(pulled), _norm(pushed))
    allowed += 1000 * (noise + subject.bench.eps * _norm(np.where(weights != 0, values, 0.0)))
    agree = np.isfinite(pushed).all() and abs(pushed.sum() - pulled.sum()) <= allowed
    return Finding(Verdict.RIGHT if agree else Verdict.WRONG, direction, weights, forward=True)


def _norm(x: Array) -> float:
    """Without overflow or underflow."""
    largest = abs(x).max()
    return float(largest * np.sqrt(np.square(x / largest).sum())) if largest else 0.0


def neighbours(subject: Subject, rng: np.random.Generator) -> Iterator[Subject]:
    """The subject at points beside its own: on any side, and then on sides that may stay within
    a domain. Points at which more of the result is lost are passed over."""
    point = subject.inputs.vector
    offset = np.concatenate([scales(point[span], True) for span in subject.inputs.spans])
    offset *= random_factors(rng, point.size) * subject.bench.eps**0.2
    inwards = np.where(point > 0, -1, 1)
    for moved in (offset, abs(offset), -abs(offset), inwards * abs(offset)):
        values = subject.line(moved).at(1.0)
        if np.isfinite(values).sum() >= np.isfinite(subject.outputs.vector).sum():
            yield subject.at(point + moved)
