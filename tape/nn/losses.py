"""Losses that compare each prediction with a target. `reduction` is "mean", "sum" or "none"."""

from tape.core.errors import ArgumentError, ShapeError
from tape.core.spec import shapes_differ
from tape.core.tensor import Tensor, TensorLike, operand
from tape.ops.basic.casts import astype
from tape.ops.basic.elementwise import chain, clip, exp, log, squared_magnitude, where
from tape.ops.math.activations import as_floats, softplus
from tape.ops.math.softmax import reduced


def mse_loss(predictions: TensorLike, targets: TensorLike, *, reduction: str = "mean") -> Tensor:
    """The mean squared error."""
    predictions, targets = _paired("mse_loss", predictions, targets)
    return reduced(squared_magnitude(predictions - targets), reduction)


def huber_loss(
    predictions: TensorLike, targets: TensorLike, *, delta: float = 1.0, reduction: str = "mean"
) -> Tensor:
    """Half the squared error up to an error of `delta`, and a straight line from there on."""
    if not delta > 0:
        raise ArgumentError(f"delta must be positive, not {delta}")
    predictions, targets = _paired("huber_loss", predictions, targets)
    error = predictions - targets
    slope = clip(error, -delta, delta)
    return reduced(slope * (error - 0.5 * slope), reduction)


def binary_cross_entropy_with_logits(
    logits: TensorLike,
    targets: TensorLike,
    *,
    pos_weight: TensorLike | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The cross-entropy of sigmoid(logits) against targets from 0 to 1, without overflow.

    `pos_weight` scales the loss of the positive targets.
    """
    logits, targets = _paired("binary_cross_entropy_with_logits", logits, targets)
    positive = targets if pos_weight is None else targets * pos_weight
    weight = 1.0 if pos_weight is None else positive + (1.0 - targets)
    is_negative = logits < 0
    size = where(is_negative, -logits, logits)  # `abs` would have no slope at 0
    wrong = where(is_negative, positive, 1.0 - targets)  # the weight of the less likely class
    losses = chain(wrong, size) + weight * softplus(-size)
    return reduced(losses, reduction)


def kl_div(
    log_predictions: TensorLike,
    targets: TensorLike,
    *,
    log_target: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """The Kullback-Leibler divergence, sum(targets * (log(targets) - log_predictions)).

    Each distribution lies along the last axis, and `reduction` is over the others.
    With `log_target`, the targets are logarithms too.
    """
    logs, targets = _paired("kl_div", log_predictions, targets)
    chances, own = (exp(targets), targets) if log_target else (targets, log(targets))
    return reduced(chain(chances, where(chances == 0, 0.0, own - logs)).sum(-1), reduction)


def _paired(name: str, predictions: TensorLike, targets: TensorLike) -> tuple[Tensor, Tensor]:
    """They may not broadcast: (n, 1) against (n,) would quietly compare all pairs."""
    predictions, targets = as_floats(operand(predictions)), operand(targets)
    if targets.ndim and shapes_differ(predictions.shape, targets.shape):
        problem = f"{name} cannot match predictions {predictions.shape} with {targets.shape}"
        raise ShapeError(problem, "Give them the same shape.")
    is_inexact = targets.dtype.kind in "fc"
    return predictions, targets if is_inexact else astype(targets, predictions.dtype)
