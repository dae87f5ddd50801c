"""Finds which elements of a result can depend on which of an argument, from the records.

Each value gets a sparse array of bools, with a row for each of its elements and a column for each
of the argument's. An op's `LINKS` say which rows of its inputs make up each row of its outputs.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np

from tape.autodiff.sparse.probing import probed_links
from tape.compiler.composite import Composite
from tape.core.arrays import Placeholder
from tape.core.definition import Table
from tape.core.errors import SizeError
from tape.core.families import Elementwise, Reduction, View
from tape.core.recording import DROPPED, Record, Recorder, label, with_own_plan
from tape.core.scope import entered, local
from tape.core.spec import normalize_axes, reduced_shape
from tape.core.tensor import Tensor
from tape.gradients.registry import ForwardOp
from tape.gradients.walk import upstream
from tape.kernels.runtime import buffers
from tape.kernels.runtime.layout import Array, Layout
from tape.ops.basic.casts import identity
from tape.ops.basic.creation import ones
from tape.ops.basic.shapes import CONCAT
from tape.ops.basic.slicing import ASSEMBLE, SET_SLICE, SLICE
from tape.ops.indexing.gathering import GATHER, SCATTER, SCATTER_ADD
from tape.ops.linalg.matrices import MatrixOp
from tape.ops.linalg.products import MATMUL
from tape.ops.math.convolving import CONVOLVE
from tape.ops.sparse.arrays import is_constant
from tape.ops.sparse.patterns import SciPyArray, scipy_sparse
from tape.ops.sparse.products import SAMPLED_MATMUL, SPARSE_MATMUL

# Pairs that broadcast together: the numbers of output elements, and of the input elements on
# which they depend. An input that depends on nothing has the number -1 throughout.
Links: TypeAlias = Iterable[tuple[Array, Array]]

# `links(op, out, *inputs)` is given those numbers, in the shapes of the output and the inputs.
LINKS: Table[Callable[..., Links]] = Table()

_PROBED_FROM = 256  # pairs of elements; with fewer, an unknown op is taken to link them all
_BYTES_PER_LINK = 32


def pattern_of(records: Sequence[Record], target: Tensor, source: Tensor) -> SciPyArray:
    """A CSR array of bools, which holds each derivative that may be other than zero."""
    known = {source._id: scipy_sparse().eye_array(source.size, dtype=bool, format="csr")}
    _propagate(records, known, {target._id})
    nothing = scipy_sparse().csr_array((target.size, source.size), dtype=bool)
    return known.get(target._id, nothing)


def _propagate(records: Sequence[Record], known: dict[int, SciPyArray], kept: set[int]) -> None:
    last_use = {id: record for record in records for id in record[1]}
    for record in records:
        template, ids, _, _ = record
        given = [known.get(id) if tracked else None for id, tracked in zip(ids, template.tracked)]
        if any(rows is not None for rows in given):
            results = zip(
                ids[len(given) :], _through(with_own_plan(record), given), template.continues
            )
            known |= {id: rows for id, rows, flows in results if flows and rows is not None}
        for id in ids:
            if last_use[id] is record and id not in kept:
                known.pop(id, None)


def _through(record: Record, given: list[SciPyArray]) -> list[SciPyArray]:
    """The rows of an op's outputs, from those of its inputs."""
    plan, present = record[0].plan, [rows for rows in given if rows is not None]
    if isinstance(plan.op, Elementwise) and all(x.shape[0] == plan.output.size for x in present):
        return [sum(present[1:], present[0])]
    if isinstance(plan.op, Composite) and (results := _through_expansion(record, given)):
        return results
    inputs = _numbered(plan.inputs, [rows is not None for rows in given])
    outputs = _numbered(plan.outputs, record[0].continues)
    count = sum(x.size for x in itertools.compress(plan.outputs, record[0].continues))
    shape = count, sum(rows.shape[0] for rows in present)
    rule = LINKS.find(plan.op) if len(outputs) == 1 else None
    links = rule(ForwardOp(record), *outputs, *inputs) if rule else _unknown(record, given, shape)
    stacked = present[0] if len(present) == 1 else scipy_sparse().vstack(present, "csr")
    step = _as_matrix(record, links, shape)
    most = np.diff(stacked.indptr)[step.indices].sum(dtype=int)
    _require_room(record, min(most, shape[0] * stacked.shape[1]))
    rows = step @ stacked
    if len(outputs) == 1:
        return [rows]
    return [rows[x.ravel()] if flows else None for x, flows in zip(outputs, record[0].continues)]


def _through_expansion(record: Record, given: list[SciPyArray]) -> list[SciPyArray] | None:
    """None if an input matters only to the composite's own rule."""
    op, recorder = ForwardOp(record), Recorder(watch_variables=False)
    pairs = zip(op.inputs, record[2])
    inputs = [ones(x.shape, x.dtype) if kept is DROPPED else x for x, kept in pairs]
    inputs = [x if rows is None else identity(x) for x, rows in zip(inputs, given)]
    known = {x._id: rows for x, rows in zip(inputs, given) if rows is not None}
    recorder.tracked.update(known)
    assert op._plan.op.expand
    with entered(local.scope.with_tapes((*local.scope.tapes, recorder))):
        results = op._plan.op.expand(*inputs, **op.attrs)
    ids = [x._id for x in ([results] if isinstance(results, Tensor) else results)]
    records, reached = upstream(recorder.records, ids)
    if not reached.issuperset(known):
        return None
    _propagate(records, known, {*ids})
    return [*map(known.get, ids)]


def _numbered(layouts: Sequence[Layout], counts: Sequence[bool]) -> list[Array]:
    firsts = itertools.accumulate([x.size * c for x, c in zip(layouts, counts)], initial=0)
    return [
        np.arange(first, first + x.size).reshape(x.shape) if count else np.broadcast_to(-1, x.shape)
        for x, count, first in zip(layouts, counts, firsts)
    ]


def _as_matrix(record: Record, links: Links, shape: tuple[int, int]) -> SciPyArray:
    pairs = [np.broadcast_arrays(*pair) for pair in links if pair[1].max(initial=-1) >= 0]
    _require_room(record, sum(outs.size for outs, _ in pairs))
    if not pairs:
        return scipy_sparse().csr_array(shape, dtype=bool)
    outs, ins = (np.concatenate(side, axis=None) for side in zip(*pairs))
    outs, ins = outs[ins >= 0], ins[ins >= 0]
    return scipy_sparse().csr_array((np.ones(len(ins), bool), (outs, ins)), shape)


def _require_room(record: Record, links: int) -> None:
    if links * _BYTES_PER_LINK > buffers.physical_memory():
        problem = f"the Jacobian is not sparse at {label(record)}, which may link {links:,} pairs"
        raise SizeError(f"{problem} of elements", "Use tape.jvp or tape.vjp.", record[3])


def _unknown(record: Record, given: list[SciPyArray], shape: tuple[int, int]) -> Links:
    """Probing finds the derivatives that are not zero here and now. If they will be differentiated
    or computed again, it may miss some that matter, and so all elements are linked."""
    scope = local.scope
    is_final = not scope.tracer and not any(scope.all_tapes())
    is_known = not any(isinstance(x, Placeholder) for x in record[2])
    if math.prod(shape) >= _PROBED_FROM and is_final and is_known:
        return [probed_links(record, [rows is not None for rows in given])]
    return [(np.arange(shape[0])[:, None], np.arange(shape[1]))]


def _indices(op: ForwardOp, first: int) -> list[Array]:
    return [x._read() for x in op.inputs[first:]]


@LINKS.register(Elementwise)
def _elementwise(op: ForwardOp, out: Array, *inputs: Array) -> Links:
    return [(out, x) for x in inputs]


@LINKS.register(View, CONCAT, SET_SLICE, GATHER, SCATTER)
def _moved(op: ForwardOp, out: Array, *inputs: Array) -> Links:
    """An op that only moves elements moves their numbers likewise."""
    kind = op._plan.op
    moved = {GATHER: 1, SCATTER: 2}.get(kind, len(inputs))
    attrs = {**op.attrs, "reuse": False} if "reuse" in op.attrs else op.attrs
    return [(out, np.asarray(kind.kernel(*inputs[:moved], *_indices(op, moved), **attrs)))]


@LINKS.register(Reduction)
def _reduction(op: ForwardOp, out: Array, x: Array) -> Links:
    axes = normalize_axes(op.name, op.attrs["axis"], x.ndim)
    return [(out.reshape(reduced_shape(x.shape, axes, keepdims=True)), x)]


@LINKS.register(ASSEMBLE)
def _assemble(op: ForwardOp, out: Array, *pieces: Array) -> Links:
    return [(SLICE.viewer(key=key)(out), x) for key, x in zip(op.attrs["keys"], pieces)]


@LINKS.register(SCATTER_ADD)
def _scatter_add(op: ForwardOp, out: Array, base: Array, updates: Array, *_: Array) -> Links:
    return [(out, base), (GATHER.kernel(out, *_indices(op, 2), axis=op.attrs["axis"]), updates)]


@LINKS.register(MatrixOp)
def _each_matrix(op: ForwardOp, out: Array, *inputs: Array) -> Links:
    stack = np.broadcast_shapes(*[x.shape[:-2] for x in inputs])
    return [(out.reshape(*stack, -1, 1), x.reshape(*x.shape[:-2], 1, -1)) for x in inputs]


@LINKS.register(CONVOLVE)
def _convolve(op: ForwardOp, out: Array, a: Array, b: Array) -> Links:
    short, long = sorted([a, b], key=len)
    padded = np.pad(long, (len(short) - 1) * (op.attrs["mode"] == "full"), constant_values=-1)
    windows = np.lib.stride_tricks.sliding_window_view(padded, len(short))
    return [(out[:, None], windows), (out[:, None], short)]


@LINKS.register(MATMUL)
def _matmul(op: ForwardOp, out: Array, a: Array, b: Array) -> Links:
    """The zeros of a constant factor link nothing."""

    def as_matrix(x: Array, side: int) -> Array:
        """With the axis that is summed last."""
        is_flipped = op.attrs["transpose_b" if side else "transpose_a"] != side
        return x[None] if x.ndim == 1 else x.mT if is_flipped else x

    factors = [as_matrix(x, side) for side, x in enumerate([a, b])]
    stack = np.broadcast_shapes(*[x.shape[:-2] for x in factors])
    out = out.reshape(*stack, factors[0].shape[-2], factors[1].shape[-2])
    for side in filter(op.needs_gradient, range(2)):
        other, is_used = op.inputs[1 - side], np.array(True)
        if not op.needs_gradient(1 - side) and is_constant(other):
            is_used = as_matrix(other._read() != 0, 1 - side)
        own, theirs = (np.broadcast_to(x, stack + x.shape[-2:]) for x in factors[:: 1 - 2 * side])
        *batch, j, k = np.broadcast_to(is_used, theirs.shape).nonzero()
        yield (out if side else out.mT)[(*batch, j)], own.mT[(*batch, k)]


def _coordinates(op: ForwardOp) -> tuple[Array, Array]:
    columns, indptr = _indices(op, 2)
    return np.arange(len(indptr) - 1).repeat(np.diff(indptr)), columns


@LINKS.register(SPARSE_MATMUL)
def _sparse_matmul(op: ForwardOp, out: Array, values: Array, x: Array, *_: Array) -> Links:
    rows, columns = _coordinates(op)[:: -1 if op.attrs["transpose"] else 1]
    return [(out[rows], values[:, None]), (out[rows], x[columns])]


@LINKS.register(SAMPLED_MATMUL)
def _sampled_matmul(op: ForwardOp, out: Array, a: Array, b: Array, *_: Array) -> Links:
    rows, columns = _coordinates(op)
    return [(out[:, None], a[rows]), (out[:, None], b[columns])]
