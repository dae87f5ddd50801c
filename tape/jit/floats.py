"""Python numbers as run-time values: a new learning rate, or a loop's next turn, needs no trace."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tape.core.definition import Attrs, Layouts, Plan
from tape.core.execute import apply
from tape.core.families import View
from tape.core.recording import GRADIENTS, NOT_DIFFERENTIABLE
from tape.core.sizes import Size
from tape.core.spec import TensorSpec
from tape.core.tensor import Tensor, recast
from tape.kernels.runtime.layout import Kind, layout
from tape.ops.basic.elementwise import isfinite


class _Weaken(View):
    """Makes a scalar yield to arrays in promotion, as the result of float arithmetic does."""

    def __reduce__(self) -> str:
        return "WEAKEN"

    def _new_plan(self, inputs: Layouts, attrs: Attrs) -> Plan:
        (x,) = inputs
        return Plan(self, attrs, inputs, (layout((), x.dtype, x.strides, Kind.WEAK),), np.asarray)


WEAKEN = _Weaken("Weaken", lambda x: TensorSpec((), x.dtype), lambda: np.asarray, register=False)
GRADIENTS[WEAKEN] = NOT_DIFFERENTIABLE


class TracedFloat(Tensor):
    """Stands for a Python float. Arithmetic on it is traced; any other use fixes its value."""

    __slots__ = ()

    @staticmethod
    def of(tensor: Tensor) -> "TracedFloat":
        return recast(TracedFloat, tensor)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return float  # so that `isinstance` answers as it does in eager mode

    def __float__(self) -> float:
        return float(self._read())

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(float(self))

    def __repr__(self) -> str:
        return repr(float(self))

    def __round__(self, digits: int | None = None) -> float:  # type: ignore[override]
        return round(float(self), digits)

    def __deepcopy__(self, memo: object) -> Any:
        return float(self)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    @property  # type: ignore[misc]
    def real(self) -> Tensor:
        return self


class WeakScalar(Tensor):
    """A Python number in a loop's carry, such as its index. Like one, it yields to arrays in
    promotion, and so does its arithmetic with other numbers. In all else it is a tensor."""

    __slots__ = ()

    @staticmethod
    def of(tensor: Tensor) -> "WeakScalar":
        return recast(
            WeakScalar, tensor if tensor._layout.kind is Kind.WEAK else apply(WEAKEN, tensor)
        )


def _weak_operator(name: str) -> Callable[..., Any]:
    method = getattr(Tensor, name)

    def operate(x: WeakScalar, *others: Any) -> Any:
        result = method(x, *others)
        return WeakScalar.of(result) if _NUMBERS.issuperset(map(type, others)) else result

    return operate


_NUMBERS = {Size, WeakScalar, TracedFloat, complex, float, int, bool}


def _operator(name: str, finish: Callable[[Tensor], object]) -> Callable[..., Any]:
    """Between Python's own numbers, an operator must give one of Python's own."""
    method, can_raise = getattr(Tensor, name), name.endswith(("div__", "mod__", "pow__"))

    def operate(x: TracedFloat, *others: Any) -> Any:
        if all(type(other) in (TracedFloat, Size, float, int, bool) for other in others):
            result = method(x, *others)
            if can_raise and not _is_safe(name, others[0]) and not isfinite(result):
                return getattr(float(x), name)(*map(float, others))  # an error, or a complex
            return finish(result)
        if type(others[0]) is WeakScalar:
            return NotImplemented
        if type(others[0]) is complex:
            return getattr(complex(float(x)), name)(*others)
        return method(x, *others)

    return operate


def _is_safe(name: str, other: object) -> bool:
    """Whether it is a division by a constant other than 0, which needs no guard."""
    return name in ("__truediv__", "__floordiv__", "__mod__") and (
        type(other) is not TracedFloat and other != 0
    )


def weakened(x: Tensor) -> TracedFloat:
    return TracedFloat.of(apply(WEAKEN, x))


def _fixing(name: str) -> Callable[..., Any]:
    return lambda x: getattr(float(x), name)()


for _name in "add", "sub", "mul", "truediv", "floordiv", "mod", "pow":
    setattr(TracedFloat, f"__{_name}__", _operator(f"__{_name}__", weakened))
    setattr(TracedFloat, f"__r{_name}__", _operator(f"__r{_name}__", weakened))
    setattr(WeakScalar, f"__{_name}__", _weak_operator(f"__{_name}__"))
    setattr(WeakScalar, f"__r{_name}__", _weak_operator(f"__r{_name}__"))
    for _kind in TracedFloat, WeakScalar:
        setattr(_kind, f"__i{_name}__", getattr(_kind, f"__{_name}__"))
for _name in "__neg__", "__pos__", "__abs__":
    setattr(TracedFloat, _name, _operator(_name, weakened))
    setattr(WeakScalar, _name, _weak_operator(_name))
for _name in "__lt__", "__le__", "__eq__", "__ne__", "__ge__", "__gt__":
    setattr(TracedFloat, _name, _operator(_name, bool))
for _name in "__trunc__", "as_integer_ratio", "hex", "is_integer":
    setattr(TracedFloat, _name, _fixing(_name))
