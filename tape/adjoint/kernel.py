"""A function of the small language as an op, whose derivatives are ops of the same kind."""

import ctypes
import functools
import importlib
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

import numpy as np

from tape.adjoint import printing, probes
from tape.adjoint.analysis import Activity, written_by
from tape.adjoint.checkpoints import in_segments
from tape.adjoint.distribute import distribute
from tape.adjoint.ir import CHECKPOINT, PRANGE, Failure, Foreign, Function
from tape.adjoint.parallel import in_tasks
from tape.adjoint.reverse import adjoint
from tape.adjoint.tangent import tangent
from tape.adjoint.vectorize import vectorize
from tape.core.definition import Attrs, Layouts, OpDef, Plan
from tape.core.errors import AnomalyError, GradientError, SizeError, TapeError
from tape.core.execute import apply_all
from tape.core.location import Location, attribution, site_at
from tape.core.scope import local
from tape.core.tensor import Tensor
from tape.gradients.registry import ForwardOp, Gradients, built_in
from tape.gradients.transpose import TANGENTS, Tangents
from tape.kernels.plan import loops
from tape.kernels.runtime import cache, threads
from tape.kernels.runtime.layout import Array, Layout, contiguous
from tape.kernels.runtime.program import MAX_OPERANDS, Program, Ref
from tape.ops.basic.casts import astype
from tape.ops.basic.elementwise import chain

Specs: TypeAlias = tuple[Layout, ...]
Places: TypeAlias = tuple[int, ...]

_POOL = threads.permanent_memory(64)  # see `kernels/codegen/workspace.py`
_KERNEL = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)
_STATE = contiguous((2, 2512), np.dtype(np.uint8))  # of Numba's two generators
_NOTHING = contiguous((0,), np.dtype(float))  # the output of a function that has none
_MODULES = "codegen.workspace", "codegen.bodies", "runtime.machine_code"


class LoopOp(OpDef):
    """Its attrs are the function's `numbers`, and the `specs` of its results.

    A function whose foreign calls may draw random numbers has one more output: the state in which
    it found the generators. Its derivatives take that as one more input, and so repeat the draws.
    One that `peeks` leaves the generators as it found them.

    If the first output is a scalar, the next may be its gradients for the inputs that are `known`.
    One pass then gives all, and nothing else has to outlive it.
    """

    profiles_itself = True

    def __init__(
        self,
        name: str,
        function: Function,
        draws: bool,
        replays: bool = False,
        known: Places = (),
        peeks: bool = False,
    ) -> None:
        super().__init__(name, self._infer, self._run, self._lower, can_fail=True, register=False)
        self.function, self.draws, self.replays = function, draws, replays
        self.known, self.peeks = known, peeks
        self.cacheable = not draws
        self._derived: dict[object, LoopOp] = {}

    def __reduce__(self) -> NoReturn:
        raise TapeError(f"{self.name} cannot be sent to a device", "Call it on the CPU's tensors.")

    def derived(self, how: str, inputs: Places, results: Places) -> "LoopOp":
        """Its derivative: "forward", "reverse", or "together" with the value of a scalar."""
        if (key := (how, inputs, results)) not in self._derived:
            function = self.function
            self.require_rules(inputs, results)
            if how == "forward":
                function = tangent(function, inputs, results)
            else:
                if any(node.attr == CHECKPOINT for node in function.body.nodes):
                    function = in_segments(function)
                function = adjoint(function, inputs, results, with_value=how == "together")
            replays, known = (False, inputs) if how == "together" else (self.draws, ())
            self._derived[key] = LoopOp(self.name, function, self.draws, replays, known)
        return self._derived[key]

    def require_rules(self, inputs: Places, results: Places) -> None:
        """Raises if a derivative would have to pass through a foreign call."""
        calls = [node for node in self.function.body.walk() if node.op == "call"]
        active = Activity(self.function, inputs, results) if calls else None
        for node in calls:
            foreign = node.attr
            assert active and isinstance(foreign, Foreign)
            passes = any(x in active for x in (*node.outputs, *written_by(node)))
            may_keep = foreign.touches_objects and any(map(active.is_varied, node.inputs))
            if passes or may_keep:
                problem = f"{self.name} cannot be differentiated through {foreign.reason}"
                advice = "Write it as loops or with supported functions, or give it a rule."
                raise GradientError(problem, advice, node.line)

    def label(self, attrs: Attrs) -> str:
        rules = dict.fromkeys(
            x.attr for x in self.function.body.walk() if x.op == "stop" and x.attr
        )
        return self.name + "".join(f" with the rule at {line}" for line in rules)

    def find_anomaly(self, arrays: Sequence[Array], attrs: Attrs) -> Location | None:
        checked = probes.checking_numbers(self.function)
        try:
            LoopOp(self.name, checked, self.draws, self.replays, peeks=True)._run(*arrays, **attrs)
        except AnomalyError as error:
            return error.location
        return None

    def _host_plan(self, inputs: Layouts, outputs: Layouts, attrs: Attrs) -> Plan:
        run = super()._host_plan(inputs, outputs, attrs).run

        def run_or_profile(*arrays: Array) -> object:
            return self._profiled(arrays, **attrs) if local.scope.profiler else run(*arrays)

        return Plan(self, attrs, inputs, outputs, run_or_profile)

    @functools.cached_property
    def _timed(self) -> tuple["LoopOp", list[Location]]:
        function, lines = probes.timing_loops(self.final)
        op = LoopOp(self.name, function, self.draws, self.replays, peeks=self.peeks)
        vars(op)["final"] = function
        op._address  # noqa: B018  (compiled now, and not while the clock runs)
        return op, lines

    def _profiled(self, arrays: Sequence[Array], numbers: Places, specs: Specs) -> object:
        """Runs, and shares the time out among the lines of the function's loops."""
        (op, lines), report = self._timed, local.scope.profiler
        ticks = contiguous((len(lines),), np.dtype(np.int64))
        start, outputs = (
            time.perf_counter_ns(),
            [*op._run(*arrays, numbers=numbers, specs=(*specs, ticks))],
        )
        elapsed, counts = time.perf_counter_ns() - start, outputs.pop(len(specs))
        for line, share in zip(lines, counts / max(counts.sum(), 1)):
            assert report
            began = time.perf_counter_ns() - int(share * elapsed)
            report(self.name, site_at(line), attribution.site is not None, began, 0)
        return (*outputs,) if len(outputs) > 1 else outputs[0] if outputs else np.empty(0)

    def is_native(self, inputs: Layouts, outputs: Layouts, attrs: Attrs) -> bool:
        return not self.draws and len(inputs + outputs) <= MAX_OPERANDS

    def _infer(self, *inputs: Layout, numbers: Places, specs: Specs) -> Specs:
        return (*specs, _STATE) if self.draws else specs or (_NOTHING,)

    @functools.cached_property
    def final(self) -> Function:
        """The function as it is compiled."""
        function = self.function
        if any(node.attr == PRANGE for node in function.body.walk()):
            function = in_tasks(function, threads.count)
            threads.start(threads.count)
        return vectorize(distribute(function))

    @functools.cached_property
    def _address(self) -> int:
        has_chain = any(node.op == "chain" for node in self.final.body.walk())
        return self._compiled(is_careful=self.draws or not has_chain)

    @functools.cached_property
    def _careful(self) -> Any:
        """A kernel that compiles the careful one when it is first needed, and calls that."""
        address = functools.cache(functools.partial(self._compiled, is_careful=True))
        return _KERNEL(lambda *words: _KERNEL(address())(*words))

    def _compiled(self, is_careful: bool) -> int:
        text = printing.source(self.final, "kernel", with_lines=False)
        lowering = Path(__file__).with_name("lowering.py").read_text(encoding="utf-8")

        def module(name: str) -> str:
            return str(
                importlib.import_module("tape.adjoint.lowering").lower(self.final, name, is_careful)
            )

        return cache.load_module((text, lowering, is_careful), _MODULES, module)

    def _params(self, inputs: Sequence[Layout | Array], numbers: Places) -> list[int]:
        sizes = [x.size * (1 + (x.dtype.kind == "c")) for x in inputs]
        foreign = [x.attr for x in self.final.body.walk() if isinstance(x.attr, Foreign)]
        careful = ctypes.c_int64.from_buffer(self._careful).value
        return [_POOL, threads.STATE, *sizes, *numbers, *[x.address for x in foreign], careful]

    def _lower(self, program: Program, *refs: Ref, numbers: Places, specs: Specs) -> None:
        count = len(self.function.inputs)
        inputs = [loops.dense(program, x, x.layout.shape, x.layout.dtype) for x in refs[:count]]
        params = self._params([x.layout for x in inputs], numbers)
        program.launch(self._address, [*inputs, *refs[count:]], params, can_fail=True, is_long=True)

    def _run(self, *arrays: Array, numbers: Places, specs: Specs) -> tuple[Array, ...]:
        """The kernel, called from Python, which can set the generators and explain a failure."""
        if not self.draws:
            return self._call(arrays, numbers, specs)
        from tape.kernels.runtime.machine_code import generator_states, set_generator_states

        found = generator_states()
        start, count = arrays[-1] if self.replays else found, len(self.function.inputs)
        try:
            set_generator_states(start)
            return *self._call(arrays[:count], numbers, specs), start
        finally:
            if self.replays or self.peeks:
                set_generator_states(found)

    def _call(self, arrays: Sequence[Array], numbers: Places, specs: Specs) -> tuple[Array, ...]:
        inputs = [np.asarray(x, order="C") for x in arrays]
        outputs = [np.empty(x.shape, x.dtype) for x in specs]
        operands = np.array([x.ctypes.data for x in (*inputs, *outputs)], np.int64)
        params, report = np.array(self._params(inputs, numbers)), np.zeros(8, np.int64)
        if _KERNEL(self._address)(*[x.ctypes.data for x in (operands, params, report)]):
            self._raise(*report.tolist())
        return tuple(outputs) or (np.empty(0),)[self.draws :]

    def _raise(self, number: int, *details: int) -> NoReturn:
        node = [*self.final.body.walk()][number]
        if isinstance(node.attr, Foreign):
            raise TapeError(f"{node.attr.text} raised an exception in Numba", "", node.line)
        if not isinstance(node.attr, Failure):
            raise SizeError(
                f"{self.name} ran out of memory", "For a gradient, try checkpoint=True.", node.line
            )
        kind, message = node.attr.kind, node.attr.message
        if issubclass(kind, TapeError):
            raise kind(message.format(*details), "", node.line)
        error = kind(message.format(*details))
        error.add_note(f"in {self.name} ({node.line})")
        raise error

    def _blame(self, arguments: str, error: Exception) -> NoReturn:
        raise error


def spec_of(x: Tensor | Layout) -> Layout:
    return contiguous(x.shape, x.dtype)


def _derivative(
    op: ForwardOp, how: str, inputs: Places, results: Places, seeds: Sequence[Tensor]
) -> Sequence[Tensor]:
    primal = op._plan.op
    assert isinstance(primal, LoopOp)
    likes = (
        [op._plan.outputs[i] for i in results]
        if how == "forward"
        else [op._plan.inputs[i] for i in inputs]
    )
    operands = [*op.inputs[: len(primal.function.inputs)], *seeds, *op.outputs[-1:] * primal.draws]
    attrs = {"numbers": op.attrs["numbers"], "specs": tuple(map(spec_of, likes))}
    return apply_all(primal.derived(how, inputs, results), operands, attrs)


@built_in(LoopOp, "all", fuse=False, takes_none=True)
def _loop_gradient(op: ForwardOp, *grads: Tensor | None) -> Gradients:
    primal = op._plan.op
    assert isinstance(primal, LoopOp)
    wanted = tuple(filter(op.needs_gradient, range(len(op._plan.inputs))))
    given = {index: grad for index, grad in enumerate(grads) if grad is not None}
    if [*given] == [0] and set(wanted) <= set(primal.known):
        by_place = dict(zip(primal.known, op.outputs[1:]))
        results = {place: chain(given[0], by_place[place]) for place in wanted}
    else:
        results = dict(
            zip(wanted, _derivative(op, "reverse", wanted, (*given,), [*given.values()]))
        )
    return [results.get(place) for place in range(len(op._plan.inputs))]


@TANGENTS.register(LoopOp)
def _loop_tangents(op: ForwardOp, tangents: Tangents) -> Tangents:
    layouts, outputs = op._plan.inputs, op._plan.outputs
    given = {
        i: astype(x, layouts[i].dtype, copy=False) for i, x in enumerate(tangents) if x is not None
    }
    floats = tuple([index for index, x in enumerate(outputs) if x.dtype.kind in "fc"])
    results = dict(zip(floats, _derivative(op, "forward", (*given,), floats, [*given.values()])))
    return [results.get(index) for index in range(len(outputs))]
