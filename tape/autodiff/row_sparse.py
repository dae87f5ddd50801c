"""`RowSparse`: the gradient of a table of which few rows were looked up."""

import dataclasses
import operator
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import optree
from numpy.typing import DTypeLike

from tape.autodiff.arguments import announce
from tape.core.errors import ShapeError
from tape.core.execute import apply
from tape.core.recording import Record, RecordTemplate
from tape.core.spec import shapes_differ
from tape.core.tensor import Tensor, TensorLike, operand
from tape.gradients.registry import ForwardOp
from tape.kernels.runtime.layout import Array, DType, Shape
from tape.ops.basic.casts import widened
from tape.ops.basic.creation import zeros, zeros_like
from tape.ops.basic.shapes import RESHAPE, broadcast_to, concat
from tape.ops.indexing.gathering import SCATTER_ADD
from tape.ops.nn.lookups import FIRST_OCCURRENCE, LOOKUP, row_numbers


@dataclasses.dataclass(frozen=True, eq=False)
class RowSparse:
    """An array of `shape` that is zero, but that each `values[i]` is added to row `indices[i]`.

    It can be scaled, and added to another or to a tensor.
    """

    indices: Tensor
    values: Tensor
    shape: Shape

    __array_ufunc__ = None  # so that arrays and tensors leave their operators to this class

    @property
    def dtype(self) -> DType:
        return self.values.dtype

    def dense(self) -> Tensor:
        """The whole array."""
        return self + zeros(self.shape, self.dtype)  # type: ignore[no-any-return]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self.dense(), dtype)

    def __add__(self, other: "RowSparse | TensorLike") -> Any:
        if isinstance(other, int | float) and other == 0:  # from which `sum` starts
            return self
        other = other if isinstance(other, RowSparse) else operand(other)
        if shapes_differ(other.shape, self.shape):
            raise ShapeError(f"a RowSparse of {self.shape} cannot be added to {other.shape}")
        if isinstance(other, RowSparse):
            return _joined([self, other])
        dtype = np.result_type(self.dtype, other.dtype)
        rows = row_numbers(self.indices, self.shape[0])
        return apply(SCATTER_ADD, other.astype(dtype), self.values.astype(dtype), rows)

    def __sub__(self, other: "RowSparse | Tensor | Array") -> Any:
        return self + -other

    def __rsub__(self, other: TensorLike) -> Any:
        return -self + other

    def __neg__(self) -> "RowSparse":
        return self * -1

    def __mul__(self, factor: TensorLike) -> "RowSparse":
        return dataclasses.replace(self, values=operand(self.values) * _scalar(factor))

    def __truediv__(self, divisor: TensorLike) -> "RowSparse":
        return dataclasses.replace(self, values=operand(self.values) / _scalar(divisor))

    __radd__, __rmul__ = __add__, __mul__


optree.register_pytree_node(
    RowSparse,  # type: ignore[arg-type]
    lambda x: ((x.indices, x.values), x.shape, ("indices", "values")),  # type: ignore[attr-defined]
    lambda shape, parts: RowSparse(*parts, shape),  # type: ignore[arg-type, call-arg, return-value]
    namespace="tape",
)


def summed_repeats(x: RowSparse) -> tuple[Tensor, Tensor]:
    """The values with each row's total at its first place and zeros at its others, and that first
    place for each. No shape depends on how many rows are distinct."""
    first, values = apply(FIRST_OCCURRENCE, x.indices), widened(operand(x.values))
    if shapes_differ(values.shape, shape := (*first.shape, *x.shape[1:])):
        raise ShapeError(f"this RowSparse needs values of {shape}, not {values.shape}")
    return apply(SCATTER_ADD, zeros_like(values), values, first), first


def padded(x: RowSparse) -> RowSparse:
    """The same array with a power of two of entries, so that few traces serve every count."""
    indices, values = operand(x.indices), operand(x.values)
    if indices.ndim != 1 or not values.ndim or not indices.size & (indices.size - 1):
        return x
    more = (1 << indices.size.bit_length()) - indices.size
    blanks = broadcast_to(zeros((), values.dtype), (more, *values.shape[1:]))
    return _joined([x, RowSparse(broadcast_to(indices[0], (more,)), blanks, x.shape)])


def _scalar(x: TensorLike) -> Tensor:
    if (x := operand(x)).ndim:
        problem = f"a RowSparse is scaled by a scalar, not by an array of {x.shape}"
        raise ShapeError(problem, "Call .dense() first.")
    return x


def _joined(parts: Sequence[RowSparse]) -> RowSparse:
    if len(parts) == 1:
        return parts[0]
    indices, values = concat([x.indices for x in parts]), concat([x.values for x in parts])
    return RowSparse(indices, values, parts[0].shape)


class Lookup(NamedTuple):
    indices: Tensor
    result: int  # the id of the rows that it gave


def without_lookups(
    records: list[Record], targets: Collection[int]
) -> tuple[list[Record], dict[int, list[Lookup]]]:
    """The records less those of variables that are only looked up, and each one's look-ups.

    A walk that stops at the results of the look-ups never makes their table's gradient.
    """
    kinds = {*filter(_is_lookup, {*map(operator.itemgetter(0), records)})}
    if not kinds:
        return records, {}
    lookups = [record for record in records if record[0] in kinds]
    others = {id for template, ids, _, _ in records if template not in kinds for id in ids}
    tables = {ids[0] for _, ids, _, _ in lookups if ids[0] < 0}.difference(others, targets)
    found: dict[int, list[Lookup]] = {}
    for record in lookups:
        if (ids := record[1])[0] in tables:
            found.setdefault(ids[0], []).append(Lookup(ForwardOp(record).inputs[1], ids[-1]))
    return [record for record in records if record[1][0] not in tables], found


def _is_lookup(template: RecordTemplate) -> bool:
    """Under `vmap`, one may have become a gather from a batch of tables."""
    plan = template.plan
    is_plain = plan.op is LOOKUP and len(plan.inputs) == 2 and not plan.attrs["axis"]
    return is_plain and not template.rule


def table_gradient(
    table: Tensor, lookups: Iterable[Lookup], grads: Mapping[int, Tensor]
) -> RowSparse | None:
    """From the gradients of the look-ups' results, or None if none has one."""
    parts = []
    for rows, id in lookups:
        if id in grads:
            grad, shape = announce(grads[id], "a gradient"), (rows.size, *table.shape[1:])
            indices = apply(RESHAPE, rows, shape=shape[:1])
            parts.append(RowSparse(indices, apply(RESHAPE, grad, shape=shape), table.shape))
    return _joined(parts) if parts else None
