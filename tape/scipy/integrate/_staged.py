"""An initial value problem in a trace or under `vmap`: a native loop, or else SciPy as an op."""

import dataclasses
import itertools

import scipy.optimize

from tape.core.errors import TraceError
from tape.core.spec import TensorSpec
from tape.core.tensor import Tensor, Tensors
from tape.ops.basic.casts import asarray
from tape.scipy._solving.closures import Pure, give_up, staged
from tape.scipy._solving.deferred import Differentiable
from tape.scipy.integrate import _eager, _explicit
from tape.scipy.integrate._eager import Problem, Result
from tape.scipy.integrate._paths import Slope

_REACHED_END = "The solver successfully reached the end of the integration interval."


def solve(problem: Problem) -> Result:
    name, start, y0, times = problem.name, problem.start, problem.y0, problem.times
    if times is None or problem.dense_output:
        reason = f"the size of the result of {name} depends on the steps that it takes"
        give_up(reason, "Pass t_eval, and no dense_output.")
    functions = [problem.f, *[event.function for event in problem.events or ()]]
    closures = [staged(name, lambda t, y, f=f: [f(t, y)], start, y0) for f in functions]
    result = scipy.optimize.OptimizeResult(t=times, sol=None, t_events=None, y_events=None)
    result.update(status=0, message=_REACHED_END, success=True)
    is_native = problem.method_name in _explicit.METHODS and problem.events is None
    if is_native and y0.size and times.size and {*problem.options} <= {*_explicit.Control._fields}:
        method, control = (
            _explicit.method_named(problem.method_name),
            _explicit.Control(**problem.options),
        )
        result.y = _explicit.integrate(
            method, _slope(*closures[0]), start, problem.end, y0, times, control
        )
    elif problem.events is None:
        (result.y,) = _as_op(problem, closures, [TensorSpec((y0.size, times.size), y0.dtype)])
    else:
        result.y, result.t, result.status, *events = _as_op(problem, closures, None)
        result.t_events, result.y_events = events[::2], events[1::2]
        result.message = "under tape.function and vmap there is no message"
    return result


def _slope(pure: Pure, captured: Tensors) -> Slope:
    return lambda t, y: pure(asarray(t), y, *captured)[0]


def _as_op(
    problem: Problem, closures: list[tuple[Pure, list[Tensor]]], specs: list[TensorSpec] | None
) -> Tensors:
    """The op holds nothing of this call but the graphs. Its Jacobian is the exact one."""
    name, method, graphs = problem.name, problem.method, [(f, len(x)) for f, x in closures]
    events = [dataclasses.replace(event, function=min) for event in problem.events or ()]
    options = {key: x for key, x in problem.options.items() if key != "jac"}
    settings = {key: x for key, x in options.items() if isinstance(x, Tensor)}
    keys = [*settings]

    def solve_later(
        start: Tensor, end: Tensor, y0: Tensor, times: Tensor, *rest: Tensor
    ) -> Tensors:
        given = iter(rest)
        f, *others = [_slope(pure, [*itertools.islice(given, count)]) for pure, count in graphs]
        known = options | {key: x.numpy()[()] for key, x in zip(keys, given)}
        sought = [dataclasses.replace(event, function=g) for event, g in zip(events, others)]
        result = _eager.solve(
            Problem(name, f, start, end, y0, times, sought or None, method, known)
        )
        if not result.success:
            raise TraceError(f"{name} failed: {result.message}", _explicit.FAILURE_ADVICE)
        if specs:
            return [result.y]
        pairs = zip(result.t_events or (), result.y_events or ())
        return [result.y, result.t, asarray(result.status), *itertools.chain(*pairs)]

    assert problem.times is not None
    inputs = problem.start, problem.end, problem.y0, problem.times
    captured = itertools.chain(*[tensors for _, tensors in closures])
    return Differentiable(name, solve_later, specs)(*inputs, *captured, *settings.values())
