"""Rebuilds a graph with less in it: composites expanded, constants folded, repeats shared,
and views moved out of the way of fusion."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from tape.compiler.floats import WEAKEN
from tape.compiler.graph import Builder, Graph, Node, Value
from tape.core.context import entered
from tape.core.definition import OPS, Attrs, OpDef, Plan
from tape.core.families import Composite, Elementwise, Reduction, View
from tape.core.location import Site, current_site
from tape.core.spec import normalize_axes
from tape.core.tensor import Foreign, Tensor
from tape.gradients.custom import CUSTOM_GRADIENT
from tape.kernels.runtime.layout import DType, Kind, Shape, contiguous, layout_of
from tape.ops.basic.casts import ASTYPE, IDENTITY, STOP_GRADIENT
from tape.ops.basic.reductions import SUM
from tape.ops.basic.shapes import BROADCAST_TO, RESHAPE, TRANSPOSE
from tape.ops.basic.slicing import SLICE
from tape.ops.linalg.products import MATMUL, with_column, with_row

_FOLDED_SIZE = 1 << 16  # a larger constant costs more to keep than to compute


def simplify(graph: Graph) -> Graph:
    simplifier = _Simplifier()
    new: dict[Value, Value] = {x: Value(x.layout, simplifier) for x in graph.inputs}

    def renamed(x: Value) -> Value:
        if x not in new:
            assert x.constant is not None
            new[x] = simplifier.constant(x.constant, x.layout.kind)
        return new[x]

    for node in graph.pruned().nodes:
        simplifier.line = node.site
        results = simplifier.emit(node.op, [*map(renamed, node.inputs)], node.attrs)
        new.update(zip(node.outputs, results))
    inputs, outputs = [new[x] for x in graph.inputs], [*map(renamed, graph.outputs)]
    return Graph(inputs, simplifier.nodes, outputs).pruned()


def _made_by(x: Value, op: OpDef) -> Node | None:
    return x.node if x.node and x.node.op is op else None


class _Simplifier(Builder):
    """Takes ops one at a time, and adds each in its simplest form. It is a tracer as well, so
    that a composite can expand into it."""

    def __init__(self) -> None:
        super().__init__()
        self.line: Site = current_site()
        self._casts: dict[tuple[Value, DType], Value] = {}
        self._seen: dict[Any, Sequence[Value]] = {}

    def adopt(self, tensor: Tensor) -> Tensor:
        if isinstance(tensor._data, Foreign):
            return tensor
        return self.constant(tensor._data, tensor._layout.kind).tensor()

    def execute(self, plan: Plan, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        return [x.tensor() for x in self.emit(plan.op, [x._data for x in inputs], plan.attrs)]

    def emit(self, op: OpDef, inputs: Sequence[Value], attrs: Attrs) -> Sequence[Value]:
        if op is CUSTOM_GRADIENT:
            return inputs[: attrs["rule"].outputs]
        key = (op, *inputs, *attrs.items()) if op.cacheable else object()
        if key not in self._seen:
            self._seen[key] = self._simplest(
                op.plan(tuple([x.layout for x in inputs]), attrs), inputs
            )
        return self._seen[key]

    def _one(self, op: OpDef, *inputs: Value, **attrs: Any) -> Value:
        return self.emit(op, inputs, attrs)[0]

    def _simplest(self, plan: Plan, inputs: Sequence[Value]) -> Sequence[Value]:
        op, simpler = plan.op, None
        if isinstance(op, Composite):
            with entered(self.scope()):
                results = op.expand(*[x.tensor() for x in inputs], **plan.attrs)
            results = results if isinstance(results, tuple | list) else [results]
            return [self.adopt(x)._data for x in results]
        if folded := self._folded(plan, inputs):
            return folded
        if isinstance(op, View):
            simpler = self._view(plan, inputs[0])
        elif isinstance(op, Elementwise):
            simpler = self._elementwise(op, plan, inputs)
        elif isinstance(op, Reduction):
            simpler = self._reduction(plan, inputs[0])
        elif op is MATMUL:
            simpler = self._product(plan, *inputs)
        if simpler:
            return [simpler]
        self.nodes.append(Node(op, inputs, plan.attrs, plan.outputs, self.line, self))
        return self.nodes[-1].outputs

    def _folded(self, plan: Plan, inputs: Sequence[Value]) -> list[Value] | None:
        arrays = [x.constant for x in inputs if x.constant is not None]
        if len(arrays) < len(inputs) or plan.op.can_fail or plan.op is BROADCAST_TO:
            return None
        if any(x.size > _FOLDED_SIZE for x in plan.outputs):
            return None
        layouts = tuple([layout_of(a, x.layout.kind) for a, x in zip(arrays, inputs)])
        outputs = tuple([contiguous(x.shape, x.dtype) for x in plan.outputs])
        results = plan.op.with_numpy(layouts, outputs, plan.attrs)(*arrays)
        results = results if isinstance(results, tuple) else (results,)
        return [self.constant(result, x.kind) for result, x in zip(results, plan.outputs)]

    def _view(self, plan: Plan, x: Value) -> Value | None:
        op, out = plan.op, plan.output
        if op is WEAKEN:
            return None
        if op in (IDENTITY, STOP_GRADIENT) or (op is RESHAPE and out.shape == x.layout.shape):
            return self._as(x, out.dtype, out.shape)
        if op is RESHAPE:
            inner = _made_by(x, RESHAPE)
            is_plain = not inner and plan.attrs["shape"] == out.shape
            return None if is_plain else self._reshaped(inner.inputs[0] if inner else x, out.shape)
        if op is TRANSPOSE:
            axes = normalize_axes(op.name, plan.attrs["axes"], out.ndim)
            if inner := _made_by(x, TRANSPOSE):
                first = inner.attrs["axes"]
                return self._one(op, inner.inputs[0], axes=tuple([first[axis] for axis in axes]))
            moved = [axis for axis in axes if x.layout.shape[axis] > 1]
            keeps_order = moved == sorted(moved)
        else:
            reverses = op is SLICE and any(type(k) is tuple and k[2] for k in plan.attrs["key"])
            keeps_order = op in (SLICE, BROADCAST_TO) and not reverses
        return self._reshaped(x, out.shape) if keeps_order and out.size == x.layout.size else None

    def _elementwise(self, op: Elementwise, plan: Plan, inputs: Sequence[Value]) -> Value | None:
        out = plan.output
        if op is ASTYPE and inputs[0].layout is out:
            return inputs[0]
        if all(x.node and x.node.op not in (BROADCAST_TO, RESHAPE) for x in inputs):
            return None
        dtypes = op.typing(*plan.inputs, **plan.attrs)

        # An op broadcasts by itself, and may then have less to compute.
        bare = [self._typed(self._unbroadcast(x), dtype) for x, dtype in zip(inputs, dtypes)]
        if any(new is not old for new, old in zip(bare, inputs)):
            return self._as(self._one(op, *bare, **plan.attrs), out.dtype, out.shape)
        if op.body in ("chain", "multiply"):
            for factor, other in inputs, inputs[::-1]:
                if factor.constant is not None and factor.layout.size == 1 and factor.constant == 1:
                    return self._as(other, out.dtype, out.shape)

        # Computing before a reshape, and not after it, lets the op fuse with what made its input.
        sources = [self._unreshaped(x) for x in inputs]
        shapes = {new.layout.shape for new in sources if new.layout.shape}
        is_whole = [
            new is not old and old.layout.shape == out.shape for new, old in zip(sources, inputs)
        ]
        rest_are_scalars = all(whole or not x.layout.shape for whole, x in zip(is_whole, inputs))
        if any(is_whole) and len(shapes) == 1 and rest_are_scalars:
            return self._reshaped(self._one(op, *sources, **plan.attrs), out.shape)
        return None

    def _reduction(self, plan: Plan, x: Value) -> Value | None:
        """In the end every reduction keeps its axes, and names only those that hold something."""
        axes = normalize_axes(plan.op.name, plan.attrs["axis"], x.layout.ndim)
        axes = tuple(sorted(axis for axis in axes if x.layout.shape[axis] != 1))
        if not axes:
            x = self._as(x, dtype := plan.output.dtype, x.layout.shape)
            if plan.op is SUM and dtype.kind in "fc":  # a sum starts from 0, and so is never -0.0
                x = self._one(OPS["Add"], x, self.constant(np.zeros((), dtype)))
        elif plan.attrs != {"axis": axes, "keepdims": True}:
            x = self._one(plan.op, x, axis=axes, keepdims=True)
        else:
            return None
        return self._reshaped(x, plan.output.shape)

    def _product(self, plan: Plan, a: Value, b: Value) -> Value | None:
        if 1 in (a.layout.ndim, b.layout.ndim):
            a = self._reshaped(a, with_row(a.layout.shape)) if a.layout.ndim == 1 else a
            b = self._reshaped(b, with_column(b.layout.shape)) if b.layout.ndim == 1 else b
            return self._reshaped(self._one(MATMUL, a, b, **plan.attrs), plan.output.shape)
        factors, attrs = [a, b], dict(plan.attrs)
        for place, name in enumerate(("transpose_a", "transpose_b")):
            if inner := _made_by(factors[place], TRANSPOSE):
                rank = len(axes := inner.attrs["axes"])
                if [axis % rank for axis in axes] == [*range(rank - 2), rank - 1, rank - 2]:
                    factors[place], attrs[name] = inner.inputs[0], not attrs[name]
        return self._one(MATMUL, *factors, **attrs) if attrs != plan.attrs else None

    def _reshaped(self, x: Value, shape: Shape) -> Value:
        return self._one(RESHAPE, x, shape=shape)

    def _as(self, x: Value, dtype: DType, shape: Shape) -> Value:
        if x.layout.dtype != dtype or x.layout.kind is Kind.WEAK:
            x = self._one(ASTYPE, x, dtype=dtype)
        return x if x.layout.shape == shape else self._one(BROADCAST_TO, x, shape=shape)

    def _typed(self, x: Value, dtype: DType) -> Value:
        """A Python number as a constant of the dtype in which it is used."""
        if x.constant is not None and x.layout.kind is Kind.WEAK and (x, dtype) not in self._casts:
            with contextlib.suppress(OverflowError), np.errstate(over="ignore"):
                self._casts[x, dtype] = self.constant(np.array(x.constant.item(), dtype))
        return self._casts.get((x, dtype), x)

    @staticmethod
    def _unbroadcast(x: Value) -> Value:
        node = _made_by(x, BROADCAST_TO)
        return node.inputs[0] if node and node.inputs[0].layout.kind is not Kind.WEAK else x

    @staticmethod
    def _unreshaped(x: Value) -> Value:
        node = _made_by(x, RESHAPE)
        maker = node.inputs[0].node if node else None
        return maker.outputs[0] if maker and isinstance(maker.op, Elementwise | Reduction) else x
