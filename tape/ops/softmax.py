"""`logsumexp` and its relatives, which subtract the maximum so that nothing overflows."""

import numpy as np

from tape.eager.definition import OpDef
from tape.eager.errors import DTypeError, IndexingError, ShapeError
from tape.eager.execute import apply
from tape.eager.families import Composite
from tape.eager.spec import Axes, TensorSpec, inexact, normalize_axes, reduced_shape, shapes_differ
from tape.eager.tensor import Tensor, TensorLike, operand
from tape.kernels import gather
from tape.kernels.layout import Array, Layout
from tape.kernels.program import Program, Ref
from tape.ops.casts import astype, real, stop_gradient
from tape.ops.creation import arange, zeros
from tape.ops.elementwise import chain, exp, isfinite, log, where
from tape.ops.reductions import as_axes, averaged


def _centre(x: Tensor, axis: Axes) -> tuple[Tensor, Tensor]:
    """`x` less its maximum, and that maximum, which counts as 0 where it is not finite."""
    x = astype(x, inexact(x.dtype), copy=False)
    if x.size:
        top = stop_gradient(real(x).max(axis, keepdims=True))
        top = where(isfinite(top), top, 0.0)
    else:
        top = zeros((), x.dtype)
    return x - top, top


def _logsumexp(x: Tensor, *, axis: Axes, keepdims: bool) -> Tensor:
    centred, top = _centre(x, axis)
    result = log(exp(centred).sum(axis, keepdims=True)) + top
    return result.reshape(
        reduced_shape(x.shape, normalize_axes("LogSumExp", axis, x.ndim), keepdims)
    )


def _softmax(x: Tensor, *, axis: Axes) -> Tensor:
    weights = exp(_centre(x, axis)[0])
    return weights * (1.0 / weights.sum(axis, keepdims=True))


def _log_softmax(x: Tensor, *, axis: Axes) -> Tensor:
    centred, _ = _centre(x, axis)
    return centred - log(exp(centred).sum(axis, keepdims=True))


def _normalised(x: Layout, *, axis: Axes = -1) -> TensorSpec:
    normalize_axes("Softmax", axis, x.ndim)
    return TensorSpec(x.shape, inexact(x.dtype))


def _checked_labels(labels: Array, *, classes: int) -> Array:
    if (stray := np.extract((labels < 0) | (labels >= classes), labels)).size:
        raise IndexingError(f"label {stray[0]} is out of range for {classes} classes")
    return labels


def _labels(labels: Layout, *, classes: int) -> TensorSpec:
    if labels.dtype.kind not in "iu":
        raise DTypeError(f"labels must be integers, not {labels.dtype}")
    return TensorSpec(labels.shape, np.int64)


def _check_labels(program: Program, labels: Ref, out: Ref, *, classes: int) -> None:
    gather.check_range(program, labels, classes, out)


def one_hot(labels: Tensor, classes: int) -> Tensor:
    """A mask with a last axis of classes. A label that is out of range is an error."""
    return apply(CHECK_LABELS, labels, classes=classes)[..., None] == arange(classes)


def _cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    centred, _ = _centre(logits, -1)
    chosen = where(one_hot(labels, logits.shape[-1]), centred, 0.0).sum(-1, keepdims=True)
    return (log(exp(centred).sum(-1, keepdims=True)) - chosen).mean()


def _loss(logits: Layout, labels: Layout) -> TensorSpec:
    if not logits.ndim or shapes_differ(labels.shape, logits.shape[:-1]):
        raise ShapeError(
            f"CrossEntropy cannot match logits {logits.shape} with labels {labels.shape}",
            "Give an integer for each row of logits, or floats in the shape of the logits.",
        )
    _labels(labels, classes=logits.shape[-1])
    return TensorSpec((), inexact(logits.dtype))


LOGSUMEXP = Composite("LogSumExp", averaged("LogSumExp"), _logsumexp)
SOFTMAX = Composite("Softmax", _normalised, _softmax)
LOG_SOFTMAX = Composite("LogSoftmax", _normalised, _log_softmax)
CHECK_LABELS = OpDef("CheckLabels", _labels, _checked_labels, _check_labels, can_fail=True)
CROSS_ENTROPY = Composite("CrossEntropy", _loss, _cross_entropy, can_fail=True)


def logsumexp(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """log(sum(exp(x))), without overflow."""
    return apply(LOGSUMEXP, x, axis=as_axes(axis), keepdims=keepdims)


def softmax(x: TensorLike, /, axis: Axes = -1) -> Tensor:
    """exp(x), scaled to sum to 1 along an axis."""
    return apply(SOFTMAX, x, axis=as_axes(axis))


def log_softmax(x: TensorLike, /, axis: Axes = -1) -> Tensor:
    """log(softmax(x)), without underflow."""
    return apply(LOG_SOFTMAX, x, axis=as_axes(axis))


def cross_entropy(logits: TensorLike, labels: TensorLike) -> Tensor:
    """The mean of -log(softmax(logits)) at the labels: class numbers, or rows of probabilities."""
    logits, labels = operand(logits), operand(labels)
    if labels.dtype.kind == "f" and not shapes_differ(labels.shape, logits.shape):
        return -chain(labels, log_softmax(logits)).sum(-1).mean()
    return apply(CROSS_ENTROPY, logits, labels)
