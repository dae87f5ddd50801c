"""How a window slides along one axis of an image."""

from typing import NamedTuple


class Slide(NamedTuple):
    """Window `i` has its taps at `i * stride + tap * dilation - before`."""

    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0  # the padding
    after: int = 0

    @property
    def extent(self) -> int:
        """How far one window reaches."""
        return (self.taps - 1) * self.dilation + 1

    def windows(self, size: int) -> int:
        """How many windows fit an axis of this size."""
        return (size + self.before + self.after - self.extent) // self.stride + 1

    def least_size(self, windows: int) -> int:
        """The size of the shortest axis that so many windows fit."""
        return (windows - 1) * self.stride + self.extent - self.before - self.after
