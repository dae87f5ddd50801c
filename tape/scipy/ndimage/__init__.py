"""`scipy.ndimage`: linear filters and spline interpolation, of arrays of floats."""

from tape.ops.interop.originals import fall_through
from tape.scipy.ndimage._filters import (
    convolve,
    convolve1d,
    correlate,
    correlate1d,
    gaussian_filter,
    gaussian_filter1d,
    uniform_filter,
)
from tape.scipy.ndimage._sampling import map_coordinates

__all__ = [
    "convolve", "convolve1d", "correlate", "correlate1d", "gaussian_filter", "gaussian_filter1d",
    "map_coordinates", "uniform_filter",
]  # fmt: skip

__getattr__, __dir__ = fall_through(__name__)
