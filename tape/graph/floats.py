"""Python floats as run-time inputs: a new learning rate needs no new trace."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tape.eager.definition import Attrs, Layouts, Plan
from tape.eager.execute import apply
from tape.eager.families import View
from tape.eager.spec import TensorSpec
from tape.eager.tensor import Tensor, new_handle
from tape.kernels.layout import Kind, layout


class _Weaken(View):
    """Makes a scalar yield to arrays in promotion, as the result of float arithmetic does."""

    def __reduce__(self) -> str:
        return "WEAKEN"

    def _new_plan(self, inputs: Layouts, attrs: Attrs) -> Plan:
        (x,) = inputs
        return Plan(self, attrs, inputs, (layout((), x.dtype, x.strides, Kind.WEAK),), np.asarray)


WEAKEN = _Weaken("Weaken", lambda x: TensorSpec((), x.dtype), lambda: np.asarray, register=False)
WEAKEN.differentiable = False


class TracedFloat(Tensor):
    """Stands for a Python float. Arithmetic on it is traced; any other use fixes its value."""

    __slots__ = ()

    @staticmethod
    def of(tensor: Tensor) -> "TracedFloat":
        result = new_handle(TracedFloat)
        result._take(tensor)
        return result

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return float  # so that `isinstance` answers as it does in eager mode

    def __float__(self) -> float:
        return float(self._read())

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(float(self))

    def __repr__(self) -> str:
        return repr(float(self))

    def __round__(self, digits: int | None = None) -> float:
        return round(float(self), digits)

    def __deepcopy__(self, memo: object) -> Any:
        return float(self)

    def is_integer(self) -> bool:
        return float(self).is_integer()


def _staying_weak(name: str) -> Callable[..., Any]:
    method = getattr(Tensor, name)

    def operate(x: TracedFloat, *others: Any) -> Any:
        result = method(x, *others)
        if all(type(other) in (TracedFloat, float, int, bool) for other in others):
            return TracedFloat.of(apply(WEAKEN, result))
        return result

    return operate


for _name in "add", "sub", "mul", "truediv", "floordiv", "mod", "pow":
    setattr(TracedFloat, f"__{_name}__", _staying_weak(f"__{_name}__"))
    setattr(TracedFloat, f"__r{_name}__", _staying_weak(f"__r{_name}__"))
for _name in "__neg__", "__pos__", "__abs__":
    setattr(TracedFloat, _name, _staying_weak(_name))
