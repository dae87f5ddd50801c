"""`solve_ivp` and `odeint`."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.integrate

from tape.autodiff.arguments import to_numpy
from tape.core.errors import ArgumentError, ShapeError
from tape.core.tensor import Tensor, TensorLike
from tape.ops.basic.casts import asarray, astype, stop_gradient
from tape.ops.basic.creation import full
from tape.ops.basic.elementwise import where
from tape.ops.basic.shapes import broadcast_to, concat, reshape
from tape.ops.indexing.checks import require
from tape.ops.interop.originals import Unsupported, or_original
from tape.scipy._solving.closures import has_values, is_tracked
from tape.scipy._solving.host import inexact, with_args
from tape.scipy.integrate import _eager, _staged
from tape.scipy.integrate._eager import Event, LimitedLSODA, Problem, Result
from tape.scipy.integrate._jumps import warn_of_moving_jumps
from tape.scipy.integrate._paths import Slope

_Callable = Callable[..., Any]

_TOLERANCE = 1.49012e-8  # of odeint
_MORE_STEPS = 2  # times `mxstep`, so that what SciPy's own steps just manage does not fail here


def _solve(problem: Problem) -> Result:
    if problem.y0.ndim != 1:
        raise ShapeError(f"y0 must have one axis, not the shape {problem.y0.shape}")
    result = (_eager.solve if has_values() else _staged.solve)(problem)
    warn_of_moving_jumps(problem.name, problem.f, problem.start, problem.y0, is_tracked(result.y))
    return result


def _slope(f: _Callable, args: Sequence[object], y0: Tensor) -> Slope:
    """The function, with a result that is like the state."""
    bound, shape, dtype = with_args(f, args), y0.shape, y0.dtype

    def slope(t: Tensor, y: Tensor) -> Tensor:
        result = astype(bound(t, y.copy()), dtype, copy=False)
        if result.shape == shape:
            return result
        if result.size not in (1, len(y)):
            raise ShapeError(f"the function gave {result.shape} for a state of shape {shape}")
        return broadcast_to(reshape(result, -1), shape)

    return slope


def _event(given: _Callable, args: Sequence[object]) -> Event:
    bound, terminal = with_args(given, args), getattr(given, "terminal", None)
    return Event(lambda t, y: reshape(bound(t, y), ()), terminal, getattr(given, "direction", 0))


def _setting(value: object, args: Sequence[object]) -> object:
    """An option, such as a tolerance or a Jacobian, on which the true solution does not depend."""
    if callable(value):
        return lambda t, y: to_numpy(value(t, asarray(y), *args))
    if isinstance(value, Tensor):
        return value._read().copy()[()] if has_values() else stop_gradient(value)
    return value


def solve_ivp(
    fun: _Callable,
    t_span: Any,
    y0: TensorLike,
    method: Any = "RK45",
    t_eval: TensorLike | None = None,
    dense_output: bool = False,
    events: _Callable | Sequence[_Callable] | None = None,
    vectorized: bool = False,
    args: Sequence[object] | None = None,
    **options: object,
) -> Result:
    """Solves dy/dt = fun(t, y, *args) over `t_span`, from the state `y0`."""
    if args is not None and not hasattr(args, "__iter__"):
        raise ArgumentError("args must be a tuple", f"Write args=({args},).")
    args = () if args is None else (*args,)
    (start, end), state = (reshape(asarray(t, float), ()) for t in t_span), inexact(y0)
    times = None if t_eval is None else asarray(t_eval, float)
    if times is not None:
        if times.ndim != 1:
            raise ShapeError(f"t_eval must have one axis, not the shape {times.shape}")
        sign = where(end < start, -1.0, 1.0)
        inside = (sign * (times - start) >= 0) & (sign * (end - times) >= 0)
        require(inside, "values in t_eval are not within t_span")
        rises = sign * (times[1:] - times[:-1]) > 0
        require(rises, "values in t_eval are not properly sorted")
    f = _slope((lambda t, y, *rest: fun(t, y[:, None], *rest)) if vectorized else fun, args, state)
    listed = [events] if callable(events) else events
    sought = None if listed is None else [_event(event, args) for event in listed]
    options = {key: _setting(value, args) for key, value in options.items()}
    return _solve(
        Problem("solve_ivp", f, start, end, state, times, sought, method, options, dense_output)
    )


@or_original("scipy.integrate.odeint")
def odeint(
    func: _Callable,
    y0: TensorLike,
    t: TensorLike,
    args: Sequence[object] = (),
    Dfun: _Callable | None = None,
    col_deriv: bool = False,
    full_output: bool = False,
    ml: int | None = None,
    mu: int | None = None,
    rtol: TensorLike | None = None,
    atol: TensorLike | None = None,
    *,
    h0: float = 0.0,
    hmax: float = 0.0,
    hmin: float = 0.0,
    mxstep: int = 0,
    tfirst: bool = False,
) -> Tensor:
    """The state at each time, by LSODA, where dy/dt = func(y, t, *args) and y0 is that at t[0].

    The exact Jacobian takes the place of `Dfun`. If it fails it warns, and gives NaN from there.
    """
    if full_output:
        raise Unsupported("full_output")
    state, times = inexact(y0), asarray(t, float)
    state = state if state.ndim else state[None]
    if times.ndim != 1 or not times.size or state.dtype.kind == "c":
        raise ArgumentError("odeint needs a vector of times, and a real state")
    gaps = times[1:] - times[:-1]
    problem = "the values in t must rise or fall throughout, though they may repeat"
    require((gaps >= 0).all() | (gaps <= 0).all(), problem)
    f = _slope(func if tfirst else lambda t, y, *rest: func(y, t, *rest), args, state)
    options: dict[str, object] = {"lband": ml, "uband": mu, "first_step": abs(h0) or None}
    options |= {"min_step": hmin, "max_step": hmax or math.inf, "times": times}
    options["most_steps"] = _MORE_STEPS * (mxstep or 500)
    options |= {k: _TOLERANCE if x is None else x for k, x in [("rtol", rtol), ("atol", atol)]}
    options = {key: _setting(value, ()) for key, value in options.items()}
    ends = times[0], times[-1]
    result = _solve(Problem("odeint", f, *ends, state, times, None, LimitedLSODA, options))
    if result.success:
        return result.y.T  # type: ignore[no-any-return]
    warnings.warn(result.message, scipy.integrate.ODEintWarning, stacklevel=3)
    missing = full((len(times) - len(result.t), len(state)), np.nan)
    return concat([result.y.T, missing + result.y.sum()])  # so that these too refuse a gradient
