"""What the compiler needs of a machine, and the CPU as one such."""

from collections.abc import Sequence
from typing import Protocol

from tape.core.definition import Attrs, Layouts, OpDef, Run
from tape.core.families import View
from tape.kernels.plan import loops
from tape.kernels.plan.formula import Formula
from tape.kernels.runtime.layout import Array, Shape
from tape.kernels.runtime.program import Program, Ref


class Backend(Protocol):
    """Runs the units of a schedule. Consecutive units that it supports share one program."""

    fused_from: int  # elements; a smaller op is not worth compiling for, unless it is in a loop

    def supports(self, op: OpDef, inputs: Layouts, outputs: Layouts, attrs: Attrs) -> bool:
        """Whether an op can be part of a program."""

    def program(self) -> Program:
        """An empty program."""

    def lower_op(
        self, program: Program, op: OpDef, ins: Sequence[Ref], outs: Sequence[Ref], attrs: Attrs
    ) -> None:
        """Adds a supported op. The planners that it calls dispatch on the program's class."""
        op.add_to(program, ins, outs, attrs)

    def lower_loop(
        self, program: Program, formula: Formula, space: Shape, ins: list[Ref], outs: list[Ref]
    ) -> None:
        """Adds a fused group of elementwise ops and reductions."""
        loops.run_formula(program, formula, space, ins, outs)

    def fallback(self, op: OpDef, inputs: Layouts, outputs: Layouts, attrs: Attrs) -> Run:
        """A Python function for an op that is not supported, which is called between programs."""

    def constant(self, array: Array) -> object:
        """A constant of the graph, in the form that programs take."""

    def viewer(self, op: View, attrs: Attrs) -> Run:
        """The function that makes an op's view of a value in that form."""


class CpuBackend(Backend):
    """Programs are tables of Numba kernels, and NumPy computes the other ops."""

    fused_from = 256  # a smaller op replays in nanoseconds

    def supports(self, op: OpDef, inputs: Layouts, outputs: Layouts, attrs: Attrs) -> bool:
        return op.is_native(inputs, outputs, attrs)

    def program(self) -> Program:
        return Program()

    def fallback(self, op: OpDef, inputs: Layouts, outputs: Layouts, attrs: Attrs) -> Run:
        return op.with_numpy(inputs, outputs, attrs)

    def constant(self, array: Array) -> Array:
        return array

    def viewer(self, op: View, attrs: Attrs) -> Run:
        return op.viewer(**attrs)


CPU_BACKEND = CpuBackend()
