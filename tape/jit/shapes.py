"""`infer_shapes`: a trace that keeps only the shapes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape.autodiff.arguments import is_array
from tape.compiler.graph import Value
from tape.core import trees
from tape.core.definition import Plan
from tape.core.errors import TraceError
from tape.core.execute import apply_all
from tape.core.spec import TensorSpec, Unknown, as_shape
from tape.core.tensor import Tensor, operand
from tape.jit.captures.search import Untraceable
from tape.jit.tracer import Tracer
from tape.kernels.runtime.layout import Array, layout
from tape.ops.indexing.gathering import NONZERO


class _ShapeTracer(Tracer):
    def execute(self, plan: Plan, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        specs: Sequence[Any] = plan.outputs
        if plan.op is NONZERO:
            specs = [TensorSpec((None,), np.int64)] * inputs[0].ndim
        elif not specs:  # a user's op with no `infer`
            if any(isinstance(size, Unknown) for x in inputs for size in x.shape):
                advice = "Give register_op an `infer` function."
                raise TraceError(f"{plan.op.name} has no shape rule, and a size is unknown", advice)
            specs = apply_all(plan.op, [np.ones(x.shape, x.dtype) for x in inputs], plan.attrs)
        return [self.placeholder(spec) for spec in specs]

    def placeholder(self, spec: Any) -> Tensor:
        shape = as_shape([Unknown() if size is None else size for size in spec.shape])
        kind = getattr(spec, "kind", None)
        like = layout(shape, spec.dtype, None, kind) if kind else layout(shape, spec.dtype, None)
        return Value(like, self).tensor()

    def read(self, value: Value) -> Array:
        if value.constant is not None or value in self.known:
            return self.compute(value)._data  # type: ignore[no-any-return]
        raise TraceError("infer_shapes has no values, and the function branches on one or reads it")


def infer_shapes(f: Callable[..., object], /, *args: object, **kwargs: object) -> Any:
    """The result of `f`, with a `TensorSpec` for each tensor. Nothing is computed or changed.

    An argument may be a `TensorSpec`, in which None is a size that is not known.
    """
    trace = _ShapeTracer()

    def placeholder(x: object) -> Any:
        x = operand(x) if is_array(x) else x
        return trace.placeholder(x) if type(x) in (TensorSpec, Tensor) else x

    def spec(x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        return TensorSpec([None if isinstance(n, Unknown) else n for n in x.shape], x.dtype)

    args, kwargs = trees.map_leaves(placeholder, (args, kwargs))
    try:
        return trees.map_leaves(spec, trace.run(f, *args, **kwargs))
    except Untraceable as reason:
        raise TraceError(f"the shapes cannot be inferred, because {reason}") from None
