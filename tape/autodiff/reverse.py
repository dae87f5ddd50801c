"""`grad`, `value_and_grad` and `vjp`: a tape around a function."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ParamSpec

from tape.autodiff import causes
from tape.autodiff.arguments import (
    announce,
    cotangents,
    differentiable,
    gradient_or_zeros,
    new_sources,
    raise_hidden_cause,
    seed,
    to_numpy,
    unwrapped,
    wants_numpy,
)
from tape.core import trees
from tape.core.errors import ArgumentError, DTypeError, ShapeError, UnconnectedError
from tape.core.location import warn
from tape.core.recording import Recorder
from tape.core.scope import local
from tape.core.tensor import Tensor, Variable, snapshot
from tape.gradients.sums import Pending
from tape.gradients.walk import backward, upstream
from tape.ops.basic.casts import asarray

_P = ParamSpec("_P")
Argnums = int | Sequence[int]


class _ClosureRecorder(Recorder):
    """For a call whose differentiated arguments are variables. It warns if an op uses one of the
    variables themselves, and not the stand-in that the function was given."""

    def __init__(self, variables: set[int]) -> None:
        super().__init__(watch_variables=False)
        self.variables = variables

    def tracks(self, tensor: Tensor) -> bool:
        if tensor._id in self.variables:
            self.variables = set()
            warn(
                "this uses a variable that the function is also given as an argument, and that "
                "use gets no gradient. Write model.with_variables(argument), or use a "
                "GradientTape. If a constant is meant, pass variable.copy() as the argument"
            )
        return super().tracks(tensor)

    def note_cut(self, tensor: Tensor, how: str, heirs: tuple[int, ...] = ()) -> None:
        if tensor._id not in self.variables:  # reading a variable, as for a log, is no mistake
            super().note_cut(tensor, how, heirs)


def _variable_ids(leaves: Iterable[object]) -> set[int]:
    return {x._id for x in leaves if type(x) is not Tensor and isinstance(x, Variable)}


class Recording:
    """One call of a function, recorded as far as it depends on some of its arguments."""

    def __init__(
        self,
        f: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        argnums: Argnums,
        has_aux: bool,
    ) -> None:
        places = _places(argnums, len(args))
        differentiated = {place: args[place] for place in places}
        leaves, self.structure = trees.flatten(differentiated)
        self.sources = new_sources("args", leaves, self.structure)
        self.has_tensor = Tensor in map(type, leaves)
        self.places, self.single = places, type(argnums) is int or not isinstance(argnums, Sequence)
        if variables := _variable_ids(leaves):
            others = kwargs, [x for i, x in enumerate(args) if i not in places]
            variables -= _variable_ids(trees.each_leaf(others))  # one passed twice is meant so
        self.recorder = _ClosureRecorder(variables) if variables else Recorder(False)
        self.recorder.tracked.update([x._id for x in self.sources])
        # The function gets handles of its own, which it may assign to.
        chosen = self.structure.unflatten(map(snapshot, self.sources))
        scope = local.scope
        try:
            local.scope = scope.with_tapes((*scope.tapes, self.recorder))
            result = f(*[chosen.get(place, arg) for place, arg in enumerate(args)], **kwargs)
            if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
                raise ArgumentError(
                    "with has_aux=True the function must return a pair: (result, aux)"
                )
            self.result = unwrapped(result[0] if has_aux else result)
            self.aux = result[1] if has_aux else None
        except (ValueError, SystemError) as error:
            raise_hidden_cause(error)
            raise
        finally:
            local.scope = scope

    def pull_back(self, seeds: Pending, again: bool) -> Any:
        """The gradients, in the structure of the chosen arguments. Unless it may be asked
        `again`, the recording is freed on the way."""
        self.refuse_cut_paths(seeds)
        records = self.recorder.records
        found = backward(records.copy() if again else records, seeds, {x._id for x in self.sources})
        return self.arrange([gradient_or_zeros(found, x) for x in self.sources])

    def arrange(self, leaves: Sequence[object]) -> Any:
        """Something for each source, in the structure of the chosen arguments."""
        chosen = self.structure.unflatten(leaves)
        return chosen[self.places[0]] if self.single else tuple([chosen[p] for p in self.places])

    def refuse_cut_paths(self, targets: Iterable[int]) -> None:
        """Zeros are right for a source that was not used, but not for one that left the tape."""
        if all(cut.is_op for cut in self.recorder.cuts):
            return
        _, reached = upstream(self.recorder.records, targets)
        for index, x in enumerate(self.sources):
            if x._id not in reached and (cuts := causes.cuts_after(self.recorder, x)):
                name = trees.leaf_name("args", self.structure, index)
                where = causes.describe(cuts[-1])
                advice = "Keep the value a tensor, or use tape.stop_gradient if zero is intended."
                raise UnconnectedError(f"the only path from {name} may end at {where}", advice)


def _places(argnums: Argnums, count: int) -> list[int]:
    if type(argnums) is int and 0 <= argnums < count:
        return [argnums]
    given = argnums if isinstance(argnums, Sequence) else [argnums]
    if not all(hasattr(place, "__index__") and -count <= place < count for place in given):
        raise ArgumentError(
            f"argnums={argnums!r} does not fit a call of {count} positional arguments"
        )
    return [int(place) % count for place in given]


def _scalar(result: object) -> Tensor:
    if not isinstance(result, Tensor | float | int) and not hasattr(result, "__array__"):
        advice = "Pass has_aux=True to return more."
        raise DTypeError(f"grad needs a scalar result, not a {type(result).__name__}", advice)
    value = asarray(result)
    if value.shape:
        advice = "Sum it, or use tape.jacobian or tape.vjp."
        raise ShapeError(f"grad needs a scalar result, not one of shape {value.shape}", advice)
    if value.dtype.kind != "f" and not isinstance(result, int):
        raise DTypeError(f"grad needs a real floating-point result, not {value.dtype}")
    return value


def value_and_grad(
    f: Callable[_P, object], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[_P, tuple[Any, Any]]:
    """A function that gives the scalar `f(*args)` and its gradient for the chosen arguments.

    With `has_aux`, `f` returns `(result, aux)`, and this gives `((result, aux), gradient)`.
    """
    return _differentiated(
        f, argnums, has_aux, lambda value, aux, grads: ((value, aux) if has_aux else value, grads)
    )


def grad(f: Callable[_P, object], argnums: Argnums = 0, has_aux: bool = False) -> Callable[_P, Any]:
    """A function that gives the gradient of the scalar `f(*args)` for the chosen arguments.

    With `has_aux`, `f` returns `(result, aux)`, and this gives `(gradient, aux)`.
    """
    return _differentiated(
        f, argnums, has_aux, lambda _, aux, grads: (grads, aux) if has_aux else grads
    )


def _differentiated(
    f: Callable[..., object],
    argnums: Argnums,
    has_aux: bool,
    report: Callable[[Tensor, Any, Any], object],
) -> Callable[..., Any]:
    f = differentiable("grad", f)

    @functools.wraps(f, updated=())
    def differentiated(*args: object, **kwargs: object) -> Any:
        recording = Recording(f, args, kwargs, argnums, has_aux)
        value = announce(_scalar(recording.result), "the result")
        seeds = {value._id: seed(value, recording.sources)}
        results = report(value, recording.aux, recording.pull_back(seeds, False))
        is_plain = not recording.has_tensor and wants_numpy((args, kwargs))
        return to_numpy(results) if is_plain else results

    return differentiated


def vjp(f: Callable[..., object], *args: object, has_aux: bool = False) -> tuple[Any, ...]:
    """`f(*args)`, and a function from a gradient for that result to a tuple of those for `args`.

    With `has_aux`, `f` returns `(result, aux)`, and `aux` comes third.
    """
    f = differentiable("vjp", f)
    recording = Recording(f, args, {}, range(len(args)), has_aux)
    result = trees.map_leaves(lambda x: snapshot(asarray(x)), recording.result)
    as_numpy = wants_numpy(args)

    def pull_back(cotangent: Any) -> Any:
        seeds = cotangents("cotangent", result, cotangent, recording.sources)
        grads = recording.pull_back(seeds, again=True)
        return to_numpy(grads) if as_numpy and wants_numpy(cotangent) else grads

    shown = trees.map_leaves(snapshot, result), recording.aux
    value, aux = to_numpy(shown) if as_numpy else shown
    return (value, pull_back, aux) if has_aux else (value, pull_back)
