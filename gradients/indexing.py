"""Rules of indexing and of its transposes."""

from tape.eager.execute import apply
from tape.eager.recording import ForwardOp
from tape.eager.tensor import Tensor
from tape.gradients.registry import Gradients, built_in, not_differentiable
from tape.gradients.sums import Piece, Rows
from tape.ops.gathering import GATHER
from tape.ops.shapes import reshape
from tape.ops.slicing import SLICE

not_differentiable("NonZero")


@built_in("Slice", "nothing", fuse=False)
def slice_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    x = op.inputs[0]
    if grad.size == x.size and not any(type(k) is tuple and k[2] for k in op.attrs["key"]):
        return [reshape(grad, x.shape)]  # the key only added or removed axes of size 1
    return [Piece(grad, op.attrs["key"])]


@built_in("Assemble", "nothing", fuse=False)
def assemble_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    keys = enumerate(op.attrs["keys"])
    return [apply(SLICE, grad, key=key) if op.needs_gradient(i) else None for i, key in keys]


@built_in("Gather", slice(1, None), fuse=False)
def gather_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    return [Rows(grad, op.inputs[1:], op.attrs["axis"])]


@built_in("ScatterAdd", slice(2, None), fuse=False)
def scatter_add_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    if not op.needs_gradient(1):
        return [grad]
    return grad, apply(GATHER, grad, *op.inputs[2:], axis=op.attrs["axis"])
