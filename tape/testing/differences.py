"""Finite differences that know their own error.

No one step suits every function, so a derivative is measured on a ladder of steps, and each
element of the result keeps the step that suited it. Steps are powers of two and directions have
few bits, so that a point moves by exactly the step, however large it is.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tape.kernels.runtime.layout import Array

BITS = 8  # in each element of a direction
SAFETY = 4.0  # how far beyond its estimate an error may go
_RUNG = 8.0  # the ratio of one step to the next
_LOUDEST_NOISE = 1e-3  # as a share of the value; anything louder is the function's own shape


class Slope(NamedTuple):
    """A derivative and a bound on its error, which is infinite where nothing could be measured."""

    value: Array
    error: Array
    rounding: Array  # the part of the error that even a straight line would have

    def where(self, chosen: Array, other: "Slope") -> "Slope":
        return Slope(*(np.where(chosen, a, b) for a, b in zip(self, other)))

    def is_within(self, tolerance: float) -> Array:
        """Whether each error is small beside its value, or beside the typical value."""
        return np.asarray(self.error <= tolerance * abs(self.value).clip(typical(self.value)))

    def is_rough(self, tolerance: float) -> Array:
        """Where a kink, a jump or the edge of a domain spoilt the measurement."""
        return ~self.is_within(100 * tolerance) & ~(self.error <= 1000 * self.rounding)


class Line:
    """A real vector function of one number, to be differentiated at 0."""

    def __init__(
        self, at: Callable[[float], Array], centre: Array, eps: float, noise: float
    ) -> None:
        self.at, self.centre, self.eps, self.noise = at, centre, eps, noise
        self._usual_step = _RUNG ** round(math.log(eps, _RUNG) / 3)
        count = max(int(-math.log(eps * 2**BITS, _RUNG) + 0.01), 1)
        self._steps = [_RUNG**-rung for rung in range(1, count + 1)]
        self._rungs: dict[float, tuple[Slope, Array, Array]] = {}

    def usual(self) -> Slope:
        """The slope at the step that suits most functions."""
        return self._rung(self._usual_step)[0]

    def ladder(self) -> Iterator[Slope]:
        """The slopes at ever smaller steps."""
        return (self._rung(step)[0] for step in self._steps)

    def best(self, noisy: bool = True) -> Slope:
        """For each element, the slope with the least error that no smaller step refutes.

        A misfit that does not shrink with the step is taken for noise, if the function is `noisy`.
        That is still there when smaller steps fit between two roundings, and so look smooth.
        """
        slopes, misfits, sizes = zip(*map(self._rung, self._steps))
        largest, noise = np.max(sizes, axis=0), np.zeros(self.centre.size)
        for before, misfit in itertools.pairwise(misfits if noisy else ()):
            is_noise = (misfit > before / 3) & (misfit < _LOUDEST_NOISE * largest)
            noise = np.where(is_noise, np.maximum(noise, misfit), noise)
        best = _UNSEEN
        for step, slope in zip(self._steps, slopes):
            slope = slope._replace(error=np.maximum(slope.error, noise / step))
            refutes = abs(slope.value - best.value) > SAFETY * (slope.error + best.error)
            refutes &= noisy | (slope.value != 0)
            best = slope.where((slope.error < best.error) | refutes, best)
        jumps = misfits[-1] > 100 * self.eps**0.6 * largest  # no curve fits at the smallest step
        return best._replace(error=np.where(jumps, np.inf, best.error))

    def slope(self, tolerance: float) -> Slope:
        """The usual slope if it is good enough, and otherwise the best."""
        usual = self.usual()
        if usual.is_within(tolerance).all() and usual.value.any():
            return usual
        return self.best()

    def _rung(self, step: float) -> tuple[Slope, Array, Array]:
        if step not in self._rungs:
            self._rungs[step] = self._measure(step)
        return self._rungs[step]

    def _measure(self, step: float) -> tuple[Slope, Array, Array]:
        """From five points: the slope, their distance from a parabola, and their size."""
        values = np.array([self.at(k * step) for k in (-2, -1, 1, 2)])
        far_left, left, right, far_right = changes = values - self.centre
        near, far = right - left, far_right - far_left
        misfit = abs(far - 2 * near) + abs(far_right + far_left - 4 * (right + left))
        size = abs(values).max(axis=0)
        # No change at all may be a small one, lost beside some ordinary number.
        rounding = self.eps * np.where(changes.any(axis=0), size, np.maximum(size, 1.0)) / step
        value, error = (8 * near - far) / (12 * step), (misfit + self.noise) / step + rounding
        seen = np.isfinite(value) & np.isfinite(error)
        slope = Slope(value, error, rounding).where(seen, _UNSEEN)
        return slope, np.where(seen, misfit, np.inf), np.where(seen, size, 0.0)


_UNSEEN = Slope(np.array(0.0), np.array(np.inf), np.array(0.0))


def typical(values: Array) -> float:
    """The median size of the finite values that are not zero, or else zero."""
    sample = abs(values[np.isfinite(values) & (values != 0)])
    return float(np.median(sample[:: sample.size // 1001 + 1])) if sample.size else 0.0


def scales(point: Array, relative: bool) -> Array:
    """How far each element moves in a step of 1: its own size, or at least 1 unless `relative`."""
    sizes = np.where(np.isfinite(point), abs(point), 0.0).astype(float)
    sizes = np.where(sizes > 0, sizes, typical(point) or 1.0) if relative else np.maximum(sizes, 1)
    return np.asarray(np.ldexp(0.5, np.frexp(sizes)[1]))


def random_factors(rng: np.random.Generator, size: int) -> Array:
    """Numbers of either sign between a half and one, so that no element is overlooked."""
    draws = rng.integers(-(2 ** (BITS - 1)), 2 ** (BITS - 1), size)
    return np.asarray(draws / 2**BITS + np.where(draws < 0, -0.5, 0.5))
