"""The short way through a call that is like an earlier one.

`Function` can answer every call, and costs as much as a small training step does. Once it has
answered a plain one, with no branch, tape or repeated argument, the next of its kind comes here.
"""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tape.core.tensor import Tensor, Variable, wrap
from tape.jit.keys import FLOAT
from tape.jit.named import Names
from tape.jit.path import Path
from tape.kernels.runtime.layout import Kind, layout

_STATIC = frozenset((int, bool, str, type(None)))


def signature(items: Any, key: list[Any], tensors: list[Tensor], ids: list[int]) -> bool:
    """Adds some arguments' key, inputs and identities to the lists, if all are of common types."""
    for item in items:
        kind = type(item)
        if kind is Tensor or kind is Variable:
            key += kind, item._layout
            tensors.append(item)
            ids.append(id(item))
        elif (
            kind is np.ndarray
            and item.dtype.kind in "biufc"
            and item.dtype.isnative
            and item.flags.aligned
        ):
            key.append(like := layout(item.shape, item.dtype, item.strides, Kind.BORROWED))
            tensors.append(wrap(item, like))
            ids.append(id(item))
        elif kind is float:
            key.append(FLOAT)
            tensors.append(wrap(np.array(item), FLOAT))
        elif kind in _STATIC:
            key += kind, item
        elif kind is list or kind is tuple:
            key += kind, len(item)
            if not signature(item, key, tensors, ids):
                return False
        elif kind is dict:
            key += kind, tuple(item)
            if not signature(item.values(), key, tensors, ids):
                return False
        else:
            return False
    return True


class Repeat(NamedTuple):
    """The path that calls of one signature take, while nothing that it depends on changes."""

    path: Path
    names: Names
    state: Hashable
    revision: int
    as_numpy: bool


def can_repeat(path: Path, inputs: Sequence[Tensor]) -> bool:
    assigns_only_variables = all(type(inputs[source]) is Variable for source in path.assigned)
    return assigns_only_variables and not path.decisions and not path.is_on_device
