"""`Optimizer`: the state, groups and schedule around a rule for one variable's update.

A step is a compiled function: one pass over each variable and its state, in place. Called from
another compiled function, it becomes part of that one.
"""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from tape import state
from tape.autodiff.arguments import matching
from tape.autodiff.row_sparse import RowSparse, padded, summed_repeats
from tape.core import trees, updates
from tape.core.errors import ArgumentError, ShapeError
from tape.core.execute import apply
from tape.core.scope import entered, local
from tape.core.tensor import Tensor, TensorLike, Variable, snapshot
from tape.jit.floats import WEAKEN, TracedFloat
from tape.jit.function import function
from tape.kernels.runtime.layout import Array
from tape.ops.basic.casts import asarray, astype, widened
from tape.ops.basic.creation import arange, zeros
from tape.ops.basic.elementwise import add, where
from tape.ops.indexing.gathering import SCATTER_ADD
from tape.ops.nn.lookups import row_numbers
from tape.optim.arguments import checked_variables, module_names, setting

Schedule: TypeAlias = Callable[[Tensor], TensorLike]  # from the steps so far to a factor of lr
Groups: TypeAlias = Iterable[Mapping[str, Any]]
State: TypeAlias = dict[str, Tensor]


class Optimizer:
    """The base of optimisers. A subclass defines `update`, and names its state in `slots`.

    `variables` is a list, a dict or any other tree of variables. The `settings` become attributes.
    Each of `groups` is a dict of some "variables", and of the lr or the settings that they take.
    `schedule` gives the factor of the learning rate from the number of steps so far.
    `weight_decay` is a setting like any other, for `update` to apply.
    """

    weight_decay = 0.0

    def __init__(
        self,
        variables: object,
        lr: float,
        weight_decay: float | None = None,
        slots: Iterable[str] = (),
        *,
        groups: Groups = (),
        schedule: Schedule | None = None,
        **settings: object,
    ) -> None:
        if schedule is not None and not callable(schedule):
            raise ArgumentError(f"a schedule is a function of the step's number, not {schedule!r}")
        self._variables, self._structure = checked_variables(variables)
        self._slot_names = (*slots,)
        if weight_decay is not None:
            settings["weight_decay"] = setting("weight_decay", weight_decay)
        vars(self).update(self._checked_settings(settings))
        self._groups = self._grouped(groups, setting("lr", lr), settings)
        home = self._variables[0].device
        self._lr, self._schedule = Variable(float(lr)), schedule
        self._clock = Variable(np.int64(0))  # it counts only for a schedule
        self._steps = Variable(asarray(np.zeros(len(self._variables), np.int64), device=home))
        self._labels = state.names(self._structure)
        self._order = Variable(asarray(_ranks(self._labels), device=home))
        names = module_names(self._variables, self._structure)
        ranks = _ranks(names) if names else np.full(len(self._variables), -1)
        self._module_order = Variable(asarray(ranks, device=home))
        self._slots = [
            {slot: _zeros_for(x) for slot in group.slots}
            for x, (group, _) in zip(self._variables, self._groups)
        ]

    def __setattr__(self, name: str, value: object) -> None:
        if name != "lr" and "_slots" in vars(self):  # compiled updates would take no notice
            advice = "For other settings, make another and give it this one's state_dict()."
            raise ArgumentError(f"only an optimiser's lr can be set, not {name}", advice)
        super().__setattr__(name, value)

    @property
    def slots(self) -> Sequence[str]:
        """The names of the arrays that it keeps for each variable. They start as zeros."""
        return self._slot_names

    def update(
        self, value: Tensor, grad: Tensor, state: State, lr: Tensor, count: Tensor
    ) -> Tensor:
        """A variable's next value, or that of the rows that a `RowSparse` gradient touches.

        It puts the new values of the `slots` in `state`. `count` is 1 at the variable's first step.
        """
        raise NotImplementedError(f"{type(self).__name__} must define update")

    @property
    def lr(self) -> Any:
        """The learning rate, a float. Compiled functions follow it without a new trace."""
        return _as_float(self._lr)

    @lr.setter
    def lr(self, value: float | Tensor) -> None:
        self._lr.assign(value if isinstance(value, Tensor) else setting("lr", value))

    @property
    def scheduled_lr(self) -> Any:
        """The rate of the next step: `lr` times the schedule's factor."""
        return _as_float(self._rate())

    def step(self, gradients: object) -> None:
        """Updates the variables from gradients in their structure. None leaves one as it is."""
        scope, (leaves, structure) = local.scope, trees.flatten_down_to(RowSparse, gradients)
        if RowSparse in map(type, leaves) and not scope.tracer:
            leaves = [padded(x) if type(x) is RowSparse else x for x in leaves]
            gradients = structure.unflatten(leaves)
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

    @property
    def _is_additive(self) -> bool:
        """Whether `update` only adds a multiple of the gradient. A compiled step then adds each
        entry of a `RowSparse` to its row, with no search for repeats."""
        return False

    def _checked_settings(self, settings: dict[str, Any]) -> dict[str, Any]:
        return settings

    def _grouped(
        self, groups: Groups, lr: float, settings: dict[str, object]
    ) -> list[tuple[Self, float]]:
        """For each variable, a copy of the optimiser with its settings, and its factor of lr."""
        default, chosen, own = (copy.copy(self), 1.0), {}, {*self._variables}
        for number, group in enumerate(groups):
            name = f"groups[{number}]"
            if not isinstance(group, Mapping) or "variables" not in group:
                raise ArgumentError(f'{name} must be a dict with "variables" and their settings')
            if strays := group.keys() - {"variables", "lr", *settings}:
                advice = f"It takes {state.listed(['lr', *settings], 10)}."
                raise ArgumentError(f"{name} has the unknown {state.listed(strays)}", advice)
            rate, twin = setting("lr", group.get("lr", lr)), copy.copy(self)
            if rate and not lr:
                raise ArgumentError(f"the lr of {name} follows the optimiser's, which cannot be 0")
            mixed = {key: group.get(key, value) for key, value in settings.items()}
            vars(twin).update(self._checked_settings(mixed))
            for x in checked_variables(group["variables"], may_be_empty=True)[0]:
                if x in chosen or x not in own:
                    where = "in an earlier group" if x in chosen else "not the optimiser's"
                    raise ArgumentError(f"{name} has a variable that is {where}")
                chosen[x] = twin, rate / lr if lr else float("lr" not in group)
        return [chosen.get(x, default) for x in self._variables]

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
            f"{slot}.{j}": f"{slot}.{i}" for i, j in enumerate(sources) for slot in self._slots[i]
        }
        if np.shape(given.get("steps", ())) == own.shape:
            given["steps"] = np.asarray(given["steps"])[sources]
        return {moved.get(name, name): x for name, x in given.items()}

    def _newer_names(self) -> list[str]:
        return ["step_order", "module_order"]

    def _state(self) -> dict[str, Variable]:
        slots: dict[str, dict[str, Variable]] = {}
        for label, own in zip(self._labels, self._slots):
            for slot, x in own.items():
                slots.setdefault(slot, {})[label] = x
        counts = {
            "steps": self._steps,
            "step_order": self._order,
            "module_order": self._module_order,
            "schedule_step": self._clock if self._schedule else None,
        }
        return state.by_name({"lr": self._lr, **counts, **slots})[0]

    def _rate(self) -> Tensor:
        if not self._schedule:
            return self._lr
        factor = asarray(self._schedule(snapshot(self._clock)), float)
        if factor.ndim:
            raise ShapeError(f"a schedule must give a scalar, not an array of {factor.shape}")
        return self._lr * factor

    @function
    def _step(self, gradients: object) -> None:
        grads = self._checked(gradients)
        steps, lr = add(self._steps, [grad is not None for grad in grads]), self._rate()
        changes = [
            change
            for index, grad in enumerate(grads)
            if grad is not None
            for change in self._changes(index, grad, lr, steps)
        ]
        for variable, rows, new in changes:  # only now, so that an error leaves all as it was
            if rows is None:
                variable.assign(new)
            else:
                variable[rows] = new
        self._steps.assign(steps)
        if self._schedule:
            self._clock.assign_add(1)

    def _changes(
        self, index: int, grad: Tensor | RowSparse, lr: Tensor, steps: Tensor
    ) -> list[tuple[Variable, Tensor | None, Tensor]]:
        """The new values of a variable and its slots, each with the rows that it is for."""
        targets = [self._variables[index], *self._slots[index].values()]
        if not isinstance(grad, RowSparse):
            results = self._updated(index, targets, grad, lr, steps)
            return [(x, None, new) for x, new in zip(targets, results)]
        rows, table = row_numbers(grad.indices, grad.shape[0]), targets[0]
        if self._groups[index][0]._is_additive and table.dtype != np.float16 and local.scope.tracer:
            blanks = zeros(np.shape(grad.values), table.dtype)
            (change,) = self._updated(index, [blanks], grad.values, lr, steps)
            return [(table, None, apply(SCATTER_ADD, table, change, rows))]
        # A repeat of a row is zeros to `update`, so that a norm counts the row once.
        totals, first = summed_repeats(grad)
        places = arange(first.shape[0], device=first._layout.device)
        is_first = (first == places).reshape(*first.shape, *[1] * (totals.ndim - 1))
        olds = [where(is_first, x[rows], 0) for x in targets]
        results = self._updated(index, olds, totals, lr, steps)
        return [(x, rows, new[first]) for x, new in zip(targets, results)]

    def _updated(
        self, index: int, olds: Sequence[Tensor], grad: Tensor, lr: Tensor, steps: Tensor
    ) -> list[Tensor]:
        """What `update` makes of the value and then the slots of a variable, once it is checked."""
        (group, factor), slots = self._groups[index], self._slots[index]
        value, *rest = map(widened, olds)
        own = dict(zip(slots, rest))
        dtype = np.finfo(value.dtype).dtype  # a float64 rate must not promote the update
        scalars = astype(lr * factor, dtype), astype(steps, dtype)[index]
        new = group.update(value, astype(grad, value.dtype, copy=False), own, *scalars)
        results, method = [new, *map(own.get, slots)], f"{type(self).__name__}.update"
        if own.keys() != slots.keys():
            raise ArgumentError(f"{method} left the state {[*own]}, and its slots are {[*slots]}")
        if any(getattr(x, "shape", None) != value.shape for x in results):
            raise ShapeError(f"{method} must give a value and a state of the shape {value.shape}")
        return [*map(asarray, results)]

    def _checked(self, gradients: object) -> list[Tensor | RowSparse | None]:
        grads = matching("gradients", gradients, self._variables, self._structure, RowSparse)
        if all(grad is None for grad in grads):
            raise ArgumentError("step was given no gradient")
        return grads


def _as_float(x: Tensor) -> Any:
    return TracedFloat.of(apply(WEAKEN, x)) if local.scope.tracer else x._read().item()


def _ranks(names: Sequence[str]) -> Array:
    """Each name's place in sorted order, which says whose state is whose."""
    return np.argsort(np.argsort(names))


def _zeros_for(variable: Variable) -> Variable:
    dtype = np.promote_types(variable.dtype, np.float32)
    return Variable(asarray(np.zeros(variable.shape, dtype), device=variable.device))
