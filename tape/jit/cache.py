"""The traces that one function remembers: a bounded LRU, which warns when it is not helping."""

import collections
import dataclasses
import itertools
import warnings
from collections.abc import Callable, Hashable, Iterable

from tape.core.definition import replacements
from tape.core.location import Site, current_site, locate
from tape.core.updates import fork_safe_lock
from tape.jit.generic import OpenTraces, signature
from tape.jit.keys import Call
from tape.jit.trace import Trace

MAX_KEYS = 64  # kinds of call
MAX_SIZES = 512  # kinds of call, where traces serve many sizes
MAX_PATHS = 16  # ways through the branches, for one kind of call and one captured state
_MAX_TRACES = 32  # for one kind of call
_QUIET_TRACES = 7
_PATIENCE = 8  # misses in a row, after which most calls run eagerly rather than trace in vain

counts: collections.Counter[str] = collections.Counter()  # see `tape.metrics`
tick = itertools.count().__next__


class TraceWarning(UserWarning):
    """A compiled function is traced again and again, or has to run eagerly."""


@dataclasses.dataclass(slots=True)
class Entry:
    """What is known of one kind of call."""

    arguments: dict[str, tuple[Hashable, str]]  # see `Call.by_argument`
    wants_numpy: bool
    traces: tuple[Trace, ...] = ()  # the last to be used comes first
    used: int = 0  # when, by `tick`
    misses: int = 0  # how many calls in a row no trace has fitted
    is_eager: bool = False  # whether it has given up tracing
    is_unsettled: bool = False  # whether its last trace changed state, or drew from a source
    assigns: bool = True  # as far as is known

    def is_worth_tracing(self) -> bool:
        is_due = self.misses.bit_count() == 1 or self.misses % 256 == 0
        return not self.is_eager and (self.misses <= _PATIENCE or is_due)


class TraceCache:
    """Readers take no lock, so each change replaces a value whole, under `updating`."""

    def __init__(self, function: Callable[..., object], name: str) -> None:
        self.entries: dict[Hashable, Entry] = {}
        self.generic: dict[Hashable, OpenTraces] = {}  # by signature
        self.captured: frozenset[int] = frozenset()  # see `Call`
        self.revision = len(replacements)
        self.updating = fork_safe_lock()  # calls that trace or assign take turns
        self._function, self._name = function, name
        self._whole: dict[int, object] = {}
        self._warned: set[str] = set()
        self._traces = 0

    def entry(self, call: Call, wants_numpy: Callable[[], bool]) -> Entry:
        if self.revision != len(replacements):
            self.entries, self.generic, self.revision = {}, {}, len(replacements)
        if (entry := self.entries.get(call.key)) is None:
            entry = Entry(call.by_argument(self._function), wants_numpy())
            with self.updating:
                entries = sorted(self.entries.items(), key=lambda item: -item[1].used)
                self.entries = dict(entries[: (MAX_SIZES if self._is_generic else MAX_KEYS) - 1])
                entry = self.entries.setdefault(call.key, entry)
        entry.used = tick()
        return entry

    def renew(self, entry: Entry, call: Call) -> bool:
        """Gives an entry any traces with open sizes that it lacks, and says whether it did."""
        generic, known = self.generic.get(signature(call)), {x.open_graph for x in entry.traces}
        new = [x for x in generic.instances(call) if x.open_graph not in known] if generic else []
        entry.traces = (*new, *entry.traces)[:_MAX_TRACES]
        return bool(new)

    @property
    def _is_generic(self) -> bool:
        return any(generic.traces for generic in self.generic.values())

    def keep_whole(self, things: Iterable[object]) -> None:
        """From now on these containers, or those of these classes, are passed as they are."""
        self._whole.update({id(x): x for x in things})
        self.captured |= self._whole.keys()

    def keep(self, entry: Entry, trace: Trace, call: Call) -> None:
        if (kind := signature(call)) not in self.generic:
            self.generic = dict([*self.generic.items()][1 - MAX_KEYS :])
            self.generic[kind] = OpenTraces([x.shape for x in call.inputs])
        paths = sum(other.fits() for other in entry.traces)
        if paths >= MAX_PATHS:
            causes = "its branches, data-dependent shapes or conversions to Python"
            self.give_up(entry, f"{causes} have taken more than {MAX_PATHS} paths")
            return
        if not paths:
            self.count_trace(entry)
        entry.traces = (trace, *entry.traces[: _MAX_TRACES - 1])
        kept = [each for known in self.entries.values() for each in known.traces]
        kept += [each for generic in self.generic.values() for each, _ in generic.traces]
        self.captured = frozenset(id(x) for each in kept for x in each.reached).union(self._whole)

    def give_up(self, entry: Entry, reason: str, site: Site | None = None) -> None:
        entry.is_eager = True
        problem, stop, advice = reason.partition(". ")
        where = f" ({locate(site)})" if site else ""
        message = f"{self._name} now runs eagerly, because {problem}{where}{stop}{advice}"
        self.warn("eager", message)

    def count_trace(self, entry: Entry, cause: str | None = None) -> None:
        self._traces += 1
        counts["retraces"] += self._traces > 1
        if self._traces > _QUIET_TRACES:
            cause = cause or self._cause(entry)
            message = f"{self._name} has been traced {self._traces} times, which is slow"
            self.warn("retracing", message + (f". This time, {cause}" if cause else ""))

    def _cause(self, entry: Entry) -> str | None:
        if entry.traces:
            watch = entry.traces[0].watches.first_changed()
            return f"the value of {watch.text!r} changed ({locate(watch.site)})" if watch else None
        others = [other for other in self.entries.values() if other is not entry]
        old = max(others, key=lambda other: other.used, default=entry).arguments
        if old.keys() != entry.arguments.keys():
            return "the structure of its arguments changed"
        for name, (key, now) in entry.arguments.items():
            if key != old[name][0]:
                how = f" from {old[name][1]} to {now}" if old[name][1] != now else ""
                return f"the argument {name!r} changed{how}"
        return None

    def warn(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            warnings.warn_explicit(message, TraceWarning, *locate(current_site()))
