"""Rules of the ops that neural networks are made of: activations, norms, attention and losses."""

import math

from tape.core.recording import ForwardOp
from tape.core.tensor import Tensor
from tape.gradients.elementwise import by_input, times
from tape.gradients.registry import Gradients, built_in
from tape.ops.basic.casts import astype, widened
from tape.ops.basic.elementwise import chain, exp, sigmoid, where
from tape.ops.math.activations import CUBIC, LINEAR, gelu_gate
from tape.ops.math.softmax import counted_rows, one_hot, softmax
from tape.ops.nn.normalization import standardized


def _silu_slope(x: Tensor) -> Tensor:
    gate = sigmoid(x)
    return gate + chain(x, gate * (1.0 - gate))


by_input("Silu", _silu_slope)


@built_in("Gelu", "inputs")
def gelu_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    (x,), approximate = op.inputs, op.attrs["approximate"]
    gate = gelu_gate(x, approximate)
    if approximate == "tanh":
        density = chain(gate * (1.0 - gate), LINEAR + 3 * CUBIC * (x * x))
    else:
        density = exp(-0.5 * (x * x)) * (1 / math.sqrt(2 * math.pi))
    return [times(grad, gate + chain(x, density))]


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


@built_in("MaskedSoftmax", "outputs")
def masked_softmax_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    (y,) = op.outputs
    for_sum = times(grad - times(grad, y).sum(-1, keepdims=True), y)
    return for_sum * op.attrs["scale"], for_sum


@built_in("CrossEntropy", "inputs")
def cross_entropy_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    """The predicted probabilities less the true ones, weighted as each row's loss was."""
    logits, labels = op.inputs
    classes, smoothing, reduction = logits.shape[-1], op.attrs["smoothing"], op.attrs["reduction"]
    weight = grad[..., None] if reduction == "none" else grad
    if (ignore_index := op.attrs["ignore_index"]) is not None:
        labels, counts, count = counted_rows(labels, ignore_index)
        weight = astype(weight / count, grad.dtype) if reduction == "mean" else weight
        weight = where(counts, weight, 0.0)
    elif reduction == "mean":
        weight = widened(weight) / max(labels.size, 1)
    truth = one_hot(labels, classes)
    if smoothing:
        truth = astype(truth, grad.dtype) * (1 - smoothing) + smoothing / classes
    return [times(weight, softmax(logits) - truth)]
