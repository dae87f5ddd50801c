"""Rules of softmax and its relatives.

A probability near 1 has lost the digits of its complement, so no rule here subtracts it from 1.
"""

import math

from tape.core.execute import apply
from tape.core.spec import Axes, normalize_axes, reduced_shape
from tape.core.tensor import Tensor
from tape.gradients.elementwise import times
from tape.gradients.registry import ForwardOp, Gradients, built_in, not_differentiable
from tape.ops.basic.casts import astype, real, widened
from tape.ops.basic.elementwise import exp, where
from tape.ops.math.softmax import SOFTMAX, counted_rows, one_hot, softmax

not_differentiable("CheckLabels")


def _through_softmax(grad: Tensor, y: Tensor, axis: Axes) -> Tensor:
    """y * (grad - sum(grad * y)). A shift of `grad` leaves that unchanged, so `grad` is first
    shifted to 0 where the probability is over a half."""
    grad = grad - where(real(y) > 0.5, grad, 0.0).sum(axis, keepdims=True)
    return times(grad - times(grad, y).sum(axis, keepdims=True), y)


def _summing_to_zero(x: Tensor, chosen: Tensor, axis: Axes) -> Tensor:
    """`x`, with the one element that is chosen along an axis set to minus the sum of the others."""
    return where(chosen, -where(chosen, 0.0, x).sum(axis, keepdims=True), x)


@built_in("LogSumExp", "inputs")
def logsumexp_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    """The softmax of the input, scaled by the output's gradient."""
    (x,), axis = op.inputs, op.attrs["axis"]
    kept = reduced_shape(x.shape, normalize_axes(op.name, axis, x.ndim), keepdims=True)
    return [times(grad.reshape(kept), apply(SOFTMAX, x, axis=axis, limits=True))]


@built_in("Softmax", "outputs")
def softmax_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    return [_through_softmax(grad, op.outputs[0], op.attrs["axis"])]


@built_in("MaskedSoftmax", "outputs")
def masked_softmax_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    for_scores = _through_softmax(grad, op.outputs[0], -1)
    return for_scores * op.attrs["scale"], for_scores


@built_in("LogSoftmax", "outputs")
def log_softmax_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    (y,), axis = op.outputs, op.attrs["axis"]
    result = grad - times(grad.sum(axis, keepdims=True), exp(y))
    if y.dtype.kind == "c":  # several complex shares may be near 1
        return [result]
    return [_summing_to_zero(result, y > math.log(0.75), axis)]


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
    error = _summing_to_zero(softmax(logits), truth, -1)
    if smoothing:
        error = error + smoothing * (astype(truth, grad.dtype) - 1 / classes)
    return [times(weight, error)]
