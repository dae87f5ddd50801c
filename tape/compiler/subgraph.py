"""Builds a graph within another scope, whose tensors it may use."""

from collections.abc import Hashable
from typing import NoReturn

from tape.compiler.graph import Builder, Value
from tape.core.arrays import Placeholder
from tape.core.errors import TraceError
from tape.core.location import Site
from tape.core.recording import next_id
from tape.core.scope import Scope, entered, local
from tape.core.tensor import Tensor, from_array, outwards, snapshot
from tape.kernels.runtime.layout import Array, Kind


class Subgraph(Builder):
    """A tensor from outside is `lifted`: it becomes one more input, for the op that will hold the
    graph to be given. So the tapes and transforms outside see all that the op depends on."""

    def __init__(self) -> None:
        super().__init__()
        self.outer = local.scope
        self.lifted: dict[Value, Tensor] = {}
        self.self_contained = True
        self._inputs_for: dict[Hashable, tuple[Value, Tensor]] = {}  # the tensor keeps its key
        self._first_id = next_id()

    def scope(self) -> Scope:
        return super().scope().replace(rules=self.outer.rules)

    def adopt(self, tensor: Tensor) -> Tensor:
        if self.is_outside(tensor):
            return self.lift(tensor).tensor(tensor._id)
        return super().adopt(tensor)

    def is_outside(self, tensor: Tensor) -> bool:
        *_, whole = outwards(tensor)
        data, kind = whole._data, whole._layout.kind
        if type(data) is Value:
            return not self.owns(data)
        is_number = kind is Kind.WEAK and not isinstance(data, Placeholder)
        return kind is Kind.BORROWED or (tensor._id < self._first_id and not is_number)

    def lift(self, tensor: Tensor) -> Value:
        """The input that stands for a handle from outside."""
        key: Hashable = id(tensor)
        if key not in self._inputs_for:
            with entered(self.outer):
                now = snapshot(tensor)
            if now._layout.kind is Kind.BORROWED:
                now = from_array(now._data.copy())
            if tensor._layout.kind is Kind.BORROWED:  # each use of an array has a new handle
                key = id(now._data)
            value, _ = self._inputs_for.setdefault(key, (Value(now._layout, self), tensor))
            self.lifted[value] = now
        return self._inputs_for[key][0]

    def read(self, value: Value) -> Array:
        if value.constant is None:
            self.abandon("a gradient rule reads a value within a loop or a branch")
        return value.constant

    def site(self) -> Site:
        return self.outer.tracer.site() if self.outer.tracer else super().site()

    def depend(self, holder: object, name: str | None = None) -> None:
        if self.outer.tracer:
            self.outer.tracer.depend(holder, name)

    def note_checkpoint(self) -> None:
        pass

    def spoil(self, reason: str) -> None:
        self.abandon(reason)

    def abandon(self, reason: str) -> NoReturn:
        if abandon := getattr(self.outer.tracer, "abandon", None):
            abandon(reason)
        raise TraceError(f"the loop or branch has no graph, because {reason}")
