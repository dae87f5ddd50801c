"""A moving average of variables, which often predicts better than their last values."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tape import state
from tape.core import updates
from tape.core.scope import entered, local
from tape.core.tensor import Tensor, Variable
from tape.jit.function import function
from tape.ops.basic.casts import astype, stop_gradient, widened
from tape.ops.basic.elementwise import where
from tape.optim.arguments import checked_variables, module_names, setting


class MovingAverage:
    """An exponential average of a tree of variables. It starts from their first `update`."""

    def __init__(self, variables: object, decay: float = 0.999) -> None:
        self._variables, self._structure = checked_variables(variables)
        self._decay, self._count = setting("decay", decay, below=1), Variable(np.int64(0))
        self._averages = [Variable(widened(stop_gradient(x)).copy()) for x in self._variables]
        names = module_names(self._variables, self._structure)
        self._labels = names or state.names(self._structure)

    def update(self) -> None:
        """Moves each average towards its variable by 1 - `decay` of the way."""
        with entered(local.scope.with_tapes(())):
            self._update()

    def values(self) -> Any:
        """The averages, in the structure and the dtypes of the variables."""
        pairs = zip(self._averages, self._variables)
        return self._structure.unflatten([astype(stop_gradient(a), x.dtype) for a, x in pairs])

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """A block in which the variables hold their averages, as for evaluation or saving."""
        own = [*map(stop_gradient, self._variables)]
        try:
            self._assign(self._averages)
            yield
        finally:
            self._assign(own)

    def state_dict(self) -> dict[str, Tensor]:
        """The averages and the count of updates, by name."""
        return state.current(self._state())

    def load_state_dict(self, values: Mapping[str, object]) -> None:
        """Takes what `state_dict` gave. If any of it does not fit, nothing changes."""
        state.restore(self._state(), values)

    def _state(self) -> dict[str, Variable]:
        averages = dict(zip(self._labels, self._averages))
        return state.by_name({"count": self._count, "average": averages})[0]

    def _assign(self, values: Sequence[Tensor]) -> None:
        with updates.atomic():
            for variable, value in zip(self._variables, values):
                variable.assign(value)

    @function
    def _update(self) -> None:
        for average, x in zip(self._averages, map(widened, self._variables)):
            average.assign(where(self._count == 0, x, average + (1 - self._decay) * (x - average)))
        self._count.assign_add(1)
