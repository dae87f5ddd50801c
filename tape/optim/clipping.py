"""Limits the size of gradients."""

from typing import Any

from tape.autodiff.row_sparse import RowSparse, summed_repeats
from tape.core import trees
from tape.core.errors import ArgumentError
from tape.core.spec import inexact
from tape.core.tensor import Tensor, operand
from tape.ops.basic.casts import astype
from tape.ops.basic.elementwise import maximum, sqrt
from tape.ops.math.moments import sum_of_squares


def clip_by_global_norm(gradients: object, max_norm: float) -> tuple[Any, Tensor]:
    """Scales a tree of gradients down, if need be, so that their joint norm is at most `max_norm`.

    It returns them, and the norm that they had.
    """
    if not isinstance(max_norm, Tensor) and not max_norm > 0:
        raise ArgumentError(f"max_norm must be more than 0, not {max_norm}")
    leaves, structure = trees.flatten_down_to(RowSparse, gradients)
    grads = [x if isinstance(x, RowSparse) else operand(x) for x in leaves]
    elements = [summed_repeats(x)[0] if isinstance(x, RowSparse) else x for x in grads]
    norm = sqrt(sum(map(sum_of_squares, elements), 0.0))
    scale = 1.0 / maximum(norm / max_norm, 1.0)
    scaled = [grad * astype(scale, inexact(grad.dtype)) for grad in grads]
    return structure.unflatten(scaled), norm
