"""`quad`. By Leibniz's rule each derivative is another integral, which adapts for itself."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.integrate

from tape.autodiff.jacobians import jacobian
from tape.compiler.graph import graph_of
from tape.core.errors import ConversionError, GradientError
from tape.core.spec import TensorSpec
from tape.core.tensor import Tensor, TensorLike, Tensors
from tape.gradients.registry import ForwardOp, Gradients, built_in
from tape.jit.captures.search import Untraceable
from tape.ops.basic.casts import asarray, stop_gradient
from tape.ops.basic.elementwise import chain, isfinite, where
from tape.ops.basic.shapes import reshape
from tape.ops.interop.originals import Unsupported, or_original
from tape.scipy._solving.closures import Pure, has_values, is_watched, staged, traced
from tape.scipy._solving.deferred import Deferred, varying
from tape.scipy._solving.host import inexact, on_arrays, with_args
from tape.scipy._solving.implicit import provided
from tape.scipy.integrate._jumps import warn_of_moving_jumps

_Integrand = Callable[[Tensor], Tensor]


def _by_scipy(f: _Integrand, a: Tensor, b: Tensor, options: dict[str, Any]) -> list[Tensor]:
    """The integral of a scalar, its error, and whether that is within the tolerance."""
    value, error, _, *trouble = scipy.integrate.quad(
        lambda x: float(f(asarray(x))), float(a), float(b), full_output=True, **options
    )
    if trouble:
        warnings.warn(trouble[0], scipy.integrate.IntegrationWarning, stacklevel=2)
    return [*map(asarray, (value, error, not trouble))]


def _of_derivative(f: _Integrand, a: Tensor, b: Tensor, options: dict[str, Any]) -> list[Tensor]:
    """The integral of an array. Only `quad` extrapolates, which a singular one may need."""
    value, _, details = scipy.integrate.quad_vec(
        on_arrays(f),
        float(a),
        float(b),
        epsrel=min(options["epsrel"], 1e-8) or 1e-13,
        limit=max(options["limit"], 50),
        points=options["points"],
        full_output=True,
    )
    if details.status in (0, 2):  # it has converged, or is as accurate as rounding allows
        return [asarray(value)]
    value = np.empty(np.shape(value))
    for index in np.ndindex(value.shape):
        element, _, converged = _by_scipy(lambda x: f(x)[index], a, b, options)  # noqa: B023
        if not converged:
            raise GradientError(
                "the integral of the derivative of quad's function did not converge"
            )
        value[index] = element
    return [asarray(value)]


class _Integral(Deferred):
    """From the limits and what the integrand captures, to the integral."""

    def __init__(self, integrand: Pure, options: dict[str, Any], is_derivative: bool) -> None:
        def integrate(a: Tensor, b: Tensor, *captured: Tensor) -> Tensors:
            method = _of_derivative if is_derivative else _by_scipy
            return method(lambda x: integrand(x, *captured)[0], a, b, options)

        specs = [TensorSpec(integrand.graph.outputs[0].layout.shape, float)]
        specs += [] if is_derivative else [TensorSpec((), float), TensorSpec((), bool)]
        super().__init__("quad", integrate, specs)
        self.integrand, self.options = integrand, options

    def slopes(self, op: ForwardOp, place: int) -> Tensor:
        """The integral's Jacobian for one input."""
        a, b, *captured = op.inputs
        if place < 2:
            end = op.inputs[place]
            (value,) = self.integrand(where(isfinite(end), end, 0.0), *captured)
            return where(isfinite(end), value if place else -value, 0.0)
        if op.inputs[place].dtype.kind == "c":
            raise GradientError("quad has no derivative by a complex value", "Pass its two parts.")
        graph = self.integrand.graph

        def slope(*inputs: Tensor) -> Tensor:
            found = jacobian(varying(self.integrand, inputs, [place - 1]))(inputs[place - 1])
            return inexact(found[0])

        derivative = Pure(graph_of(slope, [x.layout for x in graph.inputs]))
        return _Integral(derivative, self.options, is_derivative=True)(a, b, *captured)[0]


@built_in(_Integral, "inputs", fuse=False)
def _gradient(op: ForwardOp, grad: Tensor, *_: Tensor) -> Gradients:
    integral, axes = op._plan.op, tuple(range(grad.ndim))
    assert isinstance(integral, _Integral)
    return [
        chain(reshape(grad, grad.shape + (1,) * x.ndim), integral.slopes(op, place)).sum(axes)
        if op.needs_gradient(place)
        else None
        for place, x in enumerate(op.inputs)
    ]


@or_original("scipy.integrate.quad")
def quad(
    func: Callable[..., object],
    a: TensorLike,
    b: TensorLike,
    args: object = (),
    full_output: bool = False,
    epsabs: float = 1.49e-8,
    epsrel: float = 1.49e-8,
    limit: int = 50,
    points: Sequence[TensorLike] | None = None,
) -> tuple[Tensor, Tensor]:
    """The integral from `a` to `b`, which may be infinite, and an estimate of its error."""
    if full_output or not callable(func):
        raise Unsupported("full_output" if full_output else "a compiled callback")
    bound = with_args(func, args if isinstance(args, tuple) else (args,))
    a, b = reshape(inexact(a), ()), reshape(inexact(b), ())
    breaks = None if points is None else asarray(points)._read().copy()
    options = {"epsabs": epsabs, "epsrel": epsrel, "limit": limit, "points": breaks}

    def f(x: Tensor) -> list[Tensor]:
        return [reshape(bound(x), ())]

    def directly() -> tuple[Tensor, Tensor]:
        value, error, _ = _by_scipy(bound, a, b, options)
        return value, error

    if has_values() and not is_watched():
        return directly()
    try:
        integrand, captured = traced(f, a) if has_values() else staged("quad", f, a)
    except Untraceable as reason:
        if not has_values():
            raise
        try:
            return directly()
        except ConversionError:
            problem = f"quad must trace its function to differentiate it, but {reason}"
            raise GradientError(problem, "Use tape.where for a branch.") from None
    warn_of_moving_jumps("quad", bound, a)
    value, error, converged = _Integral(integrand, options, is_derivative=False)(a, b, *captured)
    problem = "quad did not converge, so there is no gradient"
    return provided(converged, value, problem), stop_gradient(error)
