"""The gates of the recurrent layers. Each cell is one op, and a tape keeps only its inputs.

`driven` and `recalled` are the products of the input and of the last output, gate beside gate.
"""

from tape.compiler.composite import Composite
from tape.core.errors import DTypeError, ShapeError
from tape.core.spec import TensorSpec, promoted, shapes_differ
from tape.core.tensor import Tensor
from tape.kernels.runtime.layout import Layout
from tape.ops.basic.batching import BATCHING, over_leading_axes
from tape.ops.basic.elementwise import sigmoid, tanh


def gates(x: Tensor, count: int) -> list[Tensor]:
    size = x.shape[-1] // count
    return [x[..., gate * size : (gate + 1) * size] for gate in range(count)]


def lstm_logits(driven: Tensor, recalled: Tensor) -> list[Tensor]:
    """Of the input, forget, candidate and output gates."""
    return [new + old for new, old in zip(gates(driven, 4), gates(recalled, 4))]


def _lstm(driven: Tensor, recalled: Tensor, cell: Tensor) -> list[Tensor]:
    enter, keep, candidate, show = lstm_logits(driven, recalled)
    cell = sigmoid(keep) * cell + sigmoid(enter) * tanh(candidate)
    return [sigmoid(show) * tanh(cell), cell]


def gru_logits(driven: Tensor, recalled: Tensor) -> list[Tensor]:
    """Of the reset, update and candidate gates."""
    new, old = gates(driven, 3), gates(recalled, 3)
    reset = new[0] + old[0]
    return [reset, new[1] + old[1], new[2] + sigmoid(reset) * old[2]]


def _gru(driven: Tensor, recalled: Tensor, output: Tensor) -> Tensor:
    _, keep, candidate = gru_logits(driven, recalled)
    candidate = tanh(candidate)
    return candidate + sigmoid(keep) * (output - candidate)


def _next_state(name: str, count: int, *inputs: Layout) -> TensorSpec:
    *products, state = inputs
    wide = (*state.shape[:-1], *[count * size for size in state.shape[-1:]])
    if not state.ndim or any(shapes_differ(x.shape, wide) for x in products):
        raise ShapeError(f"{name} needs {count} gates like the state {state}, not {products}")
    if any(x.dtype.kind not in "fc" for x in inputs):
        raise DTypeError(f"{name} needs floats, not {[*inputs]}")
    return TensorSpec(state.shape, promoted(*inputs))


LSTM_CELL = Composite("LSTMCell", lambda a, b, c: [_next_state("LSTMCell", 4, a, b, c)] * 2, _lstm)
GRU_CELL = Composite("GRUCell", lambda a, b, c: _next_state("GRUCell", 3, a, b, c), _gru)
BATCHING.add(over_leading_axes, LSTM_CELL, GRU_CELL)
