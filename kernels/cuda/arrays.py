"""An array in a GPU's memory."""

from __future__ import annotations

from typing import Any

from tape.kernels.runtime.layout import DType, Layout, Shape, layout


class GpuArray:
    """Elements that lie from `address` on, as `layout` says. `memory` keeps them there.

    That is one of CuPy's pointers, unless the dtype `stays_on_host`: then it is NumPy's array.
    """

    __slots__ = ("address", "layout", "memory")

    def __init__(self, memory: Any, address: int, layout: Layout) -> None:
        self.memory, self.address, self.layout = memory, address, layout

    def view(self, shape: Shape, strides: Shape, offset: int = 0) -> GpuArray:
        like = layout(shape, self.layout.dtype, strides)
        return GpuArray(self.memory, self.address + offset, like)


def stays_on_host(dtype: DType) -> bool:
    """Strings and long doubles mean nothing to a GPU."""
    return dtype.char in "TgG"
