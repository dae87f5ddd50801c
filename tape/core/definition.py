"""An op's one declaration, and the plan that runs it on inputs of given layouts."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NoReturn, TypeAlias, TypeVar

import numpy as np

from tape.core.arrays import Placeholder
from tape.core.bfloat16 import widened_layout, widening
from tape.core.errors import ArgumentError, DTypeError, RegistryError
from tape.core.location import Location
from tape.core.sizes import is_open
from tape.core.spec import TensorSpec, require_possible
from tape.kernels.plan.bfloat16 import is_bfloat16
from tape.kernels.runtime import buffers
from tape.kernels.runtime.layout import NATIVE_DTYPES, Array, Kind, Layout, contiguous, layout
from tape.kernels.runtime.program import KernelFailure, Program, Ref

Attrs: TypeAlias = Mapping[str, Any]
Layouts: TypeAlias = tuple[Layout, ...]
Infer: TypeAlias = Callable[..., TensorSpec | Sequence[TensorSpec | Layout] | None]
Kernel: TypeAlias = Callable[..., Any]  # from arrays and attrs to an array, or a tuple of several
Run: TypeAlias = Callable[..., Any]  # the same, with the attrs bound and the layouts known

OPS: dict[str, OpDef] = {}
replacements: list[str] = []  # the ops, rules and settings that have changed, which outdates traces

_Entry = TypeVar("_Entry")

_MAX_PLANS = 4096  # for each op
_MAX_PLANNED_INPUTS = 128  # a call with more is unlikely to recur, and NumPy is quicker than a plan


class Plan:
    """An op with its attrs, made ready for inputs of certain layouts."""

    __slots__ = ("attrs", "inputs", "op", "output", "outputs", "run", "templates")

    def __init__(
        self, op: OpDef, attrs: Attrs, inputs: Layouts, outputs: Layouts, run: Run
    ) -> None:
        self.op, self.attrs, self.inputs = op, attrs, inputs
        self.outputs = outputs  # empty if only running the op can tell
        self.output: Any = outputs[0] if len(outputs) == 1 else None
        self.run = run
        self.templates: dict[Any, Any] = {}  # see `recording.template_for`

    @property
    def label(self) -> str:
        return self.op.label(self.attrs)

    def describing(self, layouts: Sequence[Layout]) -> Plan:
        """The same op, as a record shows it whose inputs and outputs have these layouts."""
        count = len(self.inputs)
        return Plan(self.op, self.attrs, tuple(layouts[:count]), tuple(layouts[count:]), _refuse)


class _Frozen(type):
    """Makes an instance read-only once its `__init__` has returned."""

    def __call__(cls, *args: object, **kwargs: object) -> Any:
        instance = super().__call__(*args, **kwargs)
        instance._is_frozen = True
        return instance


class OpDef(metaclass=_Frozen):
    """An op. Eager mode, the compiler, batching and shape inference all work from this.

    `infer(*layouts, **attrs)` checks the inputs and gives a `TensorSpec`, or a tuple of them;
    its keyword parameters declare the attrs. It gives None if the shapes depend on the data.
    `kernel(*arrays, **attrs)` computes with NumPy. `lower(program, *inputs, *outputs, **attrs)`
    adds native launches instead, for the dtypes that they support. If one of them fails,
    `explain_failure` raises the error.

    It is frozen, and says only how to compute. What a transform does with it is in a `Table`.
    """

    cacheable = True  # whether attrs that compare equal mean the same
    takes_strings = False
    takes_addend = False  # whether `lower` can add an `addend` to the result as it writes that
    expand: Kernel | None = None  # for a composite, the function of tensors that defines it
    follows_device = True  # or else it only hands values on, and makes its own plans for that
    profiles_itself = False  # whether it reports its kernels to a profiler, in place of itself
    _is_frozen = False

    def __init__(
        self,
        name: str,
        infer: Infer,
        kernel: Kernel,
        lower: Callable[..., None] | None = None,
        *,
        can_fail: bool = False,
        takes_strings: bool = False,
        updates_first: Callable[[Attrs], bool] = lambda attrs: False,
        register: bool = True,
    ) -> None:
        self.name, self.infer, self.kernel, self.lower = name, infer, kernel, lower
        self.can_fail = can_fail  # whether some values are errors, so a compiler must keep the op
        self.takes_strings |= takes_strings
        self.updates_first = updates_first  # whether the output starts as the first input's copy
        self.defaults: Attrs = getattr(infer, "__kwdefaults__", None) or {}
        self.plans: dict[Hashable, Plan] = {}
        if register and OPS.setdefault(name, self) is not self:
            raise RegistryError(f"there is already an op named {name!r}")

    def __setattr__(self, name: str, value: object) -> None:
        if self._is_frozen:
            raise dataclasses.FrozenInstanceError(f"cannot set {name!r}: an op is frozen")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def __reduce__(self) -> str | tuple[object, ...]:
        return lookup, (self.name,)

    @property
    def takes_bfloat16(self) -> bool:
        """Whether it is given such inputs as they are, as the ops are that only move values."""
        return self.takes_strings

    def widens(self, inputs: Layouts) -> bool:
        """Whether some of these inputs must first be made float32."""
        return any(is_bfloat16(x.dtype) for x in inputs) and not self.takes_bfloat16

    def label(self, attrs: Attrs) -> str:
        """What messages call it. An op that stands for a user's function has that one's name."""
        return self.name

    def check_call(self, input_count: int, attrs: Attrs) -> None:
        """Raises unless the op takes so many inputs and these attrs."""
        self._bind(inspect.signature(self.infer), input_count, attrs)

    def is_native(self, inputs: Layouts, outputs: Layouts, attrs: Attrs) -> bool:
        """Whether `lower` can serve."""
        return self.lower is not None and all(x.dtype in NATIVE_DTYPES for x in inputs + outputs)

    def add_to(
        self, program: Program, ins: Sequence[Ref], outs: Sequence[Ref], attrs: Attrs
    ) -> None:
        """Adds the launches of an op that `is_native`."""
        assert self.lower
        self.lower(program, *ins, *outs, **attrs)

    def explain_failure(self, with_numpy: Run, arrays: Sequence[Array]) -> Any:
        """Raises the error in full, after a launch has failed."""
        return with_numpy(*arrays)

    def find_anomaly(self, arrays: Sequence[Array], attrs: Attrs) -> Location | None:
        """For an op that is a user's function, the line that first makes a NaN or an infinity."""
        return None

    def plan(self, inputs: Layouts, attrs: Attrs) -> Plan:
        if not self.cacheable or len(inputs) > _MAX_PLANNED_INPUTS:
            return self._new_plan(inputs, attrs)
        key = (*inputs, *attrs.items()) if attrs else inputs
        try:
            return self.plans[key]
        except KeyError:
            pass
        except TypeError:
            raise ArgumentError(f"{self.name} cannot take the attrs {dict(attrs)}") from None
        return self.keep(key, self._new_plan(inputs, attrs))

    def keep(self, key: Hashable, plan: Plan) -> Plan:
        if len(self.plans) >= _MAX_PLANS:
            self.plans.clear()
        self.plans[key] = plan
        return plan

    def specs(self, inputs: Layouts, attrs: Attrs) -> Sequence[TensorSpec | Layout]:
        """One for each output, or none if only running the op can tell."""
        if not self.takes_strings and any(x.dtype.kind == "T" for x in inputs):
            raise DTypeError(f"{self.name} is not defined for strings")
        if self.widens(inputs):
            inputs = (*map(widened_layout, inputs),)
        try:
            inferred = self.infer(*inputs, **attrs) or ()
        except (TypeError, ValueError) as error:
            self._blame(f"{[*inputs]} with the attrs {attrs}", error)
        specs = [inferred] if isinstance(inferred, TensorSpec) else inferred
        for spec in specs:
            require_possible(self.name, spec)
        return specs

    def _new_plan(self, inputs: Layouts, attrs: Attrs) -> Plan:
        attrs = {**self.defaults, **attrs}
        if device := next((x.device for x in inputs if x.device), None):
            plan: Plan = device._plan(self, attrs, inputs)
            return plan
        specs = self.specs(inputs, attrs)
        if any(x.strides is None for x in inputs) or (not inputs and is_open(attrs)):
            outputs = tuple(layout(spec.shape, spec.dtype, None) for spec in specs)
            return Plan(self, attrs, inputs, outputs, _refuse)
        if self.widens(inputs):
            wide = self._new_plan((*map(widened_layout, inputs),), attrs)
            return Plan(self, attrs, inputs, wide.outputs, widening(wide.run, inputs))
        return self._host_plan(inputs, tuple(contiguous(s.shape, s.dtype) for s in specs), attrs)

    def _host_plan(self, inputs: Layouts, outputs: Layouts, attrs: Attrs) -> Plan:
        run = self.with_numpy(inputs, outputs, attrs)
        if len(inputs) <= _MAX_PLANNED_INPUTS and self.is_native(inputs, outputs, attrs):
            native = self._natively(inputs, outputs, attrs)
            run = (
                _explained(native, functools.partial(self.explain_failure, run))
                if self.can_fail
                else native
            )
        return Plan(self, attrs, inputs, outputs, run)

    def _natively(self, inputs: Layouts, outputs: Layouts, attrs: Attrs) -> Run:
        program = Program()
        ins = [program.input(x) for x in inputs]
        self.add_to(program, ins, [program.output(x.shape, x.dtype) for x in outputs], attrs)
        return program.finish()

    def with_numpy(self, inputs: Layouts, outputs: Layouts, attrs: Attrs) -> Run:
        """The kernel, as a plan's `run`."""
        weak = [x.kind is Kind.WEAK for x in inputs]
        borrows = any(x.kind is Kind.BORROWED for x in inputs)

        def run(*arrays: Array) -> Any:
            operands = [array.item() if w else array for array, w in zip(arrays, weak)]
            try:
                with np.errstate(all="ignore"):  # as quiet as the native kernels
                    results = self.kernel(*operands, **attrs)
            except (OverflowError, ValueError) as error:
                self._blame("these values", error)
            results = results if isinstance(results, tuple) else (results,)
            results = [np.asarray(result, order="C") for result in results]
            if outputs:
                results = [
                    _as_promised(result, x) for result, x in zip(results, outputs, strict=True)
                ]
            if borrows:
                results = [_apart_from(arrays, result) for result in results]
            return results[0] if len(results) == 1 else tuple(results)

        return run

    def _blame(self, arguments: str, error: Exception) -> NoReturn:
        """Raises a bare error of Python's or NumPy's as our own, and any other as it is."""
        if type(error) not in (OverflowError, TypeError, ValueError):
            raise error
        raise ArgumentError(f"{self.name} cannot take {arguments}: {error}") from error

    def _bind(self, signature: inspect.Signature, input_count: int, attrs: Attrs) -> None:
        try:
            signature.bind(*range(input_count), **attrs)
        except TypeError as error:
            bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
            advice = f"It takes ({str(inspect.Signature(bare))[1:-1]})."
            raise ArgumentError(f"{self.name} was called wrongly: {error}", advice) from None


class Table(weakref.WeakKeyDictionary[OpDef | type, _Entry]):
    """What one transform does with each op. A class's entry serves its ops that have none.

    An entry goes when its op does, so it must not refer to the op.
    """

    def find(self, op: OpDef) -> _Entry | None:
        entries, key = vars(self)["data"], weakref.ref  # a third of the time of the dict's methods
        for holder in op, *type(op).__mro__:
            if (entry := entries.get(key(holder))) is not None:
                return entry  # type: ignore[no-any-return]
        return None

    def add(self, entry: _Entry, *ops: OpDef | type[OpDef]) -> _Entry:
        self.update(dict.fromkeys(ops, entry))
        return entry

    def register(self, *ops: OpDef | type[OpDef]) -> Callable[[_Entry], _Entry]:
        """A decorator that makes a function the entry of these ops."""
        return lambda entry: self.add(entry, *ops)


def lookup(name: str) -> OpDef:
    if name not in OPS:
        import difflib

        by_case = {known.lower(): known for known in OPS}
        close = difflib.get_close_matches(str(name).lower(), by_case, n=1)
        advice = f"Did you mean {by_case[close[0]]!r}?" if close else "See tape.register_op."
        raise RegistryError(f"there is no op named {name!r}", advice)
    return OPS[name]


def _refuse(*values: object) -> NoReturn:
    next(value for value in values if isinstance(value, Placeholder)).refuse()


def _explained(native: Run, explain: Run) -> Run:
    def run(*arrays: Array) -> Any:
        try:
            return native(*arrays)
        except KernelFailure:
            pass
        return explain(arrays)

    return run


def _as_promised(result: Array, x: Layout) -> Array:
    """Native kernels will trust the layout, so a result of another size must not get through."""
    return (result if result.shape == x.shape else result.reshape(x.shape)).astype(
        x.dtype, copy=False
    )


def _apart_from(arrays: Sequence[Array], result: Array) -> Array:
    shared = any(np.may_share_memory(result, array) for array in arrays)
    return buffers.copy_of(result) if shared else result
