"""Forward mode: each active scalar has its tangent computed beside it."""

import functools
from collections.abc import Sequence

from tape.adjoint import build, rules
from tape.adjoint.analysis import Activity, prune
from tape.adjoint.ir import IMPURE_OPS, Buffer, Function, Node
from tape.adjoint.transform import Copier, new_input


def tangent(function: Function, inputs: Sequence[int], results: Sequence[int]) -> Function:
    """A function of the inputs and then the chosen ones' tangents, which gives the results'."""
    with build.new_function(function.line) as body:
        copier = _Tangents(function, Activity(function, inputs, results))
        given = {i: new_input(function.inputs[i].pointer.dtype) for i in inputs}
        for index, (old, new) in enumerate(zip(function.inputs, copier.inputs)):
            if old.pointer in copier.twinned:
                copier.twins[old.pointer] = (given.get(index) or _zeros(new)).pointer
        copier.copy_block(function.body)
        tangents = []
        for index in results:
            old, new = function.results[index], copier.results()[index]
            twin = copier.twins.get(old.pointer)
            tangents.append(Buffer(twin, new.size) if twin else _zeros(new))
    return prune(
        Function([*copier.inputs, *given.values()], copier.numbers, body, tangents, function.line)
    )


def _zeros(like: Buffer) -> Buffer:
    return Buffer(build.allocate(like.size, like.pointer.dtype, is_zeroed=True), like.size)


class _Tangents(Copier):
    def copy(self, node: Node) -> None:
        super().copy(node)
        inputs = [*map(self.__getitem__, node.inputs)]
        if node.op in ("store", "accumulate") and self.has_twin(node.inputs[0]):
            build.store(self.twin(node.inputs[0]), inputs[1], self.twin(node.inputs[2]), node.op)
        elif not node.outputs or not self.has_twin(y := node.outputs[0]):
            return
        elif node.op == "load":
            self.twins[y] = build.load(self.twin(node.inputs[0]), inputs[1])
        elif node.op not in IMPURE_OPS:
            terms = [
                build.pure(
                    "chain",
                    build.cast(self.twin(node.inputs[place]), y.dtype),
                    rules.slope(node.op, inputs, self[y], place),
                )
                for place in rules.differentiable_places(node.op, inputs)
                if self.has_twin(node.inputs[place])
            ]
            self.twins[y] = functools.reduce(functools.partial(build.pure, "sum"), terms)
