"""Rules of convolution and pooling. Each family is closed under differentiation."""

from typing import Any

from tape.core.execute import apply
from tape.core.tensor import Tensor
from tape.gradients.registry import ForwardOp, Gradients, built_in, other_factor
from tape.ops.basic.casts import conj
from tape.ops.nn.convolution import CONV, CONV_KERNEL, CONV_TRANSPOSE
from tape.ops.nn.pooling import MAX_POOL_SPREAD, MAX_POOL_TAKE


@built_in("Conv", other_factor)
def conv_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    x, w = op.inputs
    return (
        _image(op, grad, conj(w), like=x) if op.needs_gradient(0) else None,
        _kernel(op, conj(x), grad, like=w) if op.needs_gradient(1) else None,
    )


@built_in("ConvTranspose", other_factor)
def conv_transpose_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    y, w = op.inputs
    return (
        _features(op, grad, conj(w)) if op.needs_gradient(0) else None,
        _kernel(op, grad, conj(y), like=w) if op.needs_gradient(1) else None,
    )


@built_in("ConvKernel", other_factor)
def conv_kernel_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    x, y = op.inputs
    return (
        _image(op, conj(y), grad, like=x) if op.needs_gradient(0) else None,
        _features(op, conj(x), grad) if op.needs_gradient(1) else None,
    )


def _settings(op: ForwardOp) -> dict[str, Any]:
    return {name: value for name, value in op.attrs.items() if name != "size"}


def _features(op: ForwardOp, x: Tensor, w: Tensor) -> Tensor:
    return apply(CONV, x, w, **_settings(op))


def _image(op: ForwardOp, y: Tensor, w: Tensor, like: Tensor) -> Tensor:
    return apply(CONV_TRANSPOSE, y, w, size=like.shape[1:-1], **_settings(op))


def _kernel(op: ForwardOp, x: Tensor, y: Tensor, like: Tensor) -> Tensor:
    return apply(CONV_KERNEL, x, y, size=like.shape[:-2], **_settings(op))


@built_in("MaxPool", "inputs")
def max_pool_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    """Shared equally among the elements that attain a window's maximum."""
    return [apply(MAX_POOL_SPREAD, op.inputs[0], grad, **op.attrs)]


@built_in("MaxPoolSpread", slice(1), fuse=False)
def max_pool_spread_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    return None, apply(MAX_POOL_TAKE, op.inputs[0], grad, **op.attrs)


@built_in("MaxPoolTake", slice(1), fuse=False)
def max_pool_take_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    return None, apply(MAX_POOL_SPREAD, op.inputs[0], grad, **op.attrs)
