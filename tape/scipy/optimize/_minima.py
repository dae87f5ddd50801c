"""Minima, which are the roots of the conditions of Karush, Kuhn and Tucker."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.optimize

from tape.autodiff.forward import hvp
from tape.autodiff.jacobians import hessian, jacobian
from tape.autodiff.reverse import grad, value_and_grad
from tape.core.errors import ArgumentError, ShapeError
from tape.core.tensor import Tensor, TensorLike
from tape.kernels.runtime.layout import Array
from tape.ops.basic.casts import stop_gradient
from tape.ops.basic.elementwise import atan, log1p, maximum, sqrt, where
from tape.ops.basic.shapes import broadcast_to, concat, reshape
from tape.ops.interop.originals import Unsupported, or_original
from tape.ops.linalg.solvers import pinv
from tape.ops.sparse.arrays import as_sparse
from tape.scipy._solving.closures import has_values, is_watched, may_vary
from tape.scipy._solving.host import if_it_works, inexact, on_arrays, with_args
from tape.scipy._solving.implicit import at_root
from tape.scipy.optimize._running import (
    COUNTS,
    Function,
    Result,
    as_tuple,
    completed,
    derivative,
    first_of_pair,
    run,
    usable,
)

_Callable = Callable[..., Any]

_WITHOUT_GRADIENT = "nelder-mead", "powell", "cobyla", "cobyqa"
_WITH_HESSIAN = "dogleg", "trust-exact"
_WITH_HESSIAN_PRODUCT = "newton-cg", "trust-ncg", "trust-krylov"
_NEAR_BOUND = 1e-3  # for its size, how far from a bound an interior method may stop

# For each loss of `least_squares`, the cost of a squared residual.
_LOSSES: dict[str, Function] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * (sqrt(1 + z) - 1),
    "huber": lambda z: where(z <= 1, z, 2 * sqrt(maximum(z, 1)) - 1),
    "cauchy": log1p,
    "arctan": atan,
}


class _Range(NamedTuple):
    lower: Tensor
    upper: Tensor

    def condition(self, value: Tensor, multiplier: Tensor) -> Tensor:
        """Zero if the multiplier is, or else if it presses the value against a bound."""
        is_low, is_high = value - multiplier <= self.lower, value - multiplier >= self.upper
        return where(is_low, value - self.lower, where(is_high, value - self.upper, multiplier))

    def is_reached_by(self, value: Tensor) -> Tensor:
        margin = _NEAR_BOUND * (1 + abs(value))
        return (value - margin <= self.lower) | (value + margin >= self.upper)


def _range(lower: object, upper: object, size: int) -> _Range:
    return _Range(broadcast_to(inexact(lower), size), broadcast_to(inexact(upper), size))


class _Constraint(NamedTuple):
    function: Function
    lower: object
    upper: object
    given: Any

    @staticmethod
    def of(given: Any) -> "_Constraint":
        if isinstance(given, scipy.optimize.LinearConstraint):
            return _Constraint(as_sparse(given.A).tocsr().__matmul__, given.lb, given.ub, given)
        if isinstance(given, scipy.optimize.NonlinearConstraint):
            bound, lower, upper = with_args(given.fun, ()), given.lb, given.ub
        elif isinstance(given, Mapping) and str(given.get("type")).lower() in ("eq", "ineq"):
            bound, lower = with_args(given["fun"], given.get("args", ())), 0.0
            upper = 0.0 if given["type"].lower() == "eq" else math.inf
        else:
            raise ArgumentError(f"minimize cannot take the constraint {given!r}")
        return _Constraint(lambda x: reshape(bound(x), -1), lower, upper, given)

    def for_scipy(self, f: Function, x0: Array) -> Any:
        if isinstance(self.given, scipy.optimize.LinearConstraint):
            return self.given
        slopes = if_it_works(on_arrays(jacobian(f)), x0)
        if isinstance(self.given, Mapping):
            return {"type": self.given["type"], "fun": on_arrays(f), "jac": slopes}
        result = copy.copy(self.given)
        result.fun, result.jac = on_arrays(f), slopes or "2-point"
        result.lb, result.ub = (np.asarray(x) for x in (self.lower, self.upper))
        result.hess = scipy.optimize.BFGS() if callable(result.hess) else result.hess
        return result


def _at_minimum(
    name: str, cost: Function, result: Result, box: _Range | None, constraints: list[_Constraint]
) -> Tensor:
    """The solution, as a function of all that the cost, the bounds and the constraints hold."""
    x: Tensor = result.x
    if not is_watched():
        return x
    values = [each.function(x) for each in constraints]
    ranges = [_range(each.lower, each.upper, c.size) for each, c in zip(constraints, values)]
    if not may_vary(cost(x), *values, *(box or ()), *[end for each in ranges for end in each]):
        return x

    def within_box(x: Tensor, slope: Tensor) -> Tensor:
        return box.condition(x, slope) if box else slope

    if not constraints:
        return at_root(name, lambda x: within_box(x, grad(cost)(x)), x, result.success)

    def limited(x: Tensor) -> Tensor:
        return concat([each.function(x) for each in constraints])

    def conditions(unknowns: Tensor) -> Tensor:
        at, multipliers = unknowns[: x.size], unknowns[x.size :]
        slope = grad(lambda x: cost(x) - (multipliers * limited(x)).sum())(at)
        return concat([within_box(at, slope), limits.condition(limited(at), multipliers)])

    # Few of SciPy's methods give the multipliers. They balance the slope of the cost.
    limits = _Range(*map(concat, zip(*ranges)))
    normals = jacobian(limited)(x).T * limits.is_reached_by(concat(values))
    normals = normals * ~box.is_reached_by(x)[:, None] if box else normals
    multipliers = stop_gradient(pinv(normals) @ grad(cost)(x))
    return at_root(name, conditions, concat([x, multipliers]), result.success)[: x.size]


def _start(x0: TensorLike) -> Tensor:
    x = inexact(x0)
    if x.ndim > 1:
        raise ShapeError(f"x0 must have at most one axis, not the shape {x.shape}")
    return reshape(x, -1)


def _box(bounds: Any, size: int) -> _Range:
    if isinstance(bounds, scipy.optimize.Bounds):
        return _range(bounds.lb, bounds.ub, size)
    if isinstance(bounds, Tensor | np.ndarray) and bounds.dtype.kind != "O":
        return _range(bounds[:, 0], bounds[:, 1], size)
    lower = [-math.inf if low is None else low for low, _ in bounds]
    return _range(lower, [math.inf if high is None else high for _, high in bounds], size)


def minimize(
    fun: _Callable,
    x0: TensorLike,
    args: object = (),
    method: str | _Callable | None = None,
    jac: _Callable | str | bool | None = None,
    hess: object = None,
    hessp: _Callable | None = None,
    bounds: object = None,
    constraints: Any = (),
    tol: float | None = None,
    callback: _Callable | None = None,
    options: Mapping[str, Any] | None = None,
) -> Result:
    """A minimum of a scalar function. The method is given the exact derivatives that it uses."""
    pair = fun if jac is True and has_values() else None
    fun = first_of_pair(fun) if jac is True else fun
    args, start, kind = as_tuple(args), _start(x0), str(method).lower()
    bound, (jac, hess, hessp) = with_args(fun, args), map(usable, (jac, hess, hessp))  # type: ignore[assignment]
    box = None if bounds is None else _box(bounds, start.size)
    listed = (
        constraints if isinstance(constraints, Sequence) else [constraints] if constraints else []
    )
    limits = [*map(_Constraint.of, listed)]

    def cost(x: Tensor) -> Tensor:
        return reshape(bound(x), ())

    def solve(functions: Sequence[Function], x0: Array, *ends: Array) -> Result:
        (f, *others), settings = functions, dict[str, Any]()
        objective = on_arrays(f)
        if pair:
            objective, settings["jac"] = on_arrays(lambda x: pair(x, *args)), True
        elif callable(jac):
            settings["jac"] = derivative(jac, f, args)
        elif kind not in _WITHOUT_GRADIENT and (
            both := if_it_works(on_arrays(value_and_grad(f)), x0)
        ):
            objective, settings["jac"] = both, True
        if hess is not None and not callable(hess):
            settings["hess"] = hess
        elif hess or kind in _WITH_HESSIAN:
            settings["hess"] = derivative(hess, hessian(f), args, x0)
        elif hessp or kind in _WITH_HESSIAN_PRODUCT:
            settings["hessp"] = derivative(hessp, lambda x, v: hvp(f, [x], [v]), args, x0, x0)
        if ends:
            settings["bounds"] = scipy.optimize.Bounds(
                *ends, getattr(bounds, "keep_feasible", False)
            )
        settings["constraints"] = [each.for_scipy(c, x0) for each, c in zip(limits, others)]
        settings |= {"tol": tol, "callback": callback, "options": options}
        return scipy.optimize.minimize(objective, x0, method=method, **settings)

    functions = [cost, *[each.function for each in limits]]
    result = run("minimize", solve, functions, [start, *(box or ())], [*COUNTS, "nit"])
    x = _at_minimum("minimize", cost, result, box, limits)
    slope = "grad" if kind == "trust-constr" else "jac"
    return completed("minimize", result, x, fun=lambda: cost(x), **{slope: lambda: grad(cost)(x)})


@or_original("scipy.optimize.least_squares")
def least_squares(
    fun: _Callable,
    x0: TensorLike,
    jac: _Callable | str = "2-point",
    bounds: Any = (-math.inf, math.inf),
    method: str = "trf",
    *,
    loss: str = "linear",
    f_scale: TensorLike = 1.0,
    args: Sequence[object] = (),
    kwargs: Mapping[str, object] | None = None,
    **options: Any,
) -> Result:
    """A minimum of a sum of squares. The method is given the exact Jacobian, which is sparse if
    there is a `jac_sparsity`."""
    if loss not in _LOSSES:
        raise Unsupported(f"loss={loss!r}")
    start, scale, is_sparse = _start(x0), inexact(f_scale), options.get("jac_sparsity") is not None
    bound, given = with_args(lambda x: fun(x, *args, **kwargs or {}), ()), usable(jac)
    ends = (bounds.lb, bounds.ub) if isinstance(bounds, scipy.optimize.Bounds) else bounds
    box = _range(ends[0], ends[1], start.size)

    def f(x: Tensor) -> Tensor:
        return reshape(bound(x), -1)

    def cost(x: Tensor) -> Tensor:
        return scale**2 / 2 * _LOSSES[loss]((f(x) / scale) ** 2).sum()

    def solve(functions: Sequence[Function], x0: Array, scale: Array, *ends: Array) -> Result:
        own = (lambda x: given(x, *args, **kwargs or {})) if callable(given) else None
        slopes = derivative(own, jacobian(functions[0], sparse=is_sparse), (), x0) or given
        settings = {"loss": loss, "f_scale": scale[()], **options}
        return scipy.optimize.least_squares(
            on_arrays(*functions), x0, slopes, ends, method, **settings
        )

    result = run("least_squares", solve, [f], [start, scale, *box])
    x = _at_minimum("least_squares", cost, result, box, [])
    fields = {"cost": lambda: cost(x), "fun": lambda: f(x), "grad": lambda: grad(cost)(x)}
    if loss == "linear":  # for any other, SciPy's is scaled by the loss
        fields["jac"] = lambda: jacobian(f, sparse=is_sparse)(x)
    return completed("least_squares", result, x, **fields)
