"""Takes a call apart into what a trace depends on, its key, and what a replay is given."""

import inspect
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tape.autodiff.arguments import is_array
from tape.core.tensor import Tensor, Variable, operand, wrap
from tape.jit import containers
from tape.jit.containers import DESCEND, Shell, is_container
from tape.kernels.runtime.layout import NATIVE_DTYPES, Kind, layout

_FLOAT = layout((), np.dtype(float), (), Kind.WEAK)
_PLAIN = frozenset((int, bool, str, bytes, type(None)))
_REPEAT = object()  # in a key, before the number of the earlier object that an argument is


class _Identity:
    """Compares an object by which one it is."""

    def __init__(self, thing: object) -> None:
        self.thing = thing

    def __eq__(self, other: object) -> bool:
        return type(other) is _Identity and other.thing is self.thing

    def __hash__(self) -> int:
        return id(self.thing)


def static_key(value: object) -> object:
    """Equal for two values only if no function could tell them apart: 1 is not 1.0, nor True."""
    kind = type(value)
    if kind in _PLAIN:
        return kind, value
    if isinstance(value, Tensor):
        return _Identity(value)
    if isinstance(value, np.generic):
        return value.dtype, value.tobytes()
    if isinstance(value, float | complex | slice):
        return kind, repr(value)
    if isinstance(value, tuple):
        return kind, *map(static_key, value)
    if isinstance(value, set | frozenset):
        return kind, frozenset(map(static_key, value))
    try:
        hash(value)
    except TypeError:
        return _Identity(value)
    return kind, value


class Call:
    """The arguments of one call.

    `captured` has the ids of objects that the function also reaches by other ways, and of classes
    that it needs as they are. Such a tensor is part of the key, and such a container stays whole.
    """

    __slots__ = ("_captured", "_seen", "args", "containers", "inputs", "key", "kwargs", "sources")

    def __init__(
        self, args: Sequence[object], kwargs: Mapping[str, object], captured: Container[int]
    ) -> None:
        self.args, self.kwargs, self._captured = args, kwargs, captured
        self.inputs: list[Tensor] = []  # the tensors, arrays and floats, each once
        self.sources: list[Any] = []  # the caller's own object for each input
        self.containers: list[Any] = []  # the mutable ones
        self._seen: dict[int, int] = {}
        key: list[object] = []
        self._add(args, key)
        if kwargs:
            key.append(tuple(kwargs))
            self._add(kwargs.values(), key)
        self.key = tuple(key)

    def _add(self, items: Iterable[Any], key: list[object]) -> None:
        """The commonest types come first, because this runs on every call."""
        seen, captured, inputs, sources = self._seen, self._captured, self.inputs, self.sources
        for x in items:
            if (kind := type(x)) is Tensor and (identity := id(x)) not in seen:
                seen[identity], tensor = len(seen), x
                key += _Identity(x) if identity in captured else kind, x._layout
            elif kind is float:
                tensor = wrap(np.array(x), _FLOAT)
                key.append(_FLOAT)
            elif kind in _PLAIN:
                key += kind, x
                continue
            elif (identity := id(x)) in seen:
                key += _REPEAT, seen[identity]
                continue
            elif kind is list and identity not in captured and id(list) not in captured:
                seen[identity] = len(seen)
                self.containers.append(x)
                key += kind, len(x)
                self._add(x, key)
                continue
            elif kind is Variable or isinstance(x, Tensor):
                seen[identity], tensor = len(seen), x
                key += _Identity(x) if identity in captured else x._is_variable, x._layout
            elif kind is np.ndarray and x.dtype in NATIVE_DTYPES and x.flags.aligned:
                seen[identity] = len(seen)
                tensor = wrap(x, like := layout(x.shape, x.dtype, x.strides, Kind.BORROWED))
                key.append(like)
            elif kind is tuple:
                key += kind, len(x)
                self._add(x, key)
                continue
            elif self._is_tree(x):
                self._add_container(x, key)
                continue
            elif is_array(x):
                seen[identity], tensor = len(seen), operand(x)
                key += [tensor._layout] if kind is np.ndarray else [kind, tensor._layout]
            else:
                key.append(static_key(x))
                continue
            inputs.append(tensor)
            sources.append(x)

    def _is_tree(self, x: object) -> bool:
        kind: type = type(x)
        return is_container(kind) and id(x) not in self._captured and id(kind) not in self._captured

    def _add_container(self, x: Any, key: list[object]) -> None:
        kind = type(x)
        if kind is dict:
            shell: Shell | None = None
            keys, children = x, x.values()
        else:
            shell, children = containers.split(x)
            keys = shell.keys
        if not shell or shell.is_mutable:
            self._seen[id(x)] = len(self._seen)
            self.containers.append(x)
        names = [name if type(name) is str else static_key(name) for name in keys]
        key += (kind, *shell[2:]) if shell else kind, len(children), *names
        self._add(children, key)

    def substitute(self, stand_ins: Sequence[object]) -> "Substitution":
        """The arguments again, in containers of their own, with a stand-in for each input."""
        remaining = iter(stand_ins)
        copies: dict[int, object] = {}
        statics: list[object] = []

        def replace(x: object) -> object:
            if type(x) is float:
                return next(remaining)
            if type(x) is tuple or self._is_tree(x):
                return DESCEND
            if id(x) in self._seen:
                copies[id(x)] = next(remaining)
                return copies[id(x)]
            statics.append(x)
            return x

        args = [containers.rebuild(x, replace, copies) for x in self.args]
        kwargs = {name: containers.rebuild(x, replace, copies) for name, x in self.kwargs.items()}
        own = [copies[id(x)] for x in self.containers]
        return Substitution(args, kwargs, statics, own, [*map(containers.split, own)])

    def by_argument(self, function: Callable[..., object]) -> dict[str, tuple[Hashable, str]]:
        """Each argument's own key and a short description, by its name."""
        arguments = self.named(function).items()
        return {name: (Call([x], {}, ()).key, _shown(x)) for name, x in arguments}

    def named(self, function: Callable[..., object]) -> dict[str, object]:
        try:
            names = [*inspect.signature(function).parameters]
        except ValueError:  # a built-in need not have a signature
            names = []
        names += [f"args[{place}]" for place in range(len(names), len(self.args))]
        return {**dict(zip(names, self.args)), **self.kwargs}


class Substitution(NamedTuple):
    args: list[object]
    kwargs: dict[str, object]
    statics: list[object]  # the objects that the function is given as they are
    containers: list[object]  # a copy of each of the call's
    contents: list[tuple[Shell, list[object]]]  # of each of those, at first

    def changes(self) -> dict[int, tuple[Shell, list[object]]]:
        """What is now in the containers that the function has changed, by their numbers."""
        now = enumerate(map(containers.split, self.containers))
        return {
            index: (shell, children)
            for (index, (shell, children)), (old, before) in zip(now, self.contents)
            if shell != old or [*map(id, children)] != [*map(id, before)]
        }


def _shown(x: object) -> str:
    if not (isinstance(x, Tensor) or is_array(x)):
        return repr(x) if type(x) in _PLAIN else f"a {type(x).__name__}"
    like = operand(x)._layout
    if like.device:
        return f"{like!r} on {like.device!r}"
    return repr(like) if like.contiguous else f"{like!r} with strides {like.strides}"
