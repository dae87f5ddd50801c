"""Works out why a target does not depend on a source.

A tape sees nothing of what happens to a value that has left it. But ids count up, so they tell
the time: a cut can lie between the two only if, after it, the target took in something untracked.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from tape.core.errors import UnconnectedError
from tape.core.location import Site, locate
from tape.core.recording import Cut, Flags, Record, Recorder, gradient_of, label, next_id
from tape.core.tensor import Tensor
from tape.gradients.elementwise import step_gradient
from tape.gradients.walk import downstream
from tape.kernels.runtime.layout import Kind
from tape.ops.basic.casts import STOP_GRADIENT

Ancestors: TypeAlias = dict[int, int]  # by id, the last time that each went into the target

DIFFERENTIATED = "a derivative"  # how a path is cut, if it leads to a value but not to its slope

_MAX_LISTED = 3
_COMPARISONS = ("Equal", "NotEqual", "Less", "Greater", "Is")  # mostly for branches and masks


class Event(NamedTuple):
    """A moment at which a tape "opened", "paused", "resumed", "closed" or "watched" a value."""

    kind: str
    time: int
    site: Site
    id: int = 0


class _Step(NamedTuple):
    """A record without its values."""

    name: str
    site: Site
    inputs: tuple[int, ...]
    tracked: Flags
    arrays: tuple[int, ...]  # the inputs that are not Python's numbers, whose ids tell no time
    outputs: tuple[int, ...]
    stops: str | None  # why no gradient passes
    hinders: str | None  # why none of any use does


def _step(record: Record) -> _Step:
    template, ids, _, site = record
    op, count, stops, hinders = template.plan.op, len(template.tracked), None, None
    if True not in template.continues:
        dtype = template.plan.outputs[0].dtype
        stops = "which is not differentiable"
        if op is STOP_GRADIENT:
            stops = "where stop_gradient was called"
        elif gradient_of(op).differentiable:
            stops = f"whose result has the dtype {dtype}, and an integer or a bool has no gradient"
    elif not template.rule:
        hinders = {None: "has no gradient rule", step_gradient: "has a gradient of zero"}.get(
            gradient_of(op).rule
        )
    inputs, outputs = ids[:count], ids[count:]
    arrays = tuple([id for id, x in zip(inputs, template.plan.inputs) if x.kind is not Kind.WEAK])
    return _Step(label(record), site, inputs, template.tracked, arrays, outputs, stops, hinders)


class History:
    """What a tape saw, without the values, so that it can outlast them."""

    def __init__(self, recorder: Recorder, events: Sequence[Event]) -> None:
        self.steps = [*map(_step, recorder.records)]
        self.cuts, self.tracked, self.events = recorder.cuts, recorder.tracked, [*events]
        self.watch_variables = recorder.watch_variables

    def explain(self, targets: Sequence[object], source: object, name: str) -> str:
        if isinstance(source, Tensor) and self._connects(targets, source, self.steps):
            free = [step for step in self.steps if not step.hinders]
            if self._connects(targets, source, free):
                return f"the target depends on {name}"
            between = _flow([source._id], self.steps) & self._ancestors(targets)[0].keys()
            step = next(s for s in self.steps if s.hinders and not between.isdisjoint(s.outputs))
            where = f"{step.name} ({locate(step.site)})"
            return f"the target depends on {name}, but {where} {step.hinders}"
        return f"the target does not depend on {name}: {self.cause(targets, source)}"

    def cause(self, targets: Sequence[object], source: object) -> str:
        """Why there is no path."""
        if not isinstance(source, Tensor):
            return f"it is a {type(source).__name__}, and a tape follows only tensors"
        if source.dtype.kind not in "fc":
            return f"it has the dtype {source.dtype}, and an integer or a bool has no gradient"
        if not any(event.kind == "opened" for event in self.events):
            return "nothing was computed in the tape's `with` block"
        ancestors, entries = self._ancestors(targets)
        reached = _flow([source._id], self.steps)
        ends = [*self._ends(reached)]
        certain = [
            text
            for text, time, heirs, _ in ends
            if any(ancestors.get(heir, 0) >= time for heir in heirs)
        ]
        latest = max(entries, default=0)
        possible = sorted([(rank, -time, text) for text, time, _, rank in ends if time < latest])
        is_sole = len(ends) == 1 and self._all_lead_on(reached)
        verb = "ends" if is_sole else "seems to end"
        return (
            self._unwatched(targets, source, ancestors)
            or (certain and f"the path ends at {_listed(certain)}")
            or self._untimely_target(targets)
            or (possible and f"the path {verb} at {_listed([p[-1] for p in possible])}")
            or self._unrecorded(targets, source, ancestors)
        )

    def _connects(self, targets: Sequence[object], source: Tensor, steps: Sequence[_Step]) -> bool:
        return source.dtype.kind in "fc" and not _flow([source._id], steps).isdisjoint(
            _ids(targets)
        )

    def _all_lead_on(self, values: set[int]) -> bool:
        """Whether each went into a recorded op or a cut, so that no path just trails off."""
        used = {id for step in self.steps for id in step.inputs}
        return values <= used.union(cut.id for cut in self.cuts)

    def _is_tracked(self, id: int) -> bool:
        return id in self.tracked or (id < 0 and self.watch_variables)

    def _ancestors(self, targets: Sequence[object]) -> tuple[Ancestors, list[int]]:
        """All that is known to have gone into the targets, with a gradient or not, and the times
        at which something of unknown origin did."""
        found = dict.fromkeys(_ids(targets), next_id())
        made = {id for step in self.steps for id in step.outputs}
        times = [id for id in found.keys() - made if id > 0]
        times += [next_id() for target in targets if not isinstance(target, Tensor)]
        for step in reversed(self.steps):
            if _feeds(step, found):
                found.update({id: step.outputs[0] for id in step.inputs if id not in found})
                if any(id not in made and not self._is_tracked(id) for id in step.inputs):
                    times.append(step.outputs[0])
        return found, times

    def _ends(self, reached: set[int]) -> Iterable[tuple[str, int, Sequence[int], int]]:
        """Each place where a path from the source ends: its description, its time, the values
        known to go on from it, and its rank as a suspect."""
        for step in self.steps:
            if step.stops and not reached.isdisjoint(step.inputs):
                text = f"{step.name} ({locate(step.site)}), {step.stops}"
                yield text, step.outputs[0], step.outputs, step.name.startswith(_COMPARISONS)
        for cut in self.cuts:
            if cut.id in reached:
                yield describe(cut), cut.time, cut.heirs, bool(cut.heirs)

    def _unwatched(
        self, targets: Sequence[object], source: Tensor, ancestors: Ancestors
    ) -> str | None:
        uses = [
            f"{step.name} ({locate(step.site)})"
            for step in self.steps
            if (source._id, False) in zip(step.inputs, step.tracked) and _feeds(step, ancestors)
        ]
        if not self._is_tracked(source._id):
            opened = next(event for event in self.events if event.kind == "opened")
            where = f"when {uses[0]} used it" if uses else f"in the block ({locate(opened.site)})"
            if source._id < 0:
                return f"it was not watched {where}, because watch_variables is False"
            return f"it was not watched {where}; call watch before it is used, or use a Variable"
        watched = next((event for event in self.events if event.id == source._id), None)
        is_early = watched and any(0 < id < watched.time for id in _ids(targets))
        if watched and (uses or (is_early and not self._untimely_target(targets))):
            user = f"{uses[0]} used it" if uses else "the target was computed"
            return f"it was not watched until after {user}, at watch ({locate(watched.site)})"
        return None

    def _untimely_target(self, targets: Sequence[object]) -> str | None:
        times = [id for id in _ids(targets) if id > 0 and id not in self.tracked]
        when = self._outside(times[0]) if times else None
        return when and f"the target was computed {when}"

    def _outside(self, time: int) -> str | None:
        """When a value was made, unless the tape was recording then."""
        switches = [event for event in self.events if event.kind != "watched"]
        last = next((event for event in reversed(switches) if event.time < time), None)
        if last is None:
            return f"outside the tape's block, before it began ({locate(switches[0].site)})"
        if last.kind == "closed":
            return f"outside the tape's block ({locate(last.site)}), after it had ended"
        return f"under stop_recording ({locate(last.site)})" if last.kind == "paused" else None

    def _unrecorded(self, targets: Sequence[object], source: Tensor, ancestors: Ancestors) -> str:
        for target in targets:
            if not isinstance(target, Tensor):
                return f"the target is a {type(target).__name__}, and a tape follows only tensors"
        for step in self.steps:
            if _feeds(step, ancestors):
                for id in step.arrays:
                    if id > abs(source._id) and (when := self._outside(id)):
                        user = f"{step.name} ({locate(step.site)})"
                        return f"no recorded op leads there, and {user} uses a value made {when}"
        if not any(source._id in step.inputs for step in self.steps):
            return "no op in the tape's block used it"
        return "no recorded op leads from it to the target"


def _ids(targets: Sequence[object]) -> set[int]:
    return {target._id for target in targets if isinstance(target, Tensor)}


def _feeds(step: _Step, ancestors: Ancestors) -> bool:
    return any(id in ancestors for id in step.outputs)


def _flow(sources: Iterable[int], steps: Iterable[_Step]) -> set[int]:
    """The values to which a gradient could be traced from the sources."""
    reached = set(sources)
    for step in steps:
        if not step.stops and any(t and id in reached for id, t in zip(step.inputs, step.tracked)):
            reached.update(step.outputs)
    return reached


def _listed(places: Iterable[str]) -> str:
    return ", or at ".join([*dict.fromkeys(places)][:_MAX_LISTED])


def describe(cut: Cut) -> str:
    text = f"{cut.how} ({locate(cut.site)})"
    if cut.how == DIFFERENTIATED:
        return f"{text}, which it has no effect on, as a term that is only added has none"
    return text


def cuts_after(recorder: Recorder, source: Tensor) -> list[Cut]:
    """The places at which the source, or something computed from it, left the tape as a value."""
    _, reached = downstream(recorder.records, [source._id])
    return [cut for cut in recorder.cuts if cut.id in reached and not cut.is_op]


def withheld(cuts: Sequence[Cut], source: int) -> str:
    """The cause, when there was a path but the rules at these cuts returned None."""
    own = [cut for cut in cuts if cut.id == source]
    return f"the path ends at {_listed(map(describe, own or cuts))}, which returned None"


def unconnected_error(name: str, reason: str) -> UnconnectedError:
    advice = 'Pass unconnected="zero" if that is intended.'
    return UnconnectedError(f"the target does not depend on {name}: {reason}", advice)
