"""Watches the globals and closure values that a function names, or that its helpers do."""

import functools
import operator
import pickle
import random
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from tape.graph.keys import static_key
from tape.graph.reach import Body, Name, Reach, flatten

_SAMPLED = 1 << 16  # about how many of a large array's elements are compared, to see if it changed


class Reading(NamedTuple):
    """What is behind a name at some moment."""

    text: str
    leaves: list[Any]
    value: Hashable
    is_state: bool  # whether results may depend on its changes, as they do not on a mere counter's


class Names:
    """The values behind some names. `state()` is equal on two calls only if none has changed."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.last_changed = ""
        self._roots = [*roots]
        self._bodies: dict[int, Body] = {}
        self._ignored: set[Hashable] = set()
        self._watch(self._search())

    def state(self) -> Hashable:
        reads, leaves, structure, state = self._last
        if not reads:
            return state
        now, shape = flatten([*map(operator.call, reads)])
        if shape == structure and all(map(operator.is_, now, leaves)):
            return state
        before = self._watched
        self._watch(self._search())  # a name may now stand for a function with other names
        changed = changes(before, self._watched).values()
        self.last_changed = next((reading.text for reading in changed), self.last_changed)
        return self._last[3]

    def readings(self) -> dict[Hashable, Reading]:
        """All that a call might change: names, attributes, arrays and random generators."""
        reach = self._search()
        insides: dict[Hashable, Reading] = {
            ("inside", key): Reading(text, [thing], _inside(thing), True)
            for key, (text, thing) in reach.stateful.items()
        }
        return {**_read(reach, {**reach.names, **reach.attributes}), **insides}

    def include(self, bodies: dict[int, Body]) -> None:
        """Adds code that a trace was seen to run, which the search may have had no way to."""
        self._bodies.update(bodies)

    def ignore(self, keys: Iterable[Hashable]) -> None:
        self._ignored.update(keys)
        self._watch(self._search())

    def _search(self) -> Reach:
        return Reach([*self._roots, *self._bodies.values()])

    def _watch(self, reach: Reach) -> None:
        # In an order that does not depend on how the search came upon them.
        keys = sorted(reach.names.keys() - self._ignored, key=repr)
        self._watched = _read(reach, {key: reach.names[key] for key in keys})
        reads = [reach.names[key].read for key in keys]
        leaves, structure = flatten([read() for read in reads])
        self._last = reads, leaves, structure, _State((structure, *map(static_key, leaves)))


class _State(tuple[Any, ...]):
    """A long key that is hashed once."""

    @functools.cached_property
    def _hash(self) -> int:
        return tuple.__hash__(self)

    def __hash__(self) -> int:
        return self._hash


def changes(old: dict[Hashable, Reading], new: dict[Hashable, Reading]) -> dict[Hashable, Reading]:
    return {key: now for key, now in new.items() if now.value != old.get(key, now).value}


def _read(reach: Reach, names: dict[Hashable, Name]) -> dict[Hashable, Reading]:
    readings = {}
    for key, name in names.items():
        leaves, structure = flatten([name.read()])
        value = structure, *map(static_key, leaves)
        readings[key] = Reading(name.text, leaves, value, reach.is_consulted(key))
    return readings


def _inside(thing: Any) -> Hashable:
    """The elements of an array, or the position of a random generator."""
    if isinstance(thing, np.ndarray):
        if thing.dtype.kind not in "biufc":  # NumPy's `flat` mishandles long strings
            return None
        return hash(np.asarray(thing).squeeze().flat[:: thing.size // _SAMPLED | 1].tobytes())
    if thing is np.random:
        return pickle.dumps(np.random.get_state(legacy=False))
    if isinstance(thing, random.SystemRandom):
        return None
    return random.getstate() if thing is random else pickle.dumps(thing)
