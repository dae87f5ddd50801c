"""`require`: a check of a value that works where Python cannot see it, in a trace or a batch."""

import numpy as np

from tape.core.definition import Attrs, OpDef
from tape.core.errors import GradientError, TapeError
from tape.core.execute import apply
from tape.core.recording import GRADIENTS, NOT_DIFFERENTIABLE, Flags
from tape.core.spec import TensorSpec
from tape.core.tensor import Tensor
from tape.kernels.runtime import cache
from tape.kernels.runtime.layout import Array, Layout
from tape.kernels.runtime.program import Program, Ref
from tape.ops.basic.batching import BATCHING, Tensors
from tape.ops.basic.creation import zeros


def _nothing(holds: Layout, *, error: type[TapeError], problem: str, advice: str) -> TensorSpec:
    return TensorSpec((0,), bool)


def _check(holds: Array, *, error: type[TapeError], problem: str, advice: str) -> Array:
    if not holds:
        raise error(problem, advice)
    return np.empty(0, bool)


def _lower(program: Program, holds: Ref, out: Ref, **attrs: object) -> None:
    operands = [holds, program.constant(np.array(True))]
    program.launch(cache.load("guard.same_bytes"), operands, [1], can_fail=True)


def _for_all(op: OpDef, inputs: Tensors, mapped: Flags, attrs: Attrs) -> Tensors:
    apply(op, inputs[0].all(), **attrs)
    return [zeros((len(inputs[0]), 0), bool)]


REQUIRE = OpDef("Require", _nothing, _check, _lower, can_fail=True, register=False)
GRADIENTS[REQUIRE], BATCHING[REQUIRE] = NOT_DIFFERENTIABLE, _for_all


def require(
    holds: Tensor, problem: str, advice: str = "", error: type[TapeError] = GradientError
) -> None:
    """Raises the error unless all of a mask holds."""
    holds = holds.all() if holds.ndim else holds
    apply(REQUIRE, holds, error=error, problem=problem, advice=advice)
