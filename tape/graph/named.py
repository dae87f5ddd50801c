"""Watches the globals and closure values that a function names, or that its helpers do."""

import dis
import functools
import inspect
import operator
import sysconfig
import types
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

from tape.eager import trees
from tape.eager.location import INTERNAL
from tape.graph.keys import static_key

_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


class Name(NamedTuple):
    text: str
    read: Callable[[], Any]


class Names:
    """The values behind some names. `state()` is equal on two calls only if none has changed."""

    def __init__(self, roots: Iterable[Any], ignored: set[Hashable]) -> None:
        self._roots, self._ignored = [*roots], ignored
        self.last_changed = ""
        self._discover()

    def state(self) -> Hashable:
        reads, leaves, structure, state = self._last
        if not reads:
            return state
        now, shape = _flatten([*map(operator.call, reads)])
        if shape == structure and all(map(operator.is_, now, leaves)):
            return state
        changed = self.changed_since(self._seen)
        self.last_changed = next((text for text, _ in changed.values()), self.last_changed)
        self._discover()  # a name may now stand for another function, with names of its own
        return self._last[3]

    def each(self) -> dict[Hashable, tuple[str, list[Any], Hashable]]:
        """For each name: its text, the leaves of its value, and that value as a key."""
        flat = {key: (name.text, *_flatten([name.read()])) for key, name in self._names.items()}
        return {
            key: (text, leaves, (structure, *map(static_key, leaves)))
            for key, (text, leaves, structure) in flat.items()
        }

    def changed_since(self, before: dict[Hashable, Any]) -> dict[Hashable, tuple[str, list[Any]]]:
        """The text and leaves of each name that has changed since `each` gave `before`."""
        now = self.each().items()
        return {key: value[:2] for key, value in now if value[2] != before.get(key, value)[2]}

    def ignore(self, keys: Iterable[Hashable]) -> None:
        self._ignored.update(keys)
        self._discover()

    def _discover(self) -> None:
        names: dict[Hashable, Name] = {}
        queue, seen = [*self._roots], set()
        home = {_package(inspect.unwrap(root)) for root in self._roots[:1]}
        for thing in queue:
            if id(thing) in seen:
                continue
            seen.add(id(thing))
            if not isinstance(thing, types.FunctionType):
                queue += _parts(thing)
                continue
            filename = thing.__code__.co_filename
            is_ours = INTERNAL[filename] or (
                filename.startswith(_LIBRARIES) and _package(thing) not in home
            )
            for key, name in _names(thing, with_globals=not is_ours):
                value = name.read()
                if not is_ours and key not in self._ignored and not inspect.ismodule(value):
                    names[key] = name
                queue += filter(callable, _flatten([value])[0])
                if inspect.ismodule(value) and not is_ours:  # such as `models.forward`
                    members = map(vars(value).get, _attributes(thing.__code__))
                    queue += filter(inspect.isfunction, members)
        self._names = names
        self._seen = self.each()
        reads = [name.read for name in names.values()]
        leaves, structure = _flatten([read() for read in reads])
        self._last = reads, leaves, structure, _State((structure, *map(static_key, leaves)))


class _State(tuple[Any, ...]):
    """A long key that is hashed once."""

    @functools.cached_property
    def _hash(self) -> int:
        return tuple.__hash__(self)

    def __hash__(self) -> int:
        return self._hash


def _flatten(values: list[Any]) -> tuple[list[Any], Any]:
    try:
        return trees.flatten(values)
    except RecursionError:  # a container that holds itself
        return values, None


def _package(thing: Any) -> str:
    return str(getattr(thing, "__module__", "")).partition(".")[0]


def _parts(thing: Any) -> list[Any]:
    """The functions that run when something other than a plain function is called."""
    if isinstance(thing, functools.partial):
        return [thing.func, *filter(callable, (*thing.args, *thing.keywords.values()))]
    if isinstance(thing, types.MethodType):
        return [thing.__func__, thing.__self__]
    if wrapped := getattr(thing, "__dict__", {}).get("__wrapped__"):
        return [wrapped]
    classes = (thing if isinstance(thing, type) else type(thing)).__mro__
    members = [member for cls in classes for member in vars(cls).values()]
    return [
        member for member in members if inspect.isfunction(member) or hasattr(member, "__wrapped__")
    ]


def _names(function: types.FunctionType, with_globals: bool) -> Iterator[tuple[Hashable, Name]]:
    for text, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        yield id(cell), Name(text, functools.partial(_contents, cell))
    if with_globals:
        space = function.__globals__
        for text in _globals(function.__code__):
            if text in space:
                yield (id(space), text), Name(text, functools.partial(space.get, text))


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in filter(inspect.iscode, code.co_consts):
        yield from _codes(constant)


@functools.lru_cache(maxsize=1024)
def _globals(code: types.CodeType) -> list[str]:
    steps = (step for inner in _codes(code) for step in dis.get_instructions(inner))
    return sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "STORE_GLOBAL")})


def _attributes(code: types.CodeType) -> list[str]:
    return [name for inner in _codes(code) for name in inner.co_names]
