"""How a kernel walks between the pixels and the windows of contiguous images."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tape.kernels.codegen.lanes import Lanes
from tape.kernels.cuda.language import Words, loop, when
from tape.kernels.plan.windows import Slide
from tape.kernels.runtime.layout import Shape


def image_params(sizes: Shape, slides: Sequence[Slide]) -> list[int]:
    """What `Image.of` takes, for images of this height and width."""
    return [
        x for size, slide in zip(sizes, slides) for x in (size, slide.windows(size), *slide[:4])
    ]


class _Axis(NamedTuple):
    size: Lanes
    windows: Lanes
    taps: Lanes
    stride: Lanes
    dilation: Lanes
    before: Lanes

    def pixel(self, window: Lanes, tap: Lanes) -> Lanes:
        return window * self.stride + tap * self.dilation - self.before

    @contextlib.contextmanager
    def covering(self, pixel: Lanes) -> Iterator[tuple[Lanes, Lanes]]:
        """A loop over the windows that hold a pixel, and the taps at which they do."""
        with loop(0, self.taps) as tap:
            start = pixel + self.before - tap * self.dilation
            with when((start < self.windows * self.stride) & (start % self.stride == 0)):
                yield start // self.stride, tap


class Image(NamedTuple):
    """Pixels, windows and taps each go by their number in C order, the first two over a batch."""

    down: _Axis
    across: _Axis

    @classmethod
    def of(cls, params: Words) -> "Image":
        return cls(_Axis(*params[:6]), _Axis(*params[6:]))

    def pixel(self, window: Lanes, tap_down: Lanes, tap_across: Lanes) -> tuple[Lanes, Lanes]:
        """The pixel at a window's tap, and whether there is one, as there is not in the padding."""
        down, across = self
        line = window // across.windows
        row = down.pixel(line % down.windows, tap_down)
        column = across.pixel(window % across.windows, tap_across)
        number = (line // down.windows * down.size + row) * across.size + column
        return number, (row < down.size) & (column < across.size)

    @contextlib.contextmanager
    def pixels_in(self, window: Lanes) -> Iterator[Lanes]:
        with loop(0, self.down.taps) as i, loop(0, self.across.taps) as j:
            pixel, is_inside = self.pixel(window, i, j)
            with when(is_inside):
                yield pixel

    @contextlib.contextmanager
    def windows_over(self, pixel: Lanes) -> Iterator[tuple[Lanes, Lanes]]:
        """A loop over the windows that hold a pixel, and the taps at which they do."""
        down, across = self
        line = pixel // across.size
        image, row, column = line // down.size, line % down.size, pixel % across.size
        with down.covering(row) as (top, i), across.covering(column) as (left, j):
            yield (image * down.windows + top) * across.windows + left, i * across.taps + j
