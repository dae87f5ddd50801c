"""Traces the body of a loop, or a branch, as a graph of its own.

One trace must stand for every turn, or for a branch that may not be taken. So the body's writes to
tensors from outside become results, and a body that changes any other state has no graph.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NoReturn

from tape.adjoint.kernel import LoopOp
from tape.autodiff.vmap.interpreter import running
from tape.compiler.graph import Graph, Node, Value, needed_for
from tape.compiler.simplify import REWRITES
from tape.compiler.subgraph import Subgraph
from tape.core.definition import OpDef, Plan
from tape.core.location import attributed_to
from tape.core.recording import gradient_of
from tape.core.scope import entered, local
from tape.core.spec import TensorSpec
from tape.core.tensor import Tensor, Tensors, Variable
from tape.gradients.custom import CUSTOM_GRADIENT
from tape.gradients.registry import built_in
from tape.jit.captures.observer import Observer
from tape.jit.captures.search import Untraceable
from tape.jit.tracer import Tracer, is_repeatable
from tape.kernels.runtime.layout import Array, Kind, Layout
from tape.ops.basic.assignment import assign
from tape.ops.basic.casts import STOP_GRADIENT
from tape.ops.indexing.writes import rebind

# A variable's present value, whose gradient goes to the variable and not to what was assigned.
_AS_VARIABLE = OpDef(
    "AsVariable", lambda x, _: TensorSpec(x.shape, x.dtype), lambda x, _: x, register=False
)
built_in(_AS_VARIABLE, "nothing", fuse=False)(lambda op, grad: (None, grad))
REWRITES[_AS_VARIABLE] = lambda graph, plan, x, _: x

_READ_ADVICE = (
    "Write tape.cond or tape.where for `if`, & for `and`, tape.asarray(a)[i] to index an ndarray, "
    "and x[i + tape.arange(k)] for x[i : i + k]"
)


class BodyTrace(Subgraph):
    """The trace of `function`, which calls the user's `functions`, or else `Untraceable`."""

    def __init__(
        self,
        function: Callable[[list[Tensor]], Tensors],
        layouts: Iterable[Layout],
        functions: Iterable[object],
    ) -> None:
        super().__init__()
        self.recomputes = False
        self.targets: dict[Value, Tensor] = {}  # the handles from outside that it writes, by input
        self._written: dict[Value, Tensor] = {}  # and what each holds now
        self._variables: dict[Value, Value] = {}  # another input for each, which gets its gradient
        self._fixed: set[Value] = set()  # the inputs on which something that Python read depends
        self._observer = Observer(self)
        search = self._observer.search
        search.must_rewind = True
        for each in functions:
            search.reach(each, getattr(each, "__name__", "the function"))
        arguments = [self.argument(x).tensor() for x in layouts]
        try:
            with entered(self.scope()), attributed_to(None), self._observer.observing():
                self.outputs = [*map(self._value, function(arguments))]
            self._require_repeatable()
        except BaseException:
            search.restore()
            raise
        for value, variable in self._variables.items():
            self._redirect(value, variable)

    @property
    def shared(self) -> dict[Value, Tensor]:
        """The tensors from outside that it only reads."""
        return {x: tensor for x, tensor in self.lifted.items() if x not in self.targets}

    def final(self, value: Value) -> Value:
        """What it leaves in the handle that an input stands for."""
        return self._value(self._written[value]) if value in self._written else value

    def adopt(self, tensor: Tensor) -> Tensor:
        if local.scope.rules:
            self.self_contained = False
        if tensor._layout.kind is Kind.BORROWED:
            self._observer.note_adopted(tensor._data)
        adopted = super().adopt(tensor)
        is_written = adopted is not tensor and adopted._data in self._written
        return self._written[adopted._data] if is_written else adopted

    def execute(self, plan: Plan, inputs: Tensors) -> Tensors:
        op = plan.op
        if not plan.outputs:
            self.abandon(f"only running {plan.label} can tell the shape of its result")
        if isinstance(op, LoopOp) and op.draws:
            self.abandon(f"{plan.label} draws from NumPy's generator")
        if not op.follows_device and "device" in plan.attrs:
            self.abandon("it moves a tensor between devices")
        if not is_repeatable(op) and (tracer := self._outermost()):
            tracer.self_contained = False
        values = [*map(self._value, inputs)]
        if op is CUSTOM_GRADIENT:
            values += self._bypassing(values, len(plan.outputs))
        return [x.tensor() for x in self.emit(op, values, plan.attrs)]

    def assign(self, tensor: Tensor, value: Tensor) -> bool:
        if not self.is_outside(tensor):
            return False
        if any(running(self.outer)):
            self.abandon("under vmap it assigns to a tensor from outside, or draws random numbers")
        old, new = self.lift(tensor), self._value(value)
        self.targets[old] = tensor
        if isinstance(tensor, Variable) and tensor.dtype.kind in "fc":
            if old not in self._variables:
                self._variables[old] = variable = Value(old.layout, self)
                self.lifted[variable] = self.lifted[old]
            (new,) = self._as_variable(new, self._variables[old])
        self._written[old] = new.tensor(tensor._id if isinstance(tensor, Variable) else value._id)
        return True

    def read(self, value: Value) -> Array:
        """Python may see a bool, an integer or a Python number that is the same in every turn."""
        nodes = needed_for([value], self.nodes)
        used = {value, *[x for node in nodes for x in node.inputs]}
        if not used.isdisjoint(self.inputs):
            self.abandon(f"Python reads a value that depends on its arguments. {_READ_ADVICE}")
        fixed = [*filter(used.__contains__, self.lifted)]
        if fixed and value.layout.dtype.kind in "fc" and value.layout.kind is not Kind.WEAK:
            self.abandon("Python reads a tensor of floats")
        self._fixed.update(fixed)
        with entered(self.outer.with_tapes(())):
            return Graph(fixed, nodes, [value]).evaluate([self.lifted[x] for x in fixed])[0]._read()

    def note_checkpoint(self) -> None:
        self.recomputes = True

    def abandon(self, reason: str) -> NoReturn:
        raise Untraceable(reason)

    def _outermost(self) -> Tracer | None:
        tracer: object = self
        while isinstance(tracer, Subgraph):
            tracer = tracer.outer.tracer
        return tracer if isinstance(tracer, Tracer) else None

    def _value(self, tensor: Tensor) -> Value:
        data = self.adopt(tensor)._data
        return data if type(data) is Value else data.refuse()

    def _require_repeatable(self) -> None:
        search = self._observer.search
        if search.problem:
            self.abandon(search.problem[0])
        for watch in search.watches.values():
            if not watch.holds():
                self.abandon(f"it changes {watch.text!r}")
        if self._observer.was_displaced:
            self.abandon("a debugger is following it")
        if not self._fixed.isdisjoint(self.targets):
            self.abandon("Python reads a value that it changes")
        if self._observer.catches and any(node.op.can_fail for node in self.nodes):
            self.abandon("it may catch an op's error")
        if not self.self_contained:
            self.abandon("it pauses a tape from outside, or overrides gradients")

    def _as_variable(self, value: Value, variable: Value) -> Sequence[Value]:
        return self.emit(_AS_VARIABLE, [*self.emit(STOP_GRADIENT, [value], {}), variable], {})

    def _redirect(self, value: Value, variable: Value) -> None:
        """Makes the reads of a variable before its first assignment like those after it."""
        nodes, self.nodes, carry = self.nodes, [], Value(value.layout, self)
        self._as_variable(carry, variable)
        value.node, self.nodes[-1].outputs = self.nodes[-1], [value]
        self.nodes += nodes
        for table in self.targets, self._written, self.lifted:
            table[carry] = table.pop(value)

    def _bypassing(self, values: list[Value], results: int) -> list[Value]:
        """The inputs that reach a custom gradient's results other than through its arguments.
        With no tape here to notice them, they join the op, whose rule objects if one is watched."""
        sources = {*values[results:]}

        def passes(node: Node) -> bool:
            is_float = any(x.layout.dtype.kind in "fc" for x in node.outputs)
            stops = not gradient_of(node.op).differentiable or not sources.isdisjoint(node.outputs)
            return is_float and not stops

        nodes = needed_for(values[:results], [*filter(passes, self.nodes)])
        used = {*values[:results], *[x for node in nodes for x in node.inputs]} - sources
        return [x for x in (*self.inputs, *self.lifted) if x in used]


def write_back(targets: Iterable[Tensor], values: Iterable[Tensor]) -> None:
    """Makes a body's writes, once its op has run."""
    for target, value in zip(targets, values):
        assign(target, value) if isinstance(target, Variable) else rebind(target, value)
