import sys

import numpy as np
import pytest

from tape.kernels.plan import convolution, pooling
from tape.kernels.plan.windows import Slide
from tape.kernels.runtime import threads
from tape.kernels.runtime.layout import layout_of
from tape.kernels.runtime.program import Program
from tests.kernels.plan.test_matmul import GUARD, at_the_end_of_memory, both_dtypes, laid_out
from tests.nn import sliding

ORDERS = ["rows", "rows", "planes", "columns", "padded", "spaced", "reversed"]


def normal(rng, dtype, shape):
    """Values in any layout. If they are dense, a read past their end crashes."""
    x, order = rng.standard_normal(shape).astype(dtype), rng.choice(ORDERS)
    fenced = np.copy if sys.platform == "win32" or not x.size else at_the_end_of_memory
    if order == "planes":
        return fenced(x.transpose(0, 3, 1, 2).copy()).transpose(0, 2, 3, 1)
    return fenced(x) if order == "rows" else laid_out(x, order)


def run(plan, inputs, shape, *settings):
    """The result, written into the middle of an array whose rest must not change."""
    room = np.full(np.prod(shape) + 128, GUARD, inputs[0].dtype)
    out = room[64:-64].reshape(shape)
    out[...] = np.nan
    program = Program()
    plan(program, *[program.input(layout_of(x)) for x in (*inputs, out)], *settings)
    program.finish()(*inputs, out)
    assert (room[:64] == GUARD).all() and (room[-64:] == GUARD).all()
    return out


def check_convolutions(rng, dtype, image, slides, inputs, outputs, groups=1):
    taps, stride, dilation, *margins = zip(*slides)
    settings = {"stride": stride, "padding": [*zip(*margins)], "dilation": dilation}
    x = normal(rng, dtype, (*image, inputs * groups))
    w = normal(rng, dtype, (*taps, inputs, outputs * groups))
    y = normal(rng, dtype, sliding.conv(x, w, groups, **settings).shape)
    for plan, factors, reference, size in [
        (convolution.convolve, (x, w), sliding.conv, ()),
        (convolution.convolve_transposed, (y, w), sliding.conv_transpose, (image[1:],)),
        (convolution.correlate, (x, y), sliding.conv_kernel, (taps,)),
    ]:
        wide = [factor.astype(float) for factor in factors]
        expected = reference(*wide, *size, groups, **settings)
        bound = 30 * np.finfo(dtype).eps * reference(*map(abs, wide), *size, groups, **settings)
        error = abs(run(plan, factors, expected.shape, slides, groups) - expected)
        assert (error <= bound).all(), (plan, slides, [(z.shape, z.strides) for z in factors])


def random_slides(rng):
    return [Slide(*rng.integers([1, 1, 1, 0, 0], [5, 4, 3, 4, 4]).tolist()) for _ in range(2)]


def random_image(rng, slides):
    sizes = [max(1, slide.least_size(1)) + int(rng.integers(8)) for slide in slides]
    return int(rng.integers(1, 4)), *sizes


@both_dtypes
def test_every_kind_of_window_and_every_edge_of_a_tile(dtype):
    rng = np.random.default_rng(0)
    for _ in range(80):
        slides = random_slides(rng)
        inputs, outputs = rng.choice([1, 1, 2, 3, 8, 16, 17, 32, 48, 61, 64], 2).tolist()
        groups = int(rng.choice([1, 1, 2, 3]))
        check_convolutions(rng, dtype, random_image(rng, slides), slides, inputs, outputs, groups)


def test_borders_apart_from_the_inside(monkeypatch):
    monkeypatch.setattr(convolution, "_CACHED_BYTES", 0)
    rng = np.random.default_rng(7)
    for channels in [(1, 1), (1, 1, 3), (1, 1, 16), (3, 16), (16, 2)] * 6:
        image = int(rng.integers(1, 3)), *rng.integers(50, 70, 2).tolist()
        check_convolutions(rng, np.float32, image, random_slides(rng), *channels)


@both_dtypes
def test_many_small_groups(dtype):
    rng = np.random.default_rng(1)
    for groups in [1, 2, 3, 7, 8, 16, 17, 32, 63, 70]:
        for inputs, outputs in (1, 1), (1, 1), (1, 2), (3, 1), (2, 4):
            slides = random_slides(rng)
            image = random_image(rng, slides)
            check_convolutions(rng, dtype, image, slides, inputs, outputs, groups)


@pytest.mark.parametrize("count", [1, 2, 5])
@pytest.mark.parametrize(
    ("image", "slides", "channels"),
    [
        ((5, 20, 21), [Slide(3, before=1, after=1)] * 2, (16, 32)),
        ((1, 5, 4), [Slide(3, before=1)] * 2, (150, 130)),
        ((3, 30, 30), [Slide(3, stride=2)] * 2, (1, 1, 40)),
        ((2, 23, 70), [Slide(3, after=2)] * 2, (1, 1, 3)),
        ((2, 23, 30), [Slide(3, before=2)] * 2, (40, 3)),
        ((1, 1, 70_001), [Slide(), Slide(5, before=4)], (1, 1)),
        ((1, 1, 3000), [Slide(), Slide(700, stride=9)], (1, 2)),
        ((7, 15, 15), [Slide()] * 2, (70, 20, 2)),
    ],
)
def test_several_bands_blocks_and_tasks(image, slides, channels, count, monkeypatch):
    monkeypatch.setattr(threads, "count", count)
    check_convolutions(np.random.default_rng(2), np.float32, image, slides, *channels)


@pytest.mark.parametrize("sizes", [(0, 2, 3), (2, 0, 3), (2, 3, 0), (0, 1, 1)])
def test_nothing_to_sum_or_to_write(sizes):
    batch, *channels = sizes
    slides = [Slide(2, before=1)] * 2
    check_convolutions(np.random.default_rng(3), np.float32, (batch, 4, 5), slides, *channels)


def test_a_long_sum_stays_accurate():
    x = np.full((1, 1000, 1000, 2), 0.1, np.float32)
    total = run(convolution.correlate, (x, x), (1, 1, 2, 2), [Slide()] * 2, 1)
    np.testing.assert_allclose(total, 10_000, rtol=1e-5)


def test_the_same_bits_every_time():
    x, y = np.random.default_rng(4).standard_normal((2, 16, 20, 20, 16), np.float32)
    settings = (3, 3, 16, 16), [Slide(3, before=1, after=1)] * 2, 1
    assert len({run(convolution.correlate, (x, y), *settings).tobytes() for _ in range(5)}) == 1


def check_pooling(rng, dtype, shape, slides):
    size, stride, _, *margins = zip(*slides)
    settings = size, stride, [*zip(*margins)]
    x = rng.choice([-np.inf, -1, 0, 1, 2, np.nan], shape, p=[0.3, 0.2, 0.2, 0.2, 0.08, 0.02])
    x, top = (
        laid_out(x.astype(dtype), rng.choice(["rows", "spaced"])),
        sliding.max_pool(x, *settings),
    )
    np.testing.assert_array_equal(run(pooling.maxima, [x], top.shape, slides), top)
    for plan, reference, given, wanted in [
        (pooling.take, sliding.max_pool_take, shape, top.shape),
        (pooling.spread, sliding.max_pool_spread, top.shape, shape),
    ]:
        values = normal(rng, dtype, given)
        result = run(plan, [x, values], wanted, slides)
        tolerance = 100 * np.finfo(dtype).eps
        np.testing.assert_allclose(result, reference(x, values, *settings), atol=tolerance, rtol=0)


@both_dtypes
def test_pooling_with_ties_and_nan(dtype):
    rng = np.random.default_rng(5)
    for _ in range(60):
        slides = [
            Slide(taps, int(rng.integers(1, 5)), 1, *rng.integers(taps, size=2).tolist())
            for taps in rng.choice([(3, 2), (4, 3), (2, 5), (1, 10)]).tolist()
        ]
        shape = (*random_image(rng, slides), int(rng.choice([1, 3, 16, 17, 48])))
        check_pooling(rng, dtype, shape, slides)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("shape", [(4, 40, 42, 16), (1, 91, 83, 5)])
@pytest.mark.parametrize("slide", [Slide(2, 2), Slide(2, 1), Slide(2, 3), Slide(4, 4, after=2)])
def test_pooling_in_several_tasks(slide, shape, count, monkeypatch):
    monkeypatch.setattr(threads, "count", count)
    check_pooling(np.random.default_rng(6), np.float32, shape, [slide] * 2)
