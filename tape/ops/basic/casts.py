"""Making tensors of other things, and tensors of other dtypes."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tape.core.arrays import as_array
from tape.core.errors import ArgumentError, DTypeError
from tape.core.execute import apply
from tape.core.families import Elementwise, View
from tape.core.scope import local
from tape.core.sizes import Size
from tape.core.spec import TensorSpec, as_dtype, inexact
from tape.core.tensor import Tensor, TensorLike, from_array, operand, snapshot
from tape.kernels.runtime import buffers
from tape.kernels.runtime.layout import Array, DType, Kind, Layout
from tape.ops.basic import shapes
from tape.ops.basic.aliases import origin, view
from tape.ops.basic.elementwise import CONJ, IMAG, REAL, isfinite, isnan, where
from tape.ops.basic.transfers import Place, to_device

__all__ = ["asarray", "astype", "conj", "imag", "real", "stop_gradient"]


def _cast(x: Array, *, dtype: DTypeLike) -> Array:
    drops_imaginary = np.iscomplexobj(x) and np.dtype(dtype).kind not in "bc"
    return np.asarray(np.real(x) if drops_imaginary else x).astype(dtype)


def _cast_typing(x: Layout, *, dtype: DTypeLike) -> tuple[DType, DType]:
    return x.dtype, as_dtype(dtype)


def same_spec(x: Layout) -> TensorSpec:
    return TensorSpec(x.shape, x.dtype)


class _Barrier(View):
    """An identity that the compiler does not remove, and does not rewrite, share or fuse across."""

    cacheable = False


ASTYPE = Elementwise("AsType", "cast", _cast, _cast_typing, arity=1, takes_strings=True)
COPY = Elementwise("Copy", "cast", np.array, lambda x: (x.dtype, x.dtype), 1, takes_strings=True)
IDENTITY = View("Identity", same_spec, lambda: np.asarray)
STOP_GRADIENT = View("StopGradient", same_spec, lambda: np.asarray)
BARRIER = _Barrier("Barrier", same_spec, lambda: np.asarray, register=False)


def asarray(
    obj: object,
    /,
    dtype: DTypeLike | None = None,
    *,
    device: Place = None,
    copy: bool | None = None,
) -> Tensor:
    """A tensor of anything array-like, nested lists of tensors included.

    A NumPy array is copied. With `copy=False` it is shared, and must then not be changed.
    """
    if device is not None:
        return to_device(asarray(obj, dtype, copy=copy), device)
    if isinstance(obj, list | tuple) and _holds_tensor(obj):
        obj = shapes.stack([asarray(item) for item in obj])
    if isinstance(obj, Tensor):
        if copy is False and dtype is not None and as_dtype(dtype) != obj.dtype:
            raise ArgumentError(f"copy=False cannot turn {obj.dtype} into {as_dtype(dtype)}")
        return astype(obj, obj.dtype if dtype is None else dtype, copy=bool(copy))
    dtype = None if dtype is None else as_dtype(dtype)
    if local.scope.tracer and (hasattr(obj, "__array__") or type(obj) is Size):
        return asarray(operand(obj), dtype)  # an op, so that replay reads it afresh
    array = as_array(obj, dtype)
    if copy is False and not np.may_share_memory(array, obj) and array.size:
        raise ArgumentError(f"copy=False cannot share this {type(obj).__name__}'s memory")
    is_ours = copy is False or isinstance(obj, list | tuple | float | int | str)
    return from_array(array if is_ours else buffers.copy_of(array))


def _holds_tensor(items: list[Any] | tuple[object, ...]) -> bool:
    """Whether there is one, or an array of a subclass that NumPy would take for a plain one."""
    kinds = set(map(type, items))
    if not local.scope.tracer:  # or else each array is an operand, which replay reads afresh
        kinds.discard(np.ndarray)
    if any(issubclass(kind, Tensor | np.ndarray) for kind in kinds):
        return True
    nested = any(issubclass(kind, list | tuple) for kind in kinds)
    return nested and any(isinstance(x, list | tuple) and _holds_tensor(x) for x in items)


def astype(
    x: TensorLike, dtype: DTypeLike, /, *, copy: bool = True, device: Place = None
) -> Tensor:
    """The values in another dtype. From complex to real, the imaginary part is dropped."""
    if device is not None:
        return to_device(astype(x, dtype, copy=copy), device)
    x, dtype = operand(x), as_dtype(dtype)
    if x.dtype != dtype or x._layout.kind is not Kind.OWNED:
        return apply(ASTYPE, x, dtype=dtype)
    if copy:
        return identity(x)
    return x if type(x) is Tensor else snapshot(x)


def numbers(name: str, x: TensorLike) -> Tensor:
    """`operand`, for a function that may run only ops that would let strings through."""
    x = operand(x)
    if x.dtype.kind == "T":
        raise DTypeError(f"{name} is not defined for strings")
    return x


def widened(x: Tensor, least: DTypeLike = np.float32) -> Tensor:
    """In floats at least so wide, since sums, counts and squares soon overflow narrow ones."""
    return astype(x, np.promote_types(inexact(x.dtype), least), copy=False)


def identity(x: TensorLike, /) -> Tensor:
    """A new tensor of the same value, which a tape tells apart from `x`."""
    return apply(IDENTITY, x)


def stop_gradient(x: TensorLike, /) -> Tensor:
    """The same value, through which no gradient flows."""
    return apply(STOP_GRADIENT, x)


def real(x: TensorLike, /) -> Tensor:
    """The real part."""
    x = numbers("real", x)
    return _part(REAL, x) if x.dtype.kind == "c" else asarray(x)


def imag(x: TensorLike, /) -> Tensor:
    """The imaginary part."""
    x = operand(x)
    return _part(IMAG, x) if x.dtype.kind == "c" else apply(IMAG, x)


def _part(op: Elementwise, z: Tensor) -> Tensor:
    """A view, unless NumPy would have a scalar, which never changes."""
    return view(op, z) if z.ndim or origin(z) else apply(op, z)


def from_parts(real: TensorLike, imag: TensorLike) -> Tensor:
    """real + 1j * imag, in which an `imag` that is not finite leaves the real part alone."""
    imag = operand(imag)
    unit = np.result_type(imag.dtype, 1j).type
    beyond = where(imag > 0, unit(complex(0, np.inf)), unit(complex(0, -np.inf)))
    beyond = where(isnan(imag), unit(complex(0, np.nan)), beyond)
    # A conjugate's imaginary part is -0.0, and adding that keeps the sign of a zero.
    first, second = (apply(CONJ, x - 0j) for x in (operand(real), imag))
    return first + where(isfinite(imag), second * 1j, beyond)


def conj(x: TensorLike, /) -> Tensor:
    """The complex conjugate."""
    x = numbers("conj", x)
    return apply(CONJ, x) if x.dtype.kind == "c" else snapshot(asarray(x))
