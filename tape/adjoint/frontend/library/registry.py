"""Which translation serves which function, and how its arguments are read."""

import ast
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import TypeVar

import numba
import numpy as np

from tape.adjoint import build
from tape.adjoint.frontend import arrays, scalars
from tape.adjoint.frontend.arrays import Array, Shape, View, as_array
from tape.adjoint.frontend.scalars import Unsupported, integer
from tape.adjoint.ir import FLOAT, Failure
from tape.core.errors import ShapeError
from tape.kernels.runtime.layout import DType

_F = TypeVar("_F", bound=Callable[..., object])
FUNCTIONS: dict[object, Callable[..., object]] = {}
_NEGATIVE = Failure(ShapeError, "an array cannot have the size {}")


def serves(*functions: object) -> Callable[[_F], _F]:
    def register(staged: _F) -> _F:
        FUNCTIONS.update(dict.fromkeys(functions, staged))
        return staged

    return register


def find(function: object) -> Callable[..., object] | None:
    if isinstance(function, np.ufunc) and not function.signature and function.nout == 1:
        return functools.partial(call_ufunc, function)
    is_number_type = isinstance(function, type) and issubclass(function, np.number | np.bool_)
    if is_number_type or isinstance(function, numba.types.Number):
        return functools.partial(astype, dtype=function)
    return FUNCTIONS.get(function) if callable(function) else None


def invoke(
    staged: Callable[..., object],
    function: object,
    args: Sequence[object],
    kwargs: dict[str, object],
) -> object:
    try:
        if not isinstance(staged, functools.partial):
            _signature(staged).bind(*args, **kwargs)
    except TypeError:
        raise Unsupported(f"{name_of(function)} with these arguments") from None
    return staged(*args, **kwargs)


_signature = functools.cache(inspect.signature)


def name_of(function: object) -> str:
    name = getattr(function, "__name__", "this call")
    module = getattr(function, "__module__", None) or "builtins"
    return f"{module}.{name}".replace("numpy.", "np.").removeprefix("builtins.")


def is_pure(function: object, node: ast.expr) -> bool:
    """Whether a call is sure to change nothing, and to draw nothing."""
    if function is None:  # a method
        return (
            isinstance(node, ast.Attribute)
            and hasattr(np, node.attr)
            and hasattr(np.ndarray, node.attr)
            and node.attr not in ("sort", "put")
        )
    module = getattr(function, "__module__", None) or ""
    is_library = module.split(".")[0] in ("numpy", "math", "cmath", "builtins") or isinstance(
        function, np.ufunc
    )
    return (
        is_library
        and "random" not in ast.unparse(node) + module
        and function not in (print, np.fill_diagonal, np.put, np.place, np.putmask)
    )


def takes_lists_as_tuples(function: object) -> bool:
    return str(getattr(function, "__module__", "")).startswith("numpy")


def known(x: object) -> int | None:
    """The value of an integer that has to be a constant, such as an axis."""
    if x is not None and integer(x).constant is None:
        raise Unsupported("an axis or a place that is no constant")
    return None if x is None else int(integer(x).constant or 0)


def as_dtype(x: object, default: DType = FLOAT) -> DType:
    try:
        dtype = default if x is None else np.dtype(str(x) if isinstance(x, numba.types.Type) else x)  # type: ignore[call-overload]
    except TypeError:
        raise Unsupported("this dtype") from None
    scalars.number(np.zeros((), dtype)[()])
    return dtype


def as_shape(x: object) -> Shape:
    sizes = tuple(map(integer, x if isinstance(x, tuple) else [x]))
    for size in sizes:
        build.check(build.less_equal(0, size), _NEGATIVE, size)
    return sizes


def call_ufunc(ufunc: np.ufunc, *xs: object, **options: object) -> object:
    if options or len(xs) not in (ufunc.nin, ufunc.nin + 1):
        raise Unsupported(f"np.{ufunc.__name__} with these arguments")
    result = arrays.apply(ufunc, *xs[: ufunc.nin]) if ufunc is not np.positive else _copy(xs[0])
    if len(xs) > ufunc.nin:
        arrays.assign(as_view(xs[-1]), result)
    return result if len(xs) == ufunc.nin else xs[-1]


def as_view(x: object) -> View:
    if not isinstance(x, View):
        raise Unsupported("a write to something other than an array")
    return x


@serves(np.astype)
def astype(x: object, dtype: object) -> object:
    return arrays.elementwise(lambda each: scalars.converted(each, as_dtype(dtype)), x)


@serves(np.array)
def new_array(x: object, dtype: object = None) -> View:
    if isinstance(x, tuple):
        return arrays.from_items(x, dtype and as_dtype(dtype))  # type: ignore[arg-type]
    return arrays.copy(as_array(x), as_dtype(dtype, as_array(x).dtype))


@serves(np.copy)
def _copy(x: object) -> object:
    return new_array(x) if isinstance(x, Array | tuple) else x
