"""Eager code as one op, for where Python cannot see values: in a trace, and under `vmap`.

The op runs the code when its inputs are known.
"""

from collections.abc import Callable, Sequence

import numpy as np

from tape.autodiff.forward import jvp
from tape.autodiff.reverse import vjp
from tape.core.definition import OpDef
from tape.core.execute import apply_all
from tape.core.scope import ROOT, entered
from tape.core.spec import TensorSpec
from tape.core.tensor import Tensor, Tensors, from_array, operand
from tape.gradients.registry import ForwardOp, Gradients, built_in
from tape.gradients.transpose import TANGENTS, Tangents
from tape.kernels.runtime.layout import Array
from tape.ops.basic.batching import BATCHING, looping
from tape.scipy._solving.closures import Function, require_fixed_sizes


class Deferred(OpDef):
    """`function` takes tensors and gives a list of them. `specs` is None if their shapes vary."""

    def __init__(self, name: str, function: Function, specs: Sequence[TensorSpec] | None) -> None:
        def kernel(*arrays: Array | float) -> tuple[Array, ...]:
            inputs = [from_array(x.copy()) if type(x) is np.ndarray else operand(x) for x in arrays]
            with entered(ROOT):
                return tuple([x.numpy() for x in function(*inputs)])

        require_fixed_sizes([x.shape for x in specs or ()])
        super().__init__(name, lambda *_: specs, kernel, can_fail=True, register=False)
        self.function = function

    def __call__(self, *inputs: Tensor) -> Tensors:
        return apply_all(self, inputs, {})


class Differentiable(Deferred):
    """Each derivative is another such op, which runs the code again under the transform."""


BATCHING[Deferred] = looping


def specs_of(tensors: Tensors) -> list[TensorSpec]:
    return [TensorSpec(x.shape, x.dtype) for x in tensors]


def varying(function: Function, inputs: Tensors, places: Sequence[int]) -> Function:
    """A function of some of the inputs alone."""

    def of_some(*sources: Tensor) -> Tensors:
        given = dict(zip(places, sources))
        return function(*[given.get(place, x) for place, x in enumerate(inputs)])

    return of_some


def _derived(
    op: ForwardOp,
    ins: list[int],
    outs: list[int],
    transform: Callable[[Function, Tensors, Tensors], Tensors],
    seeds: Sequence[Tensor | None],
    likes: Tensors,
) -> Tensors:
    deferred, count = op._plan.op, len(op.inputs)
    assert isinstance(deferred, Differentiable)

    def chosen(*inputs: Tensor) -> Tensors:
        results = deferred.function(*inputs)
        return [results[place] for place in outs]

    def derivative(*inputs: Tensor) -> Tensors:
        sources = [inputs[place] for place in ins]
        return transform(varying(chosen, inputs[:count], ins), sources, [*inputs[count:]])

    given = [x for x in seeds if x is not None]
    return Differentiable(deferred.name, derivative, specs_of(likes))(*op.inputs, *given)


@built_in(Differentiable, "inputs", fuse=False)
def _gradient(op: ForwardOp, *grads: Tensor) -> Gradients:
    ins = [*filter(op.needs_gradient, range(len(op.inputs)))]
    outs = [place for place, x in enumerate(op.outputs) if x.dtype.kind in "fc"]
    seeds, likes = [grads[place] for place in outs], [op.inputs[place] for place in ins]
    found = _derived(op, ins, outs, lambda f, x, seeds: vjp(f, *x)[1](seeds), seeds, likes)
    return [*map(dict(zip(ins, found)).get, range(len(op.inputs)))]


@TANGENTS.register(Differentiable)
def _tangents(op: ForwardOp, tangents: Tangents) -> Tangents:
    ins = [place for place, x in enumerate(tangents) if x is not None]
    outs = [place for place, x in enumerate(op.outputs) if x.dtype.kind in "fc"]
    likes = [op.outputs[place] for place in outs]
    found = _derived(op, ins, outs, lambda *arguments: jvp(*arguments)[1], tangents, likes)
    return [*map(dict(zip(outs, found)).get, range(len(op.outputs)))]
