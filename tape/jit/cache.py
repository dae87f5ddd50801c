"""The traces that one function remembers: a bounded LRU, which warns when it is not helping."""

import collections
import dataclasses
import warnings
from collections.abc import Callable, Hashable
from typing import Any

from tape.compiler.trace import Trace
from tape.core.definition import replacements
from tape.core.location import current_site, locate
from tape.core.updates import fork_safe_lock
from tape.jit.keys import Call, difference
from tape.jit.named import Names, Reading
from tape.jit.path import Path
from tape.jit.repeats import Repeat, can_repeat

MAX_KEYS = 64  # kinds of call
MAX_STATES = 8  # sets of named values, for each of those
MAX_PATHS = 16  # ways through the branches, for each of those
_QUIET_TRACES = 7

counts: collections.Counter[str] = collections.Counter()  # see `tape.metrics`


class TraceWarning(UserWarning):
    """A compiled function is traced again and again, has to run eagerly, or changes a copy."""


@dataclasses.dataclass
class Entry:
    """The paths for one key, by the state of the names. None means to run eagerly."""

    names: Names
    paths: dict[Hashable, list[Path] | None] = dataclasses.field(default_factory=dict)
    is_unsettled: bool = False  # whether its last trace changed state that it reads


class TraceCache:
    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self.captured: frozenset[int] = frozenset()  # the ids of the tensors that paths capture
        self.repeats: dict[Hashable, Repeat] = {}  # by signature
        self.updating = fork_safe_lock()  # calls that assign take turns, whatever their paths
        self._function, self._name = function, name
        self._entries: collections.OrderedDict[tuple[Any, ...], Entry] = collections.OrderedDict()
        self._revision = len(replacements)
        self._lock = fork_safe_lock()
        self._warned: set[str] = set()
        self._traces = 0

    def entry(self, call: Call) -> Entry:
        """The call's entry, or a new one that is not stored until it has a path."""
        if self._revision != len(replacements):
            self._revision = len(replacements)
            self._entries.clear()
        try:
            self._entries.move_to_end(call.key)
            return self._entries[call.key]
        except KeyError:
            statics = [leaf for leaf, slot in zip(call.leaves, call.slots) if slot is None]
            return Entry(Names([self._function, *statics]))

    def expect_again(self, signature: Hashable, call: Call, as_numpy: bool) -> None:
        """Lets calls with this one's signature go straight to its path, if it has just one."""
        entry = self._entries.get(call.key)
        if entry and (paths := entry.paths.get(state := entry.names.state())):
            path = paths[0]
            if path.fits() and can_repeat(path, call.tensors + path.captured):
                self.repeats[signature] = Repeat(path, entry.names, state, self._revision, as_numpy)

    def admits(
        self, entry: Entry, call: Call, trace: Trace, changed: dict[Hashable, Reading]
    ) -> bool:
        """Whether a trace that changed these names is good for later calls too."""
        kept = [x.text for x in changed.values() if any(map(trace.made, x.leaves))]
        state = [x.text for x in changed.values() if x.is_state]
        was_unsettled, entry.is_unsettled = entry.is_unsettled, bool(state) and not trace.spoiled
        if kept or (was_unsettled and entry.is_unsettled):
            entry.names.ignore(changed)
            what = "keeps a tensor in {!r}" if kept else "changes {!r} on each call"
            advice = "use a Variable for state, and tape.random for random numbers"
            self.give_up(entry, call, f"it {what.format(*kept, *state)} ({advice})")
            return False
        entry.names.ignore(key for key, x in changed.items() if not (x.is_state or trace.spoiled))
        if trace.spoiled:
            self.count_trace(entry, call, "it created a Variable")
        elif state:  # perhaps only this once, as it does a table that it fills on first use
            self._store(entry, call, [])
        return not (trace.spoiled or state)

    def keep(self, entry: Entry, call: Call, path: Path) -> None:
        paths = entry.paths.get(entry.names.state()) or []
        if len(paths) >= MAX_PATHS:
            causes = "its branches, data-dependent shapes or conversions to Python"
            self.give_up(entry, call, f"{causes} have taken more than {MAX_PATHS} paths")
            return
        if not paths:
            self.count_trace(entry, call)
        self._store(entry, call, [path, *paths])

    def give_up(self, entry: Entry, call: Call, reason: str) -> None:
        self._store(entry, call, None)
        self._warn("eager", f"{self._name} now runs eagerly, because {reason}")

    def warn_of_copy(self, argument: str) -> None:
        problem = f"{self._name} changes a copy of its argument {argument!r}, and not the caller's"
        self._warn("copy", f"{problem}. Return the new value, or use a Variable")

    def count_trace(self, entry: Entry, call: Call, cause: str | None = None) -> None:
        self._traces += 1
        counts["retraces"] += self._traces > 1
        if self._traces > _QUIET_TRACES:
            if cause is None and call.key in self._entries:
                cause = f"the value of {entry.names.last_changed!r} changed"
            elif cause is None and self._entries:
                cause = difference(self._function, next(reversed(self._entries)), call)
            message = f"{self._name} has been traced {self._traces} times, which is slow"
            self._warn("retracing", message + (f". This time, {cause}" if cause else ""))

    def _store(self, entry: Entry, call: Call, paths: list[Path] | None) -> None:
        with self._lock:
            self.repeats.clear()
            entry.paths[entry.names.state()] = paths
            self._entries[call.key] = entry
            if len(entry.paths) > MAX_STATES:
                del entry.paths[next(iter(entry.paths))]
            if len(self._entries) > MAX_KEYS:
                self._entries.popitem(last=False)
            lists = [paths for each in [*self._entries.values()] for paths in each.paths.values()]
            kept = [path for paths in lists for path in paths or ()]
            self.captured = frozenset(id(x) for path in kept for x in path.captured + path.shared)

    def _warn(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            warnings.warn_explicit(message, TraceWarning, *locate(current_site()))
