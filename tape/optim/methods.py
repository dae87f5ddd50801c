"""Gradient descent and its relatives. Their updates are those of PyTorch's."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tape.core.errors import ArgumentError
from tape.core.tensor import Tensor
from tape.ops.basic.elementwise import expm1, sqrt, squared_magnitude
from tape.optim.arguments import setting
from tape.optim.optimizer import Groups, Optimizer, Schedule, State


class _Method(Optimizer):
    def _checked_settings(self, settings: dict[str, Any]) -> dict[str, Any]:
        if settings.get("nesterov") and not settings["momentum"]:
            raise ArgumentError("nesterov=True needs a momentum")
        return {name: _checked(name, value) for name, value in settings.items()}

    def _penalized(self, value: Tensor, grad: Tensor) -> Tensor:
        return grad + self.weight_decay * value if self.weight_decay else grad


class SGD(_Method):
    """Gradient descent, with momentum if that is given."""

    momentum: float
    nesterov: bool

    def __init__(
        self,
        variables: object,
        lr: float = 1e-3,
        *,
        momentum: float = 0.0,
        nesterov: bool = False,
        weight_decay: float = 0.0,
        groups: Groups = (),
        schedule: Schedule | None = None,
    ) -> None:
        settings: dict[str, Any] = {"momentum": momentum, "nesterov": nesterov}
        super().__init__(variables, lr, weight_decay, groups=groups, schedule=schedule, **settings)

    @property
    def slots(self) -> Sequence[str]:
        return ["velocity"] if self.momentum else []

    @property
    def _is_additive(self) -> bool:
        is_plain = type(self).update is SGD.update
        return is_plain and not (self.momentum or self.weight_decay or self.slots)

    def update(
        self, value: Tensor, grad: Tensor, state: State, lr: Tensor, count: Tensor
    ) -> Tensor:
        direction = grad = self._penalized(value, grad)
        if self.momentum:
            velocity = state["velocity"] = self.momentum * state["velocity"] + grad
            direction = grad + self.momentum * velocity if self.nesterov else velocity
        return value - lr * direction


class RMSprop(_Method):
    """Divides each gradient by the root of its running mean square, which decays by `alpha`."""

    alpha: float
    eps: float
    momentum: float

    def __init__(
        self,
        variables: object,
        lr: float = 1e-2,
        *,
        alpha: float = 0.99,
        eps: float = 1e-8,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        groups: Groups = (),
        schedule: Schedule | None = None,
    ) -> None:
        settings: dict[str, Any] = {"alpha": alpha, "eps": eps, "momentum": momentum}
        super().__init__(variables, lr, weight_decay, groups=groups, schedule=schedule, **settings)

    @property
    def slots(self) -> Sequence[str]:
        return ["mean_square", "velocity"] if self.momentum else ["mean_square"]

    def update(
        self, value: Tensor, grad: Tensor, state: State, lr: Tensor, count: Tensor
    ) -> Tensor:
        grad = self._penalized(value, grad)
        mean_square = _blend(state, "mean_square", squared_magnitude(grad), self.alpha)
        direction = grad / (sqrt(mean_square) + self.eps)
        if self.momentum:
            direction = state["velocity"] = self.momentum * state["velocity"] + direction
        return value - lr * direction


class Adam(_Method):
    """Adam. Its `weight_decay` is added to the gradient, as an L2 penalty would be."""

    betas: tuple[float, float]
    eps: float

    def __init__(
        self,
        variables: object,
        lr: float = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        groups: Groups = (),
        schedule: Schedule | None = None,
    ) -> None:
        settings: dict[str, Any] = {"betas": betas, "eps": eps}
        super().__init__(variables, lr, weight_decay, groups=groups, schedule=schedule, **settings)

    @property
    def slots(self) -> Sequence[str]:
        return ["mean", "mean_square"]

    def update(
        self, value: Tensor, grad: Tensor, state: State, lr: Tensor, count: Tensor
    ) -> Tensor:
        return value - self._change(self._penalized(value, grad), state, lr, count)

    def _change(self, grad: Tensor, state: State, lr: Tensor, count: Tensor) -> Tensor:
        mean = _blend(state, "mean", grad, self.betas[0])
        mean_square = _blend(state, "mean_square", squared_magnitude(grad), self.betas[1])
        # The averages start from zero, and so are short by the factors 1 - beta**count.
        first, second = (-expm1(count * (math.log(b) if b else -math.inf)) for b in self.betas)
        return (lr / first) * mean / (sqrt(mean_square) * (1.0 / sqrt(second)) + self.eps)


class AdamW(Adam):
    """Adam, but each step also shrinks the variables by `lr * weight_decay` of themselves."""

    def __init__(
        self,
        variables: object,
        lr: float = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        groups: Groups = (),
        schedule: Schedule | None = None,
    ) -> None:
        settings: dict[str, Any] = {"betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(variables, lr, groups=groups, schedule=schedule, **settings)

    def update(
        self, value: Tensor, grad: Tensor, state: State, lr: Tensor, count: Tensor
    ) -> Tensor:
        return value * (1.0 - lr * self.weight_decay) - self._change(grad, state, lr, count)


def _blend(state: State, slot: str, sample: Tensor, decay: float) -> Tensor:
    state[slot] = decay * state[slot] + (1 - decay) * sample
    return state[slot]


def _checked(name: str, value: Any) -> object:
    if name == "betas":
        if np.shape(value) != (2,):
            raise ArgumentError(f"betas must be two numbers, not {value!r}")
        return tuple([setting("each of betas", beta, below=1) for beta in value])
    if name == "nesterov":
        return bool(value)
    return setting(name, value, below=1 if name in ("alpha", "momentum") else math.inf)
