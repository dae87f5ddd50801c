"""One way through a function: its graph, what that depends on, and what it gives back."""

import copy
import gc
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tape.autodiff.arguments import is_array
from tape.compiler.graph import Graph, Value, evaluate
from tape.core.location import Site
from tape.core.sizes import Size, Sizes
from tape.core.tensor import Tensor, Variable, recast, snapshot, wrap
from tape.jit.captures.watches import ABSENT, Binding, Items, Watch, Watches
from tape.jit.eager import overlap
from tape.jit.floats import TracedFloat
from tape.jit.keys import Call
from tape.jit.replay import Replay
from tape.jit.results import Results
from tape.jit.tracer import Tracer
from tape.kernels.runtime.layout import Kind, Shape, layout
from tape.ops.basic import aliases
from tape.ops.basic.casts import asarray

_layout = operator.attrgetter("_layout")
_LOGGED = str, int, bool, type(None)
_STATE_ADVICE = "Use a Variable for state, and tape.random for random numbers"


class Trace:
    """A trace of one call. It serves other calls with its key, while its watches and guards hold.

    The graph's inputs are the call's and then the captured tensors. Its outputs are the tensors
    of the `results`, and then a new value for each input that was `assigned`, variables last.
    """

    def __init__(
        self,
        function: Callable[..., object],
        call: Call,
        tracer: Tracer,
        shapes: Sequence[Shape] = (),
    ) -> None:
        """With `shapes`, which may have open sizes, the inputs are traced as having those."""
        self.shapes: Sequence[tuple[Any, ...]] = shapes or [x.shape for x in call.inputs]
        proxies = [_proxy(tracer, x, shape) for x, shape in zip(call.inputs, self.shapes)]
        tracer.proxies.update(zip(map(id, call.inputs), proxies))
        given, starts = call.substitute(proxies), [x._data for x in proxies]
        arrays = {place for place, x in enumerate(call.sources) if is_array(x)}
        search = tracer.observer.search
        search.reach(function, getattr(function, "__name__", "the function"))
        names = {id(x): name for name, x in call.named(function).items()} if given.statics else {}
        for x in [*given.statics, *map(type, given.containers)]:
            search.reach(x, names.get(id(x), type(x).__name__))

        def run() -> Results:
            with tracer.observer.observing():
                result = function(*given.args, **given.kwargs)
            return Results(tracer, given, proxies, arrays, result)

        self.results = tracer.run(run)
        tracer.settle_arrays()
        self.captured, handles = tracer.captured, [*proxies, *tracer.captured]
        written = {i: x._data for i, x in enumerate(proxies) if x._data is not starts[i]}
        places = {id(x): place for place, x in enumerate(self.captured, len(proxies))}
        written.update({places[handle]: value._data for handle, value in tracer.writes.items()})
        self.assigned = sorted(written.keys() - arrays, key=lambda i: (handles[i]._is_variable, i))
        outputs = [*self.results.values, *[written[place] for place in self.assigned]]
        self.open_graph = Graph(tracer.inputs, tracer.nodes, outputs).pruned()
        # No gradient flows through an assignment to a variable.
        self.differentiable = len(outputs) - sum(handles[i]._is_variable for i in self.assigned)
        # `assign` leaves a variable's views as they are, and any other write reaches them.
        self._item_writes = [
            place for place in self.assigned if aliases.was_written(handles[place])
        ]
        self.decisions, self.self_contained = tracer.decisions, tracer.self_contained
        self.catches = tracer.observer.catches
        self.layouts = tuple([x._layout for x in (*call.inputs, *self.captured)])
        self._captured_layouts = self.layouts[len(proxies) :]
        self.is_on_device = any(x.device for x in self.layouts)
        self.replay = Replay(self.open_graph, self.layouts, self.assigned)
        self.as_op: object = None  # see `calls.CallOp`
        self.derivatives: list[Callable[..., Any]] = []  # those of that op, which all sizes share
        self.sizes = tracer.sizes
        self.watches = Watches(x for x in search.watches.values() if x.is_read)
        logs = [x for x in search.watches.values() if isinstance(x, Items) and _is_log(x)]
        self.logs = [(x.container, [*x.values()][len(x.expected[0]) :]) for x in logs]
        self._arrays = [x for x, _ in search.arrays.values() if self.results.written_arrays]
        # The objects which, as arguments, would be the same as something that it captures.
        containers = [x.container for x in search.watches.values() if isinstance(x, Items)]
        objects = [x for x in search.reached.values() if not isinstance(x, type)]
        self.reached = [*self.captured, *tracer.shared.values(), *objects, *containers]
        # Whether a call in an idle scope needs no checks beyond `fits`.
        checks = (
            self.logs,
            self.decisions,
            self._item_writes,
            self.results.written_arrays,
            self.catches,
        )
        self.is_plain = not any(checks) and not self.is_on_device

    @property
    def graph(self) -> Graph:
        return self.replay.graph

    def sizes_for(self, inputs: Sequence[Tensor]) -> Sizes | None:
        """The values that its open sizes have in some inputs, if those have its other sizes."""
        symbols, values = self.sizes.symbols, dict[Size, int]()
        for shape, x in zip(self.shapes, inputs) if symbols else ():
            for own, size in zip(shape, x.shape):
                if (values.setdefault(own, size) if type(own) is Size else own) != size:
                    return None
        return Sizes(symbols, [values[x] for x in symbols.all]) if symbols else self.sizes

    def resized(self, call: Call, sizes: Sizes) -> "Trace":
        """The trace for a call that gives its open sizes these values."""
        other = copy.copy(self)
        other.layouts = (*map(_layout, call.inputs), *self._captured_layouts)
        other.replay, other.as_op = self.replay.resized(other.layouts, sizes), None
        other.replay.turn = self.replay.turn
        return other

    def fits(self) -> bool:
        """Whether what the function captured is still as the trace assumed."""
        if self.captured and (*map(_layout, self.captured),) != self._captured_layouts:
            return False
        return self.watches.hold()

    def undo_logs(self) -> None:
        """Takes back what the traced call appended, since the replay or rerun that follows will."""
        for log, items in self.logs:
            del log[len(log) - len(items) :]  # type: ignore[attr-defined]

    @property
    def writes_arguments(self) -> bool:
        return bool(self._item_writes or self.results.has_effects or self.logs)

    def passes_magnitude(self, inputs: Sequence[Tensor]) -> bool:
        """Whether a magnitude goes in or comes out, whose square one op could not keep smooth."""
        return self.results.has_magnitude or any(map(aliases.smooth_square, inputs))

    def writes_to_aliases(self, inputs: Sequence[Tensor]) -> bool:
        """Whether it writes to a tensor that is or has a view, which a replay would not update."""
        return any(aliases.has_aliases(inputs[place]) for place in self._item_writes)

    def writes_to_shared_array(self, call: Call) -> bool:
        """Whether it writes to an array that it can also see another way, or that is read-only."""
        if not self.results.written_arrays:
            return False
        arrays = [x for x in call.sources if isinstance(x, np.ndarray)]
        for x in (call.sources[place] for place in self.results.written_arrays):
            others = [*[y for y in arrays if y is not x], *self._arrays]
            if not isinstance(x, np.ndarray):
                continue
            if not x.flags.writeable or any(overlap(x, y) for y in others):
                return True
        return False

    def finish_eagerly(self, tracer: Tracer, call: Call, as_numpy: bool) -> object:
        """Completes the traced call op by op, and gives real values to tensors that it kept."""
        inputs = call.inputs + self.captured
        known = dict(zip(tracer.inputs, inputs))
        evaluate(tracer.nodes, known)

        def real(x: Value) -> Tensor:
            return snapshot(asarray(known[x] if x in known else x.constant_tensor()))

        outputs = [*map(real, self.graph.outputs)]
        for x in gc.get_objects():
            if type(x) in (Tensor, TracedFloat) and tracer.made(x):
                x._take(known[x._data] if x._layout.kind is Kind.WEAK else real(x._data))
        self.replay.commit(inputs, outputs)
        return self.results.deliver(call, outputs, as_numpy)


class Objection(NamedTuple):
    reason: str
    site: Site | None
    is_lasting: bool = False  # or else it may pass, as the filling of a table on first use does


def objection(trace: Trace, tracer: Tracer) -> Objection | None:
    """Why a replay would not do what the function has just done."""
    search = tracer.observer.search
    if search.problem:
        return Objection(*search.problem)
    if tracer.observer.was_displaced:
        return Objection("a debugger is following it", None)
    if kind := trace.results.unrepeatable:
        return Objection(f"it returns a new {kind}, which a replay cannot make", None, True)
    changed = [x for x in search.watches.values() if not x.holds() and not _is_log(x)]
    for watch in changed:
        if any(map(tracer.made, watch.values())):
            is_state = isinstance(watch, Binding) and watch.expected is not None
            is_state = is_state and getattr(watch, "expected", None) is not ABSENT
            reason = f"it keeps a tensor in {watch.text!r}. {_STATE_ADVICE}"
            return Objection(reason, watch.site, is_state)
    for watch in changed:
        return Objection(f"it changes {watch.text!r} on each call. {_STATE_ADVICE}", watch.site)
    return None


def _is_log(watch: Watch) -> bool:
    """Whether the function has only appended constants to a list. A replay can do the same."""
    if not isinstance(watch, Items) or watch.is_read:
        return False
    return all(type(x) in _LOGGED for x in [*watch.values()][len(watch.expected[0]) :])


def _proxy(tracer: Tracer, tensor: Tensor, shape: Shape) -> Tensor:
    """A handle of the function's own, so that a captured tensor is never mistaken for it."""
    like = layout(shape, tensor.dtype, None, tensor._layout.kind)
    proxy = tracer.argument(like, wrap(tensor._data, tensor._layout)).tensor(tensor._id)
    if tensor._layout.kind is Kind.WEAK:
        return TracedFloat.of(proxy)
    if not isinstance(tensor, Variable):
        return proxy
    variable = recast(Variable, proxy)
    variable.name = tensor.name
    return variable
