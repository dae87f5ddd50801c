"""A check of values that is an op, and so also works where they are traced or batched."""

import numpy as np

from tape.core.definition import OpDef
from tape.core.errors import ArgumentError, TapeError
from tape.core.execute import apply
from tape.core.spec import TensorSpec
from tape.core.tensor import TensorLike
from tape.kernels.plan import gather
from tape.kernels.runtime.layout import Array, Layout
from tape.kernels.runtime.program import Program, Ref
from tape.ops.basic.batching import BATCHING, broadcasting
from tape.ops.basic.casts import astype
from tape.ops.basic.reductions import sum


def _require(failures: Array, *, error: type[TapeError], problem: str, advice: str) -> Array:
    if np.any(failures):
        raise error(problem, advice)
    return np.zeros(np.shape(failures), np.int64)


def _zeros(failures: Layout, *, error: type[TapeError], problem: str, advice: str) -> TensorSpec:
    return TensorSpec(failures.shape, np.int64)


def _lower(program: Program, failures: Ref, out: Ref, **attrs: object) -> None:
    """A gather from one element fails unless its index is 0."""
    gather.gather(program, program.constant(np.zeros(1, np.int64)), [failures], 0, out)


REQUIRE = OpDef("Require", _zeros, _require, _lower, can_fail=True)
BATCHING[REQUIRE] = broadcasting


def require(
    holds: TensorLike, problem: str, advice: str = "", error: type[TapeError] = ArgumentError
) -> None:
    """Raises the error unless every element holds."""
    failures = sum(~astype(holds, bool, copy=False))
    apply(REQUIRE, failures, error=error, problem=problem, advice=advice)
