"""Runs one of SciPy's solvers: at once, or as an op where values are not known yet."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import scipy.optimize

from tape.autodiff.arguments import to_numpy
from tape.core.scope import ROOT, entered
from tape.core.spec import TensorSpec
from tape.core.tensor import Tensor, Tensors
from tape.ops.basic.casts import asarray, stop_gradient
from tape.scipy._solving.closures import has_values, may_vary, staged
from tape.scipy._solving.deferred import Deferred
from tape.scipy._solving.host import OnArrays, if_it_works, on_arrays
from tape.scipy._solving.implicit import provided

Result: TypeAlias = Any  # an `OptimizeResult`
Function: TypeAlias = Callable[[Tensor], Tensor]

COUNTS = "status", "nfev"


def run(
    name: str,
    solve: Callable[..., Result],
    functions: Sequence[Function],
    starts: Tensors,
    counts: Sequence[str] = COUNTS,
) -> Result:
    """The result of `solve(functions, *arrays)`, whose `x` is like the first of `starts`, and is
    a constant. As an op it has only that, `success`, and some `counts`, all tensors."""
    if has_values():
        arrays = [x._read().copy() for x in starts]
        with entered(ROOT):
            result = solve(functions, *arrays)
        for key, value in result.items():
            if isinstance(value, np.ndarray | float | complex) and key != "success":
                result[key] = asarray(value)
        return result

    like, count = starts[0], len(starts)
    graphs, captured = zip(*[staged(name, lambda x, f=f: [f(x)], like) for f in functions])

    def solve_later(*inputs: Tensor) -> Tensors:
        rest = iter(inputs[count:])
        closed = [f.closed([*itertools.islice(rest, len(x))]) for f, x in zip(graphs, captured)]
        result = solve([lambda x, f=f: f(x)[0] for f in closed], *to_numpy(inputs[:count]))
        return [asarray(x) for x in [result.x, result.success, *[result.get(k, 0) for k in counts]]]

    specs = [TensorSpec(like.shape, like.dtype), TensorSpec((), bool)]
    op = Deferred(name, solve_later, specs + [TensorSpec((), int)] * len(counts))
    outputs = op(*map(stop_gradient, itertools.chain(starts, *captured)))
    message = "under tape.function and vmap there is no message"
    return scipy.optimize.OptimizeResult(zip(["x", "success", *counts], outputs), message=message)


def completed(name: str, result: Result, x: Tensor, **fields: Callable[[], Any]) -> Result:
    """The result with its differentiable solution, and with the `fields` that follow from that.
    Its other floats are the solver's own estimates, and refuse to be differentiated."""
    varies = may_vary(x)
    for key, value in result.items():
        is_float = isinstance(value, Tensor) and value.dtype.kind in "fc"
        if varies and is_float and key not in (*fields, "x"):
            problem = f"{key} in the result of {name} has no derivative"
            result[key] = provided(False, value + 0 * x.real.sum(), problem, "Compute it from x.")
    for key, compute in fields.items():
        if (varies and key in result) or not has_values():
            result[key] = compute()
    result.x = x
    return result


def derivative(
    given: object, exact: Callable[..., object], args: Sequence[object], *at: Any
) -> OnArrays | None:
    """For SciPy: the user's derivative, or else ours, or None if the function has none."""
    if callable(given):
        return on_arrays(lambda *x: given(*x, *args))
    return if_it_works(on_arrays(exact), *at)


def usable(given: object) -> object:
    """A user's derivative is not traced. Where it would have to be, the exact one serves."""
    return given if has_values() or not callable(given) else None


def as_tuple(args: object) -> tuple[object, ...]:
    return args if isinstance(args, tuple) else (args,)


def first_of_pair(f: Callable[..., Any]) -> Callable[..., object]:
    return lambda *args: f(*args)[0]


def second_of_pair(f: Callable[..., Any]) -> Callable[..., object]:
    return lambda *args: f(*args)[1]
