"""bfloat16 is for storage: an op that computes is given such inputs as float32."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape.core.errors import MissingExtraError
from tape.kernels.plan.bfloat16 import is_bfloat16
from tape.kernels.runtime.layout import Array, DType, Layout, contiguous, layout

NAME = "bfloat16"
FLOAT32 = np.dtype(np.float32)


def bfloat16() -> DType:
    try:
        kind: type[np.generic] = importlib.import_module("ml_dtypes").bfloat16
    except ImportError as error:
        advice = 'Install the extra: pip install "numba-tape[bfloat16]".'
        raise MissingExtraError("bfloat16 needs ml_dtypes", advice) from error
    return np.dtype(kind)


def computed_as(dtype: DType) -> DType:
    return FLOAT32 if is_bfloat16(dtype) else dtype


def widened_layout(x: Layout) -> Layout:
    if not is_bfloat16(x.dtype):
        return x
    if x.strides is None:
        return layout(x.shape, FLOAT32, None, device=x.device)
    return contiguous(x.shape, FLOAT32)


def widening(run: Callable[..., Any], inputs: Sequence[Layout]) -> Callable[..., Any]:
    """A function of arrays of these layouts, from one that takes their `widened_layout`s."""
    flags = [is_bfloat16(x.dtype) for x in inputs]

    def run_widened(*arrays: Array) -> Any:
        return run(*[x.astype(FLOAT32, "C") if flag else x for x, flag in zip(arrays, flags)])

    return run_widened
