"""Rules of the ops of neural networks: activations, norms, cells, look-ups, draws."""

from tape.core.execute import apply
from tape.core.tensor import Tensor
from tape.gradients.elementwise import by_input, times
from tape.gradients.indexing import gather_gradient
from tape.gradients.registry import ForwardOp, Gradients, built_in
from tape.ops.basic.casts import astype, widened
from tape.ops.basic.elementwise import (
    chain,
    exp,
    isnan,
    log,
    maximum,
    sigmoid,
    sigmoid_slope,
    tanh,
    tanh_slope,
    where,
)
from tape.ops.basic.shapes import concat
from tape.ops.indexing.gathering import GATHER
from tape.ops.math.activations import CUBIC, LINEAR, gelu_logit
from tape.ops.math.special.families import double
from tape.ops.math.special.gamma import gammaln
from tape.ops.math.special.incomplete import GAMMAINC
from tape.ops.math.special.normal import density, ndtr
from tape.ops.nn.cells import GRU_CELL, LSTM_CELL, gates, gru_logits, lstm_logits
from tape.ops.nn.distributions import GAMMA_QUANTILE
from tape.ops.nn.lookups import LOOKUP
from tape.ops.nn.normalization import standardized
from tape.ops.nn.segments import SEGMENT_MAX, sums


def _silu_slope(x: Tensor) -> Tensor:
    gate = sigmoid(x)
    return gate + chain(x, sigmoid_slope(x, gate))


by_input("Silu", _silu_slope)


@built_in("Gelu", "inputs")
def gelu_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    (x,) = op.inputs
    if op.attrs["approximate"] == "tanh":
        gate = sigmoid(logit := gelu_logit(x))
        slope = chain(sigmoid_slope(logit, gate), LINEAR + 3 * CUBIC * (x * x))
    else:
        gate, slope = ndtr(x), density(x)
    return [times(grad, gate + chain(x, slope))]


@built_in("LeakyRelu", "inputs")
def leaky_relu_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    return [where(op.inputs[0] > 0, grad, chain(grad, op.attrs["slope"]))]


@built_in("Elu", "inputs")
def elu_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    (x,) = op.inputs
    return [where(x > 0, grad, times(grad, op.attrs["alpha"] * exp(x)))]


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


def _through_sigmoid(grad: Tensor, x: Tensor) -> Tensor:
    return times(grad, sigmoid_slope(x, sigmoid(x)))


def _through_tanh(grad: Tensor, x: Tensor) -> Tensor:
    return times(grad, tanh_slope(x, tanh(x)))


@built_in(LSTM_CELL, "inputs")
def lstm_gradient(op: ForwardOp, for_output: Tensor, for_cell: Tensor) -> Gradients:
    driven, recalled, old = op.inputs
    enter, keep, candidate, show = lstm_logits(driven, recalled)
    cell = sigmoid(keep) * old + sigmoid(enter) * tanh(candidate)
    for_cell = for_cell + _through_tanh(times(for_output, sigmoid(show)), cell)
    parts = [
        _through_sigmoid(times(for_cell, tanh(candidate)), enter),
        _through_sigmoid(times(for_cell, old), keep),
        _through_tanh(times(for_cell, sigmoid(enter)), candidate),
        _through_sigmoid(times(for_output, tanh(cell)), show),
    ]
    for_logits = concat(parts, -1)
    return for_logits, for_logits, times(for_cell, sigmoid(keep))


@built_in(GRU_CELL, "inputs")
def gru_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    driven, recalled, old = op.inputs
    reset, keep, candidate = gru_logits(driven, recalled)
    for_candidate = _through_tanh(times(grad, sigmoid(-keep)), candidate)
    for_reset = _through_sigmoid(times(for_candidate, gates(recalled, 3)[2]), reset)
    for_keep = _through_sigmoid(times(grad, old - tanh(candidate)), keep)
    return (
        concat([for_reset, for_keep, for_candidate], -1),
        concat([for_reset, for_keep, times(for_candidate, sigmoid(reset))], -1),
        times(grad, sigmoid(keep)),
    )


built_in(LOOKUP, slice(1, None), fuse=False)(gather_gradient)


@built_in(SEGMENT_MAX, "all")
def segment_max_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    """Shared equally among the rows that attain the maximum."""
    (data, ids), (top,) = op.inputs, op.outputs
    attains = (data == apply(GATHER, top, ids)) | isnan(data)
    ties = sums(astype(attains, widened(data).dtype), ids, op.attrs["count"])
    return [where(attains, apply(GATHER, grad / maximum(ties, 1.0), ids), 0.0)]


@built_in(GAMMA_QUANTILE, "all")
def gamma_quantile_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    """From gammainc(a, x) = u, whose slope in x is the density."""
    a, x = double(op.inputs[0]), double(op.outputs[0])
    for_u = times(grad, exp(x + gammaln(a) - (a - 1.0) * log(x)))
    return times(for_u, -apply(GAMMAINC, a, x, upper=False, orders=(1,))), for_u
