"""Looks into the objects, other than plain containers, in which a model may keep its modules."""

import contextlib
import copy
import dataclasses
from collections import UserDict
from collections.abc import Callable
from functools import partial
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any

from tape.jit.function import Function

Path = tuple[object, ...]


def contents(x: object) -> list[tuple[Path, object]]:
    """What `x` holds, by the keys that name each part.

    A wrapper of a callable adds no key, so wrapping a module leaves its saved names as they were.
    """
    if isinstance(x, Function | FunctionType | partial) and hasattr(x, "__wrapped__"):
        return [((), x.__wrapped__)]
    if isinstance(x, MethodType):
        return [((), x.__self__)]
    if isinstance(x, partial):
        return [((), x.func), (("args",), x.args), ((), x.keywords)]
    return [((key,), value) for key, value in _fields(x).items()]


def captured(x: object) -> list[object]:
    """The values of a plain function's free variables and of the globals that it names."""
    if not isinstance(x, FunctionType):
        return []
    values = [x.__globals__[name] for name in x.__code__.co_names if name in x.__globals__]
    return [*values, *map(_cell_value, x.__closure__ or ())]


def rebuilt(x: Any, replace: Callable[[Any], Any]) -> object:
    """A copy of `x` that holds `replace(part)` in place of each part and free variable."""
    if isinstance(x, Function):  # a compiled copy would be traced once and thrown away
        return replace(x.__wrapped__)
    if isinstance(x, MethodType):
        return MethodType(x.__func__, replace(x.__self__))
    if isinstance(x, partial):
        return partial(replace(x.func), *replace(x.args), **replace(x.keywords))
    if isinstance(x, FunctionType):
        cells = tuple([
            cell if (new := replace(_cell_value(cell))) is _cell_value(cell) else CellType(new)
            for cell in x.__closure__ or ()
        ])  # fmt: skip
        function = FunctionType(x.__code__, x.__globals__, x.__name__, x.__defaults__, cells)
        function.__kwdefaults__ = x.__kwdefaults__
        vars(function).update(replace(vars(x)))
        return function
    twin = copy.copy(x)
    for key, value in _fields(x).items():
        if isinstance(twin, dict | UserDict | list):
            twin[key] = replace(value)
        else:
            object.__setattr__(twin, key, replace(value))  # a dataclass may be frozen
    return twin


def _fields(x: object) -> dict[Any, object]:
    if isinstance(x, type):
        return {}
    if isinstance(x, dict | UserDict | list):  # a subclass, which is a leaf of a tree
        return dict(enumerate(x) if isinstance(x, list) else x)
    if dataclasses.is_dataclass(x):
        return {field.name: getattr(x, field.name, None) for field in dataclasses.fields(x)}
    return vars(x) if isinstance(x, SimpleNamespace) else {}


def _cell_value(cell: CellType) -> object:
    with contextlib.suppress(ValueError):  # the variable has no value yet
        return cell.cell_contents
    return None
