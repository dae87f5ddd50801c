"""Works out why a target does not depend on a source."""

from collections.abc import Collection

from tape.eager.errors import UnconnectedError
from tape.eager.location import locate
from tape.eager.recording import Cut, Recorder
from tape.eager.tensor import Tensor
from tape.gradients.walk import downstream


def cuts_after(recorder: Recorder, source: Tensor) -> list[Cut]:
    """The places at which the source, or something computed from it, left the tape."""
    _, reached = downstream(recorder.records, [source._id])
    return [cut for cut in recorder.cuts if cut.id in reached]


def cause(recorder: Recorder, targets: Collection[int], source: Tensor) -> str:
    if not recorder.tracks(source):
        return "it was not watched (call watch on it before it is used, or make it a Variable)"
    records, _ = downstream(recorder.records, [source._id])
    if cuts := cuts_after(recorder, source):
        return f"the path ends at {cuts[-1].how} ({locate(cuts[-1].site)})"
    for keeper, _, _, site in reversed(records):
        if True not in keeper.continues:
            name = keeper.plan.op.name
            return f"the path ends at {name} ({locate(site)}), which is not differentiable"
    if recorder.tracked.isdisjoint(targets):
        return "the target was not computed in the tape's block from anything that it watched"
    return "no recorded op leads from it to the target"


def unconnected_error(name: str, reason: str) -> UnconnectedError:
    advice = 'Pass unconnected="zero" if that is intended.'
    return UnconnectedError(f"the target does not depend on {name}: {reason}", advice)
