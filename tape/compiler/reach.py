"""Finds what a function can reach without running it: the names that it reads, and its helpers'."""

import builtins
import collections
import dis
import functools
import inspect
import itertools
import random
import sysconfig
import types
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tape.core import trees
from tape.core.location import INTERNAL
from tape.core.tensor import Tensor

_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_NAMING = ("LOAD_GLOBAL", "STORE_GLOBAL", "LOAD_DEREF", "STORE_DEREF")
_READING = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")
_LOGGING = ("add", "append", "extend")  # methods that write to a container and read nothing
_FOLLOWED = 1000  # items of an attribute: enough for a model's layers, and not for a data set
_HIDE_STATE = (np.ndarray, np.random.Generator, np.random.RandomState, random.Random)


class Name(NamedTuple):
    text: str
    read: Callable[[], Any]


class Body(NamedTuple):
    """Code and its globals: as much of a function as a frame shows."""

    code: types.CodeType
    space: dict[str, Any]


class Reach:
    """A search from some functions or objects, the first of which is the one being compiled."""

    def __init__(self, roots: Sequence[Any]) -> None:
        self.names: dict[Hashable, Name] = {}  # the globals and closure values
        self.attributes: dict[Hashable, Name] = {}  # of objects, where the code mentions them
        self.stateful: dict[int, tuple[str, Any]] = {}  # the arrays and random generators
        self._lines: dict[Hashable, set[Hashable]] = collections.defaultdict(set)
        self._main = inspect.unwrap(roots[0])
        self._seen: dict[int, Any] = {}
        self._mentioned = {"__call__"}  # attributes, of whichever object
        self._unmentioned: list[tuple[Any, str]] = []  # the others, each with its object
        self._queue = [("", root) for root in roots]
        while self._queue:
            while self._queue:
                self._visit(*self._queue.pop())
            self._follow_attributes()

    def is_consulted(self, key: Hashable) -> bool:
        """Whether several lines read a name or an attribute. Only one reads a mere counter."""
        return len(self._lines[self.attributes[key].text if key in self.attributes else key]) > 1

    def _visit(self, text: str, thing: Any) -> None:
        if id(thing) in self._seen:
            return
        self._seen[id(thing)] = thing
        if isinstance(thing, _HIDE_STATE) or thing is np.random or thing is random:
            self.stateful[id(thing)] = text, thing
        elif isinstance(thing, Body):
            self._visit_code(*thing, {})
        elif isinstance(thing, types.FunctionType):
            self._visit_function(thing)
        elif isinstance(thing, functools.partial):
            self._queue.append((text, thing.func))
            self._visit_settings(text, [*thing.args, *thing.keywords.values()])
        elif isinstance(thing, types.MethodType):
            self._queue += (text, thing.__func__), (text, thing.__self__)
        elif isinstance(thing, staticmethod | classmethod):
            self._queue.append((text, thing.__func__))
        elif isinstance(thing, property):
            self._queue.append((text, thing.fget))
        elif wrapped := _members(thing).get("__wrapped__"):
            self._queue.append((text, wrapped))
        elif not isinstance(thing, Tensor | types.ModuleType):
            self._unmentioned += [(thing, name) for name in [*_members(thing)]]
            classes = thing.__bases__ if isinstance(thing, type) else [type(thing)]
            self._queue += [(text, cls) for cls in classes]

    def _visit_function(self, function: types.FunctionType) -> None:
        code, space = function.__code__, function.__globals__
        cells = dict(zip(code.co_freevars, function.__closure__ or ()))
        self._visit_code(code, space, cells)
        if self._is_users(code.co_filename, space):
            defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
            self._visit_settings(function.__name__, defaults)
            if function is not self._main:  # a notebook's autoreload swaps a helper's code
                read = functools.partial(getattr, function, "__code__")
                self.names[id(function)] = Name(function.__name__, read)

    def _visit_settings(self, text: str, values: list[Any]) -> None:
        """Default or bound arguments, which can change only if they are containers."""
        for value in values:
            self._enqueue(text, value)
            if isinstance(value, list | dict | set):
                self.names[id(value)] = Name(text, functools.partial(_itself, value))

    def _visit_code(
        self, code: types.CodeType, space: dict[str, Any], cells: dict[str, types.CellType]
    ) -> None:
        if not self._is_users(code.co_filename, space):  # but it may wrap or call what is
            self._mentioned.update(code.co_names if INTERNAL[code.co_filename] else ())
            for text, cell in cells.items():
                self._enqueue(text, _contents(cell))
            return
        for line, text, is_read in _attributes(code):
            self._mentioned.add(text)
            self._lines[text].update([(code.co_filename, line)] if is_read else [])
        for is_global, line, (text, *attributes) in _uses(code):
            if is_global and (text in space or not hasattr(builtins, text)):
                key, name = _global(space, text, text)
            elif not is_global and text in cells:
                key, name = id(cells[text]), Name(text, functools.partial(_contents, cells[text]))
            else:
                continue
            self._visit_name(key, name, attributes, (code.co_filename, line))

    def _visit_name(self, key: Hashable, name: Name, attributes: list[str], line: Hashable) -> None:
        value = name.read()
        if key not in self.names:
            self._enqueue(name.text, value)
        if not inspect.ismodule(value):
            self.names[key] = name
            if not attributes or attributes[0] not in _LOGGING:
                self._lines[key].add(line)
        elif attributes:
            first, *rest = attributes
            key, name = _global(space := vars(value), first, f"{name.text}.{first}")
            if self._is_users(space.get("__file__") or "", space):
                self._visit_name(key, name, rest, line)
            else:
                self._queue.append((name.text, name.read()))

    def _follow_attributes(self) -> None:
        """Some lead to methods, which have names of their own and mention further attributes."""
        candidates, self._unmentioned = self._unmentioned, []
        for holder, text in candidates:
            read = functools.partial(_members(holder).get, text)
            if text in self._mentioned or (inspect.isfunction(read()) and text.startswith("__")):
                self._enqueue(text, read(), _FOLLOWED)
                if text in self._lines:  # the user's code mentions it, and not only ours
                    self.attributes[id(holder), text] = Name(text, read)
            else:
                self._unmentioned.append((holder, text))

    def _enqueue(self, text: str, value: Any, most: int | None = None) -> None:
        leaves = flatten([value])[0][:most]
        self._queue += [(text, x) for x in leaves if type(x) not in (int, float, str)]

    def _is_users(self, filename: str, space: dict[str, Any]) -> bool:
        """Installed code counts only if the compiled function is of its package."""
        if not filename or INTERNAL[filename]:
            return False
        is_home = _package(space.get("__name__")) == _package(getattr(self._main, "__module__", ""))
        return is_home or not filename.startswith((*_LIBRARIES, "<frozen"))


def flatten(values: list[Any]) -> tuple[list[Any], Any]:
    try:
        return trees.flatten(values)
    except RecursionError:  # a container that holds itself
        return values, None


def _package(module: object) -> str:
    return str(module).partition(".")[0]


def _members(thing: Any) -> Any:
    members = getattr(thing, "__dict__", None)
    return members if isinstance(members, dict | types.MappingProxyType) else {}


def _global(space: dict[str, Any], name: str, text: str) -> tuple[Hashable, Name]:
    return (id(space), name), Name(text, functools.partial(space.get, name))


def _itself(value: Any) -> Any:
    return value


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in filter(inspect.iscode, code.co_consts):
        yield from _codes(constant)


def _steps(code: types.CodeType) -> Iterator[dis.Instruction]:
    steps = itertools.chain.from_iterable(map(dis.get_instructions, _codes(code)))
    return (step for step in steps if step.opname != "EXTENDED_ARG")


def _line(step: dis.Instruction) -> int | None:
    return step.positions.lineno if step.positions else None


@functools.lru_cache(maxsize=1024)
def _attributes(code: types.CodeType) -> list[tuple[int | None, str, bool]]:
    """Each mention of an attribute: its line, its name, and whether its value is read."""
    return [
        (_line(step), step.argval, step.opname in _READING and after.argval not in _LOGGING)
        for step, after in itertools.pairwise(_steps(code))
        if step.opname in (*_READING, "STORE_ATTR")
    ]


@functools.lru_cache(maxsize=1024)
def _uses(code: types.CodeType) -> list[tuple[bool, int | None, list[str]]]:
    """Each use of an outer name: whether it is global, its line, and the name's dotted parts."""
    uses, parts = [], list[str]()
    for step in _steps(code):
        if step.opname in _NAMING:
            uses.append((step.opname.endswith("GLOBAL"), _line(step), parts := [step.argval]))
        elif step.opname in _READING:
            parts.append(step.argval)
        else:
            parts = []
    return uses
