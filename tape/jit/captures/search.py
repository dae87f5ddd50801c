"""Finds the objects from outside a trace that its code can reach, and watches what it reads."""

import argparse
import array
import collections
import contextlib
import contextvars
import enum
import functools
import gc
import inspect
import io
import itertools
import threading
import types
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from tape.core.location import Site, current_site
from tape.core.tensor import Tensor
from tape.jit.authors import AUTHORS, Author, author_of, package_of
from tape.jit.captures import draws
from tape.jit.captures.watches import (
    ABSENT,
    Binding,
    Contents,
    Items,
    Members,
    Snapshot,
    Watch,
    is_member,
)
from tape.kernels.runtime.layout import Array

MAX_VALUES = 100_000  # that are compared before each replay
MAX_BYTES = 32 << 20  # of an array that is compared before each replay

UNKNOWN = object()  # a value that only running the code can give
ATOMS = (
    *(Tensor, types.NoneType, int, float, complex, str, bytes, range, slice, enum.Enum),
    *(np.generic, np.dtype, np.ufunc, types.CodeType, types.FrameType),
)
_CONTAINERS = dict, list, set, collections.deque
_NAMESPACES = types.SimpleNamespace, argparse.Namespace, threading.local
# Subclassing these brings no state that a library's own code reads.
_PLAIN_BASES = {"abc", "builtins", "collections.abc", "typing"}
_OPAQUE = {"concurrent", "llvmlite", "logging", "numba", "threading", "_thread"}
_W = TypeVar("_W", bound=Watch)


class Untraceable(BaseException):
    """The function must run eagerly. No `except Exception` in it may swallow this."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.site = current_site()


class Search:
    """The objects that have been reached so far, and the watches on them."""

    def __init__(self) -> None:
        self.watches: dict[Hashable, Watch] = {}
        self.reached: dict[int, object] = {}
        self.arrays: dict[int, tuple[Array, str]] = {}  # each with its name
        self.packages: set[str] = set()  # those of which the code has reached a part
        self.problem: tuple[str, Site] | None = None  # why no watch can vouch for the trace
        self.must_rewind = False  # whether the call may have to run again, eagerly
        self._holders: list[object] = []  # the objects whose attributes are watched one by one
        self._mentioned: dict[Hashable, int] = {}  # on how many holders a name has been sought
        self._cells: dict[tuple[str, str], list[types.CellType]] = collections.defaultdict(list)
        self._functions: dict[int, list[types.FunctionType]] = collections.defaultdict(list)
        self._size = 0

    def object_to(self, reason: str) -> None:
        self.problem = self.problem or (reason, current_site())

    def restore(self) -> None:
        """Undoes every change to what is watched."""
        for watch in reversed(self.watches.values()):
            if not watch.holds():
                watch.restore()

    def draw(self, source: str) -> None:
        """Notes that the code is about to take something from a source that cannot be rewound."""
        self.object_to(f"it draws from {source}")
        if self.must_rewind:
            raise Untraceable(f"it draws from {source}")

    def reach(self, value: object, text: str) -> None:
        """Notes that the code has a value, and so whatever is in it, under this name."""
        pending = [value]
        while pending and self._size <= MAX_VALUES:
            x = pending.pop()
            if isinstance(x, ATOMS) or x is ABSENT:
                continue
            if type(x) is np.ndarray:
                self.read_array(x, text)
            elif id(x) not in self.reached:
                self.reached[id(x)] = x
                pending += self._parts(x, text)

    def hold_array(self, x: Array, text: str) -> None:
        """Notes an array that may yet turn out to be read by ops alone, which read it live."""
        if id(x) not in self.arrays:
            self.arrays[id(x)] = x, text
            if x.nbytes <= MAX_BYTES and not _is_frozen(x):
                self._watch(id(x), text, lambda: Contents(x))

    def read_array(self, x: Array, text: str) -> None:
        self.hold_array(x, text)
        if watch := self.watches.get(id(x)):
            watch.is_read = True
        elif not _is_frozen(x):
            self.object_to(
                f"NumPy reads {text!r}, which is too large to compare on each call. Pass it as an "
                "argument, convert it with tape.asarray, or set its flags.writeable to False"
            )

    def log(self, x: list[object], text: str) -> None:
        """Notes a list that the code appends to, which it need not ever read."""
        if id(x) not in self.watches:
            self._watch(id(x), text, lambda: Items(x)).is_read = False

    def item(self, space: Mapping[Any, object], key: Any, owner: object = None) -> object:
        """Watches an entry of a dict, or of the namespace of the class `owner`."""

        def write(value: object) -> None:
            if owner is not None:
                _set_attribute(owner, key, value)
            elif isinstance(space, dict):
                space.update({key: value}) if value is not ABSENT else space.pop(key)

        read = functools.partial(space.get, key, ABSENT)
        place = id(space if owner is None else owner), key
        self._watch(place, str(key), lambda: Binding(read, write)).is_read = True
        return read()

    def cell(self, code: types.CodeType, name: str, value: object) -> bool:
        """Watches a free variable that has this value, and says whether it is from outside."""
        cells = [x for x in self._cells[code.co_filename, name] if _contents(x) is value]
        for x in cells:
            read, write = functools.partial(_contents, x), functools.partial(_fill, x)
            self._watch(id(x), name, functools.partial(Binding, read, write))
        return bool(cells)

    def attribute(self, holder: object, name: str) -> object:
        """Watches what `holder.name` depends on, and gives it unless finding it would run code."""
        if isinstance(holder, types.ModuleType):
            self.reach(holder, name)
            is_fixed = _author(holder) in (Author.LIBRARY, Author.TAPE)
            found = vars(holder).get(name, ABSENT) if is_fixed else self.item(vars(holder), name)
            return UNKNOWN if found is ABSENT else found
        if name == "__dict__":
            self.everything(holder)
            return UNKNOWN
        kind, is_outside = type(holder), id(holder) in self.reached
        classes = holder.__mro__ if isinstance(holder, type) else kind.__mro__
        inherited = next((vars(x)[name] for x in classes if name in vars(x)), ABSENT)
        is_slot = isinstance(inherited, types.MemberDescriptorType) and classes is kind.__mro__
        if is_slot or isinstance(holder, threading.local):
            return self._slot(holder, name) if is_outside else getattr(holder, name, UNKNOWN)
        if not isinstance(holder, type) and not inspect.isdatadescriptor(inherited):
            space = _namespace(holder)
            own = self.item(space, name) if is_outside and space is not _EMPTY else ABSENT
            if name in space:
                return own if is_outside else space[name]
        for x in classes:
            if _author(x) in (Author.USER, Author.PACKAGE):
                self.item(vars(x), name, x)
            if name in vars(x):
                break
        if hasattr(type(inherited), "__get__") or inherited is ABSENT:
            if name in ("now", "today", "utcnow") and classes is not kind.__mro__:
                return getattr(holder, name, UNKNOWN)
            self.reach(inherited, name)
            return UNKNOWN
        return inherited

    def mention(self, name: str, kind: str = "attribute") -> None:
        """Watches the attribute of this name, of whichever object: the code's is not known."""
        start = self._mentioned.get((name, kind), 0)
        self._mentioned[name, kind] = len(self._holders)
        for holder in self._holders[start:]:
            found = _lookup(holder, name)
            if found is ABSENT and kind == "store":
                if (id(space := _namespace(holder)), name) not in self.watches and space:
                    self.item(space, name)
                    self.watches[id(space), name].is_read = False
            elif (found is not ABSENT or kind == "optional") and (
                kind != "method" or callable(found) or hasattr(type(found), "__get__")
            ):
                value = self.attribute(holder, name)
                if value is not UNKNOWN and kind != "store":
                    self.reach(value, name)

    def everything(self, holder: object = UNKNOWN) -> None:
        """Watches every attribute of an object, or of all: the code computes their names."""
        holders = [holder]
        if holder is UNKNOWN:
            holders = self._holders[self._mentioned.get(UNKNOWN, 0) :]
            self._mentioned[UNKNOWN] = len(self._holders)
        for x in holders:
            is_object = id(x) in self.reached and not isinstance(x, types.ModuleType)
            if is_object and isinstance(space := _namespace(x), dict):
                self.reach(space, type(x).__name__)
            names = {name for c in (x, *type(x).__mro__) if _is_users(c) for name in _namespace(c)}
            for name in sorted(name for name in names if not name.startswith("__")):
                if (value := self.attribute(x, name)) is not UNKNOWN:
                    self.reach(value, name)

    def members(self, holder: object) -> None:
        """Watches which variables, modules and containers an object holds."""
        pending: list[object] = [_namespace(holder)] if id(holder) in self.reached else []
        while pending:
            x = pending.pop()
            if type(x) is tuple:
                pending += filter(is_member, x)
            elif isinstance(x, dict | list) and type(x) in (dict, list):
                if (key := (id(x), Members)) not in self.watches:
                    watch = self._watch(key, type(holder).__name__, functools.partial(Members, x))
                    pending += filter(is_member, watch.values())
            else:
                self.reach(x, type(holder).__name__)

    def ran(self, code: types.CodeType, is_nested: bool) -> None:
        """Watches the code and the defaults of a function that has been called."""
        self.mention(code.co_name, "method")  # which finds `__call__` and its like
        if id(code) not in self._functions and code.co_freevars and not is_nested:
            for x in filter(inspect.isfunction, gc.get_referrers(code)):  # a registered rule, say
                self.reach(x, code.co_name)
        for function in self._functions.get(id(code), ()):
            for name in "__code__", "__defaults__", "__kwdefaults__":
                if getattr(function, name) is not None:
                    self._slot(function, name, code.co_name)
            defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
            for x in self._bound(defaults, code.co_name):  # type: ignore[assignment]
                self.reach(x, code.co_name)

    def _watch(self, key: Hashable, text: str, make: Callable[[], _W]) -> _W:
        if key not in self.watches:
            watch = self.watches[key] = make()
            watch.text, watch.site = text, current_site()
        return self.watches[key]  # type: ignore[return-value]

    def _slot(self, holder: object, name: str, text: str = "") -> object:
        read = functools.partial(getattr, holder, name, ABSENT)
        write = functools.partial(_set_attribute, holder, name)
        self._watch((id(holder), name), text or name, lambda: Binding(read, write))
        return read()

    def _bound(self, arguments: Iterable[object], text: str) -> Iterable[object]:
        """Arrays that become a function's parameters are judged by what it does with them."""
        for x in arguments:
            if type(x) is np.ndarray:
                self.hold_array(x, text)
            else:
                yield x

    def _parts(self, x: object, text: str) -> Iterable[object]:
        """Watches an object that has just been reached, and gives what the code can get from it."""
        author, home = _author(x), package_of(_module(x))
        if what := draws.source(x):
            self.draw(f"{what}, {text!r}")
        elif generator := draws.generator_watch(x):
            self._watch(id(x), text, lambda: generator).is_read = False
        elif isinstance(x, types.FunctionType):
            return self._closure(x)
        elif isinstance(x, types.MethodType | types.BuiltinMethodType | types.MethodWrapperType):
            return x.__self__, getattr(x, "__func__", None)
        elif isinstance(x, functools.partial):
            arguments = [*x.args, *x.keywords.values()]
            return x.func, *(self._bound(arguments, text) if _is_users(x.func) else arguments)
        elif isinstance(x, property | classmethod | staticmethod | functools.cached_property):
            return filter(callable, [*gc.get_referents(x), getattr(x, "func", None)])
        elif hasattr(type(x), "cache_clear") and _is_users(getattr(x, "__wrapped__", None)):
            return [*[table for table in gc.get_referents(x) if type(table) is dict], x.__wrapped__]  # type: ignore[attr-defined]
        elif isinstance(x, weakref.ref):
            return [x()]
        elif isinstance(x, types.ModuleType | type):
            self._add_holder(x)
        elif author is Author.TAPE or (author is Author.LIBRARY and hasattr(x, "__wrapped__")):
            self._add_holder(x)
            if home == "numba":
                self._watch("numba", text, draws.numba_watch).is_read = False
            return filter(callable, _namespace(x).values()) if home != "numba" else ()
        elif not (home in _OPAQUE or isinstance(x, io.IOBase) or inspect.isroutine(x)):
            return self._contents(x, text)
        return ()

    def _closure(self, function: types.FunctionType) -> Iterable[object]:
        code, cells = function.__code__, function.__closure__ or ()
        if not _is_users(function):
            held = [*map(_contents, cells), getattr(function, "__wrapped__", None)]
            is_ours = AUTHORS[code.co_filename] is Author.TAPE  # whose dicts are caches of plans
            return [x for x in held if not (is_ours and type(x) is dict)]
        self._add_holder(function)
        self._functions[id(code)].append(function)
        for name, cell in zip(code.co_freevars, cells):
            self._cells[code.co_filename, name].append(cell)
        return ()

    def _contents(self, x: object, text: str) -> Iterable[object]:
        kind = type(x)
        if kind not in (*_CONTAINERS, tuple):
            self._add_holder(x)
        if isinstance(x, (*_CONTAINERS, tuple, frozenset)):
            self._count(len(x), text)
            if self._size > MAX_VALUES or isinstance(x, tuple | frozenset):
                return x
            watch = self._watch(id(x), text, lambda: Items(x))
            watch.is_read = True
            return itertools.chain(*watch.views, [getattr(x, "default_factory", None)])
        if isinstance(x, np.ndarray):  # a subclass, such as a masked array or a memory map
            return np.asarray(x), *[v for v in _namespace(x).values() if isinstance(v, np.ndarray)]
        if isinstance(x, bytearray | array.array | memoryview):
            self._watch(id(x), text, lambda: Snapshot(functools.partial(bytes, x)))
        elif isinstance(x, contextvars.ContextVar):
            self._watch(id(x), text, lambda: Snapshot(functools.partial(x.get, None)))
            return [x.get(None)]
        elif not isinstance(x, _NAMESPACES) and any(map(_hides_reads, kind.__mro__[:-1] or [kind])):
            _namespace(x)  # which Python makes on demand, and only then refers to
            self._count(len(parts := _referents(x)), text)
            if parts:
                self._watch(id(x), text, lambda: Snapshot(functools.partial(_referents, x)))
            return [part for part in parts if not _is_global(part)]
        return ()

    def _add_holder(self, x: object) -> None:
        classes = x.__mro__ if isinstance(x, type) else type(x).__mro__
        self.packages.update(package_of(_module(each)) for each in (x, *classes))
        if not isinstance(x, type | types.ModuleType) or _is_users(x):
            self._holders.append(x)

    def _count(self, values: int, text: str) -> None:
        self._size += values
        if self._size > MAX_VALUES:
            self.object_to(
                f"it reaches over {MAX_VALUES:,} Python values through {text!r}, which are too "
                "many to compare on each call. Keep them in an array, or pass it the ones it needs"
            )


_EMPTY: Mapping[str, object] = {}


def _namespace(x: object) -> Mapping[str, object]:
    """An object's own attributes. This runs no `__getattr__`."""
    if isinstance(x, type | threading.local):
        return vars(x)
    try:
        space: Mapping[str, object] = object.__getattribute__(x, "__dict__")
    except AttributeError:
        return _EMPTY
    return space


def _lookup(holder: object, name: str) -> object:
    classes = holder.__mro__ if isinstance(holder, type) else type(holder).__mro__
    spaces = _namespace(holder), *map(vars, classes)
    return next((space[name] for space in spaces if name in space), ABSENT)


def _module(x: object) -> str:
    if isinstance(x, types.ModuleType):
        return x.__name__
    return (x if isinstance(x, type | types.FunctionType) else type(x)).__module__


def _author(x: object) -> Author:
    if isinstance(x, types.FunctionType):
        return AUTHORS[x.__code__.co_filename]
    if isinstance(x, types.ModuleType) and (filename := vars(x).get("__file__")):
        return Author.TAPE if package_of(x.__name__) == "tape" else AUTHORS[filename]
    kind = x if isinstance(x, type | types.ModuleType) else type(x)
    is_dynamic = isinstance(kind, type) and kind.__module__ in ("abc", "types")
    if is_dynamic and not hasattr(types, kind.__name__) and kind.__name__ != "ABC":
        return Author.USER  # `make_dataclass` and `type(...)` give their own module's name
    return author_of(_module(kind))


def _is_users(x: object) -> bool:
    return _author(x.__func__ if inspect.ismethod(x) else x) in (Author.USER, Author.PACKAGE)


def _hides_reads(kind: type) -> bool:
    """Whether instances may have state that the observer does not see being read."""
    is_python = hasattr(kind, "__slots__") or "__dict__" in dir(kind)
    is_library = _author(kind) is Author.LIBRARY and kind.__module__ not in _PLAIN_BASES
    return is_library or not is_python


def _referents(x: object) -> tuple[object, ...]:
    return tuple([part for part in gc.get_referents(x) if part is not type(x)])


def _is_global(x: object) -> bool:
    return isinstance(x, types.ModuleType) or (isinstance(x, dict) and "__builtins__" in x)


def _is_frozen(x: object) -> bool:
    """Whether nothing can write to an array's memory."""
    if not isinstance(x, np.ndarray):
        return True
    return not x.flags.writeable and _is_frozen(x.base)


def _contents(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def _fill(cell: types.CellType, value: object) -> None:
    _set_attribute(cell, "cell_contents", value)


def _set_attribute(holder: object, name: str, value: object) -> None:
    with contextlib.suppress(AttributeError):  # a frozen object was changed by force
        setattr(holder, name, value) if value is not ABSENT else delattr(holder, name)
