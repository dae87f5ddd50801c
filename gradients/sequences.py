"""Rules of the ops that run along an axis: scans, sorting, windows and convolution."""

from tape.core.execute import apply
from tape.core.tensor import Tensor
from tape.gradients.elementwise import times
from tape.gradients.registry import ForwardOp, Gradients, built_in, not_differentiable, other_factor
from tape.gradients.sums import Rows
from tape.ops.basic.casts import conj, widened
from tape.ops.basic.creation import arange, ones_like, zeros
from tape.ops.basic.elementwise import chain
from tape.ops.basic.shapes import concat, moveaxis, swapaxes
from tape.ops.indexing import checks, sorting  # noqa: F401  (they declare ops named below)
from tape.ops.indexing.rearranging import flip
from tape.ops.math.convolving import CONVOLVE, DECONVOLVE
from tape.ops.math.scans import cumulative_sum

not_differentiable("ArgSort")
not_differentiable("IsIn")
not_differentiable("Require")
not_differentiable("SearchSorted")


@built_in("CumSum", "nothing")
def cumsum_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    axis = op.attrs["axis"]
    return [flip(cumulative_sum(flip(grad, axis), axis=axis), axis)]


@built_in("CumProd", "all")
def cumprod_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    """The product before each element, times what those after it carry back. Nothing is
    divided, so zeros do no harm."""
    axis = op.attrs["axis"]
    x, y, grad = (swapaxes(t, 0, axis) for t in (*op.inputs, *op.outputs, grad))
    before = concat([ones_like(y[:1]), y[:-1]])
    return [swapaxes(times(_carried_back(grad, widened(x[1:], float)), before), 0, axis)]


def _carried_back(total: Tensor, links: Tensor) -> Tensor:
    """Solves s[i] = total[i] + links[i] * s[i + 1], reaching twice as far with each step.
    Products of links can exceed the range of the running products, so they need a wide dtype."""
    reach = 1
    while reach < total.shape[0]:
        total = concat([total[:-reach] + times(total[reach:], links), total[-reach:]])
        links = chain(links[:-reach], links[reach:])
        reach *= 2
    return total


@built_in("Convolve", other_factor)
def convolve_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    """The gradient, correlated with the other array."""

    def pulled_back(x: Tensor, other: Tensor) -> Tensor:
        full = tuple([m + n - 1 for m, n in zip(grad.shape, other.shape)])
        mode = "full" if x.shape == full else "valid"
        return apply(CONVOLVE, grad, flip(conj(other)), mode=mode, zero_wins=True)

    a, b = op.inputs
    return (
        pulled_back(a, b) if op.needs_gradient(0) else None,
        pulled_back(b, a) if op.needs_gradient(1) else None,
    )


@built_in("Deconvolve", lambda x, a: [False, True, a])
def deconvolve_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    """The same filter runs backwards. A coefficient's is that, correlated with the output."""
    a, y = op.inputs[1], op.outputs[0]
    for_x = flip(apply(DECONVOLVE, flip(grad, -1), conj(a)), -1)
    if not op.needs_gradient(1) or not grad.size:
        return for_x, zeros(a.shape, a.dtype)
    later = concat([for_x, zeros((*y.shape[:-1], len(a) - 1), y.dtype)], -1)
    return for_x, -apply(CONVOLVE, later, flip(conj(y)), mode="valid", zero_wins=True).reshape(-1)


@built_in("Windows", "nothing", fuse=False)
def windows_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    """Each element collects from every window that holds it."""
    axis = op.attrs["axis"] % (grad.ndim - 1)
    places = arange(grad.shape[axis])[:, None] + arange(grad.shape[-1])
    return [Rows(moveaxis(grad, -1, axis + 1), (places,), axis)]
