"""What a tape keeps of each op, and `ForwardOp`, which shows that to rules and to users."""

from __future__ import annotations

import dataclasses
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from tape.core.context import local
from tape.core.definition import Attrs, Plan, Reads
from tape.core.errors import GradientError
from tape.core.location import Location, Site, current_site, locate, warn
from tape.core.tensor import VARIABLES, Foreign, Tensor, Variable, next_id, wrap
from tape.kernels.runtime import buffers
from tape.kernels.runtime.layout import Kind, Layout, contiguous, layout

Flags: TypeAlias = tuple[bool, ...]

DROPPED = np.empty(0)  # in place of a value that is not kept; an array, so that programs accept it

_KEPT_VIEW = (
    "this view of a variable was taken before the tape began, so it misses later assignments and "
    "sends the variable no gradient. Take the view inside the tape, or .copy() it for a constant"
)
_OUTDATED = (
    "this tensor has an earlier value of a variable, but its gradient goes to the variable. Use "
    "the variable itself, or tape.stop_gradient(variable) for a constant"
)


@dataclasses.dataclass(slots=True, eq=False)
class Keeper:
    """What records share if they have one plan and the same inputs tracked."""

    plan: Plan
    tracked: Flags  # for each input
    first: int  # the first and last of the tracked inputs
    last: int
    keep: Callable[[tuple[Any, ...]], tuple[Any, ...]]  # from all values and DROPPED, to those read
    continues: Flags  # for each output, whether the tape goes on to track it
    rule: Callable[..., Any] | None  # one that overrides the op's own
    shortcuts: dict[Any, Any] = dataclasses.field(default_factory=dict)  # the rule, compiled
    joins_runs: bool | None = None  # None until `gradients/runs.py` asks


# A keeper, the ids and the values of the inputs and then the outputs, and the site.
# It is a bare tuple because one is made for every op.
Record: TypeAlias = tuple[Keeper, tuple[int, ...], Sequence[Any], Site]


class Cut(NamedTuple):
    """A place where a tracked value left the tape."""

    id: int
    how: str
    site: Site
    time: int  # on the clock of ids
    heirs: tuple[int, ...] = ()  # the values known to come from it
    is_op: bool = False  # whether it stands for an op that stops gradients on purpose


class Recorder:
    """The part of a tape that ops write to."""

    __slots__ = ("cuts", "records", "started", "tracked", "watch_variables")

    def __init__(self, watch_variables: bool) -> None:
        self.records: list[Record] = []
        self.tracked: set[int] = set()
        self.cuts: list[Cut] = []
        self.watch_variables = watch_variables
        self.started = next_id()  # values with smaller ids are older than the tape

    def clear(self) -> None:
        self.records, self.tracked, self.cuts = [], set(), []

    def tracks(self, tensor: Tensor) -> bool:
        if tensor._id < 0 and self.watch_variables:
            if type(tensor) is Tensor and _is_outdated(tensor):
                warn(_OUTDATED)
            return tensor._layout.dtype.kind in "fc"
        if tensor._id in self.tracked:
            return True
        root = getattr(tensor._aliases, "root", None)
        if isinstance(root, Variable) and tensor._id < self.started and self.tracks(root):
            warn(_KEPT_VIEW)
        return False

    def note_cut(self, tensor: Tensor, how: str, heirs: tuple[int, ...] = ()) -> None:
        if self.tracks(tensor):
            self.cuts.append(Cut(tensor._id, how, current_site(), next_id(), heirs))

    def note_assignment(self, variable: Variable, value: Tensor) -> None:
        """Called before a variable changes."""
        self.note_cut(value, "assignment to a variable", heirs=(variable._id,))


def _is_outdated(handle: Tensor) -> bool:
    """Whether it has a variable's id but an earlier value, outside a backward pass."""
    if local.origin or not isinstance(handle._data, np.ndarray):
        return False
    return getattr(VARIABLES.get(handle._id), "_data", handle._data) is not handle._data


def label(record: Record) -> str:
    return plan_label(record[0].plan)


def plan_label(plan: Plan) -> str:
    """The name by which the user knows an op. One that stands for a function has the function's."""
    return str(plan.attrs["rule"]) if plan.op.name == "CustomGradient" else plan.op.label


def keeper(plan: Plan, tracked: Flags) -> Keeper:
    """The plan's usual keeper, which keeps what the op's rule reads."""
    result = plan.keepers[tracked] = new_keeper(_twin(plan), tracked, plan.op.reads, None)
    return result


def keeper_of_all(plan: Plan, tracked: Flags, rule: Any) -> Keeper:
    """One that keeps every value, for a rule that overrides the op's own or may yet do so."""
    if rule:
        return new_keeper(plan, tracked, "all", rule)
    if (key := (tracked, "all")) not in plan.keepers:  # shared, so that the rule is compiled once
        plan.keepers[key] = new_keeper(_twin(plan), tracked, "all", None)
    result: Keeper = plan.keepers[key]
    return result


def _twin(plan: Plan) -> Plan:
    """A copy for the plan's own keepers to hold, so that they make no cycle with it."""
    return Plan(plan.op, plan.attrs, plan.inputs, plan.outputs, plan.run)


def new_keeper(plan: Plan, tracked: Flags, reads: Reads, rule: Any) -> Keeper:
    inputs, outputs = range(len(plan.inputs)), len(plan.outputs)
    if callable(reads):
        read = reads(*tracked)
    elif isinstance(reads, slice):
        read = [index in inputs[reads] for index in inputs] + [False] * outputs
    else:
        read = [reads in ("inputs", "all")] * len(inputs) + [reads in ("outputs", "all")] * outputs
    keep: Any = operator.itemgetter(*[index if kept else -1 for index, kept in enumerate(read)])
    if borrowed := {i for i in inputs if read[i] and plan.inputs[i].kind is Kind.BORROWED}:
        layouts = enumerate(plan.inputs + plan.outputs)
        plan = plan.describing(
            [contiguous(x.shape, x.dtype) if i in borrowed else x for i, x in layouts]
        )
        keep = _copying(keep, borrowed)
    differentiable = plan.op.differentiable or rule is not None
    continues = tuple([differentiable and x.dtype.kind in "fc" for x in plan.outputs])
    places = [index for index in inputs if tracked[index]]
    return Keeper(plan, tracked, places[0], places[-1], keep, continues, rule)


def _copying(keep: Any, borrowed: set[int]) -> Any:
    return lambda values: tuple(
        [buffers.copy_of(x) if index in borrowed else x for index, x in enumerate(keep(values))]
    )


class _NotKept(Foreign):
    def __repr__(self) -> str:
        return "not kept"

    def refuse(self) -> NoReturn:
        raise GradientError(
            "this value was not kept, because its op's rule is declared not to read it",
            "Widen `reads` in register_gradient, or enter override_gradients before the op runs.",
        )


_NOT_KEPT = _NotKept()


class ForwardOp:
    """One recorded op. A value that its rule does not read has only a shape and a dtype."""

    __slots__ = ("_ids", "_needs", "_plan", "_site", "_values")

    def __init__(self, record: Record) -> None:
        keeper, self._ids, self._values, self._site = record
        self._plan, self._needs = keeper.plan, keeper.tracked

    @property
    def name(self) -> str:
        return self._plan.op.name

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return _tensors(self._values, self._plan.inputs, self._ids)

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        first = len(self._plan.inputs)
        return _tensors(self._values[first:], self._plan.outputs, self._ids[first:])

    @property
    def attrs(self) -> Attrs:
        return types.MappingProxyType(self._plan.attrs)

    @property
    def location(self) -> Location:
        """The user's line that ran the op."""
        return locate(self._site)

    def needs_gradient(self, index: int) -> bool:
        """Whether anything will use the gradient of an input. If not, a rule may give None."""
        return self._needs[index]

    def __repr__(self) -> str:
        arguments = [*map(repr, self._plan.inputs), *(f"{k}={v!r}" for k, v in self.attrs.items())]
        results = ", ".join(map(repr, self._plan.outputs))
        return f"{self.name}({', '.join(arguments)}) -> {results} ({self.location})"


def _tensors(
    values: Sequence[Any], layouts: Sequence[Layout], ids: Sequence[int]
) -> tuple[Tensor, ...]:
    return tuple(map(_tensor, values, layouts, ids))


def _tensor(value: Any, x: Layout, id: int) -> Tensor:
    if value is DROPPED:
        return wrap(_NOT_KEPT, layout(x.shape, x.dtype, None, Kind.OWNED, x.device), id)
    return wrap(value, x, id)
