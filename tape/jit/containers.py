"""Takes containers apart and builds them again: sequences, dicts, and records such as dataclasses.

Unlike the trees of the transforms, these include subclasses, and can be refilled in place.
"""

import argparse
import collections
import dataclasses
import enum
import functools
import types
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import optree

from tape.jit.authors import Author, author_of

_R = TypeVar("_R")

METHODS = "_compiled_methods"  # the attribute in which an instance keeps its methods' traces
_BASES = collections.OrderedDict, dict, list, collections.deque, set, tuple


def _per_class(function: Callable[[type], _R]) -> Callable[[type], _R]:
    return functools.lru_cache(maxsize=1024)(function)


class Shell(NamedTuple):
    """A container without its children, which are its items and then its attributes."""

    kind: type
    keys: tuple[Any, ...] = ()
    attributes: tuple[str, ...] = ()
    detail: Any = None  # a deque's greatest length, or the structure of a class that optree knows

    @property
    def is_mutable(self) -> bool:
        return not issubclass(self.kind, tuple) and not _is_registered(self.kind)


@_per_class
def is_container(kind: type) -> bool:
    """Whether an argument of this type is a tree of inputs, rather than an object with state."""
    if issubclass(kind, type | enum.Enum | set) or hasattr(kind, "__del__"):
        return False
    if issubclass(kind, _BASES) or _is_registered(kind) or dataclasses.is_dataclass(kind):
        return True
    if issubclass(kind, types.SimpleNamespace | argparse.Namespace | collections.UserDict):
        return True
    has_value = isinstance(kind.__eq__, types.FunctionType) or issubclass(kind, Mapping)
    return has_value and is_plain_class(kind)


def is_plain_class(kind: type) -> bool:
    """Whether the user has written this class, and an instance is nothing but its attributes."""
    bases = [x for x in kind.__mro__ if x.__module__ not in ("abc", "collections.abc", "typing")]
    is_users = all(author_of(x.__module__) in (Author.USER, Author.PACKAGE) for x in bases[:-1])
    is_python = kind.__new__ is vars(object)["__new__"] and not hasattr(kind, "__del__")
    return kind is not object and is_users and is_python and not hasattr(kind, "__array__")


def is_record(kind: type) -> bool:
    """Whether it is a container here, but a leaf to the transforms."""
    return is_container(kind) and not optree.register_pytree_node.get(kind, namespace="tape")


def split(x: Any) -> tuple[Shell, list[Any]]:
    kind = type(x)
    if _is_registered(kind):
        children, structure = optree.tree_flatten(x, lambda y: y is not x, namespace="tape")
        return Shell(kind, detail=structure), children
    base, keys = _base(kind), ()
    if base and issubclass(base, dict):
        keys, items = tuple(base.keys(x)), [*base.values(x)]
    else:
        items = [*base.__iter__(x)] if base else []
    space = getattr(x, "__dict__", {}) if kind.__dictoffset__ else {}
    attributes = {} if space is x else {k: v for k, v in space.items() if k != METHODS}
    attributes |= {name: getattr(x, name) for name in _slots(kind) if hasattr(x, name)}
    detail = x.maxlen if base is collections.deque else space is x
    return Shell(kind, keys, tuple(attributes), detail), [*items, *attributes.values()]


def empty(shell: Shell) -> Any:
    """A mutable container that `fill` has yet to fill. No `__init__` of the user's runs."""
    base: Any = _base(shell.kind) or object
    x = (types.SimpleNamespace if issubclass(shell.kind, types.SimpleNamespace) else base).__new__(
        shell.kind
    )
    if base is collections.deque:
        base.__init__(x, maxlen=shell.detail)
    elif shell.detail:  # a dict whose items are its attributes too
        object.__setattr__(x, "__dict__", x)
    return x


def fill(x: object, shell: Shell, children: Sequence[object]) -> None:
    count = len(children) - len(shell.attributes)
    if _base(shell.kind) not in (None, tuple):
        set_items(x, shell.keys, children[:count])
    for name in {*split(x)[0].attributes} - {*shell.attributes}:
        object.__delattr__(x, name)
    for name, value in zip(shell.attributes, children[count:]):
        if name in _slots(shell.kind):
            getattr(shell.kind, name).__set__(x, value)
        else:
            vars(x)[name] = value


def set_items(x: Any, keys: Sequence[object], values: Sequence[object]) -> None:
    base: Any = _base(type(x))
    base.clear(x)
    if issubclass(base, dict):
        for key, value in zip(keys, values):
            base.__setitem__(x, key, value)
    else:
        (base.update if base is set else base.extend)(x, values)


def build(shell: Shell, children: Sequence[object]) -> Any:
    if _is_registered(shell.kind):
        return shell.detail.unflatten(children)
    if issubclass(shell.kind, tuple):
        x = tuple.__new__(shell.kind, children[: len(children) - len(shell.attributes)])
    else:
        x = empty(shell)
    fill(x, shell, children)
    return x


def rebuild(x: object, replace: Callable[[Any], object], copies: dict[int, object]) -> Any:
    """A copy of a tree. `replace` gives a leaf's stand-in, or else `DESCEND` to go inside it.

    `copies` gains each mutable container's copy, by the original's id.
    """
    if id(x) in copies:
        return copies[id(x)]
    if (new := replace(x)) is not DESCEND:
        return new
    shell, children = split(x)
    if not shell.is_mutable:
        return build(shell, [rebuild(child, replace, copies) for child in children])
    copies[id(x)] = copy = empty(shell)  # first, because it may hold itself
    fill(copy, shell, [rebuild(child, replace, copies) for child in children])
    return copy


DESCEND: Hashable = object()


@_per_class
def _is_registered(kind: type) -> bool:
    """Whether optree must build it: a class that the user has registered, or a C struct."""
    entry = optree.register_pytree_node.get(kind, namespace="tape")
    is_ordinary = kind in (*_BASES, collections.defaultdict) or optree.is_namedtuple_class(kind)
    return entry is not None and not is_ordinary and kind is not types.NoneType


@_per_class
def _base(kind: type) -> Any:
    return next((base for base in _BASES if issubclass(kind, base)), None)


@_per_class
def _slots(kind: type) -> list[str]:
    classes = [x for x in kind.__mro__ if "__slots__" in vars(x) or x is collections.defaultdict]
    members = [item for each in classes for item in vars(each).items()]
    return [name for name, x in members if isinstance(x, types.MemberDescriptorType)]
