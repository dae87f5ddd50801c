"""The makers of arrays, which NumPy does not hand over: they give tensors."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from tape import fft
from tape.core.errors import ArgumentError, DTypeError
from tape.core.scope import local
from tape.core.spec import as_shape
from tape.core.tensor import Tensor, TensorLike, from_array, operand
from tape.numpy._shortcuts import small_arrays
from tape.ops.basic import casts, creation
from tape.ops.basic.aliases import is_contiguous
from tape.ops.basic.dtypes import result_type
from tape.ops.basic.elementwise import ceil
from tape.ops.basic.shapes import concat, reshape
from tape.ops.basic.transfers import Place
from tape.ops.indexing.selecting import take
from tape.ops.interop.numpy.shapes import at_least
from tape.ops.interop.numpy.signatures import adapted
from tape.ops.interop.originals import Original, as_tensors, stands_in
from tape.ops.interop.protocols import holds_tensor

_DType = DTypeLike | None
_F = TypeVar("_F", bound=Callable[..., Tensor])


class Maker(Original):
    """A function that makes an array of no tensors. Ours serves while anything is watching, so
    that a trace reads an array from outside afresh, and a constant takes no memory."""

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        if not local.scope.is_idle or (kwargs and ("order" in kwargs or holds_tensor(kwargs))):
            return self._with_tensors(args, kwargs)
        if not holds_tensor(args):
            return as_tensors(self.__wrapped__(*args, **kwargs))
        joins = self._ours is not None and type(args[0]) is list  # which NumPy does sooner
        if joins and (arrays := small_arrays(args)):
            return as_tensors(self.__wrapped__(*arrays, **kwargs))
        return self._with_tensors(args, kwargs)


def _makes(*originals: Callable[..., object]) -> Callable[[_F], _F]:
    def register(ours: _F) -> _F:
        for original in originals:
            name = f"numpy.{original.__name__}"
            stands_in(original)(Maker(original, name, adapted(original, ours)))
        return ours

    return register


@_makes(np.array)
def _array(
    object: object,
    dtype: _DType = None,
    *,
    copy: bool | None = True,
    order: str = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Tensor:
    x = _asarray(object, dtype, order, copy=copy)
    return x if x.ndim >= ndmin else reshape(x, (1,) * (ndmin - x.ndim) + x.shape)


@_makes(np.asarray, np.asanyarray)
def _asarray(
    a: object,
    dtype: _DType = None,
    order: str | None = None,
    *,
    device: Place = None,
    copy: bool | None = None,
) -> Tensor:
    x = casts.asarray(a, dtype, device=device, copy=copy)
    if x.dtype.kind == "T":
        raise DTypeError("tape.numpy leaves strings to NumPy")
    return _in_order(x, order)


def _in_order(x: Tensor, order: str | None) -> Tensor:
    """Itself or a copy, as in NumPy. The order decides what else will be a view of it."""
    if order == "F" and x.ndim > 1:
        return _in_order(x.T, "C").T
    return x if order not in ("C", "F") or is_contiguous(x) else casts.identity(x)


_makes(np.ascontiguousarray)(lambda a, dtype=None: at_least(1, _asarray(a, dtype, "C")))
_makes(np.asfortranarray)(lambda a, dtype=None: at_least(1, _asarray(a, dtype, "F")))


@_makes(np.zeros, np.empty)
def _zeros(
    shape: int | Sequence[int], dtype: _DType = None, order: str = "C", *, device: Place = None
) -> Tensor:
    return _full(shape, 0.0, dtype, order, device=device)


@_makes(np.ones)
def _ones(
    shape: int | Sequence[int], dtype: _DType = None, order: str = "C", *, device: Place = None
) -> Tensor:
    return _full(shape, 1.0, dtype, order, device=device)


@_makes(np.full)
def _full(
    shape: int | Sequence[int],
    fill_value: TensorLike,
    dtype: _DType = None,
    order: str = "C",
    *,
    device: Place = None,
) -> Tensor:
    return _in_order(creation.full(shape, _asarray(fill_value, dtype), device=device), order)


def _arange(
    start: Any = 0, stop: Any = None, step: Any = None, dtype: _DType = None, **options: Any
) -> Tensor:
    """Differentiable in its start and its step. Only its length is read from their values."""
    start, stop = (0, start) if stop is None else (start, stop)
    step = 1 if step is None else step
    if not holds_tensor((start, stop, step)) or result_type(start, stop, step).kind != "f":
        return creation.arange(start, stop, step, dtype, **options)
    count = int(ceil((casts.astype(stop, float) - start) / step))
    values = start + creation.arange(count, dtype=float, **options) * step
    return casts.astype(values, result_type(start, stop, step, int) if dtype is None else dtype)


stands_in(np.arange)(Maker(np.arange, "numpy.arange", _arange))
stands_in(np.fft.fftfreq)(Original(np.fft.fftfreq, "numpy.fft.fftfreq", fft.fftfreq))
stands_in(np.fft.rfftfreq)(Original(np.fft.rfftfreq, "numpy.fft.rfftfreq", fft.rfftfreq))

# The functions that these are given may bring in tensors.
for _each in np.apply_along_axis, np.piecewise:
    stands_in(_each)(Maker(_each, f"numpy.{_each.__name__}"))


@stands_in(np.fromiter)
def fromiter(iter: Iterable[object], dtype: DTypeLike, count: int = -1) -> Any:
    """A vector of the items, or of the first `count`."""
    items = [*iter] if count < 0 else [item for _, item in zip(range(count), iter)]
    if holds_tensor(items) and len(items) >= count:
        return casts.asarray(items, np.dtype(dtype).base)
    return as_tensors(np.fromiter(items, dtype, count))


@stands_in(np.fromfunction)
def fromfunction(
    function: Callable[..., object],
    shape: Sequence[int],
    *,
    dtype: DTypeLike = float,
    **kwargs: object,
) -> Any:
    """`function` of a tensor of each coordinate."""
    grids = [from_array(grid.copy()) for grid in np.indices(as_shape(shape), dtype)]
    return as_tensors(function(*grids, **kwargs))


@stands_in(np.isscalar)
def isscalar(element: object) -> bool:
    """A 0-d tensor is a scalar, since it is what indexing and reductions give."""
    return not element.ndim if isinstance(element, Tensor) else np.isscalar(element)


@stands_in(np.iterable)
def iterable(y: object) -> bool:
    """Whether `iter` accepts it."""
    return y.ndim > 0 if isinstance(y, Tensor) else np.iterable(y)


@stands_in(np.ndenumerate)
def ndenumerate(arr: Any) -> Iterator[tuple[tuple[int, ...], Any]]:
    """Each index of an array, with its element."""
    if isinstance(arr, Tensor) or holds_tensor(arr):
        x = casts.asarray(arr)
        return zip(np.ndindex(x.shape), x.flat)
    return np.ndenumerate(arr)


@stands_in(np.nditer)
def nditer(op: Any, flags: Any = None, op_flags: Any = None, *args: Any, **kwargs: Any) -> Any:
    """NumPy's iterator. It runs over copies of tensors, and so refuses to write to one."""
    operands = op if isinstance(op, list | tuple) else [op]
    is_shared = not op_flags or isinstance(op_flags[0], str)
    for x, modes in zip(operands, [op_flags or ()] * len(operands) if is_shared else op_flags):
        if isinstance(x, Tensor) and not {"readwrite", "writeonly"}.isdisjoint(modes):
            advice = "Assign to x[index], for each index in np.ndindex(x.shape)."
            raise ArgumentError("np.nditer cannot write to a tensor", advice)
    return np.nditer(op, flags, op_flags, *args, **kwargs)


class _ArrayType(type):
    def __instancecheck__(cls, x: object) -> bool:
        if cls is not ndarray:
            return super().__instancecheck__(x)
        return x.ndim > 0 if isinstance(x, Tensor) else isinstance(x, np.ndarray)

    def __subclasscheck__(cls, kind: type) -> bool:
        if cls is not ndarray:
            return super().__subclasscheck__(kind)
        return issubclass(kind, Tensor | np.ndarray)


@stands_in(np.ndarray)
class ndarray(np.ndarray[Any, Any], metaclass=_ArrayType):
    """Calling it makes a tensor. Arrays are its instances, and so are tensors that have an axis."""

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Any:
        if cls is not ndarray:
            return super().__new__(cls, *args, **kwargs)
        return as_tensors(np.ndarray(*args, **kwargs))


class _Grid:
    """`mgrid` or `ogrid`."""

    def __init__(self, is_sparse: bool) -> None:
        self._original = np.ogrid if is_sparse else np.mgrid
        self._is_sparse = is_sparse

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return _spaced(key)
        if not holds_tensor([(each.start, each.stop, each.step) for each in key]):
            return as_tensors(self._original[key])
        lines = [*map(_spaced, key)]
        lines = [casts.astype(line, result_type(*lines)) for line in lines]
        grids = np.meshgrid(*lines, indexing="ij", sparse=self._is_sparse)
        return grids if self._is_sparse else casts.asarray(grids)


def _spaced(key: slice) -> Tensor:
    """The numbers that a slice stands for. An imaginary step is their count."""
    start, step = 0 if key.start is None else key.start, 1 if key.step is None else key.step
    if isinstance(step, complex | np.complexfloating):
        return creation.linspace(start, key.stop, int(abs(complex(step))))
    return _arange(start, key.stop, step)


class _Joiner:
    """`r_` or `c_`."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __getitem__(self, key: Any) -> Any:
        given = key if isinstance(key, tuple) else (key,)
        items = [_spaced(x) if isinstance(x, slice) else x for x in given]
        if not holds_tensor(items):
            return as_tensors(self._original[key])
        directive = items[:1] if isinstance(items[0], str) else []
        arrays = [*map(operand, items[len(directive) :])]
        dtype = result_type(*arrays)
        flat = concat([casts.astype(x, dtype, copy=False) for x in arrays], None)
        if self._original is np.r_ and not directive and all(x.ndim < 2 for x in arrays):
            return flat
        # NumPy does it to the positions of the elements, and a gather follows those.
        ends = np.cumsum([x.size for x in arrays])
        places = [np.arange(end - x.size, end).reshape(x.shape) for x, end in zip(arrays, ends)]
        return take(flat, self._original[*directive, *places])


stands_in(np.mgrid)(_Grid(is_sparse=False))
stands_in(np.ogrid)(_Grid(is_sparse=True))
stands_in(np.r_)(_Joiner(np.r_))
stands_in(np.c_)(_Joiner(np.c_))
