"""`profile`, which says where the time goes, and `metrics`, which counts what the library does."""

import contextlib
import dataclasses
import json
import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tape.core.location import Location, Site, locate
from tape.core.scope import local
from tape.jit import cache as traces
from tape.kernels.runtime import buffers, cache


class _Event(NamedTuple):
    op: str
    site: Site
    backward: bool
    start: int
    stop: int
    bytes: int


@dataclasses.dataclass(frozen=True)
class Row:
    """The work of one op on one line. Fused ops are one, named like "Exp+Sum"."""

    op: str
    location: Location
    phase: str  # "forward" or "backward"
    calls: int
    seconds: float
    bytes: int  # of results


class Profile:
    """What ran in a `profile` block. It prints as a table."""

    def __init__(self) -> None:
        self._events: list[_Event] = []
        self._start, self._thread = time.perf_counter_ns(), threading.get_native_id()

    @property
    def rows(self) -> list[Row]:
        """A row for each op, line and phase, the slowest first."""
        groups: defaultdict[tuple[str, Location, str], list[_Event]] = defaultdict(list)
        for event, line in self._located():
            groups[event.op, line, _phase(event)].append(event)
        rows = [
            Row(
                *key,
                len(events),
                sum(e.stop - e.start for e in events) / 1e9,
                sum(e.bytes for e in events),
            )
            for key, events in groups.items()
        ]
        return sorted(rows, key=lambda row: -row.seconds)

    def table(self, limit: int | None = None) -> str:
        """The slowest rows, as text."""
        form = "{:>10} {:>7} {:>15}  {:8}  {!s:24}  {}".format
        lines = [
            form(f"{r.seconds * 1e3:.3f}", r.calls, f"{r.bytes:,}", r.phase, r.location, r.op)
            for r in self.rows[:limit]
        ]
        return "\n".join([form("ms", "calls", "bytes", "phase", "line", "op"), *lines])

    def save_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes the timeline in the Trace Event format, for Perfetto or chrome://tracing."""
        events = [
            {
                "name": event.op,
                "cat": _phase(event),
                "ph": "X",
                "ts": (event.start - self._start) / 1e3,
                "dur": (event.stop - event.start) / 1e3,
                "pid": os.getpid(),
                "tid": self._thread,
                "args": {"line": str(line), "bytes": event.bytes},
            }
            for event, line in self._located()
        ]
        Path(path).write_text(json.dumps({"traceEvents": events}), encoding="utf-8")

    def __str__(self) -> str:
        return self.table()

    def _note(self, op: str, site: Site, backward: bool, start: int, nbytes: int) -> None:
        self._events.append(_Event(op, site, backward, start, time.perf_counter_ns(), nbytes))

    def _located(self) -> Iterator[tuple[_Event, Location]]:
        lines = {site: locate(site) for site in {event.site for event in self._events}}
        return ((event, lines[event.site]) for event in self._events)


def _phase(event: _Event) -> str:
    return "backward" if event.backward else "forward"


@contextlib.contextmanager
def profile() -> Iterator[Profile]:
    """Times this thread's ops in a block, forward and backward, inside compiled functions too."""
    result, previous = Profile(), local.scope.profiler
    local.scope = local.scope.replace(profiler=result._note)
    try:
        yield result
    finally:
        local.scope = local.scope.replace(profiler=previous)


def metrics() -> dict[str, int]:
    """The process's counters, and the present size of its buffer pool."""
    return {
        "compiles": cache.counts["compiled"],
        "kernel_cache_hits": cache.counts["loaded"],
        **{
            name: traces.counts[name]
            for name in ("traces", "retraces", "cache_hits", "guard_failures")
        },
        "pool_bytes": buffers.pool_bytes,
        "pool_idle_bytes": buffers.idle_bytes(),
    }
