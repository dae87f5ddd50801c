"""NumPy's override protocols, by which `np.sin(t)` and `np.sum(t)` reach our ops."""

import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tape.eager.errors import ArgumentError
from tape.eager.tensor import Tensor
from tape.kernels import buffers
from tape.ops import casts, creation, elementwise, logical, products, reductions, shapes

_F = TypeVar("_F", bound=Callable[..., Any])

IMPLEMENTATIONS: dict[Any, Callable[..., Any]] = {
    **elementwise.UFUNCS,
    np.conjugate: casts.conj,
    np.logical_and: logical.logical_and,
    np.logical_not: logical.logical_not,
    np.logical_or: logical.logical_or,
    np.logical_xor: logical.logical_xor,
    np.matmul: products.matmul,
    np.positive: casts.identity,
    np.power: elementwise.pow,
    np.all: reductions.all,
    np.amax: reductions.max,
    np.amin: reductions.min,
    np.any: reductions.any,
    np.argmax: reductions.argmax,
    np.argmin: reductions.argmin,
    np.astype: casts.astype,
    np.broadcast_to: shapes.broadcast_to,
    np.clip: lambda a, a_min=None, a_max=None, *, min=None, max=None: elementwise.clip(
        a, min if a_min is None else a_min, max if a_max is None else a_max
    ),
    np.concatenate: shapes.concat,
    np.expand_dims: shapes.expand_dims,
    np.full_like: creation.full_like,
    np.imag: casts.imag,
    np.matrix_transpose: shapes.matrix_transpose,
    np.max: reductions.max,
    np.mean: reductions.mean,
    np.min: reductions.min,
    np.moveaxis: shapes.moveaxis,
    np.ndim: lambda a: a.ndim,
    np.ones_like: creation.ones_like,
    np.prod: reductions.prod,
    np.ravel: lambda a: shapes.reshape(a, -1),
    np.real: casts.real,
    np.reshape: shapes.reshape,
    np.shape: lambda a: a.shape,
    np.squeeze: shapes.squeeze,
    np.stack: shapes.stack,
    np.sum: reductions.sum,
    np.swapaxes: shapes.swapaxes,
    np.transpose: shapes.permute_dims,
    np.where: elementwise.where,
    np.zeros_like: creation.zeros_like,
}
# By name, because SciPy is not imported until the user's own code does that.
SCIPY_UFUNCS: dict[str, Callable[..., Any]] = {}


def implements(numpy_function: Callable[..., Any]) -> Callable[[_F], _F]:
    """A decorator: calls of this NumPy function or ufunc on tensors go to the one decorated."""
    if not isinstance(numpy_function, np.ufunc | type(np.sum)):
        raise ArgumentError(f"NumPy does not let {numpy_function!r} be overridden")

    def register(function: _F) -> _F:
        IMPLEMENTATIONS[numpy_function] = function
        return function

    return register


def _learn_from_scipy(ufunc: np.ufunc) -> None:
    """Under SCIPY_ARRAY_API, what `scipy.special` exports is a wrapper of the ufunc."""
    exported: Any = getattr(sys.modules.get("scipy.special"), ufunc.__name__, None)
    if ufunc.__name__ in SCIPY_UFUNCS and inspect.unwrap(exported) is ufunc:
        IMPLEMENTATIONS[ufunc] = SCIPY_UFUNCS[ufunc.__name__]


def _array_ufunc(_: Tensor, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    if ufunc not in IMPLEMENTATIONS:
        _learn_from_scipy(ufunc)
    if method == "__call__" and not options and ufunc in IMPLEMENTATIONS:
        return IMPLEMENTATIONS[ufunc](*inputs)
    return _with_numpy(getattr(ufunc, method), f"np.{ufunc.__name__}", inputs, options)


def _array_function(_: Tensor, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    if function in IMPLEMENTATIONS:
        return IMPLEMENTATIONS[function](*args, **kwargs)
    return _with_numpy(function, f"np.{function.__name__}", args, kwargs)


def _with_numpy(function: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """Leaves a call to NumPy, which is an error if it would lose a gradient."""
    advice = "Teach it with tape.implements, or else use .numpy()"

    def convert(x: Any) -> Any:
        if isinstance(x, Tensor):
            array = buffers.copy_of(x._convert(f"an argument of this call of {name}", advice))
            array.flags.writeable = False  # a write would be lost
            return array
        return type(x)(map(convert, x)) if type(x) in (list, tuple) else x

    return function(*convert(args), **{key: convert(value) for key, value in kwargs.items()})


Tensor.__array_ufunc__ = _array_ufunc  # type: ignore[attr-defined]
Tensor.__array_function__ = _array_function  # type: ignore[attr-defined]
