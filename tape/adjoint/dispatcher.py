"""`njit`: Numba's function for arrays, and a differentiable op for tensors.

Numba and the rest of this package are imported only once it is used.
"""

import functools
import inspect
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, overload

from tape.adjoint.outside import constants, is_numbas as is_numbas, on_numpy
from tape.core.definition import replacements
from tape.core.errors import ArgumentError
from tape.core.scope import local
from tape.core.tensor import Tensor

if TYPE_CHECKING:
    from tape.adjoint.calls import Specializations

_F = TypeVar("_F", bound=Callable[..., object])
_dispatchers: "weakref.WeakSet[Dispatcher]" = weakref.WeakSet()


class Dispatcher:
    """A function that `tape.njit` has compiled. It has the attributes of Numba's dispatcher too."""

    __name__: str

    def __init__(self, compiled: Any, checkpoint: bool) -> None:
        functools.update_wrapper(self, compiled.py_func, updated=())
        _dispatchers.add(self)
        self._compiled, self._checkpoint = compiled, checkpoint
        self._partials: Callable[..., object] | None = None
        self._snapshot: dict[tuple[object, str], object] = {}
        self._signature = inspect.signature(compiled.py_func)

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        for name, x in () if local.scope.is_idle else self._constants.items():
            x._convert(f"the constant {name!r} of {self.__name__}", "Pass it as an argument.")
        if not _has_tensor((*args, *kwargs.values())) and not local.scope.tracer:
            return self._compiled(*args, **kwargs)
        return self._specializations.call(self._named(args, kwargs))

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_compiled"), name)

    def __reduce__(self) -> tuple[object, ...]:
        return Dispatcher, (self._compiled, self._checkpoint), {"_partials": self._partials}

    def __repr__(self) -> str:
        return f"<tape.njit {self.__name__}>"

    def register_partials(self, rule: _F) -> _F:
        """A decorator that gives a function with a real result derivatives of your own.

        `rule` takes the same arguments, and returns the derivative by each: a number, an array or
        None. It is written in the same language, and serves inside other functions too.
        """
        self._partials = getattr(rule, "py_func", rule)
        for each in _dispatchers:  # any of them may have inlined this one
            vars(each).pop("_specializations", None)
        replacements.append(self.__name__)
        return rule

    def gradient_source(self, /, *args: object, **kwargs: object) -> str:
        """The code that computes the gradient by every float tensor or array in such a call."""
        from tape.adjoint import printing

        found, arguments = self._specializations.find(self._named(args, kwargs))
        inputs = [i for i, x in enumerate(arguments.tensors) if x.dtype.kind in "fc"]
        results = [i for i, x in enumerate(found.op.function.results) if x.pointer.is_float]
        derived = found.op.derived("reverse", tuple(inputs), tuple(results))
        return printing.source(derived.function, f"{self.__name__}_gradient")

    @functools.cached_property
    def _specializations(self) -> "Specializations":
        from tape.adjoint.calls import Specializations

        return Specializations(self, self._checkpoint)

    @functools.cached_property
    def _constants(self) -> dict[str, Tensor]:
        return constants(self, set())

    def _named(self, args: tuple[object, ...], kwargs: dict[str, object]) -> dict[str, object]:
        if not kwargs and len(args) == self._compiled.py_func.__code__.co_argcount == len(
            self._signature.parameters
        ):
            return dict(zip(self._signature.parameters, args))
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentError(f"{self.__name__} was called wrongly: {error}") from None
        bound.apply_defaults()
        return bound.arguments


def _has_tensor(items: tuple[object, ...] | list[object]) -> bool:
    return any(
        isinstance(x, Tensor) or (isinstance(x, tuple | list) and _has_tensor(x)) for x in items
    )


@overload
def njit(
    function: Callable[..., object], /, *, checkpoint: bool = False, **options: object
) -> Dispatcher: ...
@overload
def njit(
    signature: object = None, /, *, checkpoint: bool = False, **options: object
) -> Callable[[Callable[..., object]], Dispatcher]: ...
def njit(function: object = None, /, *, checkpoint: bool = False, **options: object) -> object:
    """As `numba.njit`, but the function also takes tensors, and then has derivatives of any order.

    It may be given a function that Numba has compiled already. With `checkpoint`, a gradient keeps
    only about the square root of the outermost loop's states, and computes the rest again.
    """
    import numba

    def decorate(f: Callable[..., object], *signature: object) -> Dispatcher:
        if isinstance(f, Dispatcher):
            (again := decorate(f._compiled, *signature))._partials = f._partials
            return again
        if is_numbas(f) and not options and not signature:
            return Dispatcher(on_numpy(f), checkpoint)
        if not inspect.isfunction(python := getattr(f, "py_func", f)):
            raise ArgumentError(f"tape.njit needs a Python function, not {f!r}")
        return Dispatcher(numba.njit(*signature, **options)(on_numpy(python)), checkpoint)

    if (
        function is None
        or isinstance(function, str | list | tuple)
        or hasattr(function, "return_type")
    ):
        return lambda f: decorate(f, *[function] * (function is not None))
    return decorate(function)  # type: ignore[arg-type]
