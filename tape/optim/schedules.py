"""Schedules give a factor of the learning rate from the number of steps so far.

They are written in ops, and the optimiser keeps the count, so they compile and resume with it.
"""

import functools
import math
from collections.abc import Mapping

import numpy as np

from tape import state
from tape.core.errors import ArgumentError, ShapeError
from tape.core.scope import entered, local
from tape.core.tensor import Tensor, TensorLike, Variable
from tape.ops.basic.casts import asarray
from tape.ops.basic.elementwise import clip, cos, maximum, minimum, where
from tape.optim.arguments import setting, whole_number
from tape.optim.optimizer import Optimizer, Schedule


def warm_up(steps: int) -> Schedule:
    """A factor that rises in a straight line, from 1 / `steps` to 1 at the last of them."""
    return functools.partial(_warm_up, steps=whole_number("steps", steps, least=1))


def cosine_decay(steps: int, *, warm_up: int = 0, final: float = 0.0) -> Schedule:
    """A factor that falls along half a cosine from 1 to `final`, and stays there after `steps`.

    The first `warm_up` of those steps rise to 1 instead.
    """
    if whole_number("warm_up", warm_up) >= whole_number("steps", steps, least=1):
        raise ArgumentError(f"a warm-up of {warm_up} steps leaves none of {steps} for the decay")
    return functools.partial(_cosine, steps=steps, rise=warm_up, final=setting("final", final))


def step_decay(every: int, factor: float = 0.1) -> Schedule:
    """A factor that is multiplied by `factor` after `every` steps, again and again."""
    every, factor = whole_number("every", every, least=1), setting("factor", factor)
    return functools.partial(_staircase, every=every, factor=factor)


def _warm_up(step: TensorLike, steps: int) -> Tensor:
    return minimum((asarray(step) + 1) / steps, 1.0)


def _cosine(step: TensorLike, steps: int, rise: int, final: float) -> Tensor:
    progress = clip((asarray(step) - rise) / (steps - rise), 0.0, 1.0)
    return _warm_up(step, max(rise, 1)) * (final + (1 - final) * (1 + cos(math.pi * progress)) / 2)


def _staircase(step: TensorLike, every: int, factor: float) -> Tensor:
    return factor ** (asarray(step) // every)


class ReduceOnPlateau:
    """Multiplies an optimiser's `lr` by `factor`, down to `min_lr`, when a metric has stalled.

    That is when more than `patience` calls of `step` in a row have not bettered the best by the
    fraction `threshold`. Lower is better, unless `mode` is "max".
    """

    def __init__(
        self,
        optimizer: Optimizer,
        *,
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        min_lr: float = 0.0,
        mode: str = "min",
    ) -> None:
        if not isinstance(optimizer, Optimizer):
            raise ArgumentError(f"ReduceOnPlateau needs an Optimizer, not {optimizer!r}")
        if mode not in ("min", "max"):
            raise ArgumentError(f'mode must be "min" or "max", not {mode!r}')
        self._optimizer, self._sign = optimizer, 1.0 if mode == "min" else -1.0
        self._factor, self._min_lr = setting("factor", factor, below=1), setting("min_lr", min_lr)
        self._patience = whole_number("patience", patience)
        self._threshold = setting("threshold", threshold, below=1)
        self._best, self._stalled = Variable(self._sign * math.inf), Variable(np.int64(0))

    def step(self, metric: TensorLike) -> None:
        """Takes the latest value of the metric, such as an epoch's validation loss."""
        with entered(local.scope.with_tapes(())):
            if (metric := asarray(metric, float)).ndim:
                raise ShapeError(f"the metric must be a scalar, not an array of {metric.shape}")
            best, lr = self._sign * self._best, self._optimizer.lr
            bar = best * where(best > 0, 1 - self._threshold, 1 + self._threshold)
            is_better = self._sign * metric < bar
            stalled = where(is_better, 0, self._stalled + 1)
            is_due = stalled > self._patience
            lowered = minimum(maximum(lr * self._factor, self._min_lr), lr)
            self._optimizer.lr = where(is_due, lowered, lr)
            self._best.assign(where(is_better, metric, self._best))
            self._stalled.assign(where(is_due, 0, stalled))

    def state_dict(self) -> dict[str, Tensor]:
        """The best metric, and how long it has stood. The rate is in the optimiser's state."""
        return state.current(self._state())

    def load_state_dict(self, values: Mapping[str, object]) -> None:
        """Takes what `state_dict` gave."""
        state.restore(self._state(), values)

    def _state(self) -> dict[str, Variable]:
        return {"best": self._best, "stalled": self._stalled}
