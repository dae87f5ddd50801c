"""`logsumexp` and its relatives, which subtract the maximum so that nothing overflows."""

import math

import numpy as np

from tape.compiler.composite import Composite
from tape.core.bfloat16 import computed_as
from tape.core.definition import OpDef
from tape.core.errors import ArgumentError, DTypeError, IndexingError, ShapeError
from tape.core.execute import apply
from tape.core.spec import (
    Axes,
    TensorSpec,
    as_shape,
    broadcast_shapes,
    inexact,
    normalize_axes,
    reduced_shape,
    shapes_differ,
)
from tape.core.tensor import Tensor, TensorLike, operand
from tape.kernels.plan import gather
from tape.kernels.runtime.layout import Array, Layout, Shape
from tape.kernels.runtime.program import Program, Ref
from tape.ops.basic.casts import astype, real, stop_gradient, widened
from tape.ops.basic.creation import arange, zeros
from tape.ops.basic.elementwise import chain, exp, isfinite, log1p, maximum, where
from tape.ops.basic.reductions import as_axes, averaged
from tape.ops.indexing.gathering import GATHER


def _centre(x: Tensor, axis: Axes, limits: bool = False) -> tuple[Tensor, Tensor]:
    """`x` less its maximum, and that maximum. An infinite one counts as 0, or with `limits` is
    taken to leave 0 when it is subtracted from itself."""
    x = widened(x)
    top = stop_gradient(real(x).max(axis, keepdims=True)) if x.size else zeros((), x.dtype)
    if limits and x.dtype.kind != "c":
        return where(x == top, 0.0, x - top), top
    top = where(isfinite(top), top, 0.0)
    return x - top, top


def _log_total(centred: Tensor, axis: Axes) -> Tensor:
    """log(sum(exp(centred))). The maximum's own 1 stays out of the sum, where it would round away
    the small terms."""
    is_top = astype(centred == 0, centred.dtype)
    others = (exp(centred) - is_top).sum(axis, keepdims=True)
    return log1p(others + (is_top.sum(axis, keepdims=True) - 1.0))


def _narrowed(result: Tensor, x: Tensor) -> Tensor:
    return astype(result, inexact(x.dtype), copy=False)


def _logsumexp(x: Tensor, *, axis: Axes, keepdims: bool) -> Tensor:
    centred, top = _centre(x, axis, limits=True)
    result = _narrowed(_log_total(centred, axis) + top, x)
    return result.reshape(
        reduced_shape(x.shape, normalize_axes("LogSumExp", axis, x.ndim), keepdims)
    )


def _softmax(x: Tensor, *, axis: Axes, limits: bool) -> Tensor:
    weights = exp(_centre(x, axis, limits)[0])
    return _narrowed(weights * (1.0 / weights.sum(axis, keepdims=True)), x)


def _log_softmax(x: Tensor, *, axis: Axes) -> Tensor:
    centred, _ = _centre(x, axis)
    return _narrowed(centred - _log_total(centred, axis), x)


def _normalised(x: Layout, *, axis: Axes = -1) -> TensorSpec:
    normalize_axes("Softmax", axis, x.ndim)
    return TensorSpec(x.shape, inexact(x.dtype))


def _shares(x: Layout, *, axis: Axes = -1, limits: bool = False) -> TensorSpec:
    return _normalised(x, axis=axis)


def _masked_softmax(x: Tensor, mask: Tensor, *, scale: float) -> Tensor:
    scores = widened(x) * scale
    if mask.dtype.kind == "b":
        scores = where(mask, scores, -math.inf)
    else:
        scores = scores + astype(mask, scores.dtype, copy=False)
    weights = exp(_centre(scores, -1)[0])
    return _narrowed(chain(weights, 1.0 / weights.sum(-1, keepdims=True)), x)  # zeros stay so


def check_mask(mask: Layout, scores: Shape) -> None:
    if mask.dtype.kind not in "bf":
        advice = "Give bools that are true where attention is allowed, or floats to add."
        raise DTypeError(f"a mask cannot be of {mask.dtype}", advice)
    if shapes_differ(broadcast_shapes("MaskedSoftmax", scores, mask.shape), scores):
        raise ShapeError(f"a mask of shape {mask.shape} does not broadcast to scores of {scores}")


def _masked(x: Layout, mask: Layout, *, scale: float = 1.0) -> TensorSpec:
    check_mask(mask, x.shape)
    return _normalised(x)


def _checked_labels(labels: Array, *, classes: int, of_table: bool) -> Array:
    if (stray := np.extract((labels < 0) | (labels >= classes), labels)).size:
        if of_table:
            raise IndexingError(f"index {stray[0]} is out of range for a table of {classes} rows")
        advice = f"To skip it, pass ignore_index={stray[0]}." if stray[0] < 0 else ""
        raise IndexingError(f"label {stray[0]} is out of range for {classes} classes", advice)
    return labels


def _labels(labels: Layout, *, classes: int, of_table: bool = False) -> TensorSpec:
    if labels.dtype.kind not in "iu":
        what = "indices" if of_table else "labels"
        raise DTypeError(f"{what} must be integers, not {labels.dtype}")
    return TensorSpec(labels.shape, np.int64)


def _check_labels(program: Program, labels: Ref, out: Ref, *, classes: int, of_table: bool) -> None:
    gather.check_range(program, labels, classes, out)


def one_hot(labels: Tensor, classes: int) -> Tensor:
    """A mask with a last axis of classes. A label that is out of range is an error."""
    return apply(CHECK_LABELS, labels, classes=classes)[..., None] == arange(classes)


def check_reduction(reduction: str) -> None:
    if reduction not in ("mean", "sum", "none"):
        raise ArgumentError(f'reduction must be "mean", "sum" or "none", not {reduction!r}')


def reduced(losses: Tensor, reduction: str) -> Tensor:
    """The mean of the losses, their sum, or themselves."""
    check_reduction(reduction)
    return losses if reduction == "none" else getattr(losses, reduction)()


def counted_rows(labels: Tensor, ignore_index: int) -> tuple[Tensor, Tensor, Tensor]:
    """The labels with a valid one for each that is ignored, a column that is true for the rest,
    and how many those are, or 1 if there are none."""
    labels = astype(labels, np.int64, copy=False)
    counts = labels != ignore_index
    return where(counts, labels, 0), counts[..., None], maximum(counts.sum(), 1)


def _cross_entropy(
    logits: Tensor, labels: Tensor, *, ignore_index: int | None, smoothing: float, reduction: str
) -> Tensor:
    if ignore_index is not None:
        labels, counts, count = counted_rows(labels, ignore_index)
    centred, _ = _centre(logits, -1)
    chosen = where(one_hot(labels, logits.shape[-1]), centred, 0.0).sum(-1, keepdims=True)
    if smoothing:
        chosen = chain(1 - smoothing, chosen) + smoothing * centred.mean(-1, keepdims=True)
    losses = _log_total(centred, -1) - chosen
    if ignore_index is not None:
        losses = where(counts, losses, 0.0)
        if reduction == "mean":
            return _narrowed(losses.sum(dtype=float) / count, logits)
    losses = losses.reshape(labels.shape) if reduction == "none" else reduced(losses, reduction)
    return _narrowed(losses, logits)


def _loss(
    logits: Layout,
    labels: Layout,
    *,
    ignore_index: int | None = None,
    smoothing: float = 0.0,
    reduction: str = "mean",
) -> TensorSpec:
    if not logits.ndim or shapes_differ(labels.shape, logits.shape[:-1]):
        raise ShapeError(
            f"CrossEntropy cannot match logits {logits.shape} with labels {labels.shape}",
            "Give an integer for each row of logits, or floats in the shape of the logits.",
        )
    _labels(labels, classes=logits.shape[-1])
    check_reduction(reduction)
    return TensorSpec(labels.shape if reduction == "none" else (), inexact(logits.dtype))


LOGSUMEXP = Composite("LogSumExp", averaged("LogSumExp"), _logsumexp)
SOFTMAX = Composite("Softmax", _shares, _softmax)
LOG_SOFTMAX = Composite("LogSoftmax", _normalised, _log_softmax)
MASKED_SOFTMAX = Composite("MaskedSoftmax", _masked, _masked_softmax)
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


def cross_entropy(
    logits: TensorLike,
    labels: TensorLike,
    *,
    weight: TensorLike | None = None,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
) -> Tensor:
    """The mean of -log(softmax(logits)) at the labels: class numbers, or rows of probabilities.

    The classes lie along the last axis. Rows labelled `ignore_index` do not count, and if no row
    counts the loss is 0. `label_smoothing` is the share of each label that is spread evenly.
    `weight` has a factor for each class, and a mean divides by the sum of the labels' factors.
    """
    logits, labels, smoothing = operand(logits), operand(labels), float(label_smoothing)
    if not 0 <= smoothing <= 1:
        raise ArgumentError(f"label_smoothing must be from 0 to 1, not {smoothing}")
    if computed_as(labels.dtype).kind == "f" and not shapes_differ(labels.shape, logits.shape):
        if ignore_index is not None:
            raise ArgumentError("ignore_index needs labels that are class numbers")
        logs = log_softmax(logits)
        logs = logs if weight is None else chain(_class_weights(weight, logits), logs)
        if smoothing:
            labels = (1 - smoothing) * labels + smoothing / logits.shape[-1]
        return reduced(-chain(labels, logs).sum(-1), reduction)
    if weight is not None:
        weight = _class_weights(weight, logits)
        return _weighted_cross_entropy(logits, labels, weight, ignore_index, smoothing, reduction)
    if ignore_index is None and not smoothing and reduction == "mean":
        return apply(CROSS_ENTROPY, logits, labels)
    if ignore_index is not None:
        (ignore_index,) = as_shape([ignore_index])
    attrs = {"ignore_index": ignore_index, "smoothing": smoothing, "reduction": reduction}
    return apply(CROSS_ENTROPY, logits, labels, **attrs)


def _class_weights(weight: TensorLike, logits: Tensor) -> Tensor:
    weight = astype(weight, inexact(logits.dtype), copy=False)
    if shapes_differ(weight.shape, logits.shape[-1:]):
        problem = f"logits of {logits.shape} need a weight for each class, not {weight.shape}"
        raise ShapeError(problem)
    return weight


def _weighted_cross_entropy(
    logits: Tensor,
    labels: Tensor,
    weight: Tensor,
    ignore_index: int | None,
    smoothing: float,
    reduction: str,
) -> Tensor:
    losses = cross_entropy(logits, labels, ignore_index=ignore_index, reduction="none")
    counts = operand(True) if ignore_index is None else labels != ignore_index
    factors = where(counts, apply(GATHER, weight, where(counts, labels, 0)), 0.0)
    losses = chain((1 - smoothing) * factors, losses)
    if smoothing:
        spread = chain(weight, log_softmax(logits)).mean(-1)
        losses = losses - smoothing * where(counts, spread, 0.0)
    if reduction != "mean":
        return reduced(losses, reduction)
    total = widened(factors).sum()
    return _narrowed(widened(losses).sum() / where(total == 0, 1.0, total), logits)
