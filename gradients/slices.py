"""The rules of basic indexing again, in place, for a backward pass that nothing is following.

A loop may use each key only once, so no plan or program would repay its making. And the gradient of
the whole array is changed where it lies, so that reading or writing k elements costs O(k).
"""

import numpy as np

from tape.core.definition import replacements
from tape.core.recording import Record
from tape.core.tensor import from_array, is_unshared, wrap
from tape.gradients.sums import Pending, accumulate, densify
from tape.kernels.runtime import buffers
from tape.kernels.runtime.layout import Array, Layout, contiguous
from tape.ops.basic.slicing import SET_SLICE, SLICE, index_of

OPS = SLICE, SET_SLICE

_add = np.errstate(all="ignore")(np.add)  # as quiet as the native kernels


def can_pull_back(record: Record) -> bool:
    template = record[0]
    op, whole = template.plan.op, template.plan.inputs[0]
    is_ours = op in OPS and not template.rule and op.name not in replacements
    return is_ours and whole.strides is not None and whole.dtype.kind in "fc"


def pull_back(record: Record, pending: Pending) -> None:
    template, ids, _, _ = record
    if ids[-1] not in pending:
        return
    plan = template.plan
    whole, index = plan.inputs[0], index_of(plan.attrs["key"])
    if plan.op is SLICE:
        grad = densify(pending.pop(ids[-1]))._data
        part = _writable(pending, ids[0], whole)[index]
        _add(part, grad, part)
        return
    if template.tracked[0]:
        part = _writable(pending, ids[-1], whole)[index]
    else:
        part = densify(pending[ids[-1]])._data[index]
    rest = pending.pop(ids[-1])
    if template.tracked[1]:
        piece = from_array(buffers.copy_of(part).astype(plan.inputs[1].dtype, copy=False))
        accumulate(pending, ids[1], plan.inputs[1], piece)
    if template.tracked[0]:
        part[...] = 0
        accumulate(pending, ids[0], whole, rest)


def _writable(pending: Pending, id: int, like: Layout) -> Array:
    """A value's gradient so far, in memory that nothing else sees."""
    if id not in pending:
        array = buffers.allocator(contiguous(like.shape, like.dtype))()
        array.fill(0)
    else:
        total = densify(pending[id])
        total = pending[id] = wrap(total._data, total._layout)  # others may hold the old handle
        if is_unshared(total):
            return total._data  # type: ignore[no-any-return]
        array = buffers.copy_of(total._data)
    pending[id] = from_array(array)
    return array
