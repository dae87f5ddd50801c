"""Rules of the ops that neural networks are made of: activations and normalisation."""

from tape.core.tensor import Tensor
from tape.gradients.elementwise import by_input, times
from tape.gradients.registry import ForwardOp, Gradients, built_in
from tape.ops.basic.casts import widened
from tape.ops.basic.elementwise import chain, sigmoid, sigmoid_slope
from tape.ops.math.activations import CUBIC, LINEAR, gelu_logit
from tape.ops.math.special.normal import density, ndtr
from tape.ops.nn.normalization import standardized


def _silu_slope(x: Tensor) -> Tensor:
    gate = sigmoid(x)
    return gate + chain(x, sigmoid_slope(x, gate))


by_input("Silu", _silu_slope)


@built_in("Gelu", "inputs")
def gelu_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    (x,) = op.inputs
    if op.attrs["approximate"] == "tanh":
        gate = sigmoid(logit := gelu_logit(x))
        slope = chain(sigmoid_slope(logit, gate), LINEAR + 3 * CUBIC * (x * x))
    else:
        gate, slope = ndtr(x), density(x)
    return [times(grad, gate + chain(x, slope))]


@built_in("Normalize", slice(2))
def normalize_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    """The gradient less its parts along the directions that normalising removes."""
    (x, weight, _), axes = op.inputs, op.attrs["axes"]
    unit, factor = standardized(x, **op.attrs)
    for_x = None
    if op.needs_gradient(0):
        scaled = times(widened(grad), weight)
        rest = scaled - times(times(scaled, unit).mean(axes, keepdims=True), unit)
        if op.attrs["centre"]:
            rest = rest - scaled.mean(axes, keepdims=True)
        for_x = times(rest, factor)
    return for_x, times(grad, unit) if op.needs_gradient(1) else None, grad
