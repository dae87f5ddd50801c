"""`GradientTape`: records ops in a block, and differentiates them afterwards."""

import contextlib
import weakref
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Literal, Self, TypeVar, overload

from tape.autodiff import causes, overview, sweeps
from tape.autodiff.arguments import (
    cotangents,
    gradient_or_zeros,
    raise_hidden_cause,
    require_differentiable,
    unwrapped,
)
from tape.autodiff.row_sparse import table_gradient, without_lookups
from tape.core import trees
from tape.core.errors import ArgumentError, DTypeError, GradientError, ShapeError
from tape.core.location import current_site
from tape.core.recording import Cut, Record, Recorder, next_id
from tape.core.scope import entered, local
from tape.core.signals import Block
from tape.core.tensor import Tensor, snapshot, wrap
from tape.gradients.invoke import gradient_for
from tape.gradients.registry import ForwardOp
from tape.gradients.walk import backward, downstream, upstream

_K = TypeVar("_K")
_T = TypeVar("_T", bound=Tensor)
Unconnected = Literal["raise", "zero", "none"]


class GradientTape(Block):
    """Records the ops in its `with` block that use a variable or a watched tensor.

    It gives one `gradient` and frees its values as it does, unless it is `persistent`.
    """

    def __init__(self, persistent: bool = False, watch_variables: bool = True) -> None:
        self._persistent, self._watch_variables = persistent, watch_variables
        self._recorder = Recorder(watch_variables, persistent)
        self._used_up = self._is_open = False
        self._watched: dict[int, tuple[Any, int]] = {}  # each handle, and the id that it had
        self._events: list[causes.Event] = []
        self._history: causes.History | None = None  # of a used-up tape that missed a source
        self._withheld: dict[int, str] = {}  # why rules sent no gradient to some sources

    def __enter__(self) -> Self:
        if self._is_open:
            raise GradientError("this tape is already recording", "Make another to nest.")
        self._is_open = True
        self._note("opened")
        self._start()
        return self

    def _close(self, error: BaseException | None) -> None:
        self._stop()
        self._is_open = False
        self._note("closed")
        raise_hidden_cause(error)

    @property
    def records(self) -> list[ForwardOp]:
        """The recorded ops, in order."""
        return [*map(ForwardOp, self._recorder.records)]

    def watch(self, *tensors: object) -> None:
        """Records, from now on, the ops that use these tensors. They may be nested."""
        leaves = _sources("the tensor to watch", tensors[0] if len(tensors) == 1 else tensors)[0]
        self._recorder.tracked.update(x._id for x in leaves)
        for x in leaves:
            self._watched[id(x)] = weakref.ref(x), x._id
            self._note("watched", x._id)

    @contextlib.contextmanager
    def stop_recording(self) -> Iterator[None]:
        """Pauses this tape, and no other, in a block."""
        was_recording = self._recorder in local.scope.tapes
        if not was_recording and self._recorder in local.scope.all_tapes():  # from inside a vmap
            with entered(local.scope.without(self._recorder)):
                yield
            return
        if was_recording:
            self._note("paused")
        self._stop()
        try:
            yield
        finally:
            if was_recording:
                self._note("resumed")
                self._start()

    def reset(self) -> None:
        """Forgets all that was recorded and watched, so that the tape can be used again."""
        self._recorder.clear()
        self._watched.clear()
        self._events, self._history, self._withheld = [], None, {}
        if self._is_open:
            self._note("opened")
        self._recorder.watch_variables, self._used_up = self._watch_variables, False

    @overload
    def gradient(
        self,
        target: object,
        sources: Tensor,
        output_gradients: object = None,
        unconnected: Literal["raise", "zero"] = "raise",
    ) -> Tensor: ...
    @overload
    def gradient(
        self,
        target: object,
        sources: Mapping[_K, Tensor],
        output_gradients: object = None,
        unconnected: Literal["raise", "zero"] = "raise",
    ) -> dict[_K, Tensor]: ...
    @overload
    def gradient(
        self,
        target: object,
        sources: list[_T],
        output_gradients: object = None,
        unconnected: Literal["raise", "zero"] = "raise",
    ) -> list[Tensor]: ...
    @overload
    def gradient(
        self,
        target: object,
        sources: object,
        output_gradients: object = None,
        unconnected: Unconnected = "raise",
    ) -> Any: ...
    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        unconnected: Unconnected = "raise",
    ) -> Any:
        """The gradient of `target` with respect to `sources`, in the structure of `sources`.

        The elements of the target, or of several, are summed, weighted by `output_gradients`.
        `unconnected` says what a source gives if the target does not depend on it.
        """
        leaves, structure = self._accept(sources, unconnected)
        target = self._unwrapped(target)
        with self._answering():
            seeds = cotangents("output_gradients", target, output_gradients, leaves)
            records, reached = self._take_records(target, seeds, leaves, structure, unconnected)
            wanted, withheld = {x._id for x in leaves}, list[Cut]()
            records, lookups = without_lookups(records, seeds)
            looked_up = {each.result for table in lookups.values() for each in table}
            found = backward(records, seeds, wanted | looked_up, withheld)
            tables = [x for x in leaves if x._id in lookups]
            sparse = {x._id: g for x in tables if (g := table_gradient(x, lookups[x._id], found))}
            lost = (wanted & reached).difference(found, sparse)
            self._withheld = {id: causes.withheld(withheld, id) for id in lost}

            for index, x in enumerate(leaves):
                if x._id in lost and unconnected == "raise":
                    reason = self._withheld[x._id]
                    raise causes.unconnected_error(_name(x, structure, index), reason)
            return structure.unflatten(
                gradient_or_zeros(found, x)
                if x._id in found or (unconnected == "zero" and x._id not in sparse)
                else sparse.get(x._id)
                for x in leaves
            )

    def jacobian(self, target: object, sources: object, unconnected: Unconnected = "raise") -> Any:
        """The derivative of each element of `target` for each element of `sources`.

        It is shaped, and nested, as the target and then as the sources.
        """
        leaves, structure = self._accept(sources, unconnected)
        with self._answering():
            targets, outer = sweeps.as_targets("target", self._unwrapped(target), leaves)
            ids = {x._id for x in targets}
            records, reached = self._take_records(target, ids, leaves, structure, unconnected)
            shown = [x._id in reached or unconnected == "zero" for x in leaves]
            return outer.unflatten(
                structure.unflatten(block if show else None for block, show in zip(row, shown))
                for row in sweeps.blocks(records, targets, leaves)
            )

    def batch_jacobian(
        self, target: Tensor, source: Tensor, unconnected: Unconnected = "raise"
    ) -> Tensor | None:
        """The Jacobian of `target[i]` for `source[i]`, for each i.

        `target[i]` must depend on no other part of the source.
        """
        leaves, structure = self._accept(source, unconnected)
        with self._answering():
            targets, outer = sweeps.as_targets("target", self._unwrapped(target), leaves)
            if not (outer.is_leaf() and structure.is_leaf()):
                raise ArgumentError("batch_jacobian takes one target and one source, not nests")
            (y,), (x,) = targets, leaves
            if not y.ndim or y.shape[:1] != x.shape[:1]:
                problem = "batch_jacobian needs a target and a source with the same first axis"
                raise ShapeError(f"{problem}, not {y.shape} and {x.shape}")
            records, reached = self._take_records(y, {y._id}, leaves, structure, unconnected)
            shown = x._id in reached or unconnected == "zero"
            return sweeps.batch_block(records, y, x) if shown else None

    def explain(self, target: object, source: object) -> str:
        """Says whether `target` depends on `source`, and if not, why and at which line.

        Several sources get a line each. Ask before `gradient`, or after one that missed a source.
        """
        leaves, structure = trees.flatten(source)
        lines, history = [], self._recall()
        for index, x in enumerate(leaves):
            name = _name(x, structure, index)
            x = self._as_watched(x) if isinstance(x, Tensor) else x
            if isinstance(x, Tensor) and x._id in self._withheld:
                lines.append(f"the target does not depend on {name}: {self._withheld[x._id]}")
            elif self._used_up and not self._history:
                advice = "Ask before calling gradient, or make it with persistent=True."
                raise GradientError("this tape has given its gradient and freed its ops", advice)
            else:
                lines.append(history.explain(trees.flatten(target)[0], x, name))
        return "\n".join(lines)

    def to_dot(self) -> str:
        """The recorded ops as a graph in Graphviz's DOT language."""
        return overview.to_dot(self._recorder.records)

    def summary(self) -> str:
        """A table of the recorded ops, by line, and of the bytes that they keep alive."""
        return overview.summary(self._recorder.records)

    def _recall(self) -> causes.History:
        return self._history or causes.History(self._recorder, self._events)

    def _note(self, kind: str, id: int = 0) -> None:
        self._events.append(causes.Event(kind, next_id(), current_site(), id))

    def _accept(self, sources: object, unconnected: str) -> tuple[list[Tensor], trees.Structure]:
        if unconnected not in ("raise", "zero", "none"):
            raise ArgumentError(
                f'unconnected must be "raise", "zero" or "none", not {unconnected!r}'
            )
        if self._used_up:
            advice = "Make it with persistent=True to ask for more than one."
            raise GradientError("this tape has already given its gradient", advice)
        leaves, structure = _sources("sources", sources)
        return [*map(self._as_watched, leaves)], structure

    def _unwrapped(self, target: object) -> object:
        if isinstance(target, Tensor):
            return target
        with entered(local.scope.with_tapes((*local.scope.tapes, self._recorder))):
            return unwrapped(target)

    def _answering(self) -> contextlib.AbstractContextManager[None]:
        """Only a persistent tape records its own backward pass."""
        tapes = [t for t in local.scope.tapes if self._persistent or t is not self._recorder]
        return entered(local.scope.with_tapes(tuple(tapes)))

    def _take_records(
        self,
        target: object,
        ids: Collection[int],
        sources: list[Tensor],
        structure: trees.Structure,
        unconnected: str,
    ) -> tuple[list[Record], set[int]]:
        """The records between the sources and the targets, and the ids that the targets depend on.

        Everything that can be wrong with the call is found before the tape is used up.
        """
        recorder = self._recorder
        records, _ = downstream(recorder.records, [x._id for x in sources])
        records, reached = upstream(records, ids)
        for record in {record[0]: record for record in reversed(records)}.values():
            gradient_for(record)
        for index, x in enumerate(sources):
            if x._id not in reached and unconnected == "raise":
                reason = self._recall().cause(trees.flatten(target)[0], x)
                raise causes.unconnected_error(_name(x, structure, index), reason)
        if not self._persistent:
            if any(x._id not in reached for x in sources):
                self._history = self._recall()
            recorder.clear()
            recorder.watch_variables, self._used_up = False, True
        return records, reached

    def _as_watched(self, source: Tensor) -> Tensor:
        """A source that has been assigned to since it was watched means its value at that time."""
        handle, then = self._watched.get(id(source), (None, source._id))
        has_changed = then != source._id and handle and handle() is source
        return wrap(source._data, source._layout, then) if has_changed else source

    def _start(self) -> None:
        local.scope = local.scope.with_tapes((*local.scope.tapes, self._recorder))

    def _stop(self) -> None:
        tapes = [tape for tape in local.scope.tapes if tape is not self._recorder]
        local.scope = local.scope.with_tapes(tuple(tapes))


def _sources(root: str, tree: object) -> tuple[list[Tensor], trees.Structure]:
    leaves, structure = trees.flatten(tree)
    for index, x in enumerate(leaves):
        if not isinstance(x, Tensor):
            problem = f"{trees.leaf_name(root, structure, index)} is a {type(x).__name__}"
            advice = "Make it a tensor with tape.asarray, and compute with that."
            raise DTypeError(f"{problem}, which a tape cannot follow", advice)
        require_differentiable(x, root, structure, index)
        snapshot(x)  # a trace must learn of a captured source, even if no op reads it
    return leaves, structure


def _name(source: object, structure: trees.Structure, index: int) -> str:
    if isinstance(source, Tensor) and (name := getattr(source, "name", None)):
        return repr(name)
    return "the source" if structure.is_leaf() else trees.leaf_name("sources", structure, index)
