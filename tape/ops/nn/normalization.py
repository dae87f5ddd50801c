"""Layer, RMS, group and batch normalisation. They are one op, over different axes."""

import math
from collections.abc import Sequence
from typing import TypeGuard

from tape.compiler.composite import Composite
from tape.core.errors import ArgumentError, ConversionError, ShapeError
from tape.core.execute import apply
from tape.core.spec import (
    TensorSpec,
    as_shape,
    broadcast_shapes,
    inexact,
    normalize_axes,
    normalize_axis,
    promoted,
    shapes_differ,
)
from tape.core.tensor import Tensor, TensorLike, Variable, operand, outwards
from tape.kernels.runtime.layout import Layout, Shape
from tape.ops.basic.casts import astype, stop_gradient, widened
from tape.ops.basic.elementwise import sqrt, square
from tape.ops.math.special.families import real_result


def standardized(x: Tensor, *, axes: Shape, eps: float, centre: bool) -> tuple[Tensor, Tensor]:
    """`x` with a mean square of 1, and the factor that made it so."""
    x = widened(x)
    if centre:
        x = x - x.mean(axes, keepdims=True)
    mean_square = square(widened(x, float)).mean(axes, keepdims=True)  # no float32 overflows it
    factor = astype(1.0 / sqrt(mean_square + eps), x.dtype, copy=False)
    return x * factor, factor


def _normalize(
    x: Tensor, weight: Tensor, bias: Tensor, *, axes: Shape, eps: float, centre: bool
) -> Tensor:
    unit, _ = standardized(x, axes=axes, eps=eps, centre=centre)
    dtype = inexact(promoted(x._layout, weight._layout, bias._layout))
    return astype(unit * weight + bias, dtype, copy=False)


def _normalized(
    x: Layout,
    weight: Layout,
    bias: Layout,
    *,
    axes: Shape = (-1,),
    eps: float = 1e-5,
    centre: bool = True,
) -> TensorSpec:
    normalize_axes("Normalize", axes, x.ndim)
    if not eps >= 0:
        raise ArgumentError(f"eps must be at least 0, not {eps}")
    if shapes_differ(broadcast_shapes("Normalize", x.shape, weight.shape, bias.shape), x.shape):
        raise ShapeError(f"Normalize cannot fit {weight.shape} and {bias.shape} to {x.shape}")
    return TensorSpec(x.shape, real_result("Normalize", x, weight, bias))


NORMALIZE = Composite("Normalize", _normalized, _normalize)


def _along(x: Tensor, axes: Shape, name: str, value: TensorLike | None, default: float) -> Tensor:
    """A value for each position on some axes of `x`, shaped to broadcast against it."""
    if value is None:
        return operand(default)
    value, axes = operand(value), tuple(sorted(axes))
    sizes = tuple([x.shape[axis] for axis in axes])
    if shapes_differ(value.shape, sizes):
        problem = f"an input of {x.shape} needs a {name} of {sizes}, not {value.shape}"
        raise ShapeError(problem, f"It is applied along the axes {axes}.")
    shape = [x.shape[axis] if axis in axes else 1 for axis in range(min(axes, default=0), x.ndim)]
    return value if len(shape) == value.ndim else value.reshape(shape)


def layer_norm(
    x: TensorLike,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    *,
    axis: int | Sequence[int] = -1,
    eps: float = 1e-5,
) -> Tensor:
    """(x - mean) / sqrt(variance + eps) * weight + bias, over the last axis or those given."""
    x = operand(x)
    axes = normalize_axes("layer_norm", as_shape(axis), x.ndim)
    weight, bias = _along(x, axes, "weight", weight, 1.0), _along(x, axes, "bias", bias, 0.0)
    return apply(NORMALIZE, x, weight, bias, axes=axes, eps=float(eps))


def rms_norm(
    x: TensorLike,
    weight: TensorLike | None = None,
    *,
    axis: int | Sequence[int] = -1,
    eps: float = 1e-6,
) -> Tensor:
    """x / sqrt(mean(x**2) + eps) * weight, over the last axis or those given."""
    x = operand(x)
    axes = normalize_axes("rms_norm", as_shape(axis), x.ndim)
    weight = _along(x, axes, "weight", weight, 1.0)
    return apply(NORMALIZE, x, weight, 0.0, axes=axes, eps=float(eps), centre=False)


def group_norm(
    x: TensorLike,
    groups: int,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    *,
    axis: int = -1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises each example of a batch over each group of the channels along `axis`."""
    x, (groups,) = operand(x), as_shape([groups])
    axis = normalize_axis("group_norm", axis, x.ndim)
    if not axis or groups < 1 or x.shape[axis] % groups != 0:
        problem = f"group_norm cannot find {groups} groups along axis {axis} of {x.shape}"
        raise ShapeError(problem, "Axis 0 is the batch, and the groups must divide the channels.")
    split = groups, x.shape[axis] // groups
    weight, bias = (
        each.reshape(*split, *each.shape[1:]) if each.ndim else each
        for each in (
            _along(x, (axis,), "weight", weight, 1.0),
            _along(x, (axis,), "bias", bias, 0.0),
        )
    )
    grouped = x.reshape(*x.shape[:axis], *split, *x.shape[axis + 1 :])
    axes = tuple([other for other in range(1, grouped.ndim) if other != axis])
    return apply(NORMALIZE, grouped, weight, bias, axes=axes, eps=float(eps)).reshape(x.shape)


def batch_norm(
    x: TensorLike,
    running_mean: TensorLike | None = None,
    running_var: TensorLike | None = None,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    *,
    training: bool,
    momentum: float = 0.1,
    axis: int = -1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises each channel, along `axis`, by its running mean and variance.

    In `training` it uses the batch's own instead, and moves the running ones, which must then be
    variables or None, towards them by the fraction `momentum`.
    """
    x = operand(x)
    channel = (normalize_axis("batch_norm", axis, x.ndim),)
    weight, bias = _along(x, channel, "weight", weight, 1.0), _along(x, channel, "bias", bias, 0.0)
    mean = _along(x, channel, "running mean", running_mean, 0.0)
    variance = _along(x, channel, "running variance", running_var, 1.0)
    if not training:
        if running_mean is None or running_var is None:
            raise ArgumentError("batch_norm needs a running mean and variance, except in training")
        return (x - mean) * (weight / sqrt(variance + eps)) + bias

    axes = tuple([other for other in range(x.ndim) if other not in channel])
    is_mapped = len([*outwards(x)]) > 1
    if is_mapped and (running_mean is not None or running_var is not None):
        problem = "BatchNorm cannot train under vmap, where each example would move its statistics"
        raise ConversionError(problem, "Call eval() on the model, or use GroupNorm or LayerNorm.")
    if (count := math.prod(x.shape[other] for other in axes)) < 2:
        problem = f"batch_norm cannot train on {x.shape}: a channel needs at least two values"
        raise ShapeError(problem, "Use a larger batch, or call eval() on the model.")
    result = apply(NORMALIZE, x, weight, bias, axes=axes, eps=float(eps))
    if running_mean is None and running_var is None:
        return result
    if not (_holds_floats(running_mean) and _holds_floats(running_var)):
        raise ArgumentError("in training, the running mean and variance must be float variables")
    x = widened(stop_gradient(x))
    mean = x.mean(axes, keepdims=True)
    variance = square(x - mean).mean(axes) * (count / (count - 1))
    _approach(running_mean, mean.reshape(-1), momentum)
    _approach(running_var, variance, momentum)
    return result


def _holds_floats(running: object) -> TypeGuard[Variable]:
    return isinstance(running, Variable) and running.dtype.kind == "f"


def _approach(running: Variable, target: Tensor, fraction: float) -> None:
    running.assign_add(fraction * (target - stop_gradient(running)))
