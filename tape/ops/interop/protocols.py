"""NumPy's override protocols, by which `np.sin(t)` and `np.sum(t)` reach our ops.

The functions themselves are in `numpy/`, and beside the ops of the other families.
"""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeGuard, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from tape.core.advice import scipy_advice
from tape.core.definition import Kernel
from tape.core.errors import ArgumentError, DTypeError, ShapeError
from tape.core.spec import Casting, as_dtype, shapes_differ
from tape.core.tensor import Tensor, TensorLike
from tape.kernels.runtime import buffers
from tape.ops.basic.casts import astype
from tape.ops.basic.dtypes import result_type
from tape.ops.basic.elementwise import where as choose
from tape.ops.sparse.arrays import SparseArray

_F = TypeVar("_F", bound=Callable[..., Any])

IMPLEMENTATIONS: dict[Any, Callable[..., Any]] = {}  # by NumPy function or ufunc
UFUNC_METHODS: dict[str, Callable[..., Any]] = {}  # each takes the ufunc first
# By name, because SciPy is not imported until the user's own code does that.
SCIPY_UFUNCS: dict[str, Callable[..., Any]] = {}

_OURS = Tensor, SparseArray
_CONTAINERS = list, tuple, dict
_PLAIN = frozenset((bool, int, float, complex, str, np.float64, np.int64, np.ndarray))
_INSTEAD_OF_WRITING = (
    "An ndarray cannot hold gradients: write `a = a + t` for `a += t`, or make `a` a tensor, as "
    "tape.zeros does. Or else use .numpy()"
)


class Unsupported(ArgumentError):
    """An option that only the original function has, which can serve if no gradient is at stake."""


def implements(numpy_function: Callable[..., object]) -> Callable[[_F], _F]:
    """A decorator: calls of this NumPy function or ufunc on tensors go to the one decorated."""
    if not isinstance(numpy_function, np.ufunc | type(np.sum)):
        raise ArgumentError(f"NumPy does not let {numpy_function!r} be overridden")

    def register(function: _F) -> _F:
        IMPLEMENTATIONS[numpy_function] = function
        return function

    return register


def array_function(
    _: Tensor, function: Kernel, types: object, args: Sequence[object], kwargs: Mapping[str, object]
) -> Any:
    if function in IMPLEMENTATIONS:
        return IMPLEMENTATIONS[function](*args, **kwargs)
    name = f"{function.__module__}.{function.__name__}".replace("numpy.", "np.", 1)
    return with_numpy(function, name, args, kwargs, writes=False)


def _is_scipys(ufunc: object) -> TypeGuard[np.ufunc]:
    """Under SCIPY_ARRAY_API, what `scipy.special` exports is a wrapper of the ufunc."""
    if not isinstance(ufunc, np.ufunc):
        return False
    exported: Any = getattr(sys.modules.get("scipy.special"), ufunc.__name__, None)
    return inspect.unwrap(exported) is ufunc


def has_rules(ufunc: object) -> bool:
    """Whether it is a ufunc that works on tensors. One of SciPy's is registered when first met."""
    if not isinstance(ufunc, np.ufunc):
        return False
    if ufunc not in IMPLEMENTATIONS and ufunc.__name__ in SCIPY_UFUNCS and _is_scipys(ufunc):
        IMPLEMENTATIONS[ufunc] = SCIPY_UFUNCS[ufunc.__name__]
    return ufunc in IMPLEMENTATIONS


def array_ufunc(_: Tensor, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    if (ufunc in IMPLEMENTATIONS or has_rules(ufunc)) and method == "__call__" and not options:
        return IMPLEMENTATIONS[ufunc](*inputs)
    name = ("np." if getattr(np, ufunc.__name__, None) is ufunc else "the ufunc ") + ufunc.__name__
    name += "" if method == "__call__" else f".{method}"
    targets = inputs[:1] if method == "at" else [x for x in options.get("out", ()) if x is not None]
    if ufunc not in IMPLEMENTATIONS and any(isinstance(x, Tensor) for x in targets):
        raise Unsupported(f"{name} cannot write into a tensor", "Use `t[index] = values`.")
    if ufunc not in IMPLEMENTATIONS or not all(isinstance(x, Tensor) for x in targets):
        return with_numpy(getattr(ufunc, method), name, inputs, options, writes=bool(targets))

    outs = options.pop("out", (None,) * ufunc.nout)
    if method == "__call__":
        results = _call(ufunc, inputs, outs, **options)
    else:
        try:
            inspect.signature(UFUNC_METHODS[method]).bind(ufunc, *inputs, **options)
        except TypeError as error:
            raise ArgumentError(f"on tensors, {name} {error}") from None
        results = UFUNC_METHODS[method](ufunc, *inputs, **options)
    return tuple(map(deliver, results, outs)) if ufunc.nout > 1 else deliver(results, outs[0])


def _call(
    ufunc: np.ufunc,
    inputs: Sequence[TensorLike],
    outs: Sequence[Tensor | None],
    *,
    where: TensorLike = True,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
    order: str = "K",
    subok: bool = True,
    **others: object,
) -> Any:
    """A ufunc with keyword arguments. Tensors have no order in memory to choose."""
    function = IMPLEMENTATIONS[ufunc]
    for key in others:
        if not ufunc.signature or key not in inspect.signature(function).parameters:
            raise Unsupported(f"np.{ufunc.__name__} does not support `{key}` on tensors")
    if dtype is not None and as_dtype(dtype).kind != "b":
        if not all(np.can_cast(result_type(x, dtype), dtype, casting) for x in inputs):
            raise DTypeError(
                f"np.{ufunc.__name__} cannot compute in {as_dtype(dtype)} by {casting=}"
            )
        inputs = [astype(x, dtype, copy=False) for x in inputs]
    results = function(*inputs, **others)

    def finished(result: Tensor, out: Tensor | None) -> Tensor:
        if where is True and out is None:
            return result
        rest = result.dtype.type(0) if out is None else out  # which also broadcasts it to `out`
        return choose(where, result, rest)

    return tuple(map(finished, results, outs)) if ufunc.nout > 1 else finished(results, outs[0])


def deliver(result: Any, out: Tensor | None) -> Any:
    """The result, by way of the tensor that was given as `out`."""
    if out is None:
        return result
    if shapes_differ(result.shape, out.shape):
        raise ShapeError(f"a result of shape {result.shape} does not fit `out`, of {out.shape}")
    if not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise DTypeError(f"`out`, of {out.dtype}, cannot hold {result.dtype} values")
    out[...] = result
    return out


def with_numpy(
    function: Kernel, name: str, args: Sequence[object], kwargs: Mapping[str, object], writes: bool
) -> Any:
    """Leaves a call to NumPy, which is an error if it would lose a gradient."""
    into = f"part of the ndarray that {name} writes" if writes else f"an argument of {name}"
    advice = (
        _INSTEAD_OF_WRITING if writes else "Teach it with tape.implements, or else use .numpy()"
    )
    if _is_scipys(ufunc := getattr(function, "__self__", None)) and not writes:
        into = f"an argument of scipy.special.{ufunc.__name__}"
        advice = scipy_advice("scipy.special")

    def convert(x: Tensor | SparseArray) -> object:
        if isinstance(x, SparseArray):
            return x._for_scipy(into, advice)
        array = buffers.copy_of(x._convert(into, advice))
        array.flags.writeable = False  # a write would be lost
        return array

    args, kwargs = replace_tensors(convert, (args, kwargs))
    return function(*args, **kwargs)


def replace_tensors(replace: Callable[[Tensor | SparseArray], object], x: Any) -> Any:
    """Arguments, with each tensor or sparse array in their lists, tuples and dicts replaced."""
    if isinstance(x, _OURS):
        return replace(x)
    if not holds_tensor(x):
        return x
    if isinstance(x, dict):
        return {key: replace_tensors(replace, value) for key, value in x.items()}
    items = [replace_tensors(replace, item) for item in x]
    return items if isinstance(x, list) else tuple(items)


def holds_tensor(x: object) -> bool:
    """Whether it is a list, a tuple or a dict with a tensor, dense or sparse, at some depth."""
    if not isinstance(x, _CONTAINERS):
        return False
    items = x.values() if isinstance(x, dict) else x
    if len(items) > 8 and _PLAIN.issuperset(map(type, items)):
        return False
    for item in items:
        if type(item) not in _PLAIN and (isinstance(item, _OURS) or holds_tensor(item)):
            return True
    return False
