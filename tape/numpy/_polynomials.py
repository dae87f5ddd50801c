"""The evaluators of `numpy.polynomial` for each of its six bases."""

import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.polynomial import polyutils

from tape.core.errors import ArgumentError, ShapeError
from tape.core.spec import inexact
from tape.core.tensor import Tensor, TensorLike
from tape.ops.basic.casts import asarray, astype, identity
from tape.ops.basic.creation import ones_like, zeros_like
from tape.ops.basic.shapes import moveaxis, reshape, stack
from tape.ops.interop.numpy.shapes import at_least
from tape.ops.interop.numpy.signatures import adapted
from tape.ops.interop.originals import Original, is_followed, stands_in
from tape.ops.interop.protocols import holds_tensor
from tape.ops.linalg.contractions import tensordot

# From k to the a, b and c of P[k + 1] = (a x + b) P[k] - c P[k - 1], where P[0] = 1.
Recurrence: TypeAlias = Callable[[int], tuple[float, float, float]]

_BASES: dict[Any, Recurrence] = {
    np.polynomial.Polynomial: lambda k: (1, 0, 0),
    np.polynomial.Chebyshev: lambda k: (2 if k else 1, 0, 1),
    np.polynomial.Legendre: lambda k: ((2 * k + 1) / (k + 1), 0, k / (k + 1)),
    np.polynomial.Laguerre: lambda k: (-1 / (k + 1), (2 * k + 1) / (k + 1), k / (k + 1)),
    np.polynomial.Hermite: lambda k: (2, 0, 2 * k),
    np.polynomial.HermiteE: lambda k: (1, 0, k),
}


def _floats(c: TensorLike) -> Tensor:
    c = at_least(1, c)
    return astype(c, inexact(c.dtype), copy=False)


def _step(recurrence: Recurrence, k: int, x: Tensor) -> Tensor:
    a, b, _ = recurrence(k)
    return a * x + b if b else x if a == 1 else a * x


def _value(recurrence: Recurrence, x: TensorLike, c: TensorLike, tensor: bool = True) -> Tensor:
    """By Clenshaw's algorithm, which for powers is Horner's."""
    x, c = asarray(x), _floats(c)
    if tensor:
        c = reshape(c, c.shape + (1,) * x.ndim)
    total, above = c[-1] + zeros_like(x), None
    for k in reversed(range(len(c) - 1)):
        term = c[k] + _step(recurrence, k, x) * total
        if above is not None and (factor := recurrence(k + 1)[2]):
            term = term - factor * above
        total, above = term, total
    return total


def _vander(recurrence: Recurrence, x: TensorLike, deg: int) -> Tensor:
    if deg < 0:
        raise ArgumentError(f"a polynomial's degree must be 0 or more, not {deg}")
    terms = [ones_like(x := _floats(x))]
    for k in range(deg):
        term = _step(recurrence, k, x) * terms[k]
        terms.append(term - recurrence(k)[2] * terms[k - 1] if k and recurrence(k)[2] else term)
    return stack(terms, -1)


def _derivative(
    original: Callable[..., Any], c: TensorLike, m: int, scl: float, axis: int
) -> Tensor:
    """It is linear in the coefficients, so NumPy's own gives its matrix."""
    c = _floats(c)
    matrix = original(np.eye(c.shape[axis], dtype=c.dtype), m)
    return moveaxis(tensordot(matrix, c, ([1], [axis])), 0, axis) * scl**m


def _at_points(
    recurrence: Recurrence, c: TensorLike, *xs: TensorLike, on_grid: bool = False
) -> Tensor:
    points = [*map(asarray, xs)]
    if not on_grid and len({x.shape for x in points}) > 1:
        raise ShapeError(f"the coordinates differ in shape: {[x.shape for x in points]}")
    for axis, x in enumerate(points):
        c = _value(recurrence, x, c, on_grid or not axis)
    return asarray(c)


class _Series:
    """For a subclass of one of NumPy's series, whose call and `deriv` are then differentiable."""

    _val: Callable[..., Any]
    domain: Any
    window: Any

    def __init__(self, coef: Any, *args: object, **kwargs: object) -> None:
        has_tensor = isinstance(coef, Tensor) or holds_tensor(coef)
        kept = _floats(coef) if has_tensor and is_followed(asarray(coef)) else None
        numpys: Any = super()
        numpys.__init__(coef if kept is None else np.ones(kept.shape), *args, **kwargs)
        if kept is not None:
            self.coef = identity(kept)

    def __call__(self, arg: Any) -> Any:
        offset, scale = polyutils.mapparms(self.domain, self.window)
        if isinstance(arg, Tensor) or holds_tensor(arg) or isinstance(self.coef, Tensor):
            return self._val(offset + scale * asarray(arg), self.coef)
        numpys: Any = super()
        return numpys.__call__(arg)


def _register(kind: Any, recurrence: Recurrence) -> None:
    module, prefix = sys.modules[kind.__module__], kind._val.__name__.removesuffix("val")
    evaluators: dict[str, Callable[..., Tensor]] = {
        "val": lambda x, c, tensor=True: _value(recurrence, x, c, tensor),
        "val2d": lambda x, y, c: _at_points(recurrence, c, x, y),
        "val3d": lambda x, y, z, c: _at_points(recurrence, c, x, y, z),
        "grid2d": lambda x, y, c: _at_points(recurrence, c, x, y, on_grid=True),
        "grid3d": lambda x, y, z, c: _at_points(recurrence, c, x, y, z, on_grid=True),
        "vander": lambda x, deg: _vander(recurrence, x, deg),
        "der": lambda c, m=1, scl=1, axis=0: _derivative(kind._der, c, m, scl, axis),
    }
    members: dict[str, object] = {"__module__": "tape.numpy.polynomial", "__doc__": kind.__doc__}
    for suffix, ours in evaluators.items():
        theirs, name = getattr(module, prefix + suffix), f"{module.__name__}.{prefix}{suffix}"
        function = stands_in(theirs)(Original(theirs, name, adapted(theirs, ours)))
        if suffix in ("val", "der"):
            members[f"_{suffix}"] = function
    stands_in(kind)(type(kind.__name__, (_Series, kind), members))


for _kind, _recurrence in _BASES.items():
    _register(_kind, _recurrence)
