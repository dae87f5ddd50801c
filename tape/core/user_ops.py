"""Ops that run a user's own kernel, and calls of any op by its name."""

import contextlib
import copy
import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape.core import trees
from tape.core.arrays import as_array
from tape.core.definition import OPS, Attrs, Layouts, OpDef, Plan, lookup, replacements
from tape.core.errors import ArgumentError, DTypeError, RegistryError, ShapeError
from tape.core.execute import apply_all
from tape.core.location import current_site, locate
from tape.core.recording import GRADIENTS, GradientDef
from tape.core.scope import ROOT, entered, local
from tape.core.spec import TensorSpec, promoted
from tape.core.tensor import Tensor, TensorLike, from_array
from tape.kernels.plan import loops
from tape.kernels.runtime import buffers
from tape.kernels.runtime.layout import NATIVE_DTYPES, Array, DType, Kind, Layout
from tape.kernels.runtime.program import Program, Ref


class UserOp(OpDef):
    """Its kernel gets copies and its results are copied, so it cannot change what a tape holds."""

    cacheable, takes_strings = False, True

    def __init__(
        self,
        name: str,
        kernel: Callable[..., object],
        infer: Callable[..., object] | None,
        elementwise: bool = False,
        register: bool = True,
    ) -> None:
        checked = functools.partial(_infer, name, infer)  # a method would make a reference cycle
        super().__init__(name, checked, kernel, can_fail=True, register=register)
        self.user_infer, self.elementwise = infer, elementwise
        self.signature: inspect.Signature | None = None
        with contextlib.suppress(ValueError):  # a built-in need not have one
            self.signature = inspect.signature(getattr(kernel, "py_func", kernel))

    def __reduce__(self) -> tuple[object, ...]:
        arguments = self.name, self.kernel, self.user_infer, self.elementwise, False
        return UserOp, arguments, GRADIENTS.get(self)

    def __setstate__(self, gradient: GradientDef) -> None:
        GRADIENTS[self] = gradient

    def check_call(self, input_count: int, attrs: Attrs) -> None:
        if self.signature:
            self._bind(self.signature, input_count, attrs)

    def is_native(self, inputs: Layouts, outputs: Layouts, attrs: Attrs) -> bool:
        """In a compiled function, a kernel from `numba.njit` is called with no Python between."""
        is_numbas = "numba" in sys.modules and sys.modules["numba"].extending.is_jitted(self.kernel)
        is_plain = all(
            type(x) in (int, float, bool) and key.isidentifier() for key, x in attrs.items()
        )
        dtypes = {*_dtypes(inputs), *[x.dtype for x in (*inputs, *outputs)]}
        if not (is_numbas and is_plain and outputs and dtypes <= {*NATIVE_DTYPES}):
            return False
        return _address(self.kernel, inputs, outputs, attrs) is not None

    def add_to(
        self, program: Program, ins: Sequence[Ref], outs: Sequence[Ref], attrs: Attrs
    ) -> None:
        inputs, outputs = (tuple([x.layout for x in refs]) for refs in (ins, outs))
        pairs = zip(ins, _dtypes(inputs))
        operands = [*[loops.dense(program, x, x.layout.shape, dtype) for x, dtype in pairs], *outs]
        sizes = [size for x in operands for size in x.layout.shape]
        address = _address(self.kernel, inputs, outputs, attrs)
        assert address
        program.launch(address, operands, sizes, can_fail=True, is_long=True)

    def _host_plan(self, inputs: Layouts, outputs: Layouts, attrs: Attrs) -> Plan:
        return Plan(self, attrs, inputs, outputs, self.with_numpy(inputs, outputs, attrs))

    def with_numpy(self, inputs: Layouts, outputs: Layouts, attrs: Attrs) -> Callable[..., Any]:
        dtypes = _dtypes(inputs)

        def run(*arrays: Array) -> Any:
            copies = [buffers.copy_of(x.astype(t, copy=False)) for x, t in zip(arrays, dtypes)]
            try:
                with entered(ROOT):
                    results = self.kernel(*copies, **attrs)
            except Exception as error:
                error.add_note(f"in the kernel of {self.name} ({locate(current_site())})")
                raise
            results = results if isinstance(results, tuple | list) else [results]
            results = self._checked(results, outputs)
            return results[0] if len(results) == 1 else tuple(results)

        return run

    def _checked(self, results: Sequence[object], promised: Layouts) -> list[Array]:
        try:
            arrays = [buffers.copy_of(as_array(result)) for result in results or [None]]
        except DTypeError as error:
            raise DTypeError(
                f"the kernel of {self.name} must return an array or several"
            ) from error
        made = [TensorSpec(x.shape, x.dtype) for x in arrays]
        if promised and made != (expected := [TensorSpec(x.shape, x.dtype) for x in promised]):
            raise ShapeError(f"{self.name} gave {made}, but its infer function said {expected}")
        return arrays


def _address(kernel: object, inputs: Layouts, outputs: Layouts, attrs: Attrs) -> int | None:
    from tape.kernels.codegen.wrapper import wrapped

    given = tuple(zip(_dtypes(inputs), [x.ndim for x in inputs]))
    made = tuple([(x.dtype, x.ndim) for x in outputs])
    return wrapped(kernel, given, made, tuple(attrs.items()), repr(attrs))


def _infer(
    name: str, infer: Callable[..., Any] | None, /, *inputs: Layout, **attrs: Any
) -> list[TensorSpec] | None:
    if not infer:
        return None
    dtypes = _dtypes(inputs)
    result = infer(*map(TensorSpec, (x.shape for x in inputs), dtypes), **attrs)
    try:
        is_one = isinstance(result, TensorSpec) or _is_pair(result)
        specs = [result] if is_one else result
        return [spec if isinstance(spec, TensorSpec) else TensorSpec(*spec) for spec in specs]
    except TypeError:
        problem = f"the infer function of {name} must give a TensorSpec for each output"
        raise ArgumentError(f"{problem}, not {result!r}") from None


def _is_pair(result: Any) -> bool:
    """Whether this is (shape, dtype), and not two specs."""
    return len(result) == 2 and not isinstance(result[1], TensorSpec | tuple | list)


def _dtypes(inputs: Layouts) -> list[DType]:
    """A Python float takes the precision of the arrays beside it."""
    common = promoted(*inputs) if inputs else np.dtype(float)
    return [
        common if x.kind is Kind.WEAK and x.dtype.kind == common.kind != "i" else x.dtype
        for x in inputs
    ]


def register_op(
    name: str,
    kernel: Callable[..., object],
    infer: Callable[..., object] | None = None,
    elementwise: bool = False,
    replace: bool = False,
) -> Callable[..., Any]:
    """Makes an op of `kernel(*arrays, **attrs)`, which returns an array or a tuple of them.

    Returns the function that runs it on tensors. `infer(*specs, **attrs)` gives each output's
    `TensorSpec`; without it, shapes are learnt by running the kernel. `elementwise` promises
    that the kernel broadcasts and treats each element alike, so a batch needs only one call.
    """
    if not isinstance(name, str) or not name or not callable(kernel):
        raise ArgumentError(f"register_op needs a name and a kernel, not {name!r} and {kernel!r}")
    if infer is not None and not callable(infer):
        raise ArgumentError(f"infer must be a function of the inputs' specs, not {infer!r}")
    claim(name, replace)
    op = UserOp(name, kernel, infer, elementwise)

    def function(*inputs: object, **attrs: object) -> Tensor | tuple[Tensor, ...]:
        return call(op, inputs, attrs)

    function.__name__, function.__doc__ = name, kernel.__doc__
    return function


def claim(name: str, replace: bool) -> None:
    """Makes sure that a name is free."""
    if name in OPS or name in local.settings.functions:
        if not replace:
            advice = "Pass replace=True to register it again."
            raise RegistryError(f"there is already an op named {name!r}", advice)
        OPS.pop(name, None)
        local.settings.functions.pop(name, None)
        replacements.append(name)


def execute(name: str, /, *inputs: TensorLike, **attrs: Any) -> Any:
    """Runs the op of this name. Gives a tensor, or a tuple if the op has several outputs."""
    if function := local.settings.functions.get(name):
        return function(*map(Tensor._asarray, inputs), **attrs)
    return call(lookup(name), inputs, attrs)


def call(op: OpDef, inputs: Sequence[Any], attrs: Attrs) -> Tensor | tuple[Tensor, ...]:
    """Runs an op on a user's behalf: its attrs are checked and copied."""
    op.check_call(len(inputs), attrs)
    outputs = apply_all(op, inputs, _frozen(attrs) if op.cacheable else _copied(op, attrs))
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _frozen(value: Any) -> Any:
    """Attrs with their lists as tuples, so that they can be compared and cannot change."""
    if isinstance(value, dict):
        return {name: _frozen(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return tuple(map(_frozen, value))
    return _frozen(value.tolist()) if hasattr(type(value), "tolist") else value


def _copied(op: OpDef, attrs: Attrs) -> Attrs:
    """Attrs of any kind, out of their owner's reach. No gradient flows to a tensor among them."""
    if not attrs:
        return attrs
    advice = "Pass it as an input, or else use .numpy()"
    tensors = [x for x in trees.flatten(attrs)[0] if isinstance(x, Tensor)]
    constants = {id(x): from_array(x._convert(f"an attr of {op.name}", advice)) for x in tensors}
    return copy.deepcopy(attrs, constants)
