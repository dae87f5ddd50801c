"""L-BFGS: a quasi-Newton method for smooth losses that have no noise."""

import collections
import functools
import math
from collections.abc import Callable, Mapping

import numpy as np

from tape import state
from tape.autodiff.gradient_tape import GradientTape
from tape.core import updates
from tape.core.errors import ArgumentError, DTypeError, ShapeError
from tape.core.scope import entered, local
from tape.core.tensor import Tensor, Variable
from tape.kernels.runtime.layout import Array
from tape.ops.basic.casts import asarray
from tape.optim.arguments import checked_variables, setting, whole_number
from tape.optim.line_search import Trial, search

_LEAST_COSINE = 1e-10  # between a move and its change of gradient, for the pair to be kept


class LBFGS:
    """Minimises a loss of real variables, with a line search for the strong Wolfe conditions.

    Each `step` makes up to `iterations` moves, guided by the last `history` of them. It ends early
    when no element of the gradient is over `tolerance`, or no move lowers the loss.
    """

    def __init__(
        self, variables: object, *, iterations: int = 20, history: int = 10, tolerance: float = 1e-7
    ) -> None:
        self._variables = checked_variables(variables)[0]
        if any(x.dtype.kind == "c" for x in self._variables):
            raise DTypeError("LBFGS needs real variables", "Keep the two parts in two of them.")
        self._iterations = whole_number("iterations", iterations, least=1)
        self._history = whole_number("history", history, least=1)
        self._tolerance = setting("tolerance", tolerance)
        # Each is a move and the change of gradient over it. The oldest is first.
        self._pairs = collections.deque[tuple[Array, Array]](maxlen=self._history)

    def step(self, loss: Callable[[], Tensor]) -> float:
        """Moves the variables to lower `loss()`, which may be compiled, and gives its last value.

        If `loss` raises, the variables stay at the best point so far.
        """
        if not callable(loss):
            advice = "It evaluates the loss several times, and finds the gradients itself."
            raise ArgumentError("LBFGS.step needs a function that gives the loss", advice)
        if local.scope.tracer:
            local.scope.tracer.abandon("it runs LBFGS. Compile the loss instead")
        with entered(local.scope.with_tapes(())):
            point = _flat(self._variables)
            value, gradient = self._evaluate(loss)
            if not (math.isfinite(value) and np.isfinite(gradient).all()):
                raise ArgumentError("LBFGS needs a finite loss and gradient to start from")
            try:
                for _ in range(self._iterations):
                    if abs(gradient).max(initial=0) <= self._tolerance:
                        break
                    direction = self._direction(gradient)
                    start = Trial(0.0, value, _dot(gradient, direction), gradient)
                    first = 1.0 if self._pairs else min(1.0, 1 / float(abs(gradient).sum()))
                    finest = np.finfo(float).eps * abs(point).max() / abs(direction).max()
                    evaluate = functools.partial(self._trial, loss, point, direction)
                    if (best := search(evaluate, start, first, max(finest, 1e-300))) is start:
                        self._pairs.clear()  # the next step may do better straight downhill
                        break
                    self._remember(best.step * direction, best.gradient - gradient)
                    point, value, gradient = point + best.step * direction, best.loss, best.gradient
            finally:
                self._move_to(point)
        return value

    def state_dict(self) -> dict[str, Tensor]:
        """The remembered moves and changes of gradient, padded with zeros to `history` rows."""
        arrays = np.zeros((2, self._history, sum(x.size for x in self._variables)))
        for row, pair in enumerate(self._pairs):
            arrays[:, row] = pair
        return {"moves": asarray(arrays[0]), "gradient_changes": asarray(arrays[1])}

    def load_state_dict(self, values: Mapping[str, object]) -> None:
        """Takes what `state_dict` gave. If any of it does not fit, nothing changes."""
        loaded = {name: Variable(x) for name, x in self.state_dict().items()}
        state.restore(loaded, values)
        self._pairs.clear()
        for move, change in zip(*[x.numpy() for x in loaded.values()]):
            self._remember(move, change)

    def _remember(self, move: Array, change: Array) -> None:
        if _dot(move, change) > _LEAST_COSINE * math.sqrt(_dot(move, move) * _dot(change, change)):
            self._pairs.append((move, change))

    def _direction(self, gradient: Array) -> Array:
        """Minus the gradient times the estimated inverse Hessian, by the two-loop recursion."""
        direction, shares = -gradient, []
        for move, change in reversed(self._pairs):
            shares.append(_dot(move, direction) / _dot(move, change))
            direction -= shares[-1] * change
        if self._pairs:
            move, change = self._pairs[-1]
            direction *= _dot(move, change) / _dot(change, change)
        for (move, change), share in zip(self._pairs, reversed(shares)):
            direction += (share - _dot(change, direction) / _dot(move, change)) * move
        return direction

    def _trial(
        self, loss: Callable[[], Tensor], point: Array, direction: Array, step: float
    ) -> Trial:
        self._move_to(point + step * direction)
        value, gradient = self._evaluate(loss)
        return Trial(step, value, _dot(gradient, direction), gradient)

    def _evaluate(self, loss: Callable[[], Tensor]) -> tuple[float, Array]:
        with GradientTape() as tape:
            value = loss()
        if not isinstance(value, Tensor) or value.ndim or value.dtype.kind != "f":
            raise ShapeError(f"LBFGS needs a loss that is a real scalar tensor, not {value!r}")
        return value.item(), _flat(tape.gradient(value, self._variables))

    def _move_to(self, point: Array) -> None:
        parts = np.split(point, np.cumsum([x.size for x in self._variables]))
        with updates.atomic():
            for x, part in zip(self._variables, parts):
                x.assign(part.reshape(x.shape))


def _flat(tensors: list[Variable] | list[Tensor]) -> Array:
    return np.concatenate([np.asarray(x, float).ravel() for x in tensors])


def _dot(a: Array, b: Array) -> float:
    """Without a BLAS, whose threads would take turns with those of the loss."""
    return float(np.einsum("i,i", a, b))
