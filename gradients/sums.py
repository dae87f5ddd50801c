"""Adds up the gradients that reach one value.

Indexing sends back gradients that are zero almost everywhere. They wait here as they are, and
are made dense together, so that reading each element of a long array costs linear time.
"""

from collections import defaultdict
from typing import Any, NamedTuple, TypeAlias

from tape.core.execute import apply
from tape.core.sizes import estimate
from tape.core.tensor import Tensor, wrap
from tape.kernels.runtime.layout import Layout, Shape
from tape.ops.basic.creation import zeros
from tape.ops.basic.elementwise import add
from tape.ops.basic.shapes import broadcast_to, concat, reshape
from tape.ops.basic.slicing import ASSEMBLE, Key, is_reusable
from tape.ops.indexing.gathering import SCATTER_ADD

_BACKLOG = 4  # how many times its own size a gradient may hold in waiting parts
_FEW = 64  # how many times smaller than a gradient an addition is, for NumPy to make it in place


class Piece(NamedTuple):
    """A gradient that is zero outside `x[key]`."""

    grad: Tensor
    key: Key


class Rows(NamedTuple):
    """A gradient that is zero outside what some index arrays select."""

    grad: Tensor
    indices: tuple[Tensor, ...]
    axis: int


class SparseSum:
    """A gradient that has not been made dense yet."""

    _layout = None  # so that no compiled rule matches it

    def __init__(self, source: Layout, dense: Tensor | None) -> None:
        self.shape, self.dtype, self.size = source.shape, source.dtype, estimate(source.size)
        self.base = dense
        self.pieces: list[Piece] = []
        self.rows: defaultdict[tuple[int, int], list[Rows]] = defaultdict(list)
        self.waiting = 0

    def add(self, part: Tensor | Piece | Rows) -> None:
        if isinstance(part, Tensor):
            self.base = part if self.base is None else add(self.base, part)
            return
        if isinstance(part, Piece):
            self.pieces.append(part)
        else:
            self.rows[part.axis, len(part.indices)].append(part)
        self.waiting += estimate(part.grad.size)
        if self.waiting > _BACKLOG * self.size:
            self.dense()

    def dense(self) -> Tensor:
        total, self.base = self.base, None
        if self.pieces:
            pieces = self.pieces if total is None else [Piece(total, ()), *self.pieces]
            grads, keys = zip(*pieces)
            total = apply(ASSEMBLE, *grads, shape=self.shape, keys=keys)
        if total is None:
            total = zeros(self.shape, self.dtype)
        for parts in self.rows.values():
            grad, indices, axis = parts[0] if len(parts) == 1 else _joined(parts, self.shape)
            total = wrap(total._data, total._layout, total._id)  # others may hold the old handle
            reuse = _FEW * estimate(grad.size) < self.size and is_reusable(total)
            total = apply(SCATTER_ADD, total, grad, *indices, axis=axis, reuse=reuse)
        self.base, self.pieces, self.waiting = total, [], 0
        self.rows.clear()
        return total


def _joined(parts: list[Rows], shape: Shape) -> Rows:
    """Gathers from the same axes, as one."""
    axis, count = parts[0].axis, len(parts[0].indices)
    before, after = shape[:axis], shape[axis + count :]
    grads, indices = [], []
    for part in parts:
        common = part.grad.shape[axis : part.grad.ndim - len(after)]
        flat = [reshape(broadcast_to(index.astype(int), common), -1) for index in part.indices]
        grads.append(reshape(part.grad, (*before, flat[0].size, *after)))
        indices.append(flat)
    return Rows(concat(grads, axis), tuple(map(concat, zip(*indices))), axis)


Pending: TypeAlias = dict[int, Any]  # a `Tensor` or a `SparseSum`, by the id of its value


def accumulate(pending: Pending, id: int, source: Layout, part: Tensor | Piece | Rows) -> None:
    total = pending.get(id)
    if type(total) is SparseSum:
        total.add(part)
    elif isinstance(part, Tensor):
        pending[id] = part if total is None else add(total, part)
    else:
        pending[id] = SparseSum(source, total)
        pending[id].add(part)


def densify(total: Tensor | SparseSum) -> Tensor:
    return total.dense() if isinstance(total, SparseSum) else total


def take(pending: Pending, id: int, source: Layout) -> Tensor:
    """Removes a value's gradient from those that are pending. It is zero if there is none."""
    if id not in pending:
        return zeros(source.shape, source.dtype)
    total = densify(pending.pop(id))
    return wrap(total._data, total._layout, total._id)  # so that a rule can tell if it is shared


def dense_part(part: Tensor | Piece | Rows | None, source: Layout) -> Tensor | None:
    """What a rule gave for one input, as a tensor if it is anything."""
    if not isinstance(part, Piece | Rows):
        return part
    total = SparseSum(source, None)
    total.add(part)
    return total.dense()
