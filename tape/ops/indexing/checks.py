"""A check of values that is an op, and so also works where they are traced or batched."""

import numpy as np

from tape.core.definition import OpDef
from tape.core.errors import ArgumentError
from tape.core.execute import apply
from tape.core.spec import TensorSpec
from tape.core.tensor import TensorLike
from tape.kernels.plan import gather
from tape.kernels.runtime.layout import Array, Layout
from tape.kernels.runtime.program import Program, Ref
from tape.ops.basic.batching import BATCHING, broadcasting
from tape.ops.basic.casts import astype
from tape.ops.basic.reductions import sum


def _require(failures: Array, *, problem: str) -> Array:
    if np.any(failures):
        raise ArgumentError(problem)
    return np.zeros(np.shape(failures), np.int64)


def _zeros(failures: Layout, *, problem: str) -> TensorSpec:
    return TensorSpec(failures.shape, np.int64)


def _lower(program: Program, failures: Ref, out: Ref, *, problem: str) -> None:
    """A gather from one element fails unless its index is 0."""
    gather.gather(program, program.constant(np.zeros(1, np.int64)), [failures], 0, out)


REQUIRE = OpDef("Require", _zeros, _require, _lower, can_fail=True)
BATCHING[REQUIRE] = broadcasting


def require(holds: TensorLike, problem: str) -> None:
    """Raises an `ArgumentError` unless every element holds."""
    apply(REQUIRE, sum(~astype(holds, bool, copy=False)), problem=problem)
