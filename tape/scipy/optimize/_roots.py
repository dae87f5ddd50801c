"""Roots and fixed points."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import scipy.optimize
from scipy.optimize import OptimizeResult

from tape.autodiff.forward import jvp
from tape.autodiff.jacobians import jacobian
from tape.autodiff.reverse import grad
from tape.core.tensor import Tensor, TensorLike
from tape.kernels.runtime.layout import Array
from tape.ops.basic.creation import ones_like
from tape.ops.basic.shapes import reshape
from tape.ops.interop.originals import Unsupported, or_original
from tape.scipy._solving.closures import has_values, is_watched, may_vary
from tape.scipy._solving.host import inexact, on_arrays, with_args
from tape.scipy._solving.implicit import at_root
from tape.scipy.optimize._running import (
    Function,
    Result,
    as_tuple,
    completed,
    derivative,
    first_of_pair,
    run,
    second_of_pair,
    usable,
)

_SCALAR_COUNTS = "iterations", "function_calls"
_Callable = Callable[..., Any]


def _scalar_result(x: float, details: Result) -> Result:
    details.x, details.success = x, details.converged
    return details


def _scalar_root(name: str, f: Function, result: Result, full_output: bool) -> Any:
    result.converged = result.pop("success")
    result.root = at_root(name, f, result.pop("x"), result.converged)
    return (result.root, result) if full_output else result.root


def brentq(
    f: _Callable,
    a: TensorLike,
    b: TensorLike,
    args: object = (),
    xtol: float = 2e-12,
    rtol: float = 4 * np.finfo(float).eps,
    maxiter: int = 100,
    full_output: bool = False,
    disp: bool = True,
) -> Any:
    """A root between `a` and `b`, at which the function has opposite signs."""
    bound = with_args(f, as_tuple(args))

    def solve(functions: Sequence[Function], a: Array, b: Array) -> Result:
        on_floats = on_arrays(lambda x: functions[0](x).item())
        settings = xtol, rtol, maxiter, True, disp
        return _scalar_result(*scipy.optimize.brentq(on_floats, a[()], b[()], (), *settings))

    ends = [reshape(inexact(x), ()) for x in (a, b)]
    return _scalar_root(
        "brentq", bound, run("brentq", solve, [bound], ends, _SCALAR_COUNTS), full_output
    )


@or_original("scipy.optimize.newton")
def newton(
    func: _Callable,
    x0: TensorLike,
    fprime: _Callable | None = None,
    args: Sequence[object] = (),
    tol: float = 1.48e-8,
    maxiter: int = 50,
    fprime2: _Callable | None = None,
    x1: TensorLike | None = None,
    rtol: float = 0.0,
    full_output: bool = False,
    disp: bool = True,
) -> Any:
    """A root near `x0`, or near each of its elements: by secants, or with `fprime` by tangents."""
    bound, start = with_args(func, args), inexact(x0)
    given, second = usable(fprime), usable(fprime2)
    if start.size > 1 and full_output:
        raise Unsupported("full_output for an array")

    def solve(functions: Sequence[Function], x0: Array, x1: Array | None = None) -> Result:
        (f,), options = functions, {"tol": tol, "maxiter": maxiter, "rtol": rtol, "disp": disp}
        slope = fprime and derivative(given, lambda x: jvp(f, [x], [ones_like(x)])[1], args, x0)
        bend = on_arrays(with_args(second, args)) if callable(second) else None
        found = scipy.optimize.newton(
            on_arrays(f), x0, slope, fprime2=bend, x1=x1, full_output=True, **options
        )
        if x0.size == 1:
            return _scalar_result(*found)
        return OptimizeResult(x=found.root, success=found.converged.all())

    starts = [start] if x1 is None else [start, inexact(x1)]
    result = run("newton", solve, [bound], starts, _SCALAR_COUNTS)
    return _scalar_root("newton", bound, result, full_output)


def fixed_point(
    func: _Callable,
    x0: TensorLike,
    args: Sequence[object] = (),
    xtol: float = 1e-8,
    maxiter: int = 500,
    method: str = "del2",
) -> Tensor:
    """An x for which func(x) == x."""
    bound = with_args(func, args)

    def solve(functions: Sequence[Function], x0: Array) -> Result:
        x = scipy.optimize.fixed_point(on_arrays(*functions), x0, (), xtol, maxiter, method)
        return OptimizeResult(x=x, success=True)

    result = run("fixed_point", solve, [bound], [inexact(x0)], ())
    return at_root("fixed_point", lambda x: bound(x) - x, result.x, result.success)


def root(
    fun: _Callable,
    x0: TensorLike,
    args: object = (),
    method: str = "hybr",
    jac: _Callable | bool | None = None,
    tol: float | None = None,
    callback: _Callable | None = None,
    options: Mapping[str, Any] | None = None,
) -> Result:
    """A root of a function of several unknowns. "hybr" and "lm" are given the exact Jacobian."""
    return _root(
        "root", fun, x0, as_tuple(args), method.lower(), jac, options, tol=tol, callback=callback
    )


def _root(
    name: str,
    fun: _Callable,
    x0: TensorLike,
    args: Sequence[object],
    method: str,
    jac: _Callable | bool | None,
    options: Mapping[str, Any] | None,
    **settings: object,
) -> Result:
    if jac is True:
        fun, jac = first_of_pair(fun), second_of_pair(fun)
    bound, given, is_minpack = with_args(fun, args), usable(jac), method in ("hybr", "lm")
    options = {k: x for k, x in (options or {}).items() if k != "col_deriv" or callable(given)}

    def f(x: Tensor) -> Tensor:
        return reshape(bound(x), -1) if is_minpack else bound(x)

    def solve(functions: Sequence[Function], x0: Array) -> Result:
        (f,) = functions
        slopes = derivative(given, jacobian(f), args, x0) if is_minpack else None
        return scipy.optimize.root(
            on_arrays(f), x0, (), method, slopes, options=options, **settings
        )

    result = run(name, solve, [f], [reshape(inexact(x0), -1) if is_minpack else inexact(x0)])
    x = result.x
    # With more equations than unknowns, "lm" finds the least squares.
    if is_watched() and may_vary(values := f(x)):
        residual = f if values.size == x.size else grad(lambda x: (f(x) ** 2).sum())
        x = at_root(name, residual, x, result.success)
    return completed(name, result, x, fun=lambda: f(x))


def fsolve(
    func: _Callable,
    x0: TensorLike,
    args: object = (),
    fprime: _Callable | None = None,
    full_output: bool = False,
    col_deriv: bool = False,
    xtol: float = 1.49012e-8,
    maxfev: int = 0,
    band: tuple[int, int] | None = None,
    epsfcn: float | None = None,
    factor: float = 100,
    diag: Sequence[float] | None = None,
) -> Any:
    """A root of a function of several unknowns, as `root` finds it by default."""
    options = {"col_deriv": col_deriv, "xtol": xtol, "maxfev": maxfev, "band": band}
    options |= {"eps": epsfcn, "factor": factor, "diag": diag}  # type: ignore[dict-item]
    result = _root("fsolve", func, x0, as_tuple(args), "hybr", fprime, options)
    if full_output:
        details = {
            key: result[key] for key in ("nfev", "njev", "fjac", "r", "qtf") if key in result
        }
        return result.x, {**details, "fvec": result.fun}, result.status, result.message
    if has_values() and not result.success:
        warnings.warn(result.message, RuntimeWarning, stacklevel=2)
    return result.x
