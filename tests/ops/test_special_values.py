"""The table's elementwise ops and reductions at zeros, infinities, NaN and the ends of a dtype."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tape
from tape.core.definition import OPS
from tape.core.families import Elementwise
from tests.table import elementwise

ROWS = [
    row
    for row in elementwise.ROWS
    if isinstance(OPS.get(row.name), Elementwise) and row.name not in ("AsType", "Chain", "Where")
]


def specials(dtype):
    if np.dtype(dtype).kind == "f":
        ends = np.finfo(dtype)
        values = [0, ends.smallest_subnormal, 0.5, 1, 2.5, 3, ends.max, np.inf]
        return np.array([*values, *np.negative(values), np.nan], dtype)
    ends = np.iinfo(dtype)
    return np.array([ends.min, ends.max, 0, 1, 2, 7, ends.bits - 1, ends.bits, -1, -7]).astype(
        dtype
    )


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
@pytest.mark.parametrize("dtype", ["float64", "float32", "int64", "uint8"])
def test_elementwise_ops(row, dtype):
    arity = 1 if row.name.endswith("Slope") else OPS[row.name].arity  # it is given x and f(x)
    grid = itertools.product(specials(dtype), repeat=arity)
    arrays = np.array([*grid]).T.copy()
    try:
        with np.errstate(all="ignore"):
            expected = row.reference(*arrays)
    except (TypeError, ValueError):
        with pytest.raises(tape.TapeError):
            row.function(*arrays)
        return
    actual = row.function(*arrays).numpy()
    if expected.dtype.kind != "f":
        assert_array_equal(actual, expected, strict=True)
        return
    ends = np.finfo(expected.dtype)
    assert_allclose(actual, expected, rtol=8 * ends.eps, atol=ends.tiny, strict=True)
    if row.name not in ("Maximum", "Minimum", "Clip", "Relu"):  # NumPy picks either zero
        assert_array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("name", ["sum", "prod", "mean", "max", "min", "argmax", "argmin", "all"])
@pytest.mark.parametrize("axis", [0, 1])
def test_reductions(name, axis):
    triples = np.array([*itertools.product([0, -1, 2, np.inf, -np.inf, np.nan], repeat=3)])
    x = np.moveaxis(triples, 1, axis).copy()
    with np.errstate(all="ignore"):
        assert_allclose(getattr(tape, name)(x, axis), getattr(np, name)(x, axis), strict=True)


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_float32_sums_are_accurate_along_every_axis(axis):
    x = np.full((1_000_000, 2) if axis == 0 else (2, 1_000_000), 0.1, np.float32)
    assert_allclose(tape.sum(x, axis), x.sum(axis, np.float64), rtol=2e-7)
    assert_allclose(tape.mean(x, axis), 0.1, rtol=2e-7)


def test_float16_is_averaged_without_overflow():
    x = np.full(100_000, 100, np.float16)
    assert tape.mean(x) == 100
    assert_allclose(tape.logsumexp(x), 100 + np.log(len(x)), rtol=1e-3)
    assert_allclose(tape.nn.softmax(x), 1e-5, rtol=1e-2)
    assert_allclose(tape.grad(tape.mean)(x), 1e-5, rtol=1e-2)
    assert_allclose(tape.grad(tape.max)(x), 1e-5, rtol=1e-2)
