"""Optimisers, as `opt = Adam(variables, lr=1e-3)` and then `opt.step(gradients)`.

An update is a compiled function: one pass over each variable and its state, in place. Called from
another compiled function, it becomes part of that one.
"""

import math
import numbers
from collections.abc import Iterable, Iterator, Sequence, ValuesView
from typing import Any

import numpy as np

from tape import state
from tape.autodiff.arguments import matching, require_differentiable
from tape.core import trees, updates
from tape.core.errors import ArgumentError, DTypeError
from tape.core.execute import apply
from tape.core.scope import entered, local
from tape.core.spec import inexact
from tape.core.tensor import Tensor, Variable, operand
from tape.jit.floats import WEAKEN, TracedFloat
from tape.jit.function import function
from tape.kernels.runtime.layout import Array
from tape.ops.basic.casts import asarray, astype, widened
from tape.ops.basic.elementwise import add, maximum, sqrt, squared_magnitude
from tape.ops.math.moments import sum_of_squares

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "RMSprop", "clip_by_global_norm"]


class Optimizer:
    """The type of every optimiser. `variables` is a list, a dict or any other tree of variables."""

    def __init__(
        self, variables: object, lr: float, weight_decay: float, slots: Iterable[str]
    ) -> None:
        self._variables, self._structure = _checked_variables(variables)
        self.weight_decay = _setting("weight_decay", weight_decay)
        home = self._variables[0].device
        self._lr = Variable(_setting("lr", lr))
        self._steps = Variable(asarray(np.zeros(len(self._variables), np.int64), device=home))
        self._labels = state.names(self._structure)
        self._order = Variable(asarray(_ranks(self._labels), device=home))
        names = [state.listed_as.get(x._id, "") for x in self._variables]
        is_module_s = self._structure.paths() == [(i,) for i in range(len(names))] and all(names)
        ranks = (
            _ranks(names)
            if is_module_s and len({*names}) == len(names)
            else -np.ones(len(names), int)
        )
        self._module_order = Variable(asarray(ranks, device=home))
        self._slots = {slot: [*map(_zeros_for, self._variables)] for slot in slots}

    def __setattr__(self, name: str, value: object) -> None:
        if name != "lr" and "_slots" in vars(self):  # compiled updates would take no notice
            advice = "For other settings, make another and give it this one's state_dict()."
            raise ArgumentError(f"only an optimiser's lr can be set, not {name}", advice)
        super().__setattr__(name, value)

    @property
    def lr(self) -> Any:
        """The learning rate, a float. Compiled functions follow it without a new trace."""
        if local.scope.tracer:
            return TracedFloat.of(apply(WEAKEN, self._lr))
        return self._lr._read().item()

    @lr.setter
    def lr(self, value: float | Tensor) -> None:
        self._lr.assign(value if isinstance(value, Tensor) else _setting("lr", value))

    def step(self, gradients: object) -> None:
        """Updates the variables from gradients in their structure. None leaves one as it is."""
        scope = local.scope
        if not scope.tapes:
            self._step(gradients)
            return
        with entered(scope.with_tapes(())):
            self._step(gradients)

    def state_dict(self) -> dict[str, Tensor]:
        """The learning rate, the counts of steps and the running averages, by name."""
        return state.current(self._state())

    def load_state_dict(self, values: object) -> None:
        """Takes what `state_dict` gave. If any of it does not fit, nothing changes."""
        values = self._in_own_order(values)
        with updates.atomic():
            if not state.restore(self._state(), values, optional=[self._newer_names()]):
                by_rank = np.argsort(self._order.numpy())
                self._steps.assign(self._steps.numpy()[by_rank[_ranks(self._labels)]])
                self._order.assign(_ranks(self._labels))

    def _in_own_order(self, values: object) -> Any:
        """State for a module's `variables()`, which another module may list in another order."""
        own, given = self._module_order.numpy(), state.by_name(values)[0]
        if (theirs := given.get("module_order")) is None:
            return values
        given["module_order"] = own
        if np.shape(theirs) != own.shape or min(own.min(), np.min(np.asarray(theirs))) < 0:
            return given
        sources = np.argsort(np.asarray(theirs))[own]
        moved = {
            f"{slot}.{j}": f"{slot}.{i}" for slot in self._slots for i, j in enumerate(sources)
        }
        if np.shape(given.get("steps", ())) == own.shape:
            given["steps"] = np.asarray(given["steps"])[sources]
        return {moved.get(name, name): x for name, x in given.items()}

    def _newer_names(self) -> list[str]:
        return ["step_order", "module_order"]

    def _state(self) -> dict[str, Variable]:
        slots = {slot: dict(zip(self._labels, each)) for slot, each in self._slots.items()}
        counts = {
            "steps": self._steps,
            "step_order": self._order,
            "module_order": self._module_order,
        }
        return state.by_name({"lr": self._lr, **counts, **slots})[0]

    @function
    def _step(self, gradients: object) -> None:
        grads = self._checked(gradients)
        steps = add(self._steps, [grad is not None for grad in grads])
        rates = self._rates(self._lr, steps)
        for index, (variable, grad) in enumerate(zip(self._variables, grads)):
            if grad is not None:
                value, slots = widened(variable), [each[index] for each in self._slots.values()]
                dtype = np.finfo(value.dtype).dtype  # a float64 rate must not promote the update
                own = [astype(rate, dtype)[index if rate.ndim else ()] for rate in rates]
                variable.assign(self._updated(value, widened(grad), own, slots))
        self._steps.assign(steps)

    def _checked(self, gradients: object) -> list[Tensor | None]:
        grads = matching("gradients", gradients, self._variables, self._structure)
        if all(grad is None for grad in grads):
            raise ArgumentError("step was given no gradient")
        return grads

    def _rates(self, lr: Tensor, steps: Tensor) -> Sequence[Tensor]:
        """The factors that change from step to step: each a scalar, or one for each variable."""
        return [lr]

    def _updated(
        self, value: Tensor, grad: Tensor, rates: Sequence[Tensor], slots: Sequence[Variable]
    ) -> Tensor:
        """A variable's next value. It assigns the slots."""
        raise NotImplementedError

    def _penalized(self, value: Tensor, grad: Tensor) -> Tensor:
        return grad + self.weight_decay * value if self.weight_decay else grad


class SGD(Optimizer):
    """Gradient descent, with momentum if that is given."""

    def __init__(
        self,
        variables: object,
        lr: float = 1e-3,
        *,
        momentum: float = 0.0,
        nesterov: bool = False,
        weight_decay: float = 0.0,
    ) -> None:
        self.momentum, self.nesterov = _setting("momentum", momentum, below=1), nesterov
        if nesterov and not momentum:
            raise ArgumentError("nesterov=True needs a momentum")
        super().__init__(variables, lr, weight_decay, ["velocity"] if momentum else [])

    def _updated(
        self, value: Tensor, grad: Tensor, rates: Sequence[Tensor], slots: Sequence[Variable]
    ) -> Tensor:
        direction = grad = self._penalized(value, grad)
        if self.momentum:
            velocity = slots[0].assign(self.momentum * slots[0] + grad)
            direction = grad + self.momentum * velocity if self.nesterov else velocity
        return value - rates[0] * direction


class RMSprop(Optimizer):
    """Divides each gradient by the root of its running mean square, which decays by `alpha`."""

    def __init__(
        self,
        variables: object,
        lr: float = 1e-2,
        *,
        alpha: float = 0.99,
        eps: float = 1e-8,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
    ) -> None:
        self.alpha, self.eps = _setting("alpha", alpha, below=1), _setting("eps", eps)
        self.momentum = _setting("momentum", momentum, below=1)
        slots = ["mean_square", "velocity"] if momentum else ["mean_square"]
        super().__init__(variables, lr, weight_decay, slots)

    def _updated(
        self, value: Tensor, grad: Tensor, rates: Sequence[Tensor], slots: Sequence[Variable]
    ) -> Tensor:
        grad = self._penalized(value, grad)
        direction = grad / (sqrt(_blend(slots[0], squared_magnitude(grad), self.alpha)) + self.eps)
        if self.momentum:
            direction = slots[1].assign(self.momentum * slots[1] + direction)
        return value - rates[0] * direction


class Adam(Optimizer):
    """Adam. Its `weight_decay` is added to the gradient, as an L2 penalty would be."""

    def __init__(
        self,
        variables: object,
        lr: float = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        if np.shape(betas) != (2,):
            raise ArgumentError(f"betas must be two numbers, not {betas!r}")
        self.betas = tuple([_setting("each of betas", beta, below=1) for beta in betas])
        self.eps = _setting("eps", eps)
        super().__init__(variables, lr, weight_decay, ["mean", "mean_square"])

    def _rates(self, lr: Tensor, steps: Tensor) -> Sequence[Tensor]:
        """The averages start from zero, and so are short by these factors."""
        first, second = (1.0 - beta**steps for beta in self.betas)
        return [lr / first, 1.0 / sqrt(second), 1.0 - lr * self.weight_decay]

    def _updated(
        self, value: Tensor, grad: Tensor, rates: Sequence[Tensor], slots: Sequence[Variable]
    ) -> Tensor:
        return value - self._change(self._penalized(value, grad), rates, slots)

    def _change(self, grad: Tensor, rates: Sequence[Tensor], slots: Sequence[Variable]) -> Tensor:
        mean = _blend(slots[0], grad, self.betas[0])
        mean_square = _blend(slots[1], squared_magnitude(grad), self.betas[1])
        return rates[0] * mean / (sqrt(mean_square) * rates[1] + self.eps)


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
    ) -> None:
        super().__init__(variables, lr, betas=betas, eps=eps, weight_decay=weight_decay)

    def _updated(
        self, value: Tensor, grad: Tensor, rates: Sequence[Tensor], slots: Sequence[Variable]
    ) -> Tensor:
        return value * rates[2] - self._change(grad, rates, slots)


def clip_by_global_norm(gradients: object, max_norm: float) -> tuple[Any, Tensor]:
    """Scales a tree of gradients down, if need be, so that their joint norm is at most `max_norm`.

    It returns them, and the norm that they had.
    """
    if not isinstance(max_norm, Tensor) and not max_norm > 0:
        raise ArgumentError(f"max_norm must be more than 0, not {max_norm}")
    leaves, structure = trees.flatten(gradients)
    grads = [*map(operand, leaves)]
    norm = sqrt(sum(map(sum_of_squares, grads), 0.0))
    scale = 1.0 / maximum(norm / max_norm, 1.0)
    scaled = [grad * astype(scale, inexact(grad.dtype)) for grad in grads]
    return structure.unflatten(scaled), norm


def _ranks(names: Sequence[str]) -> Array:
    """Each name's place in sorted order, which says whose state is whose."""
    return np.argsort(np.argsort(names))


def _blend(average: Variable, sample: Tensor, decay: float) -> Tensor:
    return average.assign(decay * average + (1 - decay) * sample)


def _zeros_for(variable: Variable) -> Variable:
    dtype = np.promote_types(variable.dtype, np.float32)
    return Variable(asarray(np.zeros(variable.shape, dtype), device=variable.device))


def _setting(name: str, value: object, below: float = math.inf) -> float:
    value = value[()] if isinstance(value, np.ndarray) else value
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < below:
        limit = f" and less than {below}" if below < math.inf else ""
        raise ArgumentError(f"{name} must be a number, at least 0{limit}, not {value!r}")
    return float(value)


def _checked_variables(tree: object) -> tuple[list[Variable], trees.Structure]:
    variables, structure = trees.flatten(
        [*tree] if isinstance(tree, Iterator | ValuesView) else tree
    )
    if not variables:
        raise ArgumentError("an optimiser needs at least one variable")
    places: dict[Variable, int] = {}
    for index, x in enumerate(variables):
        if not isinstance(x, Variable):
            problem = f"{trees.leaf_name('variables', structure, index)} is a {type(x).__name__}"
            raise DTypeError(problem, "Give tape.Variables, such as model.variables().")
        require_differentiable(x, "variables", structure, index)
        if (first := places.setdefault(x, index)) != index:
            names = [trees.leaf_name("variables", structure, place) for place in (first, index)]
            raise ArgumentError(f"{' and '.join(names)} are one variable", "List it once.")
    return variables, structure
