"""`Tensor` and `Variable`: handles to immutable values, and the ways in and out of them.

`methods.pyi` declares their operators and NumPy-style methods.
"""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, TypeAlias, TypeVar, Union

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tape.core.advice import blocked_call
from tape.core.arrays import Placeholder, as_array
from tape.core.errors import ConversionError, DTypeError, ShapeError
from tape.core.recording import VARIABLES, next_id
from tape.core.scope import local
from tape.core.sizes import Size
from tape.core.spec import Unknown
from tape.kernels.runtime import buffers
from tape.kernels.runtime.layout import Array, DType, Kind, Layout, Shape, layout_of

if TYPE_CHECKING:
    from tape.core.methods import TensorMethods, VariableMethods
else:
    TensorMethods = VariableMethods = object

TensorLike: TypeAlias = Union["Tensor", ArrayLike]
Tensors: TypeAlias = Sequence["Tensor"]
_T = TypeVar("_T", bound="Tensor")


class Tensor(TensorMethods):
    """An array whose ops a `GradientTape` can record. It follows NumPy's rules."""

    # `_id` names the value to tapes, which so need not keep it alive. A variable's is negative.
    __slots__ = ("__weakref__", "_aliases", "_data", "_id", "_layout")
    _aliases: Any  # None until it has, or is, a view: see `ops/basic/aliases.py`
    _data: Any  # an ndarray or a `Placeholder`
    _id: int
    _layout: Layout
    _is_variable = False

    def __init__(self, value: TensorLike, dtype: DTypeLike | None = None) -> None:
        self._take(Tensor._asarray(value, dtype=dtype))
        self._aliases = None

    @property
    def shape(self) -> Shape:
        return self._layout.shape

    @property
    def dtype(self) -> DType:
        return self._layout.dtype

    @property
    def ndim(self) -> int:
        return len(self._layout.shape)

    @property
    def size(self) -> int:
        return self._layout.size

    def numpy(self) -> Array:
        """A copy as a NumPy array. Gradients do not flow through it."""
        return buffers.copy_of(self._leave(".numpy()"))

    def item(self) -> Any:
        """The only element, as a Python number. Gradients do not flow through it."""
        return self._single()._leave(".item()").item()

    def tolist(self) -> Any:
        """The elements, as nested lists of Python numbers. Gradients do not flow through them."""
        return self._leave(".tolist()").tolist()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        array = self._convert("a NumPy array", _ARRAY_ADVICE)
        return np.array(array, dtype, copy=copy is not False)

    def __float__(self) -> float:
        return float(self._single()._convert("a Python float", _SCALAR_ADVICE).item())

    def __complex__(self) -> complex:
        return complex(self._single()._convert("a Python complex", _SCALAR_ADVICE).item())

    def __int__(self) -> int:
        return int(self._single()._read().item())

    def __index__(self) -> int:
        if self.dtype.kind not in "iu" or self.ndim:
            raise DTypeError(f"only a 0-d integer tensor can be an index, not {self._layout}")
        return operator.index(self._read())

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ShapeError(f"the truth of {self._layout} is ambiguous", "Use .any() or .all()")
        return bool((self if self.dtype.kind == "b" else self != 0)._read())

    def __len__(self) -> int:
        if not self.ndim:
            raise DTypeError("a 0-d tensor has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        name = type(self).__name__
        if isinstance(self._data, Placeholder):
            return f"{name}({self._data!r}, shape={self.shape}, dtype={self.dtype})"
        text = np.array2string(self._data, separator=", ", prefix=f"{name}(")
        return f"{name}({text}, dtype={self.dtype})"

    def __format__(self, spec: str) -> str:
        return format(self._read(), spec) if spec else str(self)

    def __copy__(self) -> Tensor:
        return snapshot(self)

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.__copy__()

    def __reduce__(self) -> tuple[object, ...]:
        array = self._convert("a pickle", "Use tape.stop_gradient or .numpy()")
        return type(self), (buffers.copy_of(array),)

    @property
    def _mask(self) -> np.bool_:
        """`np.ma` follows no protocol: it helps itself to `_data`, and then asks for this."""
        self._convert("part of a masked array", "Use np.where and .filled(), or else .numpy()")
        return np.False_

    @property
    def _numba_type_(self) -> NoReturn:
        """Numba asks for this when one of its own functions is given a tensor."""
        advice = "Use tape.njit in place of numba.njit, or wrap the function as tape.njit(f)."
        raise ConversionError("a function from numba.njit cannot take a tensor", advice)

    def _take(self, value: Tensor) -> None:
        self._data, self._layout, self._id = value._data, value._layout, value._id

    def _single(self) -> Tensor:
        if self.size != 1:
            raise ShapeError(f"{self._layout} is not a single number")
        return self

    def _read(self) -> Array:
        """The array itself, which the caller must neither change nor give away."""
        data = snapshot(self)._data
        return data.read() if isinstance(data, Placeholder) else data

    def _leave(self, how: str) -> Array:
        """Reads on purpose. Tapes remember, to explain a missing gradient."""
        scope = local.scope
        if scope.on_exit:
            scope.on_exit(self)
        for tape in scope.all_tapes():
            tape.note_cut(self, how)
        if local.monitor:
            local.monitor.arrive(self, "the result")
        return self._read()

    def _convert(self, into: str, advice: str) -> Array:
        """Reads for code that may not know that it has a tensor."""
        self._allow_conversion(into, advice)
        return self._read()

    def _allow_conversion(self, into: str, advice: str) -> None:
        """Raises if that would lose a gradient."""
        scope = local.scope
        excused = scope.on_exit(self) if scope.on_exit else ()
        if any(tape.tracks(self) and tape not in excused for tape in scope.all_tapes()):
            raise _conversion_error(into, advice)
        if local.monitor:
            local.monitor.arrive(self, "the result")

    __hash__: ClassVar[None] = None  # type: ignore[assignment]


def _conversion_error(into: str, advice: str) -> ConversionError:
    problem = "a tensor that a tape is recording would lose its gradient"
    if not (call := blocked_call()):
        ending = "" if advice.endswith(".") else " to leave the tape on purpose."
        return ConversionError(f"{problem} as {into}", advice + ending)
    error = ConversionError(f"{problem} in {call[0]}", call[1])
    error._is_in_library = True
    return error


_FILLING = "make an array that is assigned to with tape.numpy or tape.zeros"
_SCALAR_ADVICE = f"Use NumPy's functions in place of math's, and {_FILLING}. Or else use .item()"
_ARRAY_ADVICE = (
    "Write `from tape import numpy as np`, import from tape.scipy, and write t.astype(np.float64) "
    "for np.float64(t). Without those imports, write tape.asarray([t, u]) for np.array([t, u]) and "
    f"`a @ t` for a.dot(t), make a data frame an ndarray first, and {_FILLING}. "
    "Or else use .numpy()"
)


class Variable(Tensor, VariableMethods):
    """A tensor that tapes watch on use, and that `assign` gives a new value of the same kind."""

    __slots__ = ("name",)
    _is_variable = True

    def __init__(
        self, value: TensorLike, dtype: DTypeLike | None = None, name: str | None = None
    ) -> None:
        initial = Tensor._asarray(value, dtype=dtype)
        if tracer := local.scope.tracer:
            tracer.spoil("it created a Variable")  # a replay would not make another variable
        elif local.scope.device and not initial._layout.device:
            initial = initial.to_device(local.scope.device)  # type: ignore[arg-type]
        is_here = not initial._layout.device
        self._take(from_array(np.asarray(initial._read(), order="C")) if is_here else initial)
        self._id, self._aliases, self.name = -next_id(), None, name
        VARIABLES[self._id] = self
        for tape in local.scope.tapes:
            tape.note_cut(initial, "assignment to a variable", heirs=(self._id,))

    def __copy__(self) -> Variable:
        return Variable(self, name=self.name)

    def __reduce__(self) -> tuple[object, ...]:
        return Variable, (self.numpy(), None, self.name)

    __hash__ = object.__hash__  # type: ignore[assignment]


new_handle = object.__new__


def wrap(data: object, layout: Layout, id: int = 0) -> Tensor:
    """A handle to a new value, or to the value with this id."""
    tensor = new_handle(Tensor)
    tensor._data, tensor._layout, tensor._id = data, layout, id or next_id()
    tensor._aliases = None
    return tensor


def recast(kind: type[_T], tensor: Tensor) -> _T:
    """A handle of another class to the same value."""
    result = new_handle(kind)
    result._take(tensor)
    result._aliases = None
    return result


def from_array(array: Array) -> Tensor:
    """A tensor of an array that nobody will change."""
    return wrap(array, layout_of(array))


def snapshot(tensor: Tensor) -> Tensor:
    """A handle to the value that a tensor has now. Gradients flow to the tensor."""
    if tracer := local.scope.tracer:
        tensor = tracer.adopt(tensor)
    return wrap(tensor._data, tensor._layout, tensor._id)


_EMPTY = from_array(np.empty(0))
_ALONE = sys.getrefcount(_EMPTY._data)


def is_unshared(tensor: Tensor) -> bool:
    """Whether its memory is contiguous and is seen by nothing else, such as a view or a record."""
    if sys.getrefcount(tensor._data) > _ALONE or not tensor._layout.contiguous:
        return False
    return buffers.owns_memory(tensor._data) and tensor._data.flags.writeable


def outwards(tensor: Tensor) -> Iterator[Tensor]:
    """A tensor, and what it stands for outside each `vmap` that maps it."""
    yield tensor
    if isinstance(tensor._data, Placeholder) and tensor._data.beneath is not None:
        yield from outwards(tensor._data.beneath)


COMMON_OPERANDS = frozenset(
    {Tensor, Variable, Size, Unknown, bool, int, float, complex, np.ndarray}
)
_ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__array_struct__")


def is_operand(x: object) -> bool:
    """Whether a tensor's operators should take `x`, rather than leave the work to its class."""
    if type(x) in COMMON_OPERANDS or isinstance(x, Tensor | np.generic | int | float | complex):
        return True
    if getattr(type(x), "__array_ufunc__", True) is None:  # NumPy's way to opt out
        return False
    if any(isinstance(getattr(x, name, None), Tensor) for name in ("magnitude", "data")):
        return False  # pint or xarray has wrapped a tensor, and will unwrap it
    is_sequence = hasattr(x, "__len__") and hasattr(x, "__getitem__") and not hasattr(x, "keys")
    return is_sequence or any(hasattr(x, name) for name in _ARRAY_PROTOCOLS)


def operand(x: Any) -> Tensor:
    """Anything array-like as an op's input. A NumPy array is borrowed, not copied, and a Python
    scalar is weak, so the result must not outlive the op or reach the user."""
    if isinstance(x, Tensor):
        return x
    kind = type(x)
    if kind is float or kind is int:
        return _cached_scalar(x) if x else _scalar(x)  # the cache takes -0.0 for 0.0
    if kind is complex:
        return _scalar(x)
    if kind is Size:
        return x.symbols.as_tensor(x)  # type: ignore[no-any-return]
    if kind is Unknown:
        return _scalar(1)
    if isinstance(x, list | tuple):
        return Tensor._asarray(x)
    array = as_array(x)
    return wrap(array, layout_of(array, Kind.OWNED if isinstance(x, np.generic) else Kind.BORROWED))


def _scalar(x: complex) -> Tensor:
    array = np.array(x)
    if array.dtype.kind == "O":  # an int of more than 64 bits
        array = as_array(x, float)
    return wrap(array, layout_of(array, Kind.WEAK))


_cached_scalar = functools.lru_cache(maxsize=1024, typed=True)(_scalar)
