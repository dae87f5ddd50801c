"""Gather and scatter against NumPy, over strides, dtypes and thread counts."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tape.kernels.plan import gather
from tape.kernels.runtime import threads
from tape.kernels.runtime.layout import layout_of
from tape.kernels.runtime.program import KernelFailure, Program

# A shape, the first indexed axis, and the shape of each index array.
CASES = [
    ((50,), 0, [(40_001,)]),
    ((50, 33), 0, [(3, 701)]),
    ((5, 50, 33), 1, [(301,)]),
    ((2, 1, 7, 9, 3), 2, [(41, 1), (150,)]),
    ((4, 5, 6), 2, [()]),
    ((4, 5), 1, [(0,)]),
    ((0, 5), 1, [(3,)]),
]


@pytest.fixture(params=[1, 3], autouse=True)
def thread_count(request, monkeypatch):
    monkeypatch.setattr(threads, "count", request.param)


def draw(shape, axis, index_shapes, dtype):
    rng = np.random.default_rng(0)
    indices = [rng.integers(-n, n, size) for n, size in zip(shape[axis:], index_shapes)]
    return rng.uniform(0, 100, shape).astype(dtype), indices, (*[slice(None)] * axis, *indices, ...)


def take(x, indices, axis, shape):
    program = Program()
    table, *refs = [program.input(layout_of(array)) for array in (x, *indices)]
    gather.gather(program, table, refs, axis, program.output(shape, x.dtype))
    return program.finish()(x, *indices)


def scatter(mode, x, indices, axis, updates):
    program = Program()
    table, rows, *refs = [program.input(layout_of(array)) for array in (x, updates, *indices)]
    gather.scatter(program, mode, table, refs, axis, rows)
    program.finish()(x, updates, *indices)


@pytest.mark.parametrize(("shape", "axis", "index_shapes"), CASES)
@pytest.mark.parametrize("dtype", ["float64", "uint8"])
def test_gather(shape, axis, index_shapes, dtype):
    x, indices, key = draw(shape, axis, index_shapes, dtype)
    repeated = np.broadcast_to(x[:1], shape)
    for table in x, np.asfortranarray(x), x[::-1], x[..., ::-1], repeated:
        assert_array_equal(take(table, indices, axis, x[key].shape), table[key], strict=True)


@pytest.mark.parametrize(("shape", "axis", "index_shapes"), CASES)
@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("mode", ["add", "put"])
def test_scatter_applies_repeated_indices_in_order(shape, axis, index_shapes, dtype, mode):
    x, indices, key = draw(shape, axis, index_shapes, dtype)
    updates = np.random.default_rng(1).uniform(0, 100, x[key].shape).astype(dtype)
    expected = x.copy()
    if mode == "add":
        np.add.at(expected, key, updates)
    else:
        expected[key] = updates
    scatter(mode, x, indices, axis, updates)
    assert_array_equal(x, expected)


@pytest.mark.parametrize("stray", [4, -5, 2**61, -(2**63)])
def test_an_index_out_of_range_fails_before_anything_is_written(stray):
    x, indices = np.zeros((3, 4)), [np.array([0, 1]), np.array([0, stray])]
    with pytest.raises(KernelFailure):
        take(x, indices, 0, (2,))
    with pytest.raises(KernelFailure):
        scatter("add", x, indices, 0, np.ones(2))
    assert not x.any()
