"""`jvp` and `hvp`: record a function, and carry tangents forward through the records."""

from collections.abc import Callable, Sequence
from typing import Any

from tape.autodiff.arguments import (
    as_results,
    differentiable,
    gradient_or_zeros,
    matching,
    to_numpy,
    wants_numpy,
)
from tape.autodiff.reverse import Recording, grad
from tape.core import trees
from tape.core.errors import ArgumentError
from tape.gradients.transpose import forward
from tape.gradients.walk import upstream


def jvp(
    f: Callable[..., object],
    args: Sequence[object],
    tangents: Sequence[object],
    has_aux: bool = False,
) -> tuple[Any, ...]:
    """`f(*args)`, and its derivative along `tangents`, which have the structure of `args`.

    With `has_aux`, `f` returns `(result, aux)`, and `aux` comes third.
    """
    f = differentiable("jvp", f)
    _require_tuples(args, tangents)
    as_numpy = wants_numpy((args, tangents))
    recording = Recording(f, args, {}, range(len(args)), has_aux)
    sources = recording.sources
    given = matching("tangents", tuple(tangents), sources, trees.flatten(tuple(args))[1])
    targets, structure = as_results("result", recording.result)
    ids = {x._id for x in targets}
    recording.refuse_cut_paths(ids)
    seeds = {x._id: tangent for x, tangent in zip(sources, given) if tangent is not None}
    found = forward(upstream(recording.recorder.records, ids)[0], seeds, ids)
    derivative = structure.unflatten([gradient_or_zeros(found, x) for x in targets])
    results = (structure.unflatten(targets), derivative, recording.aux)[: 3 if has_aux else 2]
    return to_numpy(results) if as_numpy else results


def hvp(f: Callable[..., object], args: Sequence[object], tangents: Sequence[object]) -> Any:
    """The Hessian of the scalar `f(*args)` times `tangents`, without forming the Hessian.

    The product has the structure of the only argument, or is a tuple if there are several.
    """
    f = differentiable("hvp", f)
    _require_tuples(args, tangents)
    return jvp(grad(f, 0 if len(args) == 1 else range(len(args))), args, tangents)[1]


def _require_tuples(args: object, tangents: object) -> None:
    for name, given in ("args", args), ("tangents", tangents):
        if not isinstance(given, tuple | list):
            problem = f"{name} must be a tuple with an entry for each argument"
            raise ArgumentError(f"{problem}, not a {type(given).__name__}", "Write (x,) for one.")
