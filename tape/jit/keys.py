"""Takes a call apart into what a trace depends on, its key, and what a replay is given."""

import argparse
import dataclasses
import inspect
import types
from collections.abc import Callable, Container, Hashable
from typing import Any, NamedTuple

import numpy as np

from tape.autodiff.arguments import is_array
from tape.core import trees
from tape.core.tensor import Tensor, operand, wrap
from tape.kernels.runtime.layout import Kind, layout

FLOAT = layout((), np.dtype(float), (), Kind.WEAK)
_PLAIN = frozenset((int, bool, str, bytes))


class _Identity:
    """Compares an object by which one it is."""

    def __init__(self, thing: object) -> None:
        self.thing = thing

    def __eq__(self, other: object) -> bool:
        return type(other) is _Identity and other.thing is self.thing

    def __hash__(self) -> int:
        return id(self.thing)


def static_key(value: Any) -> Hashable:
    """Equal for two values only if no function could tell them apart: 1 is not 1.0, nor True."""
    kind: Any = type(value)
    if kind in _PLAIN:
        return kind, value
    if isinstance(value, Tensor):
        return _Identity(value)
    if isinstance(value, float | complex | np.generic | slice):
        return kind, repr(value)
    if isinstance(value, set | frozenset):
        return kind, frozenset(map(static_key, value))
    try:
        hash(value)
    except TypeError:
        return _Identity(value)
    return kind, value


def _argument_key(value: Any) -> Hashable:
    """An object that is just a bundle of settings counts with them."""
    if isinstance(value, types.SimpleNamespace | argparse.Namespace):
        names = [*vars(value)]
    elif dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
    else:
        return static_key(value)
    return static_key(value), *[static_key(getattr(value, name, None)) for name in names]


class Call(NamedTuple):
    key: tuple[Any, ...]  # the structure, and then an entry for each leaf
    leaves: list[Any]
    tensors: list[Tensor]  # the run-time inputs, each once
    slots: list[int | None]  # for each leaf, its place among them, or None if it is static

    def arguments(self) -> Any:
        """The positional and the keyword arguments again."""
        return self.key[0].unflatten(self.leaves)


def take_apart(args: Any, kwargs: Any, captured: Container[int]) -> Call:
    """`captured` has the ids of the tensors that the function also reaches by other ways."""
    leaves, structure = trees.flatten((args, kwargs))
    key: list[Any] = [structure]
    tensors: list[Tensor] = []
    slots: list[int | None] = []
    places: dict[int, int] = {}
    for leaf in leaves:
        kind = type(leaf)
        if kind is float:
            tensor = wrap(np.array(leaf), FLOAT)
        elif (place := places.get(id(leaf))) is not None:
            key.append(place)
            slots.append(place)
            continue
        elif isinstance(leaf, Tensor):
            tensor, places[id(leaf)] = leaf, len(tensors)
        elif is_array(leaf):
            tensor, places[id(leaf)] = operand(leaf), len(tensors)
        else:
            key.append(_argument_key(leaf))
            slots.append(None)
            continue
        if id(leaf) in captured:
            key.append((tensor._layout, _Identity(leaf)))
        else:
            key.append(
                tensor._layout if kind is Tensor or tensor is not leaf else (tensor._layout, kind)
            )
        slots.append(len(tensors))
        tensors.append(tensor)
    return Call(tuple(key), leaves, tensors, slots)


def difference(function: Callable[..., Any], old: tuple[Any, ...], call: Call) -> str | None:
    """Says which argument makes a call's key differ from an older one."""
    structure = call.key[0]
    if old[0] != structure:
        return "the structure of its arguments changed"
    for index, (was, now) in enumerate(zip(old[1:], call.key[1:])):
        if was != now:
            name = argument_name(function, structure.paths()[index])
            how = f" from {_shown(was)} to {_shown(now)}" if _shown(was) != _shown(now) else ""
            return f"the argument {name!r} changed{how}"
    return None


def argument_name(function: Callable[..., Any], leaf_path: tuple[Any, ...]) -> str:
    """The argument that holds a leaf of `(args, kwargs)`."""
    is_keyword, place, *_ = leaf_path
    try:
        return str(place) if is_keyword else [*inspect.signature(function).parameters][place]
    except (IndexError, ValueError):
        return f"args[{place}]"


def _shown(entry: Any) -> str:
    if isinstance(entry, _Identity):
        return f"a {type(entry.thing).__name__}"
    if isinstance(entry, int):
        return "a repeat of another"
    if isinstance(entry, tuple):
        return repr(entry[1]) if isinstance(entry[0], type) else _shown(entry[0])
    if entry.device:
        return f"{entry!r} on {entry.device!r}"
    return repr(entry) if entry.contiguous else f"{entry!r} with strides {entry.strides}"
