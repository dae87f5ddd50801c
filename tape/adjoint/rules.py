"""Scalar functions and their derivatives, taken from the library's own ops and gradient rules."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from tape.adjoint import build
from tape.adjoint.ir import Var, constant
from tape.compiler.graph import Graph, Value, graph_of
from tape.compiler.simplify import simplify
from tape.core.families import Elementwise, View
from tape.core.recording import gradient_of, new_template
from tape.core.tensor import Tensor
from tape.gradients.invoke import input_gradients
from tape.kernels.runtime.layout import DType, Layout, layout
from tape.ops.basic.casts import asarray


class NotElementwise(Exception):
    """A function is more than native elementwise ops."""


def apply(function: Callable[..., Tensor], xs: Sequence[Var]) -> Var:
    """A function of tensors, on scalars."""
    return _splice(_graph(function, *[x.dtype for x in xs]), xs)


def slope(op: str, inputs: Sequence[Var], output: Var, place: int) -> Var:
    """The derivative of a pure op's output by one of its float inputs, in the output's dtype."""
    if op in ("cast", "sum") or (op == "depend" and place == 0):
        return constant(1, output.dtype)
    if op == "depend":
        return inputs[1]
    return apply(_slope_function(op, place), [*inputs, output])


def differentiable_places(op: str, inputs: Sequence[Var]) -> list[int]:
    if op in ("stop", "floor", "ceil", "trunc", "rint", "floor_divide", "sign"):
        return []
    return [0, 2] if op == "depend" else [i for i, x in enumerate(inputs) if x.is_float]


@functools.cache
def _slope_function(body: str, place: int) -> Callable[..., Tensor]:
    op = build.elementwise_ops()[body]

    def slope(*values: Tensor) -> Tensor:
        *inputs, output = values
        plan = op.plan(tuple([x._layout for x in inputs]), {})
        tracked = tuple([index == place for index in range(len(inputs))])
        template = new_template(plan, tracked, gradient_of(op).reads, None)
        ids, data = zip(*[(x._id, x._data) for x in values])
        site = slope.__code__, 0, 0
        part = input_gradients((template, ids, data, site), [asarray(1, dtype=output.dtype)])[place]
        return asarray(0, dtype=output.dtype) if part is None else part

    return slope


def _scalar(dtype: DType) -> Layout:
    return layout((), dtype, None)


@functools.cache
def _graph(function: Callable[..., Tensor], *dtypes: DType) -> Graph:
    return simplify(graph_of(function, map(_scalar, dtypes)))


def _splice(graph: Graph, xs: Sequence[Var]) -> Var:
    known = dict(zip(graph.inputs, xs))

    def value(x: Value) -> Var:
        return known[x] if x.constant is None else constant(x.constant.item(), x.layout.dtype)

    for node in graph.nodes:
        op, (output,) = node.op, node.outputs
        if isinstance(op, View) and output.layout.size == 1:
            known[output] = value(node.inputs[0])
        elif not isinstance(op, Elementwise) or not op.body:
            raise NotElementwise
        else:
            *dtypes, dtype = op.typing(*[x.layout for x in node.inputs], **node.attrs)
            if np.float16 in dtypes:
                raise NotElementwise
            operands = map(build.cast, map(value, node.inputs), dtypes)
            known[output] = build.pure(op.body, *operands, dtype=dtype)
    return value(graph.outputs[0])
