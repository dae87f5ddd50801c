"""Supplies the operators and the NumPy-style methods that `core/methods.pyi` declares."""

import math
from collections.abc import Callable, Sequence
from types import NotImplementedType
from typing import Concatenate, ParamSpec, TypeVar

import numpy as np

from tape.core.definition import OPS
from tape.core.errors import DTypeError
from tape.core.execute import binary
from tape.core.spec import Axes
from tape.core.tensor import COMMON_OPERANDS, Tensor, TensorLike, Variable, is_operand
from tape.ops.basic import assignment, casts, elementwise, shapes, transfers
from tape.ops.indexing import getitem, setitem
from tape.ops.interop import protocols, standard
from tape.ops.interop.numpy import writing
from tape.ops.interop.numpy.elementwise import cast
from tape.ops.interop.numpy.shapes import reshape
from tape.ops.interop.protocols import IMPLEMENTATIONS
from tape.ops.math import arithmetic

_P = ParamSpec("_P")
_R = TypeVar("_R")


def _reshape(
    x: Tensor, *shape: int | Sequence[int], order: str = "C", copy: bool | None = None
) -> Tensor:
    """The same elements in another shape."""
    sizes = shape[0] if len(shape) == 1 else shape
    return reshape(x, sizes, order, copy=copy)  # type: ignore[arg-type]


def _strides(x: Tensor) -> tuple[int, ...]:
    """The bytes from one element to the next along each axis: 0 along a broadcast."""
    if isinstance(x._data, np.ndarray):
        return x._data.strides
    return tuple([math.prod(x.shape[axis + 1 :]) * x.dtype.itemsize for axis in range(x.ndim)])


def _transpose(x: Tensor, *axes: Axes) -> Tensor:
    """Reorders the axes. The default reverses them."""
    order = axes[0] if len(axes) == 1 else axes or None
    return shapes.permute_dims(x, order)  # type: ignore[arg-type]


def _flatten(x: Tensor, order: str = "C") -> Tensor:
    """A copy with the elements along one axis."""
    return reshape(x, -1, order, copy=True)


def _fill(x: Tensor, value: TensorLike) -> None:
    """Sets every element."""
    x[...] = value


def _round(x: Tensor, ndigits: int | None = None) -> Tensor | int:
    return int(arithmetic.round(x)) if ndigits is None else arithmetic.round(x, ndigits)


def _hash(x: Tensor) -> int:
    """A 0-d tensor stands for a scalar, and so is a key by its value."""
    if x.ndim:
        raise DTypeError("unhashable type: a tensor that has axes")
    return hash(x._convert("a key", "Use .item()").item())


def _in_place(
    function: Callable[Concatenate[Tensor, _P], TensorLike],
) -> Callable[Concatenate[Tensor, _P], None]:
    return lambda x, /, *args, **kwargs: _fill(x, function(x, *args, **kwargs))


def _operator(
    function: Callable[[TensorLike, TensorLike], _R], reflected: bool = False
) -> Callable[[Tensor, TensorLike], _R | NotImplementedType]:
    """The operator for a function that is more than one op."""

    def method(x: Tensor, other: TensorLike, /) -> _R | NotImplementedType:
        if type(other) not in COMMON_OPERANDS and not is_operand(other):
            return NotImplemented  # type: ignore[no-any-return]
        return function(other, x) if reflected else function(x, other)

    return method


_ARITHMETIC = {
    "add": "Add", "sub": "Subtract", "mul": "Multiply", "truediv": "Divide",
    "floordiv": "FloorDivide", "mod": "Remainder", "matmul": "MatMul",
    "and": "BitwiseAnd", "or": "BitwiseOr", "xor": "BitwiseXor",
    "lshift": "BitwiseLeftShift", "rshift": "BitwiseRightShift",
}  # fmt: skip

_COMPARISONS = {
    "eq": "Equal", "ne": "NotEqual",
    "lt": "Less", "le": "LessEqual", "gt": "Greater", "ge": "GreaterEqual",
}  # fmt: skip

_AS_IN_NUMPY = (
    "all", "any", "argmax", "argmin", "argpartition", "argsort", "choose", "clip", "copy",
    "cumprod", "cumsum", "diagonal", "dot", "max", "mean", "min", "nonzero", "prod", "put", "ravel",
    "repeat", "round", "searchsorted", "squeeze", "std", "sum", "swapaxes", "take", "trace", "var",
)  # fmt: skip

# As in NumPy these raise for an unknown operand, so `x += y` never gives `x` another type.
_AUGMENTED = {f"__i{name}__": binary(OPS[op]) for name, op in _ARITHMETIC.items()}
_AUGMENTED["__imul__"] = elementwise.multiply
_AUGMENTED["__ipow__"] = elementwise.pow

TENSOR_METHODS: dict[str, object] = {
    **{f"__{name}__": binary(OPS[op], True) for name, op in (_ARITHMETIC | _COMPARISONS).items()},
    **{f"__r{name}__": binary(OPS[op], True, reflected=True) for name, op in _ARITHMETIC.items()},
    **{name: setitem.in_place(function) for name, function in _AUGMENTED.items()},
    "__mul__": binary(elementwise.MULTIPLY, True, with_itself=elementwise.times_itself),
    "__pow__": _operator(elementwise.pow),
    "__rpow__": _operator(elementwise.pow, reflected=True),
    "__divmod__": _operator(IMPLEMENTATIONS[np.divmod]),
    "__rdivmod__": _operator(IMPLEMENTATIONS[np.divmod], reflected=True),
    "__neg__": elementwise.negative,
    "__pos__": arithmetic.positive,
    "__abs__": elementwise.abs,
    "__invert__": elementwise.bitwise_invert,
    "__round__": _round,
    "__hash__": _hash,
    "__contains__": lambda x, value: bool(np.any(x == value)),
    "__getitem__": getitem.getitem,
    "__setitem__": setitem.setitem,
    "_asarray": staticmethod(casts.asarray),
    "__array_ufunc__": protocols.array_ufunc,
    "__array_function__": protocols.array_function,
    "__array_namespace__": standard.array_namespace,
    "__dlpack__": standard.to_dlpack,
    "__dlpack_device__": standard.dlpack_device,
    # So that pandas and sparse arrays leave an operator to the tensor on their right.
    "__array_priority__": 1000,
    "__pandas_priority__": 5000,
    **{name: IMPLEMENTATIONS[getattr(np, name)] for name in _AS_IN_NUMPY},
    "astype": cast,
    "compress": lambda x, condition, *args, **kwargs: np.compress(condition, x, *args, **kwargs),
    "conj": casts.conj,
    "conjugate": casts.conj,
    "fill": _fill,
    "flatten": _flatten,
    "partition": _in_place(IMPLEMENTATIONS[np.partition]),
    "reshape": _reshape,
    "sort": _in_place(IMPLEMENTATIONS[np.sort]),
    "to_device": transfers.to_device,
    "transpose": _transpose,
    "device": property(transfers.device_of),
    "itemsize": property(lambda x: x.dtype.itemsize),
    "nbytes": property(lambda x: x.size * x.dtype.itemsize),
    "strides": property(_strides),
    "T": property(shapes.permute_dims),
    "mT": property(shapes.matrix_transpose),
    "real": property(casts.real, writing.set_real),
    "imag": property(casts.imag, writing.set_imag),
    "flat": property(writing.Flat, writing.set_flat),
}

VARIABLE_METHODS: dict[str, object] = {
    "assign": assignment.assign,
    "assign_add": assignment.assign_add,
    "assign_sub": assignment.assign_sub,
    **{name: assignment.updating(function) for name, function in _AUGMENTED.items()},
}

for _class, _members in (Tensor, TENSOR_METHODS), (Variable, VARIABLE_METHODS):
    for _name, _member in _members.items():
        setattr(_class, _name, _member)
