"""Shorter ways for calls on small tensors, where a call costs more than its work."""

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tape.core.errors import DTypeError
from tape.core.scope import local
from tape.core.tensor import Tensor, from_array
from tape.ops.interop.originals import Original, stands_in
from tape.ops.interop.protocols import IMPLEMENTATIONS

_Call = Callable[..., Any]

_SMALL = 64  # elements
_NUMPY_TYPES = np.ndarray, np.generic

# Each of these takes us several ops, and NumPy gives the same values in one new array.
COMPOSED = (
    "append", "average", "block", "clip", "column_stack", "concatenate", "convolve", "corrcoef",
    "correlate", "cov", "cross", "cumprod", "cumsum", "delete", "diagflat", "diff", "dot", "dstack",
    "ediff1d", "einsum", "full_like", "hstack", "inner", "insert", "interp", "isclose", "kron",
    "linalg.matrix_power", "linalg.multi_dot", "linalg.norm", "linspace", "logspace", "median",
    "ones_like", "outer", "pad", "polyval", "repeat", "roll", "round", "select", "sinc", "sort",
    "stack", "take", "tensordot", "tile", "trace", "trapezoid", "tril", "triu", "vander", "vdot",
    "vstack", "zeros_like",
)  # fmt: skip
# How many arguments come before `out`, which must not be given a tensor's memory.
_BEFORE_OUT = {
    "clip": 3, "concatenate": 2, "cumprod": 3, "cumsum": 3, "dot": 2, "median": 2, "outer": 2,
    "round": 2, "stack": 2, "take": 3, "trace": 5,
}  # fmt: skip


class Shortcut(Original):
    """One whose calls go to `shorten(function, general)`, which may leave them to `general`."""

    __slots__ = ("__call__",)  # so that Python calls the closure with no method in between

    def __init__(self, function: _Call, name: str, shorten: Callable[[Any, _Call], _Call]) -> None:
        super().__init__(function, name)
        self.__call__ = shorten(function, functools.partial(Original.__call__, self))  # type: ignore[method-assign]


def _shorten(name: str, shorten: Callable[[Any, _Call], _Call]) -> None:
    function = operator.attrgetter(name)(np)
    stands_in(function)(Shortcut(function, f"numpy.{name}", shorten))


def _straight(ufunc: np.ufunc, general: _Call) -> _Call:
    """A plain call goes straight to ours, and not by way of NumPy's search for overrides."""
    count = ufunc.nin

    def call(*args: object, **kwargs: object) -> Any:
        if (
            len(args) == count
            and not kwargs
            and (type(args[0]) is Tensor or type(args[-1]) is Tensor)
        ):
            try:
                return IMPLEMENTATIONS[ufunc](*args)
            except DTypeError:
                pass
        return general(*args, **kwargs)

    return call


def _by_numpy(function: _Call, general: _Call) -> _Call:
    """While nothing is watching, NumPy computes, on the tensors' own memory."""
    before_out = _BEFORE_OUT.get(function.__name__, sys.maxsize)

    def call(*args: object, **kwargs: object) -> Any:
        writes = len(args) > before_out or "out" in kwargs or "overwrite_input" in kwargs
        if writes or not local.scope.is_idle or not (arrays := small_arrays(args)):
            return general(*args, **kwargs)
        result = function(*arrays, **kwargs)
        return general(*args, **kwargs) if _is_view(result, arrays) else _as_result(result)

    return call


def _is_view(result: object, arrays: list[object]) -> bool:
    """As `einsum("ij->ji", a)` is, through which a write must reach `a`."""
    if type(result) is not np.ndarray or result.base is None:
        return result is arrays[0]
    return any(type(x) is np.ndarray and np.may_share_memory(result, x) for x in arrays)


def _as_result(x: Any) -> Any:
    """As ours give it: a scalar too is a tensor."""
    if isinstance(x, _NUMPY_TYPES) and x.dtype.kind in "biufc":
        return from_array(np.array(x))
    return tuple(map(_as_result, x)) if type(x) is tuple else x


def small_arrays(items: Any) -> list[object] | None:
    """The items with arrays for their tensors, if there are some and all are small and here."""
    arrays, has_tensor = [], False
    for x in items:
        if isinstance(x, Tensor):
            if type(x._data) is not np.ndarray or x._layout.size > _SMALL:
                return None
            x, has_tensor = x._data, True
        elif type(x) in (list, tuple) and (inner := small_arrays(x)):
            x, has_tensor = type(x)(inner), True
        arrays.append(x)
    return arrays if has_tensor else None


for _name in COMPOSED:
    _shorten(_name, _by_numpy)

for _ufunc in {x for x in vars(np).values() if isinstance(x, np.ufunc) and x in IMPLEMENTATIONS}:
    _shorten(_ufunc.__name__, _straight)
