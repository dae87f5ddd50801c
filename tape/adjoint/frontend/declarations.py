"""What users declare beside a function's source: Numba's signatures, and rules of their own."""

from collections.abc import Sequence
from types import FunctionType
from typing import Any

import numpy as np
from numba import types

from tape.adjoint import build
from tape.adjoint.frontend import arrays, library, scalars, values
from tape.adjoint.frontend.arrays import Array
from tape.adjoint.frontend.scalars import Complex, Unsupported
from tape.adjoint.ir import Var
from tape.core.errors import GradientError
from tape.core.location import Location


def converted(x: object, kind: object) -> object:
    """A value as one of a Numba type. Only numbers change."""
    if isinstance(x, tuple) and isinstance(kind, types.BaseTuple):
        return values.retupled(x, [*map(converted, x, kind)])
    if isinstance(x, Var | Complex) and isinstance(kind, types.Number | types.Boolean):
        return scalars.converted(x, np.dtype(str(kind)))
    return x


def apply_signature(function: Any, names: dict[str, object]) -> tuple[dict[str, object], object]:
    """The arguments as the nearest explicit signature has them, and its result's type."""
    if getattr(function, "_can_compile", True):
        return names, None

    def distance(signature: Any) -> float:
        return sum(map(_distance, names.values(), signature.args))

    best = min(function.nopython_signatures, key=distance)
    if distance(best) == np.inf:
        raise Unsupported(f"arguments that fit no signature of {function.__name__}")
    return dict(zip(names, map(converted, names.values(), best.args))), best.return_type


def _distance(x: object, kind: object) -> float:
    if isinstance(x, Array) and isinstance(kind, types.Array):
        return 0 if (x.ndim, str(x.dtype)) == (kind.ndim, str(kind.dtype)) else np.inf
    if isinstance(x, Var | Complex):
        if not isinstance(kind, types.Number | types.Boolean):
            return np.inf
        return 0 if x.dtype == str(kind) else 1 if np.can_cast(x.dtype, str(kind)) else 100
    return 0


def with_partials(
    result: object, partials: object, args: Sequence[object], rule: FunctionType
) -> Var:
    """The result, with the derivatives that the user's rule gives in place of its own."""
    line = Location(rule.__code__.co_filename, rule.__code__.co_firstlineno)
    partials = partials if isinstance(partials, tuple) else (partials,)
    if not isinstance(result, Var) or len(partials) != len(args):
        problem = "a rule needs a function with a real result, and a derivative for each argument"
        raise GradientError(problem, "Give None for an argument that has none.", line)
    y = build.pure("stop", result, attr=line)
    for x, slope in zip(args, partials):
        if slope is not None:
            y = library.depending(y, arrays.as_array(slope), arrays.as_array(x))
    return y
