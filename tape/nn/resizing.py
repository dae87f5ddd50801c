"""Resamples signals and images to another size."""

import numpy as np

from tape.core.errors import ArgumentError, ShapeError
from tape.core.execute import apply
from tape.core.tensor import Tensor, TensorLike, from_array, operand, snapshot
from tape.kernels.runtime.layout import Array
from tape.nn.formats import channels_last, in_format
from tape.ops.basic.elementwise import chain
from tape.ops.basic.transfers import to_device
from tape.ops.indexing.gathering import GATHER
from tape.ops.math.activations import as_floats
from tape.ops.nn.windows import Sizes, per_axis


def resize(
    x: TensorLike,
    size: Sizes,
    method: str = "linear",
    *,
    align_corners: bool = False,
    data_format: str | None = None,
) -> Tensor:
    """A batch of signals or images at another size, by the "nearest" or the "linear" method.

    Pixels are squares whose outer edges line up, or with `align_corners`, points whose outer ones
    do. Channels come last unless `data_format` says otherwise. Shrinking smooths nothing first.
    """
    x = snapshot(operand(x))  # a trace knows no devices
    if method not in ("nearest", "linear", "bilinear"):
        raise ArgumentError(f'method must be "nearest" or "linear", not {method!r}')
    if align_corners and method == "nearest":
        raise ArgumentError('align_corners needs the "linear" method')
    rank = 1 if x.ndim == 3 else 2
    data_format = ("NWC", "NHWC")[rank - 1] if data_format is None else data_format
    x = channels_last("resize", x, rank, data_format)
    if 0 in x.shape[1:-1]:
        raise ShapeError(f"resize has nothing to sample in an input of size {x.shape[1:-1]}")
    for axis, new in reversed([*enumerate(per_axis("resize", "size", size, rank), 1)]):
        if method == "nearest":
            x = apply(GATHER, x, _beside(x, np.arange(new) * x.shape[axis] // new), axis=axis)
        else:
            x = _interpolated(as_floats(x), axis, new, align_corners)
    return in_format(x, data_format)


def _interpolated(x: Tensor, axis: int, new: int, align_corners: bool) -> Tensor:
    old = x.shape[axis]
    if align_corners:
        places = np.linspace(0, old - 1, new)
    else:
        places = np.clip((np.arange(new) + 0.5) * (old / new) - 0.5, 0, old - 1)
    before, after = (
        apply(GATHER, x, _beside(x, f(places).astype(int)), axis=axis) for f in (np.floor, np.ceil)
    )
    share = (places % 1).astype(x.dtype).reshape(new, *[1] * (x.ndim - 1 - axis))
    return chain(before, _beside(x, 1 - share)) + chain(after, _beside(x, share))


def _beside(x: Tensor, constant: Array) -> Tensor:
    return to_device(from_array(constant), x._layout.device)
