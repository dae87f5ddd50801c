"""The families of ops. What the compiler and `vmap` do with an op follows from its family."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tape.core.definition import Attrs, Kernel, Layouts, OpDef, Plan
from tape.core.errors import ArgumentError, DTypeError, ShapeError
from tape.core.spec import (
    Axes,
    TensorSpec,
    broadcast_shapes,
    normalize_axes,
    reduced_shape,
    weak_type,
)
from tape.kernels.plan import loops
from tape.kernels.plan.formula import Formula, FormulaBuilder, Term
from tape.kernels.runtime.layout import NATIVE_DTYPES, Array, DType, Kind, Layout, Shape, layout
from tape.kernels.runtime.program import Program, Ref

# From the inputs' layouts and the attrs to the dtype of each promoted input and of the output.
Typing: TypeAlias = Callable[..., Sequence[DType]]

_INT64 = np.dtype(np.int64)
_COMPARISONS = np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal


def typed_as(ufunc: np.ufunc) -> Typing:
    """NumPy's own promotion for a ufunc."""

    @functools.lru_cache(256)
    def typing(*inputs: Layout) -> Sequence[DType]:
        dtypes = ufunc.resolve_dtypes((*map(weak_type, inputs), None))
        # NumPy compares a Python int exactly, as an object if need be. So does int64, natively.
        is_exact = all(x.dtype.kind in "iu" and np.can_cast(x.dtype, _INT64) for x in inputs)
        if is_exact and ufunc in _COMPARISONS and any(x.kind is Kind.WEAK for x in inputs):
            return _INT64, _INT64, dtypes[-1]
        return dtypes

    return typing


class Elementwise(OpDef):
    """An op that computes each element from the same element of its broadcast inputs.

    `body` names a function in `kernels/codegen/bodies.py`. Without one, NumPy computes.
    """

    def __init__(
        self,
        name: str,
        body: str | None,
        kernel: Kernel,
        typing: Typing | None = None,
        arity: int | None = None,
        native_kinds: str = "biuf",
        takes_strings: bool = False,
        register: bool = True,
    ) -> None:
        lower = self._lower if body else None
        super().__init__(
            name, self._infer, kernel, lower, takes_strings=takes_strings, register=register
        )
        ufunc: Any = kernel
        self.body, self.native_kinds = body, native_kinds
        self.typing, self.arity = typing or typed_as(ufunc), arity or ufunc.nin

    @property
    def takes_bfloat16(self) -> bool:
        return self.body == "cast"

    def term(self, builder: FormulaBuilder, places: Sequence[int], dtypes: Sequence[DType]) -> int:
        """Adds the op to a formula, given the dtypes that `typing` chose."""
        assert self.body
        args = tuple(builder.cast(place, dtype) for place, dtype in zip(places, dtypes))
        if self.body == "cast":
            return builder.cast(args[0], dtypes[-1])
        return builder.add(Term(self.body, dtypes[-1], args))

    def check_call(self, input_count: int, attrs: Attrs) -> None:
        if input_count != self.arity:
            raise ArgumentError(f"{self.name} takes {self.arity} inputs, not {input_count}")
        self._bind(inspect.signature(self.typing), input_count, attrs)

    def is_native(self, inputs: Layouts, outputs: Layouts, attrs: Attrs) -> bool:
        *dtypes, _ = self.typing(*inputs, **attrs)
        # NumPy refuses a Python int that a narrow dtype cannot hold, and only it sees the value.
        narrowed = any(
            x.kind is Kind.WEAK and dtype.kind in "iu" and dtype != x.dtype
            for x, dtype in zip(inputs, dtypes)
        )
        supported = dtypes[-1] in NATIVE_DTYPES and dtypes[-1].kind in self.native_kinds
        uniform = len(set(dtypes[-2:])) == 1  # NumPy compares int64 with uint64 as they are
        return supported and uniform and not narrowed and super().is_native(inputs, outputs, attrs)

    def _infer(self, *inputs: Layout, **attrs: object) -> TensorSpec:
        try:
            *_, dtype = self.typing(*inputs, **attrs)
        except TypeError:
            dtypes = " and ".join(str(x.dtype) for x in inputs)
            raise DTypeError(f"{self.name} is not defined for {dtypes}") from None
        return TensorSpec(broadcast_shapes(self.name, *(x.shape for x in inputs)), dtype)

    def _lower(self, program: Program, *refs: Ref, **attrs: object) -> None:
        *inputs, out = refs
        formula = self._formula(*[x.layout for x in inputs], **attrs)
        loops.run_formula(program, formula, out.layout.shape, inputs, [out])

    @functools.lru_cache(maxsize=4096)  # noqa: B019  (ops live for ever)
    def _formula(self, *inputs: Layout, **attrs: object) -> Formula:
        builder = FormulaBuilder()
        places = [builder.input(x.dtype) for x in inputs]
        return builder.finish(self.term(builder, places, self.typing(*inputs, **attrs)))


class Reduction(OpDef):
    """An op that folds some axes. `body` is one of `formula.REDUCTIONS`."""

    def __init__(self, name: str, body: str, ufunc: np.ufunc) -> None:
        super().__init__(name, self._infer, ufunc.reduce, self._lower)
        self.body, self.ufunc = body, ufunc

    def term(self, builder: FormulaBuilder, place: int, dtype: DType) -> int:
        return builder.add(Term(self.body, dtype, (builder.cast(place, dtype),)))

    def _infer(self, x: Layout, *, axis: Axes = None, keepdims: bool = False) -> TensorSpec:
        axes = normalize_axes(self.name, axis, x.ndim)
        if self.ufunc.identity is None and any(x.shape[axis] == 0 for axis in axes):
            raise ShapeError(f"{self.name} has no value over an empty axis of {x.shape}")
        dtype = self.ufunc.reduce(np.zeros(1, x.dtype)).dtype
        return TensorSpec(reduced_shape(x.shape, axes, keepdims), dtype)

    def _lower(self, program: Program, x: Ref, out: Ref, *, axis: Axes, keepdims: bool) -> None:
        shape = x.layout.shape
        kept = reduced_shape(shape, normalize_axes(self.name, axis, len(shape)), keepdims=True)
        builder = FormulaBuilder()
        place = self.term(builder, builder.input(x.layout.dtype), out.layout.dtype)
        loops.run_formula(program, builder.finish(place), shape, [x], [out.reshape(kept)])


@functools.lru_cache(maxsize=1024)
def phantom_of(x: Layout) -> Array:
    """An array whose memory is never touched, on which NumPy can work out the layouts of views."""
    return as_strided(np.empty(1, f"V{x.dtype.itemsize}"), x.shape, x.strides)


class View(OpDef):
    """An op that only rearranges. `viewer(**attrs)` gives the function that makes NumPy's view."""

    takes_strings = True

    def __init__(
        self,
        name: str,
        infer: Callable[..., TensorSpec],
        viewer: Callable[..., Callable[[Array], Array]],
        register: bool = True,
    ) -> None:
        super().__init__(name, infer, self._copy, self._lower, register=register)
        self.viewer = viewer

    def restride(self, x: Layout, attrs: Attrs) -> tuple[Shape, Shape, int] | None:
        """The view's shape, strides and offset, or None if it takes a copy (as a reshape may)."""
        return self._restride(x, **attrs)

    @functools.lru_cache(maxsize=4096)  # noqa: B019  (ops live for ever)
    def _restride(self, x: Layout, **attrs: object) -> tuple[Shape, Shape, int] | None:
        phantom = phantom_of(x)
        try:
            view = self.viewer(**attrs)(phantom)
        except ValueError:
            return None
        return view.shape, view.strides, view.ctypes.data - phantom.ctypes.data if view.size else 0

    def _host_plan(self, inputs: Layouts, outputs: Layouts, attrs: Attrs) -> Plan:
        (x,) = inputs
        view = None if x.kind is Kind.BORROWED else self.restride(x, attrs)
        if view is None:
            return super()._host_plan(inputs, outputs, attrs)
        shape, strides, _ = view
        return Plan(self, attrs, inputs, (layout(shape, x.dtype, strides),), self.viewer(**attrs))

    def _copy(self, x: Array, **attrs: object) -> Array:
        return self.viewer(**attrs)(np.asarray(x, order="C"))

    def _lower(self, program: Program, x: Ref, out: Ref, **attrs: object) -> None:
        if view := self.restride(x.layout, attrs):
            loops.copy(program, x.view(*view), out)
        else:
            loops.copy(program, x, out.reshape(x.layout.shape))
