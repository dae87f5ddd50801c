"""The ops behind embeddings and their row-sparse gradients."""

import numpy as np

from tape.core.definition import OpDef
from tape.core.errors import DTypeError, ShapeError
from tape.core.execute import apply
from tape.core.recording import GRADIENTS, NOT_DIFFERENTIABLE
from tape.core.scope import local
from tape.core.spec import TensorSpec
from tape.core.tensor import Tensor, TensorLike, operand
from tape.kernels.plan import repeats
from tape.kernels.runtime.layout import Array, Layout
from tape.ops.indexing.gathering import GATHER, Gather
from tape.ops.math.softmax import CHECK_LABELS


def _positions(keys: Layout) -> TensorSpec:
    if keys.dtype.kind not in "iu":
        raise DTypeError(f"FirstOccurrence needs integers, not {keys.dtype}")
    if keys.ndim != 1:
        raise ShapeError(f"FirstOccurrence needs a vector, not an array of {keys.shape}")
    return TensorSpec(keys.shape, np.int64)


def _first_occurrences(keys: Array) -> Array:
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first[inverse]


LOOKUP = Gather("Lookup")  # a gather whose table's gradient is to stay sparse
FIRST_OCCURRENCE = OpDef(
    "FirstOccurrence", _positions, _first_occurrences, repeats.first_occurrences
)
GRADIENTS[FIRST_OCCURRENCE] = NOT_DIFFERENTIABLE


def row_numbers(indices: TensorLike, count: int) -> Tensor:
    """The indices as int64. A negative one is an error, as is one past the end."""
    return apply(CHECK_LABELS, indices, classes=count, of_table=True)


def embedding(indices: TensorLike, table: TensorLike, *, sparse: bool = False) -> Tensor:
    """The rows of a table. A negative index is an error, as is one past the end.

    With `sparse`, a tape gives a variable that is used in no other way a `RowSparse` gradient.
    """
    table = operand(table)
    if not table.ndim:
        raise ShapeError("embedding needs a table of rows, not a scalar")
    if sparse and (tracer := local.scope.tracer):
        tracer.self_contained = False  # a tape around the compiled call must see the look-up
    return apply(LOOKUP if sparse else GATHER, table, row_numbers(indices, table.shape[0]))
