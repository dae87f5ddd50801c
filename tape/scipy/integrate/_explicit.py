"""SciPy's explicit Runge-Kutta methods, in ops. Derivatives take the steps' lengths as given."""

import functools
import math
from typing import NamedTuple

import numpy as np
import scipy.integrate
from numpy.polynomial import Polynomial

from tape.core.errors import TraceError
from tape.core.tensor import Tensor, TensorLike, from_array
from tape.jit.control import while_loop
from tape.kernels.runtime.layout import Array
from tape.ops.basic.casts import asarray, stop_gradient
from tape.ops.basic.creation import zeros
from tape.ops.basic.elementwise import (
    clip,
    isfinite,
    maximum,
    minimum,
    sqrt,
    squared_magnitude,
    where,
)
from tape.ops.basic.shapes import concat, stack
from tape.ops.indexing.checks import require
from tape.scipy.integrate._paths import Slope, horner, unless_at_rest

METHODS = "RK23", "RK45", "DOP853"
FAILURE_ADVICE = "Call it outside tape.function and vmap for the part that it could solve."

_SAFETY, _LEAST_FACTOR, _MOST_FACTOR = 0.9, 0.2, 10.0  # of the change in a step's length


class Step(NamedTuple):
    y: Tensor  # at its end
    slope: Tensor  # there
    errors: Tensor  # one estimate or two, for a step of unit length
    coefficients: Tensor  # of its polynomial


class Method:
    """Each quantity of a step is a sum of the stages' slopes, with one row of `weights`. All the
    sums grow together, so every stage runs the same few kernels."""

    def __init__(self, name: str) -> None:
        method = getattr(scipy.integrate, name)
        stages, times = [*method.A[1:], method.B], [*method.C[1:], 1.0]
        self.last, self.exponent = len(stages) - 1, -1 / (method.error_estimator_order + 1)
        if name == "DOP853":
            stages, times = [*stages, *method.A_EXTRA], [*times, *method.C_EXTRA]
            errors, powers = [method.E5, method.E3], _dop853_powers(method.B, method.D)
        else:
            errors, powers = [method.E], method.P.T
        rows = [np.pad(row, (0, len(stages) + 1 - len(row))) for row in (*stages, *errors, *powers)]
        self.times, self.weights = [*map(float, times)], np.transpose(rows)[:, :, None].copy()
        self.errors = slice(len(stages), len(stages) + len(errors))

    def step(
        self, f: Slope, t: Tensor | float, y: Tensor, slope: Tensor, h: Tensor | float
    ) -> Step:
        weights = [*map(from_array, self.weights)]
        sums, ends = weights[0] * slope, []
        for stage, time in enumerate(self.times):
            state = y + h * sums[stage]
            ends.append((state, f(t + time * h, state)))
            sums = sums + weights[stage + 1] * ends[-1][1]
        return Step(
            *ends[self.last], sums[self.errors], concat([y[None], h * sums[self.errors.stop :]])
        )


def _dop853_powers(b: Array, d: Array) -> Array:
    """Its interpolant is a sum of x, x (1 - x), x^2 (1 - x), x^2 (1 - x)^2 and so on."""
    first, last, whole = *np.eye(d.shape[1])[[0, len(b)]], np.pad(b, (0, d.shape[1] - len(b)))
    terms, x = [whole, first - whole, 2 * whole - first - last, *d], Polynomial([0, 1])
    basis = [(x ** (i // 2 + 1) * (1 - x) ** ((i + 1) // 2)).coef for i in range(len(terms))]
    return np.asarray(
        np.transpose([np.pad(p[1:], (0, len(terms) + 1 - len(p))) for p in basis]) @ terms
    )


method_named = functools.cache(Method)


def replay(method: Method, f: Slope, mesh: Array, shift: Tensor | float, y: Tensor) -> Tensor:
    """Takes again the steps that SciPy took, and gives their coefficients for a `Path`."""
    slope, coefficients = f(shift + float(mesh[0]), y), []
    for t, h in zip(mesh.tolist(), np.diff(mesh).tolist()):
        y, slope, _, polynomial = method.step(f, shift + t, y, slope, h)
        coefficients.append(polynomial)
    return stack(coefficients)


class Control(NamedTuple):
    """The options by which the lengths of steps are chosen, which is done as SciPy does it."""

    rtol: TensorLike = 1e-3
    atol: TensorLike = 1e-6
    max_step: TensorLike = math.inf
    first_step: TensorLike | None = None

    def scale(self, size: Tensor) -> Tensor:
        return self.atol + size * maximum(self.rtol, 100 * np.finfo(float).eps)

    def first(
        self, method: Method, f: Slope, t: Tensor, y: Tensor, slope: Tensor, span: Tensor
    ) -> Tensor:
        if self.first_step is not None:
            return asarray(self.first_step, float)
        scale = self.scale(abs(y))
        size, speed = (sqrt(_mean_square(x / scale)) for x in (y, slope))
        trial = minimum(where((size < 1e-5) | (speed < 1e-5), 1e-6, 0.01 * size / speed), abs(span))
        h = where(span < 0, -trial, trial)
        most = maximum(speed, sqrt(_mean_square((f(t + h, y + h * slope) - slope) / scale)) / trial)
        fitting = where(
            most > 1e-15, (0.01 / most) ** -method.exponent, maximum(1e-6, trial * 1e-3)
        )
        return minimum(minimum(100 * trial, fitting), abs(span))

    def error(self, step: Step, y: Tensor, length: Tensor) -> Tensor:
        """Under 1 for a step that is good enough."""
        y, new, errors = map(stop_gradient, (y, step.y, step.errors))
        squares = _mean_square(errors / self.scale(maximum(abs(y), abs(new))))
        if len(squares) == 1:
            return length * sqrt(squares[0])
        return length * where(
            squares[0] == 0, 0.0, squares[0] / sqrt(squares[0] + 0.01 * squares[1])
        )


def _mean_square(x: Tensor) -> Tensor:
    return squared_magnitude(x).sum(-1) / x.shape[-1]


class _State(NamedTuple):
    t: Tensor
    y: Tensor
    slope: Tensor
    length: Tensor  # of the step to try
    was_rejected: Tensor
    done: Tensor  # how many of the times have their states
    states: Tensor


def integrate(
    method: Method,
    f: Slope,
    start: Tensor,
    end: Tensor,
    y0: Tensor,
    times: Tensor,
    control: Control,
) -> Tensor:
    """The states at these times, by one `while_loop`, which is native under `tape.function`.

    A turn tries a step and gives at most one state. So a step that holds several of the times is
    taken again for each, and no list of the steps need be kept.
    """
    t0, t1 = stop_gradient(start), stop_gradient(end)
    shift, sign, count = start - t0, where(t1 < t0, -1.0, 1.0), len(times)
    is_valid = (asarray(control.max_step) > 0) & (asarray(control.atol) >= 0).all()
    require(is_valid, "max_step must be positive, and atol must not be negative")
    pending = concat([times - shift, sign[None] * math.inf])
    slope = f(start, y0)
    first = stop_gradient(control.first(method, f, t0, y0, slope, t1 - t0))

    def shortest(t: Tensor) -> Tensor:
        return 10 * np.finfo(float).eps * abs(t) + np.finfo(float).tiny

    def is_finished(state: _State) -> Tensor:
        return (state.done == count) & (state.t == t1)

    def goes_on(state: _State) -> Tensor:
        return ~is_finished(state) & (state.length >= shortest(state.t))

    def turn(state: _State) -> _State:
        t, y, slope, length, was_rejected, done, states = state
        later = t + sign * minimum(length, control.max_step)
        later = where(sign * (later - t1) > 0, t1, later)
        h = later - t
        step = method.step(f, shift + t, y, slope, h)
        error = control.error(step, y, abs(h))
        is_good = error < 1
        factor = clip(
            _SAFETY * error**method.exponent, _LEAST_FACTOR, where(was_rejected, 1.0, _MOST_FACTOR)
        )
        factor = stop_gradient(where(error == error, factor, _LEAST_FACTOR))

        time = pending[done]
        is_due = is_good & (sign * (time - later) <= 0)
        passed = where(is_due & (h != 0), (time - t) / h, 0.0)
        states[done] = horner(step.coefficients, passed)  # a later turn may overwrite it
        done = done + is_due
        stays = is_good & (sign * (pending[done] - later) <= 0)
        moves = is_good & ~stays
        kept = [
            where(moves, new, old) for new, old in [(later, t), (step.y, y), (step.slope, slope)]
        ]
        length = where(stays, length, abs(h) * factor)
        length = where(moves, maximum(length, shortest(later)), length)
        return _State(*kept, length, where(stays, was_rejected, ~is_good), done, states)  # type: ignore[call-arg]

    states = zeros((count + 1, len(y0)), y0.dtype)  # the last is for the turns after the last time
    first = maximum(first, shortest(t0))
    last = while_loop(
        goes_on, turn, _State(t0, y0, slope, first, asarray(False), asarray(0), states)
    )
    problem = "solve_ivp failed: the step that it needs is less than the spacing between numbers"
    require(is_finished(last), problem, FAILURE_ADVICE, TraceError)
    states, is_limited = last.states[:count], isfinite(control.max_step) | (t0 == t1)
    return unless_at_rest(states, concat([states, last.y[None]]), y0, is_limited).T
