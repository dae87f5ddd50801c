"""Short ways through basic indexing, whose keys may be too many for each to have a program.

Where nothing is following the backward pass, the gradient of the whole array is changed in place,
so that reading or writing k elements costs O(k).
"""

import sys
from collections.abc import Sequence

import numpy as np

from tape.core.definition import replacements
from tape.core.execute import apply
from tape.core.recording import Keyed, Record
from tape.core.scope import local
from tape.core.tensor import Tensor, from_array, is_unshared
from tape.gradients.sums import Pending, SparseSum, accumulate, densify
from tape.kernels.runtime import buffers
from tape.kernels.runtime.layout import Array, Layout, contiguous
from tape.ops.basic.creation import zeros
from tape.ops.basic.slicing import SET_SLICE, SLICE, index_of

OPS = SLICE, SET_SLICE

_OURS = 3  # references to a handle: from `pending`, a local variable and `getrefcount`
_FLOAT64 = np.dtype(float)
_add = np.errstate(all="ignore")(np.add)  # as quiet as the native kernels


def is_built_in(record: Record) -> bool:
    """Whether it is of one of the `OPS`, whose rule nothing has replaced."""
    template = record[0]
    op = template.plan.op
    return op in OPS and not (template.rule or local.scope.rules or op.name in replacements)


def push_forward(record: Record, tangents: Sequence[Tensor | None]) -> Tensor:
    plan = record[0].plan
    given = [zeros(x.shape, x.dtype) if t is None else t for x, t in zip(plan.inputs, tangents)]
    return apply(plan.op, *given, key=plan.attrs["key"])


def can_pull_back(record: Record) -> bool:
    plan = record[0].plan
    if not is_built_in(record) or plan.output.dtype.kind not in "fc":
        return False
    return not (plan.output.device or plan.inputs[0].device or plan.inputs[-1].device)


def pull_back(record: Record, pending: Pending) -> None:
    template, ids, values, _ = record
    if ids[-1] not in pending:
        return
    plan = template.plan
    whole, key = plan.inputs[0], values.key if type(values) is Keyed else plan.attrs["key"]
    if plan.op is SLICE:
        grad, total = densify(pending.pop(ids[-1]))._data, _writable(pending, ids[0], whole)
        if whole.dtype is _FLOAT64 and not grad.ndim and ... not in key:  # a third of the time
            total[key] = total.item(key) + grad.item()
        else:
            _add(part := total[index_of(key)], grad, part)
        return
    for_whole, for_piece = template.tracked
    total = _writable(pending, ids[-1], whole) if for_whole else densify(pending[ids[-1]])._data
    part, rest = total[index_of(key)], pending.pop(ids[-1])
    if for_piece:
        like = plan.inputs[1]
        grad = buffers.copy_of(part).astype(like.dtype, copy=False)
        accumulate(pending, ids[1], like, from_array(grad))
    if for_whole:
        part[...] = 0
        accumulate(pending, ids[0], whole, rest)


def _writable(pending: Pending, id: int, like: Layout) -> Array:
    """A value's gradient so far, in memory that nothing else sees."""
    if (total := pending.get(id)) is None:
        array = buffers.allocator(contiguous(like.shape, like.dtype))()
        array.fill(0)
    else:
        if type(total) is SparseSum:
            total = pending[id] = total.dense()
        if sys.getrefcount(total) == _OURS and is_unshared(total):
            return total._data  # type: ignore[no-any-return]
        array = buffers.copy_of(total._data)
    pending[id] = from_array(array)
    return array
