import itertools

import numpy as np
import pytest
import scipy.ndimage

import tape
from tape.scipy import ndimage
from tests.scipy.table import Table, assert_same, row

RNG = np.random.default_rng(0)
IMAGE, KERNEL = RNG.normal(size=(4, 5)), RNG.normal(size=(2, 3))
POINTS = np.array([[0.3, 2.6, -0.7], [1.2, 3.9, 2.2]])
MODES = "reflect", "mirror", "nearest", "wrap", "constant", "grid-wrap", "grid-constant"


class TestNdimage(Table):
    module = "scipy.ndimage"
    rows = (
        row("convolve", IMAGE, KERNEL, None, "constant", 0.5, batches=True),
        row("correlate", IMAGE, KERNEL + 1j, kwargs={"origin": (-1, 1)}, order=1),
        row("convolve1d", IMAGE, KERNEL[0], 0, order=1),
        row("correlate1d", IMAGE, KERNEL[0], order=1),
        row("gaussian_filter", IMAGE, np.array([0.7, 1.2]), (0, 1)),
        row("gaussian_filter1d", IMAGE, 0.8, 0, 3, kwargs={"radius": 2}, batches=True),
        row("uniform_filter", IMAGE, (2, 3), order=1),
        row("map_coordinates", IMAGE, POINTS, batches=True),
        row("map_coordinates linear", IMAGE, POINTS, None, 1, "grid-constant", 0.5),
    )


@pytest.mark.parametrize("mode", MODES)
def test_every_mode(mode):
    for name, origin in itertools.product(["convolve", "correlate"], [0, (-1, 1)]):
        ours, theirs = (
            getattr(m, name)(IMAGE, KERNEL, None, mode, 2.0, origin)
            for m in (ndimage, scipy.ndimage)
        )
        assert_same(ours, theirs, 1e-13)
    rng = np.random.default_rng(1)
    image, points = (
        rng.normal(size=(30, 31)),
        np.c_[rng.uniform(-50, 80, (2, 200)), [0, 0], [29, 30]],
    )
    for order, prefilter in itertools.product(range(6), [True, False]):
        args = image, points, None, order, mode, 2.0, prefilter
        assert_same(ndimage.map_coordinates(*args), scipy.ndimage.map_coordinates(*args), 1e-12)


def test_an_image_of_integers_is_scipys_unless_a_gradient_is_lost():
    image = np.arange(12).reshape(3, 4)
    assert_same(ndimage.gaussian_filter(image, 1.0), scipy.ndimage.gaussian_filter(image, 1.0), 0)
    with pytest.raises(tape.ConversionError, match=r"ndimage\.convolve with an input of int64"):
        tape.grad(lambda w: 1.0 * ndimage.convolve(image, w).sum())(KERNEL)


@pytest.mark.parametrize("name", ["convolve", "correlate", "convolve1d"])
def test_a_nan_under_a_weight_of_zero_counts_as_in_scipy(name):
    x, ring = np.arange(20.0).reshape(4, 5), np.array([[1.0, 1, 0], [1, 0, 2], [0, 3, 1]])
    x[1, 2] = np.nan
    args = x, ring[1] if name.endswith("1d") else ring
    np.testing.assert_allclose(getattr(ndimage, name)(*args), getattr(scipy.ndimage, name)(*args))
