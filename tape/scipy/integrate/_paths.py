"""A solution as a polynomial for each step, whose coefficients are tensors."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from tape.core.tensor import Tensor, TensorLike
from tape.kernels.runtime.layout import Array
from tape.ops.basic.casts import asarray
from tape.ops.basic.shapes import moveaxis
from tape.ops.indexing.sorting import searchsorted
from tape.scipy._solving.implicit import provided

_ROUNDING = 1e-13

Slope: TypeAlias = Callable[[Any, Tensor], Tensor]  # from t, a tensor or a float, and y to dy/dt


def horner(coefficients: Tensor, x: Tensor) -> Tensor:
    """The coefficients of the powers from 0 up lie along the first axis."""
    result = coefficients[-1]
    for power in reversed(range(len(coefficients) - 1)):
        result = result * x + coefficients[power]
    return result


def unless_at_rest(x: Tensor, states: Tensor, y0: Tensor, is_limited: Tensor | bool) -> Tensor:
    """A state that never moves shows no error, however long the steps grow. Its derivatives do
    move, and would be wrong, so they are refused unless something else has limited the steps."""
    moves = (abs(states - y0) > _ROUNDING * abs(y0)).any()
    problem = "the state is at rest, so the solver's steps are too long for its derivatives"
    return provided(moves | is_limited, x, problem, "Pass max_step, or hmax to odeint.")


class Path:
    """The state at any times. The whole `mesh` moves by `shift`, which is zero, with the start.

    `coefficients[i]` has the powers, from 0 up, of the part of step i that has passed.
    """

    def __init__(self, mesh: Array, shift: Tensor, coefficients: Tensor) -> None:
        self.ts, self.t_min, self.t_max = mesh, mesh.min(), mesh.max()
        self._shift, self._coefficients = shift, coefficients

    def __call__(self, t: TensorLike) -> Tensor:
        t, sign = asarray(t), 1 if self.ts[-1] >= self.ts[0] else -1
        steps, gaps = searchsorted(sign * self.ts[1:-1], sign * t), np.diff(self.ts)
        lengths = asarray(np.where(gaps == 0, 1, gaps))
        passed = (t - self._shift - asarray(self.ts)[steps]) / lengths[steps]
        coefficients = moveaxis(self._coefficients[steps], -2, 0)
        return moveaxis(horner(coefficients, passed[..., None]), -1, 0)
