"""Watches the globals and closure values that a function names, or that its helpers do."""

import functools
import itertools
import operator
import pickle
import random
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from tape.compiler.reach import Body, Name, Reach, flatten
from tape.jit.keys import static_key

_NUMBERS = (bool, int, float)
_SAMPLED = 1 << 16  # about how many of a large array's elements are compared, to see if it changed


class Reading(NamedTuple):
    """What is behind a name at some moment."""

    text: str
    leaves: list[Any]
    form: object  # the structure of the leaves, or what is inside the only one
    is_state: bool  # whether results may depend on its changes, as they do not on a mere counter's

    def differs(self, other: "Reading") -> bool:
        pairs = zip(self.leaves, other.leaves)
        return self.form != other.form or any(
            a is not b and static_key(a) != static_key(b) for a, b in pairs
        )


class Names:
    """The values behind some names. `state()` is equal on two calls only if none has changed."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.last_changed = ""
        self._roots = [*roots]
        self._bodies: dict[int, Body] = {}
        self._ignored: set[Hashable] = set()
        self._watch(self._unignored())

    def state(self) -> Hashable:
        names, reads, leaves, structure, sets, is_flat, state = self._last
        values = [*map(operator.call, reads)]
        if is_flat and all(map(operator.is_, values, leaves)):
            return state
        now, shape = flatten(values)
        if shape != structure:
            self._watch(self._unignored())
        elif not all(map(operator.is_, now, leaves)):
            # Anything but a number may lead to another function, with names of its own.
            are_numbers = all(a is b or type(a) in _NUMBERS for a, b in zip(now, leaves))
            self._watch(names if are_numbers else self._unignored())
        elif sets and any(itertools.starmap(operator.ne, sets)):
            self._watch(names)
        else:
            return state
        new = self._last[-1]
        changed = (name.text for name, a, b in zip(self._last[0], new, state) if a != b)
        self.last_changed = next(changed, self.last_changed)
        return new

    def readings(self) -> dict[Hashable, Reading]:
        """All that a call might change: names, attributes, arrays and random generators."""
        reach, readings = self._search(), {}
        for key, name in (reach.names | reach.attributes).items():
            leaves, structure = flatten([name.read()])
            leaves = [frozenset(x) if type(x) is set else x for x in leaves]
            readings[key] = Reading(name.text, leaves, structure, reach.is_consulted(key))
        for key, (text, thing) in reach.stateful.items():
            readings["inside", key] = Reading(text, [thing], _inside(thing), True)
        return readings

    def include(self, bodies: dict[int, Body]) -> None:
        """Adds code that a trace was seen to run, which the search may have had no way to."""
        self._bodies.update(bodies)

    def ignore(self, keys: Iterable[Hashable]) -> None:
        self._ignored.update(keys)
        self._watch(self._unignored())

    def _search(self) -> Reach:
        return Reach([*self._roots, *self._bodies.values()])

    def _unignored(self) -> list[Name]:
        """In an order that does not depend on how the search came upon them."""
        names = self._search().names
        return [names[key] for key in sorted(names.keys() - self._ignored, key=repr)]

    def _watch(self, names: list[Name]) -> None:
        reads = [name.read for name in names]
        values = [read() for read in reads]
        leaves, structure = flatten(values)
        sets = [(x, frozenset(x)) for x in leaves if type(x) is set]
        # Without containers, nothing can have changed while each name has the same value.
        is_flat = not sets and [*map(id, leaves)] == [*map(id, values)]
        self._last = names, reads, leaves, structure, sets, is_flat, _State(map(_key, values))


class _State(tuple[Any, ...]):
    """A long key that is hashed once."""

    @functools.cached_property
    def _hash(self) -> int:
        return tuple.__hash__(self)

    def __hash__(self) -> int:
        return self._hash


def changes(old: dict[Hashable, Reading], new: dict[Hashable, Reading]) -> dict[Hashable, Reading]:
    return {key: now for key, now in new.items() if key in old and now.differs(old[key])}


def _key(value: Any) -> Hashable:
    leaves, structure = flatten([value])
    return structure, *map(static_key, leaves)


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
