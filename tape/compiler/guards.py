"""Guards: where Python looked at a value, replay checks that it would see the same."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tape.core.definition import Attrs, Layouts, OpDef
from tape.core.recording import GRADIENTS, NOT_DIFFERENTIABLE, gradient_of
from tape.core.spec import TensorSpec
from tape.kernels.plan import loops
from tape.kernels.runtime import cache
from tape.kernels.runtime.layout import Array, Layout, contents
from tape.kernels.runtime.program import Program, Ref


class GuardFailure(Exception):
    """This call takes another path than the trace did, from its guard of this `number` on."""

    def __init__(self, number: int) -> None:
        self.number = number


def _nothing(x: Layout, expected: Layout, *, number: int) -> TensorSpec:
    return TensorSpec((0,), bool)


def _check(x: Array, expected: Array, *, number: int) -> Array:
    if contents(np.asarray(x, expected.dtype)) != contents(expected):
        raise GuardFailure(number)
    return np.empty(0, bool)


def _lower(program: Program, x: Ref, expected: Ref, out: Ref, *, number: int) -> None:
    x = loops.dense(program, x, x.layout.shape, x.layout.dtype)
    program.launch(cache.load("guard.same_bytes"), [x, expected], [x.layout.nbytes], can_fail=True)


GUARD = OpDef("Guard", _nothing, _check, _lower, can_fail=True, takes_strings=True, register=False)
GRADIENTS[GUARD] = NOT_DIFFERENTIABLE


class ShapeGuard(OpDef):
    """An op whose shapes depend on its data, held to those that it had in a trace."""

    cacheable, takes_strings = False, True

    def __init__(self, op: OpDef, specs: list[TensorSpec], number: int) -> None:
        super().__init__(op.name, lambda *_, **__: specs, op.kernel, can_fail=True, register=False)
        self.op, self.expected, self.number = op, specs, number
        GRADIENTS[self] = gradient_of(op)

    def with_numpy(self, inputs: Layouts, outputs: Layouts, attrs: Attrs) -> Callable[..., Any]:
        unchecked = self.op.plan(inputs, attrs).run

        def run(*arrays: Array) -> Array | tuple[Array, ...]:
            results: Array | tuple[Array, ...] = unchecked(*arrays)
            made = results if isinstance(results, tuple) else (results,)
            if [TensorSpec(x.shape, x.dtype) for x in made] != self.expected:
                raise GuardFailure(self.number)
            return results

        return run
