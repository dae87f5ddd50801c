"""`TAPE_FUNCTION=check`: compares each replay with an eager call."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tape.autodiff.gradient_tape import GradientTape
from tape.core.errors import TraceError
from tape.core.location import locate
from tape.core.scope import ROOT, entered
from tape.core.tensor import Tensor, snapshot
from tape.jit import containers
from tape.jit.calls import CallOp
from tape.jit.keys import Call
from tape.jit.trace import Trace
from tape.kernels.runtime.layout import Kind

_ADVICE = "It probably depends on state that Python cannot see, such as that of a C library."


def check_against_eager(
    name: str, trace: Trace, call: Call, eagerly: Callable[[], object], op: CallOp | None
) -> object:
    """Only the eager call changes anything, and its result is the one returned.

    `op` is the trace as a tape would record it, if gradients are to be compared too.
    """
    inputs = call.inputs + trace.captured
    before = [*map(snapshot, inputs)]
    try:
        outputs = trace.replay.outputs(trace.replay.compute(*[x._data for x in inputs]))
    except Exception:
        if not trace.catches and not trace.writes_arguments:
            raise
        return eagerly()
    fills = trace.results.fills(call, outputs)
    contents = [fills.get(i) or containers.split(x) for i, x in enumerate(call.containers)]
    floats = [x for x in before if op and x.dtype.kind in "fc" and x._layout.kind is Kind.OWNED]
    with GradientTape() as tape:
        tape.watch(floats)
        result = eagerly()

    pairs = [*_paired("result", trace.results.result(call, outputs, False), result)]
    for place, index in trace.results.written_arrays.items():
        pairs.append((f"the array that is input {place}", outputs[index], call.sources[place]))
    new = dict(zip(trace.assigned, outputs[len(trace.results.values) :]))
    for place, x in enumerate(inputs):
        if x._layout.kind is Kind.OWNED:
            label = getattr(x, "name", None) or f"input {place}"
            pairs.append((f"the new value of {label}", new.get(place, before[place]), x))
    for x, (shell, children) in zip(call.containers, contents):
        pairs += _paired(f"a {type(x).__name__} argument", containers.build(shell, children), x)
    with entered(ROOT):
        if op and floats:
            targets = [(a, b) for _, a, b in pairs if isinstance(b, Tensor) and not b._is_variable]
            pairs += _gradients(op, before, floats, tape, outputs, targets)
        for what, a, b in pairs:
            if not _agree(a, b):
                raise TraceError(f"in {name}, {what} is {a!r} compiled, but {b!r} eagerly", _ADVICE)
    if watch := trace.watches.first_changed():
        problem = f"{name} changes {watch.text!r} ({locate(watch.site)}), which a replay would not"
        raise TraceError(problem, _ADVICE)
    return result


def _paired(what: str, a: object, b: object) -> Iterator[tuple[str, object, object]]:
    if a is not b and type(a) is type(b) and containers.is_container(type(a)):
        (shell, ours), (expected, theirs) = containers.split(a), containers.split(b)
        yield f"the structure of {what}", (shell, len(ours)), (expected, len(theirs))
        for key, x, y in zip([*(shell.keys or shell.attributes), *range(len(ours))], ours, theirs):
            yield from _paired(f"{what}[{key!r}]", x, y)
    elif a is not b:
        yield what, a, b


def _gradients(
    op: CallOp,
    inputs: list[Tensor],
    sources: list[Tensor],
    tape: GradientTape,
    outputs: Sequence[Tensor],
    targets: Sequence[tuple[object, Tensor]],
) -> Iterator[tuple[str, object, object]]:
    """The gradients of one weighted sum of the outputs, as compiled and as the tape gives them."""
    eager = {id(a): b for a, b in targets if b.dtype.kind in "fc"}
    outputs, rng = outputs[: op.trace.differentiable], np.random.default_rng(0)
    weights = [Tensor(rng.uniform(1, 2, x.shape) * (id(x) in eager), x.dtype) for x in outputs]
    chosen = [(eager[id(x)], weight) for x, weight in zip(outputs, weights) if id(x) in eager]
    if chosen:
        places = tuple([i for i, x in enumerate(inputs) if any(x is y for y in sources)])
        results, seeds = map(list, zip(*chosen))
        expected = tape.gradient(results, sources, seeds, unconnected="zero")
        for place, a, b in zip(places, op.pull_back(inputs, weights, places), expected):
            yield f"the gradient of input {place}", a, b


def _agree(a: object, b: object) -> bool:
    if not isinstance(a, Tensor | np.ndarray | float):
        return not isinstance(a, int | str | tuple | None) or bool(a == b)
    x, y = np.asarray(a), np.asarray(b)
    if (x.shape, x.dtype) != (y.shape, y.dtype) or x.dtype.kind not in "fc":
        return x.dtype == y.dtype and np.array_equal(x, y)
    tolerance = float(np.finfo(x.dtype).eps) ** 0.5  # half the digits, of the largest element
    scale = np.abs(y[np.isfinite(y)]).max(initial=np.finfo(x.dtype).eps)
    return np.allclose(x, y, tolerance, tolerance * scale, equal_nan=True)
