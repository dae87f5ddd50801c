"""Follows a function's instructions while it is traced, and tells the search what each reads."""

import builtins
import collections
import contextlib
import functools
import inspect
import operator
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, TypeAlias

import numpy as np

from tape.compiler.subgraph import Subgraph
from tape.core.scope import local
from tape.core.tensor import Tensor
from tape.jit.authors import AUTHORS, Author, package_of
from tape.jit.captures import draws
from tape.jit.captures.bytecode import Access, Listing, Span, Step, listing
from tape.jit.captures.search import ATOMS, UNKNOWN, Search
from tape.jit.captures.watches import ABSENT
from tape.kernels.runtime.layout import Array
from tape.ops.interop.originals import original_of

_Hook: TypeAlias = Callable[[FrameType, str, Any], Any]  # as `sys.settrace` takes

# These read attributes that no instruction names: those of their first argument, or of any object.
_REFLECTIVE = {id(x) for x in (getattr, hasattr, setattr, delattr, vars, dir)}
_READ_ANYTHING = {id(x) for x in (operator.attrgetter, operator.methodcaller, pickle.dumps)}
_COPYING = {"copy", "deepcopy", "replace", "_replace", "_asdict_inner", "_astuple_inner"}
_METADATA = "shape", "dtype", "ndim", "size"
_VIEWS = "T", "mT"
_SETTING_UP = "importlib._bootstrap", "_frozen_importlib", "tape.adjoint.", "tape.kernels."


class Observer:
    """Works through Python's trace hook, beside any debugger that had it before.

    An array from outside is read live by an op that it is given to, and needs no watch. So each
    load of one is `_pending` until the operation around the load has handed it to an op, or to
    another observed function. If that never happens, NumPy has read the array.
    """

    def __init__(self, tracer: object, has_open_sizes: bool = False) -> None:
        self.search = Search()
        self.catches = False  # whether any of the code may catch an exception
        self.tested_types: set[type] = set()  # those that it may tell from a tensor's
        self.was_displaced = False  # whether a breakpoint, say, took the hook
        self._tracer, self._has_open_sizes = tracer, has_open_sizes
        self._previous: Any = None  # the hook that there was
        self._listings: dict[int, tuple[CodeType, Listing]] = {}
        self._reflections: dict[int, dict[object, Callable[[], None]]] = {}  # by code and name
        self._nested: set[int] = set()  # the code of functions that observed code defines
        self._pending: dict[tuple[int, Span | None], list[Array]] = collections.defaultdict(list)

    @contextlib.contextmanager
    def observing(self) -> Iterator[None]:
        self.search.reach(draws.NUMPY_GENERATOR, "np.random")
        self._previous = sys.gettrace()
        sys._getframe().f_trace_opcodes = True  # Python 3.12 needs one such frame beforehand
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            self.was_displaced = sys.gettrace() != self._on_call
            if not self.was_displaced or sys.gettrace() is None:
                sys.settrace(self._previous)
            for arrays in self._pending.values():
                for x in arrays:
                    self.search.read_array(x, self.search.arrays[id(x)][1])

    def note_adopted(self, array: Array) -> None:
        """An op has been given this array, and will read it live."""
        self._hand_over(sys._getframe(1), lambda x: np.may_share_memory(x, array))

    def _hand_over(self, frame: FrameType | None, is_taken: Callable[[Array], bool]) -> None:
        while frame and AUTHORS[frame.f_code.co_filename] is Author.TAPE:
            frame = frame.f_back
        if not frame or not (known := self._listings.get(id(frame.f_code))):
            return
        if arrays := self._pending.get((id(frame.f_code), known[1].spans[frame.f_lasti // 2])):
            arrays[:] = [x for x in arrays if not is_taken(x)]

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> _Hook | None:
        code = frame.f_code
        author = AUTHORS[code.co_filename]
        if author is Author.TAPE or not self._is_tracing() or _is_generated(frame):
            return None
        # The observer of a loop's body works beside that of the function around it.
        is_nested = isinstance(getattr(self._previous, "__self__", None), Observer)
        if "random" in code.co_names or "getrandbits" in code.co_names:
            # Not before, because libraries on other threads, Dask's for one, also draw from it.
            self.search.reach(draws.PYTHON_GENERATOR, "random")
        if author is Author.LIBRARY:
            self._on_library_call(frame)
            if not is_nested:
                return None
        theirs = self._previous and self._previous(frame, event, argument)
        if self._previous:
            sys.settrace(self._on_call)  # coverage.py takes the hook back when it is called
        home = package_of(frame.f_globals.get("__name__"))
        if author is Author.LIBRARY or (
            author is Author.PACKAGE and home not in self.search.packages
        ):
            return theirs  # type: ignore[no-any-return]
        accesses, done, has_lent = self._enter(frame).accesses, range(0), False

        def on_event(frame: FrameType, event: str, argument: Any) -> _Hook:
            nonlocal theirs, done, has_lent
            if has_lent:
                frame.f_globals.pop("len", None)
                has_lent = False
            if event != "opcode" or is_nested:
                theirs = theirs and (theirs(frame, event, argument) or theirs)
            if (
                event == "opcode"
                and (access := accesses.get(frame.f_lasti))
                and frame.f_lasti not in done
            ):
                done = range(frame.f_lasti + 1, self._on_access(frame, access) + 1)
                has_lent = self._has_open_sizes and _lend_len(frame, access)
                for search_again in self._reflections.get(id(frame.f_code), {}).values():
                    search_again()
            return on_event

        frame.f_trace_opcodes = True
        return on_event

    def _is_tracing(self) -> bool:
        tracer: object = local.scope.tracer
        while isinstance(tracer, Subgraph) and tracer is not self._tracer:
            tracer = tracer.outer.tracer
        return tracer is self._tracer

    def _enter(self, frame: FrameType) -> Listing:
        code, search = frame.f_code, self.search
        if id(code) not in self._listings:
            self._listings[id(code)] = code, listing(code, code.co_filename)
            self._nested.update(id(x) for x in code.co_consts if inspect.iscode(x))
            for kind, test in (np.ndarray, "isinstance"), (np.ndarray, "type"), (float, "type"):
                if {kind.__name__, test} <= {*code.co_names} and not _takes_tensors(test, frame):
                    self.tested_types.add(kind)
            self.catches |= self._listings[id(code)][1].catches
        search.ran(code, id(code) in self._nested)
        if search.arrays:
            parameters = [*frame.f_locals.values()]
            self._hand_over(frame.f_back, lambda x: any(x is each for each in parameters))
            for packed in filter(lambda x: type(x) in (tuple, dict), parameters):
                for x in packed.values() if type(packed) is dict else packed:
                    if id(x) in search.arrays:
                        search.read_array(*search.arrays[id(x)])
        return self._listings[id(code)][1]

    def _on_library_call(self, frame: FrameType) -> None:
        code = frame.f_code
        if code.co_name in _COPYING and frame.f_globals["__name__"] in ("copy", "dataclasses"):
            if id(original := frame.f_locals[code.co_varnames[0]]) in self.search.reached:
                self.search.everything(original)
        elif "environ" in code.co_names:
            self.search.reach(os.environ, "os.environ")
            self.search.everything(os.environ)
        elif (what := draws.library_source(code)) and not _is_setting_up(frame):
            self.search.draw(what)

    def _on_access(self, frame: FrameType, access: Access) -> int:
        """Watches what an access reads. Gives the offset up to which it has resolved the steps."""
        search, name = self.search, access.names[-1] if access.names else ""
        if access.scope == "stack":
            search.mention(access.steps[0].name, access.steps[0].kind) if access.steps else (
                search.everything()
            )
            return 0
        if access.scope == "module":
            search.reach(sys.modules.get(name), name)
            return 0
        if access.scope == "global" and frame.f_globals.get(name) is _len:
            return 0  # which the observer around this one has lent
        if access.scope == "global":
            value, is_outside = search.item(frame.f_globals, name), True
            if value is ABSENT:
                value = vars(builtins).get(name, ABSENT)
        else:
            *others, value = [frame.f_locals.get(each, ABSENT) for each in access.names]
            for x in filter(lambda x: id(x) in search.arrays, others):
                search.read_array(*search.arrays[id(x)])
            is_outside = access.scope == "free" and search.cell(frame.f_code, name, value)
        return self._follow(frame, access, value, is_outside)

    def _follow(self, frame: FrameType, access: Access, value: Any, is_outside: bool) -> int:
        search, text, done = self.search, access.names[-1], 0
        for index, step in enumerate(access.steps):
            if isinstance(value, ATOMS):
                return access.steps[-1].offset if isinstance(value, Tensor) else done
            if type(value) is np.ndarray:
                self._use_array(frame, access, value, text, is_outside, access.steps[index:])
                return access.steps[-1].offset
            if step.kind == "item" and type(value) is tuple and isinstance(step.name, int):
                value = value[step.name] if -len(value) <= step.name < len(value) else None
            elif step.kind == "item" and type(value) is dict:
                value = search.item(value, step.name) if is_outside else value.get(step.name)
            elif is_outside and type(value) is list and step.name == "append":
                search.log(value, text)
                return step.offset
            else:
                if is_outside:
                    search.reach(value, text)
                if step.kind == "item":
                    return done
                is_outside = id(value) in search.reached or inspect.ismodule(value)
                holder, value = value, search.attribute(value, step.name)
                is_outside = is_outside or hasattr(type(holder), step.name)
                if value is UNKNOWN or step.kind == "store":
                    return step.offset
                text = step.name
            done = step.offset
        if type(value) is np.ndarray:
            self._use_array(frame, access, value, text, is_outside, ())
        elif id(value) in _REFLECTIVE or not _READ_ANYTHING.isdisjoint(
            map(id, (value, type(value)))
        ):
            self._reflect(frame, access, value)
        elif value is globals:
            search.reach(frame.f_globals, "globals()")
        elif is_outside or (callable(value) and draws.source(value)):
            search.reach(value, text)
        return done

    def _use_array(
        self,
        frame: FrameType,
        access: Access,
        array: Array,
        text: str,
        is_outside: bool,
        steps: tuple[Step, ...],
    ) -> None:
        if not is_outside and id(array) not in self.search.arrays:
            return
        self.search.hold_array(array, text)
        if (access.is_ignored and not steps) or (steps and steps[0].name in _METADATA):
            return
        pending = self._pending[id(frame.f_code), access.consumer]
        is_view = all(step.kind == "item" or step.name in _VIEWS for step in steps)
        if is_view and not any(np.may_share_memory(x, array) for x in pending):
            pending.append(array)
        else:
            for x in array, *pending:
                self.search.read_array(x, self.search.arrays[id(x)][1])

    def _reflect(self, frame: FrameType, access: Access, function: object) -> None:
        first, name = access.arguments if id(function) in _REFLECTIVE and access.arguments else _ANY
        holder = frame.f_locals.get(first.names[0]) if isinstance(first, Access) else UNKNOWN
        if holder is UNKNOWN:  # and it may be an object that the arguments have yet to reach
            search = functools.partial(self.search.mention, str(name), "optional")
            again = self._reflections.setdefault(id(frame.f_code), {})
            again[name] = search if isinstance(name, str) else self.search.everything
            again[name]()
        elif not isinstance(name, str):
            self.search.everything(holder)
        elif not isinstance(holder, ATOMS):
            value = self.search.attribute(holder, name)
            if value is not UNKNOWN and id(holder) in self.search.reached:
                self.search.reach(value, name)


def _lend_len(frame: FrameType, access: Access) -> bool:
    """Python's `len` must give a real int, and so would fix an open size. An instruction that is
    about to load it finds ours among its globals instead, which are as before by the next."""
    is_len = access.scope == "global" and access.names[-1:] == ("len",) and not access.steps
    return is_len and frame.f_globals.setdefault("len", _len) is _len


def _len(x: Any, /) -> int:
    return x.__len__() if isinstance(x, Tensor) else len(x)


def _takes_tensors(test: str, frame: FrameType) -> bool:
    """Whether the test is `isinstance` with the `ndarray` of `tape.numpy`."""
    named = map(frame.f_globals.get, frame.f_code.co_names)
    originals = [original for x in named if (original := original_of(x)) is not x]
    return test == "isinstance" and any(x is np or x is np.ndarray for x in originals)


def _is_setting_up(frame: FrameType | None) -> bool:
    """Whether library code runs for an import or for our compilers. The files that those read
    are no input of the traced function."""
    while frame and AUTHORS[frame.f_code.co_filename] in (Author.TAPE, Author.LIBRARY):
        if str(frame.f_globals.get("__name__")).startswith(_SETTING_UP):
            return True
        frame = frame.f_back
    return False


def _is_generated(frame: FrameType) -> bool:
    """Whether it runs a method that Python wrote for a named tuple, or for a dataclass of ours."""
    module = str(frame.f_globals.get("__name__"))
    return frame.f_code.co_filename == "<string>" and module.startswith(("tape.", "namedtuple_"))


_ANY = None, None
