"""What `tape.numpy` and `tape.scipy` do where they have no differentiable version: they call the
original, on arrays, and raise by name if that would lose a gradient.

A *mirror* is a module of ours that stands for the one of the same name without "tape.".
"""

import functools
import importlib
import importlib.abc
import importlib.util
import inspect
import pkgutil
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, ParamSpec, TypeVar

import numpy as np

from tape.core.advice import substitute_advice
from tape.core.arrays import as_array
from tape.core.errors import ConversionError, DTypeError
from tape.core.families import View
from tape.core.scope import local
from tape.core.tensor import Tensor, from_array, snapshot
from tape.kernels.runtime import buffers
from tape.kernels.runtime.layout import Array, contents
from tape.ops.basic import aliases
from tape.ops.basic.casts import IDENTITY, asarray, same_spec
from tape.ops.interop.protocols import (
    IMPLEMENTATIONS,
    Unsupported as Unsupported,
    has_rules,
    holds_tensor,
    replace_tensors,
)
from tape.ops.sparse.arrays import SparseArray, as_sparse
from tape.ops.sparse.patterns import FORMATS

_P = ParamSpec("_P")
_R = TypeVar("_R")

OWN_NAMES: dict[str, Sequence[str]] = {}  # by mirror, the names that do not fall through
_STAND_INS: dict[int, object] = {}  # by the id of the original
_ORIGINALS: dict[int, object] = {}  # by the id of the stand-in

# A list as the first argument of these is not to be made one array beforehand.
_TAKE_SEQUENCES = frozenset({
    np.array, np.asanyarray, np.asarray, np.block, np.column_stack, np.concatenate, np.dstack,
    np.empty, np.full, np.hstack, np.lexsort, np.linalg.multi_dot, np.ones, np.ravel_multi_index,
    np.select, np.stack, np.vstack, np.zeros,
})  # fmt: skip
_IF_CONSTANT = "Pass tape.stop_gradient of what is meant to be constant."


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
        if id(value) in _STAND_INS:
            value = _STAND_INS[id(value)]
        elif isinstance(value, ModuleType) and _is_importable(f"{original_name}.{name}"):
            value = importlib.import_module(f"{mirror}.{name}")
        elif inspect.isroutine(value) or isinstance(value, np.ufunc):
            value = Original(value, f"{original_name}.{name}")
        namespace[name] = value
        return value

    return find, names


def stands_in(original: object) -> Callable[[_R], _R]:
    """A decorator for what every mirror is to have in place of a function, class or object."""

    def register(ours: _R) -> _R:
        _STAND_INS[id(original)], _ORIGINALS[id(ours)] = ours, original
        return ours

    return register


class Original:
    """A function of NumPy's or SciPy's that takes tensors, and gives tensors for arrays.

    A call with tensors goes to `ours`, or to the entry in `IMPLEMENTATIONS`, if that can serve it.
    """

    __wrapped__: Callable[..., Any]

    def __init__(
        self, function: Callable[..., object], name: str, ours: Callable[..., object] | None = None
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._name, self._ours = name, ours
        owner = getattr(function, "__self__", function)
        self._ufunc = owner if isinstance(owner, np.ufunc) else None

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        if (
            (args and type(args[0]) is Tensor)
            or holds_tensor(args)
            or (kwargs and holds_tensor(kwargs))
        ):
            return self._with_tensors(args, kwargs)
        return as_tensors(self.__wrapped__(*args, **kwargs))

    def __getattr__(self, name: str) -> Any:
        """Such as a ufunc's `outer`."""
        value = getattr(self.__wrapped__, name)
        if name.startswith("_") or not inspect.isroutine(value):
            return value
        return vars(self).setdefault(name, Original(value, f"{self._name}.{name}"))

    def __reduce__(self) -> tuple[object, ...]:
        return pkgutil.resolve_name, (f"tape.{self._name}",)

    def __repr__(self) -> str:
        return f"<tape.{self._name}>"

    def _with_tensors(self, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
        function = self.__wrapped__
        is_ufunc = self._ufunc is not None and has_rules(self._ufunc)  # which finds ours by itself
        if not (ours := function if is_ufunc else self._ours or IMPLEMENTATIONS.get(function)):
            return call_original(function, self._name, args, kwargs)
        if args and isinstance(args[0], SparseArray):  # NumPy calls its methods, such as `sum`
            return function(*args, **kwargs)
        try:
            return ours(*_without_lists(function, is_ufunc, args), **kwargs)
        except (Unsupported, DTypeError) as refusal:  # of an option, or of dates or objects, say
            return _in_place_of(refusal, function, self._name, args, kwargs)


def _in_place_of(
    refusal: Exception,
    function: Callable[..., object],
    name: str,
    args: Sequence[object],
    kwargs: Mapping[str, object],
) -> Any:
    """The original's result after ours has refused, unless that would lose a gradient."""
    try:
        return call_original(function, name, args, kwargs)
    except ConversionError:
        raise refusal from None


def _without_lists(
    function: Callable[..., object], is_ufunc: bool, args: Sequence[object]
) -> Sequence[object]:
    """Makes tensors of the lists that stand for arrays, which NumPy never hands over."""
    if is_ufunc:
        index = 1 if function.__name__ in ("at", "reduceat") else None
        return [asarray(x) if i != index and holds_tensor(x) else x for i, x in enumerate(args)]
    if args and isinstance(args[0], (list, tuple)) and function not in _TAKE_SEQUENCES:
        return asarray(args[0]), *args[1:]
    return args


def call_original(
    function: Callable[..., object], name: str, args: Sequence[object], kwargs: Mapping[str, object]
) -> Any:
    """Calls a function of arrays. `name` is for the error, if a gradient would be lost."""
    lent: list[tuple[Tensor, Array, Array]] = []

    def lend(x: Tensor | SparseArray) -> object:
        into, advice = f"an argument of {name}", f"{substitute_advice(name)} {_IF_CONSTANT}"
        if isinstance(x, SparseArray):
            return x._for_scipy(into, advice)
        value = x._convert(into, advice)
        lent.append((x, value, array := buffers.copy_of(value)))
        return array

    args, kwargs = replace_tensors(lend, (args, kwargs))
    result = function(*args, **kwargs)
    for x, value, array in lent:
        if contents(array) != contents(value):  # as after `np.random.shuffle`
            x[...] = array
    for x, value, array in lent if type(result) is np.ndarray else ():
        if result is array and aliases.is_contiguous(x):  # as from `np.require`, or with `out=`
            return x
        if np.may_share_memory(result, array) and contents(array) == contents(value):
            return _read_only(as_tensors(result), name)
    return as_tensors(result)


def _read_only(copy: Any, name: str) -> Any:
    """What stands for a view, such as that of `as_strided`. A write to it would be lost."""
    if not isinstance(copy, Tensor):
        return copy
    return aliases.link(snapshot(copy), copy, _maker_of_views(name), {})


@functools.cache
def _maker_of_views(name: str) -> View:
    return View(name, same_spec, IDENTITY.viewer, register=False)


def _references(result: Array) -> int:
    return sys.getrefcount(result)


_ALONE = _references(np.empty(0))  # as many as an argument has that nothing else holds


def as_tensors(result: Any) -> Any:
    """A result with tensors for its arrays of numbers, so that tensors can be written to them."""
    if type(result) is np.ndarray and result.dtype.kind in "biufc":
        if result.base is None and sys.getrefcount(result) <= _ALONE and result.dtype.isnative:
            return from_array(result)
        return from_array(buffers.copy_of(as_array(result)))
    if type(result) in (tuple, list):
        return type(result)(map(as_tensors, result))
    if (
        type(result).__module__.startswith("scipy.sparse.")
        and getattr(result, "format", "") in FORMATS
    ):
        return as_sparse(result)
    return result


def is_followed(x: Tensor) -> bool:
    """Whether a tape or a transform may need to see what is done with a tensor."""
    scope = local.scope
    return bool(scope.interpreter) or any(tape.tracks(x) for tape in scope.all_tapes())


def original_of(x: object) -> object:
    """What a mirror, or one of its functions, stands for. Anything else stands for itself."""
    if isinstance(x, ModuleType) and x.__name__ in OWN_NAMES:
        return importlib.import_module(x.__name__.removeprefix("tape."))
    return x.__wrapped__ if isinstance(x, Original) else _ORIGINALS.get(id(x), x)


def or_original(name: str) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """A decorator for our version of the function of this name, such as "scipy.linalg.solve".

    The original gets the calls that do not fit its signature, and those in which ours raises
    `Unsupported` with the option that it lacks, such as "mode='same'".
    """

    def decorate(function: Callable[_P, _R]) -> Callable[_P, _R]:
        @functools.wraps(function)
        def call(*args: object, **kwargs: object) -> Any:
            try:
                return function(*args, **kwargs)  # type: ignore[arg-type]
            except DTypeError as error:
                return _in_place_of(error, pkgutil.resolve_name(name), name, args, kwargs)
            except Unsupported as error:
                option = error.args[0]
            except TypeError:
                if not (option := _misfit(function, args, kwargs)):
                    raise
            return call_original(pkgutil.resolve_name(name), f"{name} with {option}", args, kwargs)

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
