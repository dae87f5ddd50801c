"""What is watching the ops of this thread: tapes, and interpreters such as `vmap` or a tracer."""

from __future__ import annotations

import contextlib
import dataclasses
import operator
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, NoReturn, Protocol, TypeAlias

from tape.core.arrays import Handle
from tape.core.definition import Attrs, Layouts, OpDef, Plan
from tape.core.location import Site
from tape.core.recording import Record, Recorder, Rule
from tape.core.signals import Block
from tape.kernels.runtime.layout import Array

# It is told an op's name and site, whether it ran backward, when it began, and its results' bytes.
Profiler: TypeAlias = Callable[[str, Site, bool, int, int], None]
Placement: TypeAlias = Literal["silent", "warn", "error"]


class Interpreter(Protocol):
    """Gives ops another meaning than to run here and now."""

    def execute(self, plan: Plan, inputs: Sequence[Handle]) -> Sequence[Handle]:
        """The op's outputs. It is called in the scope outside the interpreter's own."""


class Tracer(Interpreter, Protocol):
    """An interpreter that must see every value that is read or assigned."""

    self_contained: bool  # whether the graph alone says how to differentiate the call

    def adopt(self, tensor: Handle) -> Handle:
        """The traced value that stands for a tensor at this moment."""

    def owns(self, value: Any) -> bool:
        """Whether a traced value is one of its own."""

    def read(self, value: object) -> Array:
        """The array behind a traced value. The trace is then good only while it stays so."""

    def assign(self, tensor: Handle, value: Handle) -> bool:
        """Defers an assignment to a tensor from outside the trace, and says whether it did."""

    def depend(self, holder: object, name: str | None = None) -> None:
        """Makes the trace good only while an attribute stays as it is. Without a name, that goes
        for all the variables, modules and containers that the holder has."""

    def site(self) -> Site:
        """Where the user's code is now."""

    def note_checkpoint(self) -> None:
        """Is told that the function has asked for values to be computed again, and not kept."""

    def spoil(self, reason: str) -> None:
        """Marks the trace as good for this call only."""

    def abandon(self, reason: str) -> NoReturn:
        """Gives the trace up. The function then runs eagerly."""


class Monitor(Protocol):
    """Looks at values as they are computed. It sees ops only where `Scope.rules` is set."""

    def observe(self, plan: Plan, inputs: Sequence[Handle], outputs: Sequence[Handle]) -> None:
        """Is told of an op that has run."""

    def run_rule(
        self, record: Record, grads: Sequence[Handle], run: Callable[[], list[Handle]]
    ) -> list[Handle]:
        """What `run()`, which calls the record's rule, gives."""

    def arrive(self, tensor: Handle, role: str, differentiated: bool = False) -> None:
        """Is told of a value that is read or kept, or else is a target or a gradient."""


class Planner(Protocol):
    """A device, as `execute` sees one."""

    def _plan(self, op: OpDef, attrs: Attrs, inputs: Layouts) -> Plan: ...


@dataclasses.dataclass
class Settings:
    """What ops need to know of a `Context`."""

    placement: Placement = "silent"
    functions: dict[str, Callable[..., object]] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(
    slots=True, eq=False
)  # not frozen, which would triple the cost of making one
class Scope:
    """One level of nesting. Its tapes record ops as the user wrote them; its interpreter, if it
    has one, then carries them out as other ops in the `outer` scope."""

    tapes: tuple[Recorder, ...] = ()
    interpreter: Interpreter | None = None
    outer: Scope | None = None
    tracer: Tracer | None = None  # the interpreter of the outermost scope, if that is a trace
    rules: Mapping[str, Rule] | None = None  # overridden gradients; records then keep every value
    # It is told of each conversion, and gives the tapes that need not object to it.
    on_exit: Callable[[Handle], Sequence[Recorder]] | None = None
    device: Planner | None = None  # where ops run, if the block has said
    profiler: Profiler | None = None
    plain: bool = dataclasses.field(init=False)  # whether ops may take their shortest path
    is_idle: bool = dataclasses.field(init=False)  # whether, besides, nothing is watching them

    def __post_init__(self) -> None:
        detours = self.interpreter or self.device or self.profiler or self.rules is not None
        self.plain, self.is_idle = not detours, not (detours or self.tapes or self.on_exit)

    def replace(self, **changes: Any) -> Scope:
        return dataclasses.replace(self, **changes)

    def with_tapes(self, tapes: tuple[Recorder, ...]) -> Scope:
        """As `replace`, in a quarter of the time."""
        return Scope(tapes, self.interpreter, self.outer, self.tracer, *_settings(self))

    def inside(self, interpreter: Interpreter) -> Scope:
        """A new level, for an interpreter."""
        return self.replace(tapes=(), interpreter=interpreter, outer=self)

    def outside(self) -> Scope:
        """Where the interpreter works. What was set inside, such as rules, holds there too."""
        outer = self.outer
        assert outer
        if all(map(operator.is_, _settings(outer), _settings(self))):
            return outer
        return Scope(outer.tapes, outer.interpreter, outer.outer, outer.tracer, *_settings(self))

    def without(self, tape: Recorder) -> Scope:
        """The same scope, but that a tape sees nothing, whichever level it belongs to."""
        if self.tracer and self.interpreter and tape not in self.all_tapes():
            self.tracer.self_contained = False  # the tape may be outside the body of a loop
        tapes = tuple([other for other in self.tapes if other is not tape])
        return self.replace(tapes=tapes, outer=self.outer and self.outer.without(tape))

    def may_differentiate_twice(self) -> bool:
        """Whether anything can ask for a second derivative of the ops that run now."""
        passes = sum([1 + tape.is_persistent for tape in self.all_tapes()])
        return passes > 1 or self.tracer is not None

    def all_tapes(self) -> Iterator[Recorder]:
        """The tapes of this level and of those outside it."""
        yield from self.tapes
        if self.outer:
            yield from self.outer.all_tapes()


_settings = operator.attrgetter("rules", "on_exit", "device", "profiler")

ROOT = Scope()


class _Local(threading.local):
    scope = ROOT
    monitor: Monitor | None = None
    settings = Settings()  # those of the default context, until the thread enters another


local = _Local()


class entered(Block):
    """Runs a block in another scope."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def __enter__(self) -> None:
        self._is_open, self._previous, local.scope = True, local.scope, self._scope

    def _close(self, error: BaseException | None) -> None:
        local.scope = self._previous


@contextlib.contextmanager
def monitored(monitor: Monitor | None) -> Iterator[None]:
    """Runs a block under another monitor, or under none."""
    previous, local.monitor = local.monitor, monitor
    try:
        yield
    finally:
        local.monitor = previous
