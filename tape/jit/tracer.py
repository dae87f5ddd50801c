"""Runs a Python function on placeholders, and notes its ops, reads, writes and branches.

Nothing is computed unless Python asks for a value. Then the ops so far run eagerly, and the
answer becomes a guard.
"""

import contextlib
import copy
import operator
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any, NoReturn

from tape.compiler.graph import Builder, Node, Value, evaluate
from tape.compiler.guards import GUARD, ShapeGuard
from tape.compiler.resizing import resized_op
from tape.core.arrays import Placeholder
from tape.core.definition import OpDef, Plan
from tape.core.device import OnDevice
from tape.core.errors import TraceError
from tape.core.execute import apply_all
from tape.core.location import INTERNAL, Site, Visit, attributed_to, attribution, current_site
from tape.core.recording import gradient_of, next_id
from tape.core.scope import ROOT, entered, local
from tape.core.sizes import NO_SIZES, Sizes
from tape.core.spec import TensorSpec
from tape.core.tensor import Tensor, Variable, wrap
from tape.core.user_ops import UserOp
from tape.jit.captures.observer import Observer
from tape.jit.captures.search import UNKNOWN, Untraceable
from tape.kernels.runtime.layout import Array, Kind, Layout, contents, layout_of

MAX_NODES = 1 << 20


class Tracer(Builder):
    """The tracer of one call."""

    def __init__(self, sizes: Sizes = NO_SIZES) -> None:
        super().__init__()
        self.sizes = sizes  # this call's values for the sizes that it leaves open
        self.inputs: list[Value] = []  # the arguments, then the captured values
        self.captured: list[Tensor] = []  # tensors and arrays from outside, which are read live
        self.proxies: dict[int, Tensor] = {}  # the function's own handle for each argument's
        self.shared: dict[int, Tensor] = {}  # the arguments that it also reached by other ways
        self.writes: dict[int, Tensor] = {}  # the new values of captured tensors, by handle
        self.decisions: list[object] = []  # what each guard expects
        self.observer = Observer(self, has_open_sizes=bool(sizes.values))
        self.spoiled = ""  # why the trace is good for this call only, if it is
        self.self_contained = True  # whether the graph alone says how to differentiate the call
        self.known: dict[Value, Tensor] = {}
        self._assigned: set[int] = set()  # the ids of the variables that it has assigned
        self._outside: dict[int, Value] = {}
        self._arrays: dict[tuple[int, Layout], tuple[Array, Value]] = {}
        self._guarded: set[Value] = set()
        self._first_id = next_id()
        self._entry: FrameType | None = None

    def argument(self, like: Layout, actual: Tensor | None = None) -> Value:
        value = Value(like, self)
        self.inputs.append(value)
        if actual is not None:
            self.known[value] = actual
        return value

    def run(self, function: Callable[..., object], *args: object, **kwargs: object) -> Any:
        self._entry = sys._getframe()
        try:
            with entered(self.scope()), attributed_to(None):
                return function(*args, **kwargs)
        finally:
            self._entry = None

    def adopt(self, tensor: Tensor) -> Tensor:
        data = tensor._data
        # A variable's gradient is that of its present value, and not of what was assigned to it.
        if local.scope.rules or (tensor._id in self._assigned and tensor.dtype.kind in "fc"):
            self.self_contained = False
        if isinstance(data, Placeholder) and type(data) is not OnDevice:
            if type(data) is Value and data.owner is not self:
                data.refuse()
            return tensor
        if id(tensor) in self.proxies:
            self.shared[id(tensor)] = tensor
            return self.proxies[id(tensor)]
        if id(tensor) in self.writes:
            return self.writes[id(tensor)]
        if id(tensor) in self._outside:
            value = self._outside[id(tensor)]
        elif tensor._layout.kind is Kind.BORROWED:
            self.observer.note_adopted(data)
            value = self._array(data)
        elif self.is_outside(tensor):
            value = self._outside[id(tensor)] = self.argument(tensor._layout, _frozen(tensor))
            self.captured.append(tensor)
        else:
            value = self.constant(data, tensor._layout.kind)
        return value.tensor(tensor._id)

    def execute(self, plan: Plan, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        if len(self.nodes) >= MAX_NODES:
            advice = "Write the loop with tape.scan or tape.fori_loop."
            raise TraceError(f"the trace is longer than {MAX_NODES:,} ops", advice)
        if not plan.op.follows_device and "device" in plan.attrs:
            self.abandon("it moves a tensor between devices")
        values = [x._data if type(x._data) is Value else x._data.refuse() for x in inputs]
        if plan.outputs:
            node = Node(plan.op, values, plan.attrs, plan.outputs, self.site(), self)
            self.nodes.append(node)
        else:
            node = self._run_to_learn_shapes(plan, values)
        if self.observer.catches and plan.op.can_fail and plan.op is not GUARD:
            try:
                self.compute(node.outputs[0])  # so that an error is raised where it can be caught
            except Exception:
                self.nodes.pop()
                raise
        self.self_contained &= is_repeatable(plan.op)
        return [value.tensor() for value in node.outputs]

    def read(self, value: Value) -> Array:
        with entered(ROOT):
            array = self.compute(value)._read()
        if value.constant is None and value not in self._guarded:
            self._guarded.add(value)
            for size in value.layout.shape:
                operator.index(size)  # which fixes an open size
            expected, attrs = self.constant(array.copy()), {"number": len(self.decisions)}
            self.decisions.append(contents(array))
            plan = GUARD.plan((value.layout, expected.layout), attrs)
            self.execute(plan, [value.tensor(), expected.tensor()])
            self.self_contained &= value.layout.kind is Kind.WEAK or array.dtype.kind not in "fc"
        return array

    def compute(self, value: Value) -> Tensor:
        """The value in this call."""
        pending = [value]
        with self._computing():
            while pending:
                if (node := pending[-1].node) is None or pending[-1] in self.known:
                    pending.pop()
                elif missing := [x for x in node.inputs if x.node and x not in self.known]:
                    pending += missing
                else:
                    self._evaluate(node)
        return self.known[value] if value in self.known else value.constant_tensor()

    def assign(self, tensor: Tensor, value: Tensor) -> bool:
        data = self.adopt(value)._data
        if type(data) is not Value:  # batched, which only a handle of the function's own may be
            if not isinstance(tensor, Variable) and not self.is_outside(tensor):
                return False
            data.refuse()
        if id(tensor) in self.proxies:
            tensor = self.adopt(tensor)
        if isinstance(tensor, Variable):
            self._assigned.add(tensor._id)
        value = data.tensor(tensor._id if isinstance(tensor, Variable) else value._id)
        if not self.is_outside(tensor):
            tensor._take(value)
        else:
            was_contained = self.self_contained
            self.adopt(tensor)
            self.self_contained = was_contained
            self.writes[id(tensor)] = value
        return True

    def made(self, x: object) -> bool:
        """Whether this is a tensor of this trace."""
        return isinstance(x, Tensor) and type(x._data) is Value and x._data.owner is self

    def depend(self, holder: object, name: str | None = None) -> None:
        search = self.observer.search
        if name is None:
            search.members(holder)
        elif (value := search.attribute(holder, name)) is not UNKNOWN and (
            id(holder) in search.reached
        ):
            search.reach(value, name)

    def site(self) -> Site:
        code, offset, origin = current_site()
        path, frame = [origin], sys._getframe(1)
        while frame is not self._entry and frame.f_back:
            if not INTERNAL[frame.f_code.co_filename]:
                path += frame.f_code.co_firstlineno, frame.f_lasti
            frame = frame.f_back
        return code, offset, Visit(hash(tuple(path)), attribution.site is not None)

    def note_checkpoint(self) -> None:
        self.self_contained = False  # a tape around the call would keep all of the graph's values

    def spoil(self, reason: str) -> None:
        self.spoiled = reason

    def roll_back(self) -> None:
        """Undoes what the function did to captured state, so that it can run again."""
        self.observer.search.restore()

    def abandon(self, reason: str) -> NoReturn:
        raise Untraceable(reason)

    def settle_arrays(self) -> None:
        """Once the function has returned: an array that only the trace still holds is a constant,
        and so is one that the function itself changed. The rest are read live."""
        while self._arrays:
            array, value = self._arrays.pop(next(iter(self._arrays)))
            seen = self.known[value]._data
            if array.base is None:
                survivor = weakref.ref(array)
                del array
                array = survivor()  # type: ignore[assignment]
            if array is None or contents(array) != contents(seen):
                value.constant = seen
            else:  # a view of our own, whose shape nobody can change
                self.inputs.append(value)
                self.captured.append(wrap(array.view(), layout_of(array, Kind.BORROWED)))

    def is_outside(self, tensor: Tensor) -> bool:
        """Whether a handle was there before the trace, or is a variable's."""
        if self.made(tensor):
            return False
        is_older = tensor._id < self._first_id and tensor._layout.kind is not Kind.WEAK
        return is_older or isinstance(tensor, Variable)

    def _evaluate(self, node: Node) -> None:
        here = copy.copy(node)
        here.op, here.attrs = resized_op(node.op, self.sizes), self.sizes(node.attrs)
        evaluate([here], self.known)

    @contextlib.contextmanager
    def _computing(self) -> Iterator[None]:
        try:
            with entered(ROOT):
                yield
        except Exception as error:  # whatever the function does next, another call may not fail
            self.spoil(f"it caught a {type(error).__name__}")
            raise

    def _array(self, array: Array) -> Value:
        key = array.ctypes.data, layout_of(array)
        if key in self._arrays:
            _, value = self._arrays[key]
            if contents(array) == contents(self.known[value]._data):
                return value
            value.constant = self.known[value]._data
        value, seen = Value(key[1], self), array.copy()
        self.known[value] = wrap(seen, layout_of(seen))
        self._arrays[key] = array, value
        return value

    def _run_to_learn_shapes(self, plan: Plan, values: list[Value]) -> Node:
        with self._computing():
            results = apply_all(plan.op, [*map(self.compute, values)], self.sizes(plan.attrs))
        specs = [TensorSpec(x.shape, x.dtype) for x in results]
        op = ShapeGuard(plan.op, specs, len(self.decisions))
        self.decisions.append(specs)
        node = Node(op, values, plan.attrs, [x._layout for x in results], self.site(), self)
        self.nodes.append(node)
        self.known.update(zip(node.outputs, results))
        return node


def is_repeatable(op: OpDef) -> bool:
    """A compiled gradient runs the forward pass again, and a user's kernel may draw anew."""
    return not isinstance(op, UserOp) and not gradient_of(op).is_closure


def _frozen(tensor: Tensor) -> Tensor:
    return wrap(tensor._data, tensor._layout)
