"""What a tape keeps of each op, and the table of gradients, which decides that."""

from __future__ import annotations

import dataclasses
import itertools
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from tape.core.arrays import Handle
from tape.core.definition import OpDef, Plan, Table
from tape.core.location import Site, attribution, current_site, warn
from tape.kernels.runtime import buffers
from tape.kernels.runtime.layout import Kind, contiguous

Flags: TypeAlias = tuple[bool, ...]
Rule: TypeAlias = Callable[..., Any]  # `rule(op, *grads)`: see `register_gradient`
# What a gradient rule reads. A slice picks inputs by position. A function is told which inputs
# are tracked, and says for each input and output whether it is read.
Reads: TypeAlias = (
    Literal["inputs", "outputs", "all", "nothing"] | slice | Callable[..., list[bool]]
)

next_id = itertools.count(1).__next__  # tapes know values by id, and so need not keep them alive
VARIABLES: weakref.WeakValueDictionary[int, Handle] = weakref.WeakValueDictionary()  # by id

CARRY_GRADIENTS = "fcV"  # the kinds of floats, complex numbers and bfloat16

DROPPED = np.empty(0)  # in place of a value that is not kept; an array, so that programs accept it
STAND_IN = np.zeros(())  # the value of a handle that is there only for its id

_KEPT_VIEW = (
    "this view of a variable was taken before the tape began, so it misses later assignments and "
    "sends the variable no gradient. Take the view inside the tape, or .copy() it for a constant"
)
_OUTDATED = (
    "this tensor has an earlier value of a variable, but its gradient goes to the variable. Use "
    "the variable itself, or tape.stop_gradient(variable) for a constant"
)


class GradientDef(NamedTuple):
    """How an op is differentiated."""

    rule: Rule | None
    reads: Reads = "all"
    # Whether the rule is a fixed series of ops, fit to compile. That may depend on the plan.
    fuse: bool | Callable[[Plan], bool] = False
    built_in: bool = False  # whether the rule's results need no checking
    differentiable: bool = True
    takes_none: bool = False  # whether an output that no gradient reaches gives None, and not zeros
    # Whether it is then given each input's gradient so far, or None, and adds to that in place.
    takes_totals: bool = False
    is_closure: bool = False  # whether the rule holds values of its call, which no graph shows


NO_RULE = GradientDef(None)  # none has been registered yet
NOT_DIFFERENTIABLE = GradientDef(None, "nothing", differentiable=False)

GRADIENTS: Table[GradientDef] = Table()


def gradient_of(op: OpDef) -> GradientDef:
    return GRADIENTS.find(op) or NO_RULE


@dataclasses.dataclass(slots=True, eq=False)
class RecordTemplate:
    """What records share if they have one plan and the same inputs tracked."""

    plan: Plan
    tracked: Flags  # for each input
    first: int  # the first and last of the tracked inputs
    last: int
    keep: Callable[[tuple[Any, ...]], tuple[Any, ...]]  # from all values and DROPPED, to those read
    continues: Flags  # for each output, whether the tape goes on to track it
    rule: Rule | None  # one that overrides the op's own
    programs: dict[object, Any] = dataclasses.field(default_factory=dict)  # the rule, compiled
    key_recurs: bool = False  # for a small slice, whether it is worth a program of its own
    # Set by `runs.classify`, for this revision of the rules.
    revision: int = -1
    joins_large: bool = False
    joins_small: bool = False
    is_pointwise: bool = False
    has_sums: bool = False


# A template, the ids and the values of the inputs and then the outputs, and the site.
# It is a bare tuple because one is made for every op.
Record: TypeAlias = tuple[RecordTemplate, tuple[int, ...], Sequence[Any], Site]


class Keyed(Sequence[Any]):
    """The values of a record that keeps none, with the attr `key`, which its plan lacks."""

    __slots__ = ("_length", "key")

    def __init__(self, key: Any, length: int) -> None:
        self.key, self._length = key, length

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        return ((DROPPED,) * self._length)[index]


def with_own_plan(record: Record) -> Record:
    """The record, with all the attrs in its plan."""
    template, ids, values, site = record
    if type(values) is not Keyed:
        return record
    old = template.plan
    plan = Plan(old.op, {**old.attrs, "key": values.key}, old.inputs, old.outputs, old.run)
    return dataclasses.replace(template, plan=plan, programs={}), ids, (*values,), site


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

    __slots__ = ("cuts", "is_persistent", "records", "started", "tracked", "watch_variables")

    def __init__(self, watch_variables: bool, is_persistent: bool = False) -> None:
        self.records: list[Record] = []
        self.tracked: set[int] = set()
        self.cuts: list[Cut] = []
        self.watch_variables, self.is_persistent = watch_variables, is_persistent
        self.started = next_id()  # values with smaller ids are older than the tape

    def clear(self) -> None:
        self.records, self.tracked, self.cuts = [], set(), []

    def tracks(self, tensor: Handle) -> bool:
        if tensor._id < 0 and self.watch_variables:
            is_float = tensor._layout.dtype.kind in "fc"
            if is_float and not tensor._is_variable and _is_outdated(tensor):
                warn(_OUTDATED)
            return is_float
        if tensor._id in self.tracked:
            return True
        root = getattr(tensor._aliases, "root", None)
        if (
            root is not None
            and root._is_variable
            and tensor._id < self.started
            and self.tracks(root)
        ):
            warn(_KEPT_VIEW)
        return False

    def note_cut(self, tensor: Handle, how: str, heirs: tuple[int, ...] = ()) -> None:
        if self.tracks(tensor):
            self.cuts.append(Cut(tensor._id, how, current_site(), next_id(), heirs))

    def note_assignment(self, variable: Handle, value: Handle) -> None:
        """Called before a variable changes."""
        self.note_cut(value, "assignment to a variable", heirs=(variable._id,))


def _is_outdated(handle: Handle) -> bool:
    """Whether it has a variable's id but an earlier value, outside a backward pass."""
    if attribution.site or not isinstance(handle._data, np.ndarray):
        return False
    is_stand_in = handle._data is STAND_IN
    now = getattr(VARIABLES.get(handle._id), "_data", handle._data)
    return now is not handle._data and not is_stand_in


def label(record: Record) -> str:
    return record[0].plan.label


def template_for(plan: Plan, tracked: Flags) -> RecordTemplate:
    """The plan's usual template, which keeps what the op's rule reads."""
    result = plan.templates[tracked] = new_template(
        _twin(plan), tracked, gradient_of(plan.op).reads, None
    )
    return result


def template_keeping_all(plan: Plan, tracked: Flags, rule: Rule | None) -> RecordTemplate:
    """One that keeps every value, for a rule that overrides the op's own or may yet do so."""
    if rule:
        return new_template(plan, tracked, "all", rule)
    if (key := (tracked, "all")) not in plan.templates:  # shared, so that the rule is compiled once
        plan.templates[key] = new_template(_twin(plan), tracked, "all", None)
    result: RecordTemplate = plan.templates[key]
    return result


def _twin(plan: Plan) -> Plan:
    """A copy for the plan's own templates to hold, so that they make no cycle with it."""
    return Plan(plan.op, plan.attrs, plan.inputs, plan.outputs, plan.run)


def new_template(plan: Plan, tracked: Flags, reads: Reads, rule: Rule | None) -> RecordTemplate:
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
    differentiable = gradient_of(plan.op).differentiable or rule is not None
    continues = tuple([differentiable and x.dtype.kind in CARRY_GRADIENTS for x in plan.outputs])
    places = [index for index in inputs if tracked[index]]
    return RecordTemplate(plan, tracked, places[0], places[-1], keep, continues, rule)


def _copying(keep: Any, borrowed: set[int]) -> Any:
    return lambda values: tuple(
        [buffers.copy_of(x) if index in borrowed else x for index, x in enumerate(keep(values))]
    )
