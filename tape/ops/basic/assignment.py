"""Gives variables new values. The old ones stay as they were, for the records that hold them."""

from collections.abc import Callable

import numpy as np

from tape.core.arrays import Placeholder
from tape.core.device import OnDevice
from tape.core.errors import DTypeError, ShapeError
from tape.core.execute import apply
from tape.core.scope import entered, local
from tape.core.spec import promoted
from tape.core.tensor import Tensor, TensorLike, Variable, operand
from tape.kernels.runtime.layout import Kind
from tape.ops.basic.casts import ASTYPE
from tape.ops.basic.elementwise import add, subtract
from tape.ops.basic.shapes import broadcast_to
from tape.ops.basic.transfers import device_of, to_device


def assign(variable: Variable, value: TensorLike) -> Variable:
    """Sets the variable to a value of its own shape, or to a scalar throughout."""
    value = operand(value)
    if value._layout.kind is Kind.WEAK and variable.dtype.kind in "iu":
        value = add(variable.dtype.type(0), value)  # which refuses an int that does not fit
    return _update(variable, value, None)


def assign_add(variable: Variable, value: TensorLike) -> Variable:
    """variable += value"""
    return _update(variable, operand(value), add)


def assign_sub(variable: Variable, value: TensorLike) -> Variable:
    """variable -= value"""
    return _update(variable, operand(value), subtract)


def updating(combine: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Variable]:
    """The in-place form of an operator."""
    return lambda variable, value: _update(variable, operand(value), combine)


def _update(
    variable: Variable, value: Tensor, combine: Callable[[Tensor, Tensor], Tensor] | None
) -> Variable:
    scope = local.scope
    for tape in scope.all_tapes():
        tape.note_assignment(variable, value)
    with entered(scope.replace(tapes=(), device=None) if scope.device else scope.with_tapes(())):
        new = combine(variable, value) if combine else value
        new = to_device(new, None if scope.tracer else device_of(variable))
        if new._layout is not variable._layout:  # it stays contiguous, and so keeps its plans
            if new.shape != variable.shape and (combine or new.ndim):
                problem = f"a variable of shape {variable.shape} cannot take one of {new.shape}"
                raise ShapeError(problem)
            if not np.can_cast(
                promoted(variable._layout, new._layout), variable.dtype, "same_kind"
            ):
                raise DTypeError(f"a variable of {variable.dtype} cannot hold {new.dtype} values")
            new = apply(ASTYPE, broadcast_to(new, variable.shape), dtype=variable.dtype)
    if local.monitor:
        local.monitor.arrive(new, "a variable")
    if not (scope.tracer and scope.tracer.assign(variable, new)):
        if isinstance(new._data, Placeholder) and type(new._data) is not OnDevice:
            new._data.refuse()
        variable._data = new._data
    return variable
