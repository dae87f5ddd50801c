"""The compiler's rewrites of the core ops. Most move a view out of the way of fusion."""

import contextlib

import numpy as np

from tape.compiler.graph import Node, Value
from tape.compiler.simplify import REWRITES, Simplifier
from tape.compiler.widening import WIDEN
from tape.core.definition import OpDef, Plan
from tape.core.families import Elementwise, Reduction
from tape.core.sizes import estimate
from tape.core.spec import normalize_axes
from tape.kernels.plan.bfloat16 import is_bfloat16
from tape.kernels.runtime.layout import DType, Kind, Layout, Shape
from tape.ops.basic.casts import ASTYPE, IDENTITY, STOP_GRADIENT
from tape.ops.basic.elementwise import ADD
from tape.ops.basic.reductions import SUM
from tape.ops.basic.shapes import BROADCAST_TO, RESHAPE, TRANSPOSE
from tape.ops.basic.slicing import SLICE
from tape.ops.indexing.gathering import GATHER, GATHER_ADD, SCATTER_ADD
from tape.ops.linalg.products import MATMUL, with_column, with_row


@REWRITES.register(IDENTITY, STOP_GRADIENT)
def _identity(graph: Simplifier, plan: Plan, x: Value) -> Value:
    return _converted(graph, x, plan.output)


@REWRITES.register(RESHAPE)
def _reshape(graph: Simplifier, plan: Plan, x: Value) -> Value | None:
    shape = plan.output.shape
    if shape == x.layout.shape:
        return _converted(graph, x, plan.output)
    if inner := _made_by(x, RESHAPE):
        return _reshaped(graph, inner.inputs[0], shape)
    return None if plan.attrs["shape"] == shape else _reshaped(graph, x, shape)


@REWRITES.register(TRANSPOSE)
def _transpose(graph: Simplifier, plan: Plan, x: Value) -> Value | None:
    axes = normalize_axes(plan.op.name, plan.attrs["axes"], x.layout.ndim)
    if inner := _made_by(x, TRANSPOSE):
        first = inner.attrs["axes"]
        return graph.apply(TRANSPOSE, inner.inputs[0], axes=tuple([first[axis] for axis in axes]))
    moved = [axis for axis in axes if x.layout.shape[axis] > 1]
    return _reshaped(graph, x, plan.output.shape) if moved == sorted(moved) else None


@REWRITES.register(SLICE, BROADCAST_TO)
def _as_reshape(graph: Simplifier, plan: Plan, x: Value) -> Value | None:
    """A view of every element once, in order, only adds or removes axes of size 1."""
    has_step = any(type(k) is tuple and k[2] for k in plan.attrs.get("key", ()))
    is_whole = plan.output.size == x.layout.size and not has_step
    return _reshaped(graph, x, plan.output.shape) if is_whole else None


@REWRITES.register(Elementwise)
def _elementwise(graph: Simplifier, plan: Plan, *inputs: Value) -> Value | None:
    op, out = plan.op, plan.output
    assert isinstance(op, Elementwise)
    if op is ASTYPE and inputs[0].layout is out:
        return inputs[0]
    if op is ASTYPE and is_bfloat16(inputs[0].layout.dtype) and not is_bfloat16(out.dtype):
        return _cast(graph, graph.apply(WIDEN, inputs[0]), out.dtype)
    if all(x.node and x.node.op not in (BROADCAST_TO, RESHAPE) for x in inputs):
        return None

    # An op broadcasts by itself, and may then have less to compute.
    dtypes = op.typing(*plan.inputs, **plan.attrs)
    bare = [_typed(graph, _unbroadcast(x), dtype) for x, dtype in zip(inputs, dtypes)]
    if any(new is not old for new, old in zip(bare, inputs)):
        return _converted(graph, graph.apply(op, *bare, **plan.attrs), out)
    if op.body in ("chain", "multiply"):
        for factor, other in inputs, inputs[::-1]:
            if factor.constant is not None and factor.layout.size == 1 and factor.constant == 1:
                return _converted(graph, other, out)

    # Computing before a reshape, and not after it, lets the op fuse with what made its input.
    arrays = [x for x in inputs if x.layout.shape or _unreshaped(x) is not x]
    sources = [*map(_unreshaped, inputs)]
    are_reshaped = all(_unreshaped(x) is not x and x.layout.shape == out.shape for x in arrays)
    if are_reshaped and len({x.layout.shape for x in sources} - {()}) == 1:
        return _reshaped(graph, graph.apply(op, *sources, **plan.attrs), out.shape)
    return None


@REWRITES.register(Reduction)
def _reduction(graph: Simplifier, plan: Plan, x: Value) -> Value | None:
    """Every reduction ends up keeping its axes, and naming none of size 1."""
    axes = normalize_axes(plan.op.name, plan.attrs["axis"], x.layout.ndim)
    axes, dtype = tuple(sorted(a for a in axes if x.layout.shape[a] != 1)), plan.output.dtype
    if not axes:
        x = _cast(graph, x, dtype)
        if plan.op is SUM and dtype.kind in "fc":  # a sum starts from 0, and so is never -0.0
            x = graph.apply(ADD, x, graph.constant(np.zeros((), dtype)))
    elif plan.attrs != {"axis": axes, "keepdims": True}:
        x = graph.apply(plan.op, x, axis=axes, keepdims=True)
    else:
        return None
    return _reshaped(graph, x, plan.output.shape)


@REWRITES.register(MATMUL)
def _product(graph: Simplifier, plan: Plan, a: Value, b: Value) -> Value | None:
    """Vectors become matrices, and transposed factors become attrs."""
    if 1 in (a.layout.ndim, b.layout.ndim):
        a = _reshaped(graph, a, with_row(a.layout.shape)) if a.layout.ndim == 1 else a
        b = _reshaped(graph, b, with_column(b.layout.shape)) if b.layout.ndim == 1 else b
        return _reshaped(graph, graph.apply(MATMUL, a, b, **plan.attrs), plan.output.shape)
    factors, attrs = [a, b], dict(plan.attrs)
    for place, name in enumerate(("transpose_a", "transpose_b")):
        if inner := _made_by(factors[place], TRANSPOSE):
            rank = len(axes := inner.attrs["axes"])
            if [axis % rank for axis in axes] == [*range(rank - 2), rank - 1, rank - 2]:
                factors[place], attrs[name] = inner.inputs[0], not attrs[name]
    return graph.apply(MATMUL, *factors, **attrs) if attrs != plan.attrs else None


@REWRITES.register(SCATTER_ADD)
def _scatter_add(
    graph: Simplifier, plan: Plan, base: Value, rows: Value, *targets: Value
) -> Value | None:
    """Gathered rows are added from where they lie, if they outnumber those of both tables. So a
    graph network makes no array with a row for each edge."""
    gather = _made_by(rows, GATHER)
    if not gather or gather.attrs["axis"] or plan.attrs["axis"]:
        return None
    x, *sources = gather.inputs
    if [index.layout.ndim for index in (*sources, *targets)] != [1, 1]:
        return None
    is_larger = all(estimate(rows.layout.size) > estimate(y.layout.size) for y in (x, base))
    if not is_larger or x.layout.dtype != base.layout.dtype:
        return None
    graph.checked_again.add(gather)
    return graph.apply(GATHER_ADD, base, x, *sources, *targets)


def _made_by(x: Value, op: OpDef) -> Node | None:
    return x.node if x.node and x.node.op is op else None


def _reshaped(graph: Simplifier, x: Value, shape: Shape) -> Value:
    return graph.apply(RESHAPE, x, shape=shape)


def _cast(graph: Simplifier, x: Value, dtype: DType) -> Value:
    is_ready = x.layout.dtype == dtype and x.layout.kind is not Kind.WEAK
    return x if is_ready else graph.apply(ASTYPE, x, dtype=dtype)


def _converted(graph: Simplifier, x: Value, like: Layout) -> Value:
    x = _cast(graph, x, like.dtype)
    return x if x.layout.shape == like.shape else graph.apply(BROADCAST_TO, x, shape=like.shape)


def _typed(graph: Simplifier, x: Value, dtype: DType) -> Value:
    """A Python number as a constant of the dtype in which it is used."""
    if x.constant is not None and x.layout.kind is Kind.WEAK:
        with contextlib.suppress(OverflowError), np.errstate(over="ignore"):
            return graph.constant(np.array(x.constant.item(), dtype))
    return x


def _unbroadcast(x: Value) -> Value:
    node = _made_by(x, BROADCAST_TO)
    return node.inputs[0] if node and node.inputs[0].layout.kind is not Kind.WEAK else x


def _unreshaped(x: Value) -> Value:
    """The result of a loop that `x` is a reshape of, or else `x`."""
    node = _made_by(x, RESHAPE)
    maker = node.inputs[0].node if node else None
    return maker.outputs[0] if maker and isinstance(maker.op, Elementwise | Reduction) else x
