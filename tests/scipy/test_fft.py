import itertools

import numpy as np
import pytest
import scipy.fft

from tape.ops.interop.originals import OWN_NAMES
from tape.scipy import fft
from tests.scipy.table import Table, assert_same, row

X = np.random.default_rng(0).normal(size=(3, 4))


class TestFft(Table):
    module = "scipy.fft"
    rows = tuple(
        row(name, 4, 0.5) if "freq" in name else row(name, X, order=1, compiles=name[0] != "i")
        for name in OWN_NAMES[fft.__name__]
    )


@pytest.mark.parametrize("name", ["dct", "idct", "dst", "idst"])
def test_every_type_and_norm(name):
    settings = itertools.product([1, 2, 3, 4], [None, "ortho", "forward"], [None, True, False])
    for type, norm, orthogonalize in settings:
        options = {"type": type, "norm": norm, "orthogonalize": orthogonalize, "n": 5, "axis": 0}
        assert_same(getattr(fft, name)(X, **options), getattr(scipy.fft, name)(X, **options), 1e-13)
    z = (X + 1j * X[::-1]).astype("c8")
    assert_same(getattr(fft, f"{name}n")(z, s=[2]), getattr(scipy.fft, f"{name}n")(z, s=[2]), 1e-6)
