"""`checkpoint`: the tapes keep their records of a call, but not the values in them.

The call's ops are noted with what they took from outside, and run again when a walk asks for a
value. No Python runs twice, so variables, random draws and branches are as they were. And the
records are the usual ones, so all that works on a tape works on these.
"""

import functools
import threading
import types
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeVar

from tape.autodiff.arguments import arrays_as_tensors, differentiable, to_numpy, wants_numpy
from tape.autodiff.vmap.interpreter import Batch, Mapped
from tape.compiler.graph import needed_for
from tape.core.arrays import Placeholder
from tape.core.definition import Plan
from tape.core.execute import apply, apply_all
from tape.core.location import Site, attributed_to, current_site
from tape.core.recording import Record
from tape.core.scope import Scope, entered, local
from tape.core.tensor import Tensor, wrap
from tape.gradients.registry import built_in
from tape.gradients.shapes import identity_gradient
from tape.kernels.runtime import buffers
from tape.kernels.runtime.layout import Kind, Layout, layout_of
from tape.ops.basic.casts import BARRIER

_P = ParamSpec("_P")
_R = TypeVar("_R")

built_in(BARRIER, "nothing", fuse=False)(identity_gradient)


def checkpoint(f: Callable[_P, _R]) -> Callable[_P, _R]:
    """The same function, but tapes keep only what goes into it. What it computes on the way is
    computed again for the backward pass, which trades time for memory."""
    f = differentiable("checkpoint", f)
    wrapper: Callable[..., _R] = functools.partial(_call, f)  # copies and pickles with a module
    if isinstance(f, types.FunctionType):  # only a function binds as a method

        def wrapper(*args: object, **kwargs: object) -> Any:
            return _call(f, *args, **kwargs)

    return functools.update_wrapper(wrapper, f, updated=())


def _call(f: Callable[..., object], /, *args: object, **kwargs: object) -> Any:
    scope, as_numpy = local.scope, wants_numpy((args, kwargs))
    args, kwargs = arrays_as_tensors((args, kwargs))
    starts = [(tape, len(tape.records)) for tape in scope.all_tapes()]
    if not starts:
        if scope.tracer:
            scope.tracer.note_checkpoint()
        result = f(*args, **kwargs)
        return to_numpy(result) if as_numpy else result
    segment = _Segment()
    with entered(segment.beneath(scope)):
        result = f(*args, **kwargs)
    for tape, start in starts:
        tape.records[start:] = map(segment.lightened, tape.records[start:])
    segment.close()
    return result


class _Later(functools.partial[Any]):
    """Stands where a value was, and gives it when it is called."""


class Recomputed(Sequence[Any]):
    """A record's values, of which some are computed when they are read."""

    def __init__(self, kept: Sequence[object], segments: list["_Segment"]) -> None:
        self.kept, self.segments = kept, segments

    def __len__(self) -> int:
        return len(self.kept)

    def __iter__(self) -> Iterator[Any]:
        return map(_now, self.kept)

    def __getitem__(self, index: Any) -> Any:
        return (*self,)[index]


def held(values: Sequence[object]) -> Sequence[Any]:
    """What a record's values keep alive. Nothing is computed."""
    if not isinstance(values, Recomputed):
        return values
    inputs = [x for segment in values.segments for x in segment.inputs.values()]
    return [*values.kept, *[x._data for x in inputs if isinstance(x, Tensor)]]


def _now(value: object) -> Any:
    return value() if type(value) is _Later else value


class _Step(NamedTuple):
    plan: Plan
    inputs: list[Hashable]
    outputs: list[Hashable]
    site: Site


class _Loaded(threading.local):
    """The segments that hold values now: the last one read, and those that it was called in."""

    def __init__(self) -> None:
        self.segments: weakref.WeakSet[_Segment] = weakref.WeakSet()


_loaded = _Loaded()


def _name(data: object, tensor_id: int) -> Hashable:
    """A variable has one id for all its values, so the id alone would not do."""
    return tensor_id, id(data)


class _Segment:
    """One call. It interprets beneath every `vmap`, and so sees the ops that really run."""

    def __init__(self) -> None:
        self.steps: list[_Step] = []
        self.made: set[Hashable] = set()
        self.wanted: set[Hashable] = set()
        self.inputs: dict[Hashable, Any] = {}  # each a tensor, or a `_Later` for one
        self.inner: list[_Segment] = []
        self.values: dict[Hashable, Tensor] | None = None

    def beneath(self, scope: Scope) -> Scope:
        """The scope, with this segment between its outermost tapes and what runs their ops."""
        interpreter = scope.interpreter
        if scope.outer and interpreter is not scope.tracer and type(interpreter) is not _Segment:
            return scope.replace(outer=self.beneath(scope.outer))
        self.parent = interpreter if isinstance(interpreter, _Segment) else None
        bare = scope.replace(tapes=(), rules=None, on_exit=None)
        self.scope: Scope = self.parent.scope if self.parent else bare
        return scope.replace(interpreter=self, outer=scope.with_tapes(()))

    def execute(self, plan: Plan, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        outputs = apply_all(plan.op, inputs, plan.attrs)
        taken, given = ([_name(x._data, x._id) for x in side] for side in (inputs, outputs))
        for place, (name, x) in enumerate(zip(taken, inputs)):
            if x._layout.kind is Kind.BORROWED:  # the copy stays so, to get the same plans
                copy = buffers.copy_of(x._data)
                taken[place] = name = _name(copy, x._id)
                self.inputs[name] = wrap(copy, layout_of(copy, Kind.BORROWED))
            elif name not in self.made and name not in self.inputs:
                self.inputs[name] = wrap(x._data, x._layout, x._id)
        self.made.update(given)
        tracer = local.scope.tracer
        self.steps.append(_Step(plan, taken, given, tracer.site() if tracer else current_site()))
        return outputs

    def lightened(self, record: Record) -> Record:
        """The record without the values that this segment made."""
        template, ids, values, site = record
        old = values if isinstance(values, Recomputed) else Recomputed(values, [])
        deferred = [self._defer(value, id) or value for value, id in zip(old.kept, ids)]
        if not any(type(value) is _Later for value in deferred):
            return record
        return template, ids, Recomputed(deferred, [*old.segments, self]), site

    def close(self) -> None:
        """Forgets the ops and inputs that no wanted value needs."""
        for inner in self.inner:
            for name in self.made.intersection(inner.inputs):
                if type(inner.inputs[name]) is not _Later:  # or a nearer segment will make it
                    self.wanted.add(name)
                    inner.inputs[name] = _Later(self._tensor, name)
        if self.parent:
            self.parent.inner += [self, *self.inner]
        self.steps, self.inner, self.made = needed_for(self.wanted, self.steps), [], set()
        needed = {name for step in self.steps for name in step.inputs}
        self.inputs = {name: x for name, x in self.inputs.items() if name in needed}

    def _defer(self, data: object, tensor_id: int) -> _Later | None:
        if type(data) is Mapped:
            x = data.beneath
            later = self._defer(x._data, x._id)
            return later and _Later(_mapped, data.batch, later, x._layout, x._id)
        if (name := _name(data, tensor_id)) not in self.made:
            return None
        self.wanted.add(name)
        return _Later(self._data, name)

    def _data(self, name: Hashable) -> Any:
        return self._tensor(name)._data

    def _tensor(self, name: Hashable) -> Tensor:
        if (values := self.values) is None:
            for other in set(_loaded.segments).difference(self._ancestors()):
                other.values = None
                _loaded.segments.remove(other)
            values = self.values = self._recompute()
            _loaded.segments.add(self)
        return values[name]

    def _ancestors(self) -> list["_Segment"]:
        return [self.parent, *self.parent._ancestors()] if self.parent else []

    def _recompute(self) -> dict[Hashable, Tensor]:
        last_use = {name: step for step in self.steps for name in step.inputs}
        with entered(self.scope):
            known = {name: _opaque(_now(x)) for name, x in self.inputs.items()}
            for step in self.steps:
                with attributed_to(step.site):
                    results = apply_all(
                        step.plan.op, [known[x] for x in step.inputs], step.plan.attrs
                    )
                known.update(zip(step.outputs, results))
                for name in {*step.inputs} - self.wanted:
                    if last_use[name] is step:
                        del known[name]
        return known


def _opaque(x: Tensor) -> Tensor:
    """Behind a barrier, or the compiler would reuse the first run's values."""
    is_traced = isinstance(x._data, Placeholder) and x._layout.kind is not Kind.WEAK
    return apply(BARRIER, x) if is_traced else x


def _mapped(batch: Batch, later: _Later, layout: Layout, tensor_id: int) -> Mapped:
    return Mapped(batch, wrap(later(), layout, tensor_id))
