"""Installs the operators and the NumPy-style methods of `Tensor` and `Variable`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tape.core.definition import OPS
from tape.core.execute import binary
from tape.core.tensor import Tensor, Variable
from tape.ops.basic import assignment, casts, elementwise, shapes, transfers
from tape.ops.indexing import getitem, setitem
from tape.ops.interop import standard
from tape.ops.interop.numpy.elementwise import cast
from tape.ops.interop.numpy.shapes import reshape
from tape.ops.interop.protocols import IMPLEMENTATIONS
from tape.ops.math import arithmetic


def _reshape(x: Tensor, *shape: Any, order: str = "C", copy: bool | None = None) -> Tensor:
    """The same elements in another shape."""
    return reshape(x, shape[0] if len(shape) == 1 else shape, order, copy=copy)


def _strides(x: Tensor) -> tuple[int, ...]:
    """The bytes from one element to the next along each axis: 0 along a broadcast."""
    if isinstance(x._data, np.ndarray):
        return x._data.strides
    return tuple([math.prod(x.shape[axis + 1 :]) * x.dtype.itemsize for axis in range(x.ndim)])


def _transpose(x: Tensor, *axes: Any) -> Tensor:
    """Reorders the axes. The default reverses them."""
    return shapes.permute_dims(x, axes[0] if len(axes) == 1 else axes or None)


def _flatten(x: Tensor, order: str = "C") -> Tensor:
    """A copy with the elements along one axis."""
    return reshape(x, -1, order, copy=True)


def _fill(x: Tensor, value: Any) -> None:
    """Sets every element."""
    x[...] = value


def _round(x: Tensor, ndigits: int | None = None) -> Tensor | int:
    return int(arithmetic.round(x)) if ndigits is None else arithmetic.round(x, ndigits)


def _in_place(function: Callable[..., Any]) -> Callable[..., None]:
    return lambda x, *args, **kwargs: _fill(x, function(x, *args, **kwargs))


def _through_numpy(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that is registered after this module has run."""
    return lambda x, *args, **kwargs: function(x, *args, **kwargs)


def _reflected(function: Callable[[Any, Any], Tensor]) -> Callable[[Any, Any], Tensor]:
    return lambda a, b: function(b, a)


_OPERATORS = {
    "add": "Add",
    "sub": "Subtract",
    "mul": "Multiply",
    "truediv": "Divide",
    "floordiv": "FloorDivide",
    "mod": "Remainder",
    "matmul": "MatMul",
    "and": "BitwiseAnd",
    "or": "BitwiseOr",
    "xor": "BitwiseXor",
    "lshift": "BitwiseLeftShift",
    "rshift": "BitwiseRightShift",
}

_AS_IN_NUMPY = (
    "all", "any", "argmax", "argmin", "argpartition", "argsort", "choose", "clip", "copy",
    "cumprod", "cumsum", "max", "mean", "min", "nonzero", "prod", "put", "ravel", "repeat",
    "round", "searchsorted", "squeeze", "std", "sum", "swapaxes", "take", "var",
)  # fmt: skip

_METHODS: dict[str, Any] = {
    **{f"__{name}__": binary(OPS[op]) for name, op in _OPERATORS.items()},
    **{f"__r{name}__": binary(OPS[op], reflected=True) for name, op in _OPERATORS.items()},
    "__pow__": elementwise.pow,
    "__rpow__": _reflected(elementwise.pow),
    "__eq__": lambda a, b: NotImplemented if b is None else elementwise.equal(a, b),
    "__ne__": lambda a, b: NotImplemented if b is None else elementwise.not_equal(a, b),
    "__lt__": elementwise.less,
    "__le__": elementwise.less_equal,
    "__gt__": elementwise.greater,
    "__ge__": elementwise.greater_equal,
    "__divmod__": IMPLEMENTATIONS[np.divmod],
    "__rdivmod__": _reflected(IMPLEMENTATIONS[np.divmod]),
    "__neg__": elementwise.negative,
    "__pos__": arithmetic.positive,
    "__abs__": elementwise.abs,
    "__invert__": elementwise.bitwise_invert,
    "__round__": _round,
    "__contains__": lambda x, value: bool(np.any(x == value)),
    "__getitem__": getitem.getitem,
    "__setitem__": setitem.setitem,
    "_asarray": staticmethod(casts.asarray),
    "__array_namespace__": standard.array_namespace,
    "__dlpack__": standard.to_dlpack,
    "__dlpack_device__": lambda x: standard.DLPACK_CPU,
    # So that pandas and sparse arrays leave an operator to the tensor on their right.
    "__array_priority__": 1000,
    "__pandas_priority__": 5000,
    **{name: IMPLEMENTATIONS[getattr(np, name)] for name in _AS_IN_NUMPY},
    **{name: _through_numpy(getattr(np, name)) for name in ("diagonal", "dot", "trace")},
    "astype": cast,
    "compress": lambda x, condition, *args, **kwargs: np.compress(condition, x, *args, **kwargs),
    "conj": casts.conj,
    "conjugate": casts.conj,
    "fill": _fill,
    "flatten": _flatten,
    "partition": _in_place(np.partition),
    "reshape": _reshape,
    "sort": _in_place(np.sort),
    "to_device": transfers.to_device,
    "transpose": _transpose,
    "device": property(transfers.device_of),
    "itemsize": property(lambda x: x.dtype.itemsize),
    "nbytes": property(lambda x: x.size * x.dtype.itemsize),
    "strides": property(_strides),
    "T": property(shapes.permute_dims),
    "mT": property(shapes.matrix_transpose),
    "real": property(casts.real),
    "imag": property(casts.imag),
}

_AUGMENTED = {f"__i{name}__": _METHODS[f"__{name}__"] for name in [*_OPERATORS, "pow"]}
_METHODS.update({name: setitem.in_place(method) for name, method in _AUGMENTED.items()})

_VARIABLE_METHODS: dict[str, Any] = {
    "assign": assignment.assign,
    "assign_add": assignment.assign_add,
    "assign_sub": assignment.assign_sub,
    **{name: assignment.updating(method) for name, method in _AUGMENTED.items()},
}

for _class, _members in (Tensor, _METHODS), (Variable, _VARIABLE_METHODS):
    for _name, _member in _members.items():
        setattr(_class, _name, _member)
