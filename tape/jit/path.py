"""One way through a function: how it is traced, and what it returns."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape.autodiff.arguments import to_numpy
from tape.compiler.floats import TracedFloat
from tape.compiler.graph import Graph, Value, evaluate
from tape.compiler.trace import Trace
from tape.core import trees
from tape.core.tensor import Tensor, Variable, recast, snapshot, wrap
from tape.jit.keys import Call
from tape.jit.replay import Replay
from tape.kernels.runtime import buffers
from tape.kernels.runtime.layout import Array, Kind
from tape.ops.basic.aliases import has_aliases
from tape.ops.basic.casts import asarray

_layout = operator.attrgetter("_layout")


class Path:
    """A trace of one call. It serves any other call with the same key whose guards hold.

    The graph's inputs are the call's tensors and then the captured ones. Its outputs are the
    tensors of the result, and then a new value for each input that the function assigned.
    """

    def __init__(self, function: Callable[..., Any], call: Call, trace: Trace) -> None:
        proxies = [_proxy(trace, x) for x in call.tensors]
        trace.proxies.update(zip(map(id, call.tensors), proxies))
        leaves = [x if slot is None else proxies[slot] for x, slot in zip(call.leaves, call.slots)]
        args, kwargs = call.key[0].unflatten(leaves)
        starts = [x._data for x in proxies]
        outputs = trace.run(lambda: self._take_result(trace, function(*args, **kwargs)))
        trace.settle_arrays()

        written = {i: x._data for i, x in enumerate(proxies) if x._data is not starts[i]}
        arrays = [proxies[i] for i in written if call.tensors[i]._layout.kind is Kind.BORROWED]
        untouched = {*map(id, leaves)} - {*map(id, arrays)}
        self.lost_change = _lost_change((args, kwargs), untouched, {*outputs})
        places = {id(x): place for place, x in enumerate(trace.captured, len(proxies))}
        written.update({places[handle]: value._data for handle, value in trace.writes.items()})
        self.assigned = [*written]
        self.result_count = len(outputs)
        self.graph = Graph(trace.inputs, trace.nodes, [*outputs, *written.values()]).pruned()
        self.captured = trace.captured
        self.decisions, self.conditions = trace.decisions, trace.conditions
        self.layouts = tuple([x._layout for x in (*call.tensors, *self.captured)])
        self._captured_layouts = self.layouts[len(call.tensors) :]
        self.is_on_device = any(x.device for x in self.layouts)
        self.self_contained = trace.self_contained
        self.shared = [*trace.shared.values()]
        self.as_op: Any = None  # see `calls.CallOp`
        self.replay = Replay(self.graph, self.layouts, self.assigned)

    def _take_result(self, trace: Trace, result: Any) -> list[Value]:
        leaves, self._structure = trees.flatten(result)
        outputs: list[Value] = []
        self._leaves: list[Callable[[Sequence[Tensor], Sequence[Tensor]], Any]] = []
        for leaf in leaves:
            slot = next((i for i, x in enumerate(trace.proxies.values()) if x is leaf), None)
            if isinstance(leaf, Variable) and slot is not None:
                self._leaves.append(lambda _, inputs, slot=slot: inputs[slot])  # type: ignore[misc]
            elif isinstance(leaf, Tensor) and not isinstance(leaf, Variable):
                finish = _to_float if type(leaf) is TracedFloat else _pick
                self._leaves.append(functools.partial(finish, len(outputs)))
                value = trace.adopt(leaf)._data
                outputs.append(value if type(value) is Value else value.refuse())
            else:
                self._leaves.append(functools.partial(_static, leaf))
        self._all_tensors = len(outputs) == len(leaves) and TracedFloat not in map(type, leaves)
        return outputs

    def fits(self) -> bool:
        """Whether what the function captured is still as the trace assumed."""
        if self.captured and (*map(_layout, self.captured),) != self._captured_layouts:
            return False
        return not self.conditions or all(read() == then for read, then in self.conditions)

    def would_miss_aliases(self, inputs: Sequence[Tensor]) -> bool:
        """Whether it assigns to a tensor that is or has a view, which replay would not update."""
        targets = (inputs[source] for source in self.assigned)
        return any(type(x) is Tensor and has_aliases(x) for x in targets)

    def finish_eagerly(self, trace: Trace, call: Call, leaked: Sequence[Tensor]) -> Any:
        """Completes the traced call op by op, and gives real values to tensors that it kept."""
        inputs = call.tensors + self.captured
        known = dict(zip(trace.inputs, inputs))
        evaluate(trace.nodes, known)

        def real(x: Value) -> Tensor:
            return snapshot(asarray(known[x] if x in known else x.constant_tensor()))

        outputs = [*map(real, self.graph.outputs)]
        for tensor, value in [(x, real(x._data)) for x in leaked]:
            tensor._take(value)
        self.replay.commit(inputs, outputs)
        return self.result(inputs, outputs)

    def result(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], as_numpy: bool = False
    ) -> Any:
        if not self._all_tensors:
            result = self._structure.unflatten([leaf(outputs, inputs) for leaf in self._leaves])
            return to_numpy(result) if as_numpy else result
        leaves = outputs[: self.result_count]
        return self._structure.unflatten(map(_as_array, leaves) if as_numpy else leaves)


def _proxy(trace: Trace, tensor: Tensor) -> Tensor:
    """A handle of the function's own, so that a captured tensor is never mistaken for it."""
    proxy = trace.argument(tensor._layout, wrap(tensor._data, tensor._layout)).tensor(tensor._id)
    if tensor._layout.kind is Kind.WEAK:
        return TracedFloat.of(proxy)
    if not isinstance(tensor, Variable):
        return proxy
    variable = recast(Variable, proxy)
    variable.name = tensor.name
    return variable


def _lost_change(arguments: Any, untouched: set[int], returned: set[Value]) -> Any:
    """The path to a leaf that the function put in its copy of the arguments, and did not return."""
    leaves, structure = trees.flatten(arguments)
    for index, leaf in enumerate(leaves):
        if id(leaf) not in untouched and not (isinstance(leaf, Tensor) and _is_in(leaf, returned)):
            return structure.paths()[index]
    return None


def _is_in(x: Tensor, values: set[Value]) -> bool:
    return type(x._data) is Value and x._data in values


def _as_array(x: Tensor) -> Array:
    return buffers.copy_of(x._data)


def _pick(index: int, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> Tensor:
    return outputs[index]


def _to_float(index: int, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> float:
    return float(outputs[index]._read())


def _static(leaf: Any, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> Any:
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf
