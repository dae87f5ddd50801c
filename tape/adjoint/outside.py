"""Shows Numba, and our own translation, a function of a module that uses `tape.numpy` as if the
module used NumPy: its global `np` is NumPy, and its global tensors are constant arrays."""

import inspect
import sys
import weakref
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType
from typing import Any

import numpy as np

from tape.core.location import INTERNAL
from tape.core.tensor import Tensor, Variable
from tape.ops.interop.originals import original_of

_recompiled: weakref.WeakKeyDictionary[object, object] = weakref.WeakKeyDictionary()


class _Globals(dict[str, object]):
    """A live view, since a function is compiled at its first call, after later definitions."""

    def __init__(self, names: dict[str, object]) -> None:
        super().__init__(names)
        self.names = names

    def __getitem__(self, name: str) -> object:
        return _plain(self.names[name])

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def keys(self) -> Any:
        return self.names.keys()

    def get(self, name: str, default: object = None) -> object:
        return _plain(self.names.get(name, default))


def is_numbas(f: object) -> bool:
    """Whether it is a function from `numba.njit`."""
    return "numba" in sys.modules and sys.modules["numba"].extending.is_jitted(f)


def on_numpy(function: Any) -> Any:
    """A Python function or one of Numba's, or else its twin if it sees `tape.numpy`."""
    if is_numbas(function):
        if (python := on_numpy(function.py_func)) is function.py_func:
            return function
        if function not in _recompiled:
            jit = sys.modules["numba"].jit(locals=function.locals, **function.targetoptions)
            _recompiled[function] = jit(python)
        return _recompiled[function]
    seen = *function.__globals__.values(), *_enclosed(function).values()
    if isinstance(function.__globals__, _Globals) or all(original_of(x) is x for x in seen):
        return function
    twin = FunctionType(
        function.__code__,
        _Globals(function.__globals__),
        function.__name__,
        function.__defaults__ and tuple(map(_plain, function.__defaults__)),
        tuple(map(_plain_cell, function.__closure__ or ())),
    )
    twin.__kwdefaults__, twin.__qualname__ = function.__kwdefaults__, function.__qualname__
    twin.__doc__, twin.__wrapped__ = function.__doc__, function  # type: ignore[attr-defined]
    return twin


def constants(function: object, seen: set[object]) -> dict[str, Tensor]:
    """By name, the tensors that a function and its helpers take for constants."""
    python = getattr(function, "py_func", function)
    if not inspect.isfunction(python) or python in seen or INTERNAL[python.__code__.co_filename]:
        return {}
    seen.add(python)
    python = inspect.unwrap(python)
    found: dict[str, Tensor] = {}
    named = {name: python.__globals__.get(name) for name in _names(python.__code__)}
    for name, x in (named | _enclosed(python)).items():
        for item in x if type(x) is tuple else [x]:
            found |= {name: item} if isinstance(item, Tensor) else constants(item, seen)
    return found


def _plain(x: object) -> object:
    if isinstance(x, Tensor) and not isinstance(x, Variable):
        return np.asarray(x)[()]
    if isinstance(x, tuple) and any(isinstance(item, Tensor) for item in x):
        return getattr(type(x), "_make", tuple)(map(_plain, x))
    return on_numpy(x) if is_numbas(x) else original_of(x)


def _plain_cell(cell: CellType) -> CellType:
    try:
        x = cell.cell_contents
    except ValueError:  # it is yet to be assigned
        return cell
    return cell if is_numbas(x) or (plain := _plain(x)) is x else CellType(plain)


def _enclosed(function: FunctionType) -> dict[str, object]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or ())
    return {name: cell.cell_contents for name, cell in cells if cell != CellType()}


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names(inner)
