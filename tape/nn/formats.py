"""Where the channels lie. The ops want them last, and a view puts them there."""

from tape.core.errors import ArgumentError, ShapeError
from tape.core.tensor import Tensor, TensorLike, operand
from tape.ops.basic.shapes import permute_dims

# For one and for two spatial axes: the names with channels last, and those with channels first.
_FORMATS = {1: ("NWC", "NLC", "NCW", "NCL"), 2: ("NHWC", "NCHW")}


def channels_last(name: str, x: TensorLike, rank: int, data_format: str) -> Tensor:
    """A batch with `rank` spatial axes, as (batch, *sizes, channels)."""
    x = operand(x)
    if not isinstance(data_format, str) or data_format.upper() not in _FORMATS[rank]:
        advice = f"Give one of {', '.join(_FORMATS[rank])}."
        raise ArgumentError(f"{name} knows no data_format {data_format!r}", advice)
    if x.ndim != rank + 2:
        problem = f"{name} needs an input of {rank + 2} dimensions ({data_format}), not {x.shape}"
        raise ShapeError(problem, "Add any missing batch or channel axis with None.")
    return x if data_format[-1] in "Cc" else permute_dims(x, (0, *range(2, x.ndim), 1))


def in_format(y: Tensor, data_format: str) -> Tensor:
    """Undoes `channels_last`."""
    return y if data_format[-1] in "Cc" else permute_dims(y, (0, y.ndim - 1, *range(1, y.ndim - 1)))
