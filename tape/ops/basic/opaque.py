"""Runs a NumPy function that has no gradient as an op, so that it can be traced and batched."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tape.core import trees
from tape.core.definition import Kernel, OpDef
from tape.core.errors import ArgumentError
from tape.core.execute import apply_all
from tape.core.recording import GRADIENTS, NOT_DIFFERENTIABLE
from tape.core.tensor import Tensor
from tape.kernels.runtime.layout import Array
from tape.ops.basic.batching import BATCHING, looping

_SHAPED_BY_VALUES = (np.argwhere, np.bincount, np.delete, np.repeat, np.unique, np.unique_all)


class _Opaque(OpDef):
    cacheable = False

    def __init__(self, function: Kernel) -> None:
        name = f"np.{function.__name__}"

        def kernel(*arrays: Array, arrange: Kernel) -> Any:
            args, kwargs = arrange(arrays)
            try:
                return function(*args, **kwargs)
            except (ValueError, TypeError, IndexError) as error:
                raise ArgumentError(f"{name} refused its arguments: {error}") from None

        super().__init__(name, lambda *_, arrange: None, kernel, can_fail=True, register=False)
        GRADIENTS[self] = NOT_DIFFERENTIABLE
        if function not in _SHAPED_BY_VALUES:
            BATCHING[self] = looping


_op = functools.cache(_Opaque)


def run_numpy(
    function: Callable[..., object], /, *args: object, **kwargs: object
) -> tuple[Tensor, ...]:
    """The arrays that `function` returns, as tensors at which gradients stop."""
    leaves, structure = trees.flatten((args, kwargs))
    places = [place for place, x in enumerate(leaves) if isinstance(x, Tensor | np.ndarray)]
    settings = [None if isinstance(x, Tensor | np.ndarray) else x for x in leaves]

    def arrange(arrays: tuple[Array, ...]) -> Any:
        given = dict(zip(places, arrays))
        return structure.unflatten([given.get(place, x) for place, x in enumerate(settings)])

    return tuple(apply_all(_op(function), [leaves[p] for p in places], {"arrange": arrange}))
