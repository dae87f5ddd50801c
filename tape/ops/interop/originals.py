"""What `tape.numpy` and `tape.scipy` do where they have no differentiable version: they call the
original, on arrays, and raise by name if that would lose a gradient.

A *mirror* is a module of ours that stands for the one of the same name without "tape.".
"""

import functools
import importlib
import importlib.abc
import importlib.util
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, ParamSpec, TypeVar

import numpy as np

from tape.ops.basic.casts import asarray
from tape.ops.interop.protocols import as_arrays

_P = ParamSpec("_P")
_R = TypeVar("_R")

OWN_NAMES: dict[str, Sequence[str]] = {}  # by mirror, the names that do not fall through

_NO_VERSION = (
    "It has no differentiable version. Give the call a rule with tape.custom_gradient, or pass "
    "tape.stop_gradient of what is meant to be constant."
)


class Unsupported(Exception):
    """Raised under `or_original`, with the option that only the original has: "mode='same'"."""


def fall_through(mirror: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of a mirror, whose `__all__` so far lists its own names.

    The original's other names and submodules then appear in it, for `import *` too.
    """
    namespace, original_name = vars(sys.modules[mirror]), mirror.removeprefix("tape.")
    own = OWN_NAMES[mirror] = namespace.pop("__all__", ())
    namespace.setdefault("__path__", [])  # so that it may have submodules

    def names() -> list[str]:
        original = importlib.import_module(original_name)
        public = getattr(original, "__all__", None) or [n for n in dir(original) if n[0] != "_"]
        return sorted({*own, *public})

    def find(name: str) -> Any:
        if name == "__all__":
            return names()
        if name.startswith("_") and name not in names():
            raise AttributeError(f"module {mirror!r} has no attribute {name!r}")
        value = getattr(importlib.import_module(original_name), name)
        if isinstance(value, ModuleType) and _is_importable(f"{original_name}.{name}"):
            value = importlib.import_module(f"{mirror}.{name}")
        elif inspect.isroutine(value) or isinstance(value, np.ufunc):
            value = Original(value, f"{original_name}.{name}")
        namespace[name] = value
        return value

    return find, names


class Original:
    """A function of NumPy's or SciPy's that takes tensors, and gives tensors for arrays."""

    __wrapped__: Callable[..., object]

    def __init__(self, function: Callable[..., object], name: str) -> None:
        functools.update_wrapper(self, function, updated=())
        self._name = name

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        return call_original(self.__wrapped__, self._name, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        """Such as a ufunc's `outer`."""
        value = getattr(self.__wrapped__, name)
        is_method = inspect.isroutine(value) and not name.startswith("_")
        return Original(value, f"{self._name}.{name}") if is_method else value

    def __reduce__(self) -> tuple[object, ...]:
        return Original, (self.__wrapped__, self._name)

    def __repr__(self) -> str:
        return f"<tape.{self._name}>"


def call_original(
    function: Callable[..., object], name: str, args: Sequence[object], kwargs: Mapping[str, object]
) -> Any:
    """Calls a function of arrays. `name` is for the error, if a gradient would be lost."""
    args, kwargs = as_arrays((args, kwargs), f"an argument of {name}", _NO_VERSION)
    return as_tensors(function(*args, **kwargs))


def as_tensors(result: Any) -> Any:
    """A result with tensors for its arrays of numbers, so that tensors can be written to them."""
    if type(result) is np.ndarray:
        return asarray(result) if result.dtype.kind in "biufc" else result
    if type(result) in (tuple, list):
        return type(result)(map(as_tensors, result))
    return result


def or_original(name: str) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """A decorator for our version of the function of this name, such as "scipy.linalg.solve".

    The original gets the calls that do not fit its signature, and those that raise `Unsupported`.
    """

    def decorate(function: Callable[_P, _R]) -> Callable[_P, _R]:
        @functools.wraps(function)
        def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
            try:
                return function(*args, **kwargs)
            except Unsupported as error:
                option = str(error)
            except TypeError:
                if not (option := _misfit(function, args, kwargs)):
                    raise
            module, _, attribute = name.rpartition(".")
            original = getattr(importlib.import_module(module), attribute)
            result: _R = call_original(original, f"{name} with {option}", args, kwargs)
            return result

        return call

    return decorate


def _misfit(
    function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
) -> str:
    """What keeps a call from fitting a signature, if anything does."""
    signature = inspect.signature(function)
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        unknown = [f"`{key}`" for key in kwargs if key not in signature.parameters]
        return ", ".join(unknown) or "these arguments"
    return ""


def _is_importable(name: str) -> bool:
    try:
        return importlib.util.find_spec(name) is not None
    except (ImportError, ValueError):
        return False


class _Submodules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports a mirror that has no file, such as `tape.scipy.constants`."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        is_mirror = name.rpartition(".")[0] in OWN_NAMES
        if is_mirror and _is_importable(name.removeprefix("tape.")):
            return ModuleSpec(name, self, is_package=True)
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(zip(("__getattr__", "__dir__"), fall_through(module.__name__)))


sys.meta_path.append(_Submodules())
