"""An initial value problem whose values are known: SciPy solves it, and its steps are then gone
over again in ops, if anything may ask for a derivative."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import scipy.integrate

from tape.autodiff.jacobians import jacobian
from tape.core.scope import ROOT, entered
from tape.core.tensor import Tensor
from tape.kernels.runtime.layout import Array
from tape.ops.basic.casts import asarray, stop_gradient
from tape.ops.basic.shapes import stack
from tape.scipy._solving.closures import is_tracked, is_watched
from tape.scipy._solving.host import if_it_works
from tape.scipy._solving.implicit import SPARSE_FROM, at_root, provided
from tape.scipy.integrate import _explicit
from tape.scipy.integrate._collocation import collocate
from tape.scipy.integrate._paths import Path, Slope, unless_at_rest

Result: TypeAlias = Any  # with the fields of SciPy's


@dataclasses.dataclass(frozen=True)
class Event:
    """A function of the time and the state, whose zeros are sought."""

    function: Slope
    terminal: object
    direction: float

    def __call__(self, t: float, y: Array) -> float:
        return float(self.function(t, asarray(y)))


@dataclasses.dataclass(frozen=True)
class Problem:
    name: str
    f: Slope
    start: Tensor
    end: Tensor
    y0: Tensor
    times: Tensor | None  # in order, though they may repeat
    events: Sequence[Event] | None
    method: Any
    options: Mapping[str, Any]
    dense_output: bool = False

    @property
    def method_name(self) -> str:
        """Empty for a class of the user's own."""
        if self.method is LimitedLSODA:
            return "LSODA"
        name = str(getattr(self.method, "__name__", self.method))
        return name if self.method in (name, getattr(scipy.integrate, name, None)) else ""


class LimitedLSODA(scipy.integrate.LSODA):  # type: ignore[misc]
    """It fails, as `odeint` does, after too many steps between two of the times."""

    def __init__(self, *args: Any, times: Array, most_steps: int, **options: Any) -> None:
        super().__init__(*args, **options)
        self._times, self._most_steps = self.direction * times, most_steps
        self._passed = self._steps = 0

    def _step_impl(self) -> Any:
        passed = int(np.searchsorted(self._times, self.direction * self.t, "right"))
        self._steps, self._passed = self._steps + 1 if passed == self._passed else 0, passed
        if self._steps > self._most_steps:
            return False, "Excess work done on this call. Pass a larger mxstep if that is expected."
        return super()._step_impl()


def solve(problem: Problem) -> Result:
    result = _by_scipy(problem, dense_output=problem.dense_output or is_watched())
    if result.sol is None or not result.sol.interpolants:  # which it lacks if the first step fails
        return _as_constants(problem, result)
    shift = problem.start - stop_gradient(problem.start)
    path = _path(problem, result, shift)
    times = asarray(result.t) + shift if problem.times is None else problem.times[: len(result.t)]
    last = problem.end
    if problem.events is not None:
        found = [
            _event_times(problem, *pair, path) for pair in zip(problem.events, result.t_events)
        ]
        if result.status == 1:
            pairs = zip(found, result.t_events)
            last = next(
                t[-1] for t, known in pairs if len(known) and known[-1] == result.sol.ts[-1]
            )
        result.t_events = found
        result.y_events = [path(t).T if len(t) else t for t in found]
    if problem.times is None and result.success:
        times[-1] = last
    states = path(times)
    result.t, result.y = times, states - stop_gradient(states) + np.reshape(result.y, states.shape)
    result.sol = path if problem.dense_output else None
    return result


def _by_scipy(problem: Problem, dense_output: bool) -> Result:
    span, y0 = (problem.start._read()[()], problem.end._read()[()]), problem.y0._read().copy()
    times = None if problem.times is None else problem.times._read()
    is_new = None if times is None else np.diff(times, prepend=np.nan) != 0
    with entered(ROOT):
        result = scipy.integrate.solve_ivp(
            lambda t, y: problem.f(t, asarray(y)).numpy(),
            span,
            y0,
            problem.method,
            None if times is None else times[is_new],
            dense_output,
            problem.events,
            **_with_jacobian(problem, float(span[0]), y0),
        )
    if times is not None and span[0] == span[1]:  # for which SciPy gives no states
        result.t, result.y = times, y0[:, None].repeat(len(times), 1)
    elif times is not None and is_new is not None:
        picks = is_new.cumsum() - 1
        picks = picks[picks < len(result.t)]
        result.t, result.y = times[: len(picks)], np.reshape(result.y, (len(y0), -1))[:, picks]
    return result


def _with_jacobian(problem: Problem, t0: float, y0: Array) -> Mapping[str, Any]:
    options, name = problem.options, problem.method_name
    is_said = any(options.get(key) is not None for key in ("jac", "jac_sparsity", "lband", "uband"))
    if is_said or name not in ("Radau", "BDF", "LSODA") or y0.dtype.kind == "c":
        return options
    is_large = len(y0) >= SPARSE_FROM and name != "LSODA"

    def exact(t: float, y: Array) -> Any:
        return jacobian(lambda y: problem.f(t, y), sparse=is_large)(y)

    if is_large and if_it_works(exact, t0, y0) and exact(t0, y0).nnz > len(y0) ** 2 // 4:
        is_large = False
    return {**options, "jac": if_it_works(exact, t0, y0)}


def _as_constants(problem: Problem, result: Result) -> Result:
    result.t, result.y = asarray(result.t), asarray(result.y)
    if is_watched():
        sources = problem.y0 + problem.f(problem.start, problem.y0)
        result.y = _unless_failed(problem, result, result.y + 0 * sources[:, None])
    if problem.events is not None:
        result.t_events, result.y_events = (
            [*map(asarray, x)] for x in (result.t_events, result.y_events)
        )
    return result


def _unless_failed(problem: Problem, result: Result, x: Tensor) -> Tensor:
    return provided(
        result.success, x, f"{problem.name} failed, so there is no gradient", result.message
    )


def _path(problem: Problem, result: Result, shift: Tensor) -> Path:
    steps, name = result.sol.interpolants, problem.method_name
    mesh = np.array([steps[0].t_old, *[step.t for step in steps]])
    # The function may do with a time what it likes, if that has no derivative.
    moved = shift if is_tracked(shift) else 0.0
    if mesh[0] == mesh[-1]:
        coefficients = stack([problem.y0, problem.f(problem.start, problem.y0)])[None]
    elif name in _explicit.METHODS:
        coefficients = _explicit.replay(
            _explicit.method_named(name), problem.f, mesh, moved, problem.y0
        )
    else:
        stages = 3 if name in ("Radau", "BDF") else 5  # LSODA takes long steps, of high order
        coefficients = collocate(
            problem.name, problem.f, mesh, moved, problem.y0, result.sol, stages
        )
    is_limited = mesh[0] == mesh[-1] or np.isfinite(problem.options.get("max_step", np.inf))
    states = asarray(result.sol(mesh).T)
    coefficients = unless_at_rest(coefficients, states, problem.y0, bool(is_limited))
    return Path(mesh, shift, _unless_failed(problem, result, coefficients))


def _event_times(
    problem: Problem, event: Event, times: Array, path: Callable[[Tensor], Tensor]
) -> Tensor:
    name = f"an event of {problem.name}"
    found = [at_root(name, lambda t: event.function(t, path(t)), asarray(t)) for t in times]
    return stack(found) if found else asarray(times)
