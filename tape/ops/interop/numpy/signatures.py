"""Lets a function that knows only some of NumPy's parameters take all of NumPy's calls."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, TypeVar

from tape.core.errors import ArgumentError
from tape.core.tensor import Tensor
from tape.ops.interop.protocols import IMPLEMENTATIONS, Unsupported, deliver, with_numpy

_F = TypeVar("_F", bound=Callable[..., Any])
_PYTORCH_NAMES = {"dim": "axis", "dims": "axis", "keepdim": "keepdims", "unbiased": "ddof"}


def overrides(*numpy_functions: Callable[..., object]) -> Callable[[_F], _F]:
    """A decorator that serves these NumPy functions with the one decorated.

    Its positional parameters stand for NumPy's first ones, whatever their names, and its keyword
    parameters have NumPy's names. It need not have `out`. Any other argument that it lacks is an
    error, unless that has NumPy's default value.
    """

    def register(function: _F) -> _F:
        for numpy_function in numpy_functions:
            IMPLEMENTATIONS[numpy_function] = adapted(numpy_function, function)
        return function

    return register


def unsupported(name: str, argument: str, value: object) -> NoReturn:
    if argument in _PYTORCH_NAMES:
        advice = f"NumPy's name for it is `{_PYTORCH_NAMES[argument]}`."
        raise ArgumentError(f"{name} has no parameter `{argument}`", advice)
    shown = f"{argument}={value!r}" if isinstance(value, str | int) else f"`{argument}`"
    advice = "Teach it with tape.implements, or else use .numpy() to leave the tape on purpose."
    raise Unsupported(f"np.{name} does not support {shown} on tensors", advice)


def adapted(
    numpy_function: Callable[..., object], function: Callable[..., object]
) -> Callable[..., Any]:
    """A function that takes the calls of `numpy_function`, as `overrides` describes."""
    code = function.__code__
    count, takes_more = code.co_argcount, bool(code.co_flags & inspect.CO_VARARGS)
    names = code.co_varnames[:count]
    keywords = frozenset(code.co_varnames[code.co_posonlyargcount : count + code.co_kwonlyargcount])
    defaults = dict(zip(names[::-1], (function.__defaults__ or ())[::-1]))

    @functools.wraps(function)
    def adapter(*args: object, **kwargs: object) -> Any:
        if (takes_more or len(args) <= count) and keywords.issuperset(kwargs):
            return function(*args, **kwargs)
        return translated(args, kwargs)

    def translated(args: tuple[object, ...], kwargs: dict[str, Any]) -> Any:
        name, theirs = numpy_function.__name__, _parameters(numpy_function, function)
        if len(args) > len(theirs) and not takes_more:
            raise ArgumentError(f"{name} takes at most {len(theirs)} arguments, not {len(args)}")
        given = dict(kwargs) if takes_more else {**dict(zip(theirs, args)), **kwargs}
        if (out := given.pop("out", None)) is not None and not isinstance(out, Tensor):
            return with_numpy(numpy_function, f"np.{name}", args, kwargs, writes=True)
        if not takes_more:
            args = tuple([given.pop(key, defaults.get(own)) for key, own in zip(theirs, names)])
        for key, value in [*given.items()]:
            default = theirs[key].default if key in theirs else None
            if type(value) is type(default) and value == default:
                del given[key]
            elif key not in keywords:
                unsupported(name, key, value)
        return deliver(function(*args, **given), out)

    return adapter


@functools.cache
def _parameters(
    numpy_function: Callable[..., object], function: Callable[..., object]
) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(numpy_function).parameters
    except ValueError:  # before NumPy 2.4, a function written in C does not say
        return inspect.signature(function).parameters
