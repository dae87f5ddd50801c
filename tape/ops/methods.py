"""Installs the operators and the NumPy-style methods of `Tensor` and `Variable`."""

from collections.abc import Callable
from typing import Any

from tape.eager.definition import OPS
from tape.eager.execute import binary
from tape.eager.tensor import Tensor, Variable
from tape.ops import (
    aliases,
    assignment,
    casts,
    contractions,
    diagonals,
    elementwise,
    indexing,
    item_assignment,
    products,
    reductions,
    shapes,
)


def _reshape(x: Tensor, *shape: Any) -> Tensor:
    """The same elements in another shape."""
    return shapes.reshape(x, shape[0] if len(shape) == 1 else shape)


def _transpose(x: Tensor, *axes: Any) -> Tensor:
    """Reorders the axes. The default reverses them."""
    return shapes.permute_dims(x, axes[0] if len(axes) == 1 else axes or None)


def _ravel(x: Tensor) -> Tensor:
    """The elements along one axis."""
    return shapes.reshape(x, -1)


def _reflected(function: Callable[[Any, Any], Tensor]) -> Callable[[Any, Any], Tensor]:
    return lambda a, b: function(b, a)


_OPERATORS = {
    "add": "Add",
    "sub": "Subtract",
    "mul": "Multiply",
    "truediv": "Divide",
    "floordiv": "FloorDivide",
    "mod": "Remainder",
    "and": "BitwiseAnd",
    "or": "BitwiseOr",
    "xor": "BitwiseXor",
    "lshift": "BitwiseLeftShift",
    "rshift": "BitwiseRightShift",
}

_METHODS: dict[str, Any] = {
    **{f"__{name}__": binary(OPS[op]) for name, op in _OPERATORS.items()},
    **{f"__r{name}__": binary(OPS[op], reflected=True) for name, op in _OPERATORS.items()},
    "__pow__": elementwise.pow,
    "__rpow__": _reflected(elementwise.pow),
    "__matmul__": products.matmul,
    "__rmatmul__": _reflected(products.matmul),
    "__eq__": lambda a, b: NotImplemented if b is None else elementwise.equal(a, b),
    "__ne__": lambda a, b: NotImplemented if b is None else elementwise.not_equal(a, b),
    "__lt__": elementwise.less,
    "__le__": elementwise.less_equal,
    "__gt__": elementwise.greater,
    "__ge__": elementwise.greater_equal,
    "__neg__": elementwise.negative,
    "__pos__": casts.identity,
    "__abs__": elementwise.abs,
    "__invert__": elementwise.bitwise_invert,
    "__getitem__": indexing.getitem,
    "__setitem__": item_assignment.setitem,
    "_asarray": staticmethod(casts.asarray),
    "all": reductions.all,
    "any": reductions.any,
    "argmax": reductions.argmax,
    "argmin": reductions.argmin,
    "astype": casts.astype,
    "clip": elementwise.clip,
    "conj": casts.conj,
    "copy": casts.identity,
    "diagonal": diagonals.diagonal,
    "dot": contractions.dot,
    "flatten": lambda x: aliases.unlinked(_ravel(x)),
    "max": reductions.max,
    "mean": reductions.mean,
    "min": reductions.min,
    "prod": reductions.prod,
    "ravel": _ravel,
    "reshape": _reshape,
    "squeeze": shapes.squeeze,
    "sum": reductions.sum,
    "swapaxes": shapes.swapaxes,
    "trace": diagonals.trace,
    "transpose": _transpose,
    "T": property(shapes.permute_dims),
    "mT": property(shapes.matrix_transpose),
    "real": property(casts.real),
    "imag": property(casts.imag),
}

_AUGMENTED = {f"__i{name}__": _METHODS[f"__{name}__"] for name in [*_OPERATORS, "pow", "matmul"]}
_METHODS.update({name: item_assignment.in_place(method) for name, method in _AUGMENTED.items()})

_VARIABLE_METHODS: dict[str, Any] = {
    "assign": assignment.assign,
    "assign_add": assignment.assign_add,
    "assign_sub": assignment.assign_sub,
    **{name: assignment.updating(method) for name, method in _AUGMENTED.items()},
}

for _class, _members in (Tensor, _METHODS), (Variable, _VARIABLE_METHODS):
    for _name, _member in _members.items():
        setattr(_class, _name, _member)
