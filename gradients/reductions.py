"""Rules of the reductions."""

import math

from tape.core.spec import normalize_axes, reduced_shape
from tape.core.tensor import Tensor
from tape.gradients.elementwise import times
from tape.gradients.registry import ForwardOp, Gradients, built_in, not_differentiable
from tape.kernels.runtime.layout import Shape
from tape.ops.basic.casts import astype, widened
from tape.ops.basic.creation import ones, ones_like
from tape.ops.basic.elementwise import chain, isinf, isnan, where
from tape.ops.basic.shapes import broadcast_to, concat, moveaxis, reshape, stack
from tape.ops.math.moments import divisor

for _name in "ArgMax", "ArgMin":
    not_differentiable(_name)


def _axes(op: ForwardOp) -> Shape:
    return normalize_axes(op.name, op.attrs["axis"], op.inputs[0].ndim)


def _kept(op: ForwardOp, reduced: Tensor) -> Tensor:
    """Something in the output's shape, with the reduced axes back as axes of size 1."""
    return reshape(reduced, reduced_shape(op.inputs[0].shape, _axes(op), keepdims=True))


@built_in("Sum", "nothing")
def sum_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    return [broadcast_to(_kept(op, grad), op.inputs[0].shape)]


@built_in("Mean", "nothing")
def mean_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    shape = op.inputs[0].shape
    count = math.prod(shape[axis] for axis in _axes(op))
    return [broadcast_to(_kept(op, widened(grad)) / max(count, 1), shape)]


@built_in("Norm", "all")
def norm_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    """The input's direction. It is 0 at 0, as for `abs`, and NaN if the norm is infinite."""
    (x,), y = op.inputs, _kept(op, op.outputs[0])
    direction = x / where(y == 0, math.inf, where(isinf(y), math.nan, y))
    scale = widened(grad) / divisor(x.shape, _axes(op), op.attrs["correction"])
    return [chain(_kept(op, scale), direction)]


@built_in("SumOfSquares", "inputs")
def sum_of_squares_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    return [chain(2.0 * grad, op.inputs[0])]


@built_in("Max", "all")
@built_in("Min", "all")
def extreme_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    """Shared equally among the elements that attain the extreme."""
    (x,), (y,) = op.inputs, op.outputs
    attains = (x == _kept(op, y)) | isnan(x)
    ties = astype(attains, widened(grad).dtype).sum(_axes(op), keepdims=True)
    return [where(attains, _kept(op, grad) / ties, 0.0)]


@built_in("Prod", "inputs")
def prod_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    """The product of the other elements. It is found without dividing, so zeros do no harm."""
    axes = _axes(op)
    front = range(len(axes))
    x = moveaxis(widened(op.inputs[0], float), axes, front)
    factors = reshape(x, (math.prod(x.shape[: len(axes)]), *x.shape[len(axes) :]))
    others = moveaxis(reshape(_product_of_others(factors), x.shape), front, axes)
    return [times(_kept(op, grad), others)]


def _product_of_others(x: Tensor) -> Tensor:
    """Along the first axis, by pairing neighbours until one element is left. Each partial product
    is then a ratio of two running products, and so stays in range about as long as they do."""
    size = x.shape[0]
    if size < 2:
        return ones_like(x)
    if size % 2:
        return _product_of_others(concat([x, ones((1, *x.shape[1:]), x.dtype)]))[:size]
    first, second = x[::2], x[1::2]
    other_pairs = _product_of_others(chain(first, second))
    return reshape(stack([chain(other_pairs, second), chain(other_pairs, first)], 1), x.shape)
