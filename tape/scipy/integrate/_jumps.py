"""A function that jumps, at a place that moves, adds a term to the derivative of its integral.
That term is not computed, so a function that may have one gets a warning."""

from collections.abc import Callable

from tape.core.location import attributed_to, warn
from tape.core.recording import Recorder
from tape.core.scope import entered, local
from tape.core.tensor import Tensor
from tape.gradients.walk import downstream
from tape.ops.basic.casts import stop_gradient

_STEPS = {"Less", "LessEqual", "Greater", "GreaterEqual", "Sign", "Floor", "Ceil", "Round"}


def warn_of_moving_jumps(
    name: str,
    f: Callable[..., object],
    time: Tensor,
    state: Tensor | None = None,
    state_varies: bool = False,
) -> None:
    """Calls the function once, and warns at the first op that compares or rounds either a state
    that has a derivative, or else the time together with something that has one."""
    scope, recorder = local.scope, Recorder(watch_variables=False)
    if not (tapes := [*scope.all_tapes()]):
        return
    arguments = [stop_gradient(x) for x in (time, state) if x is not None]
    recorder.tracked.update([x._id for x in arguments])
    with entered(scope.replace(tapes=(*scope.tapes, recorder), on_exit=lambda _: [recorder])):
        f(*arguments)
    _, moving = downstream(recorder.records, [x._id for x in arguments[1:] if state_varies])
    for template, ids, _, site in recorder.records:
        if template.plan.op.name in _STEPS and any(
            id in moving or any(id in t.tracked or (id < 0 and t.watch_variables) for t in tapes)
            for id in ids
        ):
            with attributed_to(site):
                warn(
                    f"if this {template.plan.label} makes the function jump, the gradient of "
                    f"{name} lacks the effect of moving the jump. Integrate piece by piece, up to "
                    "a limit or an event. For a mere kink, use maximum, minimum, clip or abs"
                )
            return
