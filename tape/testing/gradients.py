"""`check_gradients` and `numerical_gradient`."""

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape.core import trees
from tape.core.errors import ArgumentError, GradientError
from tape.core.tensor import Variable
from tape.kernels.runtime.layout import DType
from tape.testing.bench import Bench
from tape.testing.differences import scales
from tape.testing.errors import GradientCheckError
from tape.testing.search import Search
from tape.testing.subjects import Subject, captured_variables, is_float, of_call


@dataclasses.dataclass(frozen=True)
class Report:
    """How a check that passed was made."""

    precision: DType
    tolerance: float  # relative
    evaluations: int
    kinks: tuple[str, ...]  # the ops that are not smooth at their inputs, with their lines
    forward_mode: bool  # whether it was checked throughout; some rules serve reverse mode only


def check_gradients(
    f: Callable[..., object], *args: object, order: int = 1, seed: int = 0
) -> Report:
    """Raises `GradientCheckError` unless the derivatives of `f(*args)`, up to `order`, agree with
    finite differences, in reverse and in forward mode. The error names the op whose rule is wrong.

    It checks the floats among the arguments, which may be nested, and the variables that `f` uses.
    """
    if not isinstance(order, int) or order < 1:
        raise ArgumentError(f"order must be a whole number of at least 1, not {order!r}")
    with np.errstate(all="ignore"):
        subject = _prepare(f, args, differentiate=True)
        search = Search(np.random.default_rng(seed))
        search.check(subject, order)
    bench = subject.bench
    if bench.precision != np.float64:
        warnings.warn(
            f"part of the function runs only in {bench.precision}, so its gradients were checked "
            f"to a relative tolerance of {bench.tolerance:g}",
            stacklevel=2,
        )
    return Report(
        bench.precision, bench.tolerance, bench.evaluations, (*search.kinks,), search.forward_mode
    )


def numerical_gradient(f: Callable[..., object], *args: object) -> Any:
    """The gradient of the sum of `f(*args)` by finite differences, as NumPy arrays.

    It has the structure of the argument, or is a tuple for several, with None for what is no
    float. It takes at least four evaluations for each element.
    """
    with np.errstate(all="ignore"):
        subject = _prepare(f, args, differentiate=False)
        if any(x.dtype.kind == "c" for x in subject.outputs.tensors):
            raise ArgumentError("numerical_gradient needs a real result", "Take .real or abs.")
        gradient = np.array([_partial(subject, i) for i in range(subject.inputs.vector.size)])
    grads = (x.numpy() for x in subject.inputs.split(gradient))
    shared: dict[Variable, Any] = {}

    def of_leaf(leaf: object) -> Any:
        if not is_float(leaf):
            return None
        if not isinstance(leaf, Variable):
            return next(grads)
        return shared[leaf] if leaf in shared else shared.setdefault(leaf, next(grads))

    return trees.map_leaves(of_leaf, args[0] if len(args) == 1 else args)


def _partial(subject: Subject, place: int) -> float:
    """With steps of the element's own size, or of at least 1 if those are lost in rounding."""
    point, tolerance = subject.inputs.vector, subject.bench.tolerance / 10
    direction, estimates = np.zeros_like(point), []
    for scale in sorted({scales(point[[place]], relative)[0] for relative in (True, False)}):
        direction[place] = scale
        slope = subject.line(direction).slope(tolerance)
        estimates.append((slope.error.sum() / scale, slope.value.sum() / scale))
        if slope.error.sum() < tolerance * abs(slope.value.sum()):
            break
    error, value = min(estimates)
    return float(value) if np.isfinite(error) else np.nan


def _prepare(f: Callable[..., object], args: Sequence[object], differentiate: bool) -> Subject:
    """The call in double precision, or as it is if some kernel refuses that."""
    if not callable(f):
        raise ArgumentError(f"the first argument must be the function to check, not {f!r}")
    # It runs as it is first, so that whatever it builds on first use has its usual dtype.
    plain = of_call(Bench(promotes=False), f, args)
    captured = captured_variables(plain) if differentiate else []
    if not plain.inputs.names and not captured:
        advice = "Pass floats, and write 1.0 for 1."
        raise ArgumentError("the function has no floating-point argument or variable", advice)

    def attempt(promotes: bool, variables: Sequence[Variable]) -> Subject:
        subject = of_call(Bench(promotes), f, args, variables)
        weights = np.ones_like(subject.outputs.vector)
        if differentiate:
            subject.pull_back(weights)
        return subject

    if captured and plain.inputs.names:
        try:
            attempt(False, captured)
        except GradientError:  # some have no gradient, so they must be meant as constants
            captured = []
    subject = None
    with contextlib.suppress(Exception):
        subject = attempt(True, captured)
    subject = subject or attempt(False, captured)
    values = subject.outputs.vector
    if not np.array_equal(values, subject.evaluate(subject.inputs.vector), equal_nan=True):
        advice = "Seed its random numbers inside it, and keep its state in variables."
        raise GradientCheckError("the function gives another result each time", advice)
    if differentiate and values.size and not np.isfinite(values).any():
        advice = "Check it at another point, or find the cause with tape.detect_anomaly."
        raise GradientCheckError("no element of the result is finite", advice)
    return subject
