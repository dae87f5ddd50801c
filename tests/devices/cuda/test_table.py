"""The op table on the GPU, against the CPU."""

import dataclasses
import os

import optree
import pytest

import tape
from tests.ops.test_table import ROWS, assert_close, each, is_inexact, strided, weighted_gradient
from tests.table import LARGE, SMALL

IS_WHOLE = "TAPE_TEST_GPU" in os.environ
# An op for each family of kernels and each kind of call of CuPy, and one that goes through the CPU.
SLICE = """Add FloorDivide Power Sigmoid Where AsType Sum Prod Max Require Reshape Slice Concat
Gather ScatterAdd Scatter CumSum ArgMax MatMul Softmax CrossEntropy MaxPool Philox Permutation
ArgSort IRFFT SolveTriangular Eigh NonZero Expm"""


def up_to_signs(row):
    """The signs of a factorisation's vectors are the library's choice."""
    if row.name.split()[0] not in ("QR", "Eigh", "SVD"):
        return row

    def magnitudes(*args, **kwargs):
        return [(x * x.conj()).real for x in optree.tree_leaves(row.function(*args, **kwargs))]

    return dataclasses.replace(row, function=magnitudes)


CHOSEN = [up_to_signs(row) for row in ROWS if IS_WHOLE or row.name in SLICE.split()]

pytestmark = pytest.mark.filterwarnings("ignore:.*moves a tensor between devices")


def check(gpu, function, arrays, ulps):
    """It gives what it gives on the CPU (True), or raises the same kind of error (False)."""
    here = [tape.asarray(x, copy=False) for x in arrays]
    there = [x.to_device(gpu) for x in here]
    try:
        expected = function(*here)
    except tape.TapeError as error:
        with pytest.raises(type(error)):
            function(*there)
        return False
    assert_close(function(*there), expected, 4 * ulps)
    return True


def test_the_slice_names_rows():
    assert set(SLICE.split()) <= {row.name for row in ROWS}


@each(CHOSEN)
def test_values(gpu, row):
    first = row.calls[0]
    cases = [(call, call.draw(row.dtypes[0])) for call in [*row.calls, *row.bad]]
    cases += [(first, first.draw(dtype)) for dtype in row.dtypes[1:]]
    cases += [(first, first.draw(row.dtypes[0], {**SMALL, size: 0})) for size in SMALL]
    outcomes = [check(gpu, call.bind(row.function), arrays, row.ulps) for call, arrays in cases]
    assert outcomes[0]


@each(CHOSEN)
def test_strided_inputs(gpu, row):
    function, arrays = row.calls[0].bind(row.function), row.calls[0].draw(row.dtypes[0])

    def on_views(*wide):
        return function(*[x.T[(*[slice(None, None, -2)] * x.ndim, ...)] for x in wide])

    assert check(gpu, on_views, [strided(x).base.T if x.ndim else x for x in arrays], row.ulps)


@each([row for row in CHOSEN if row.order])
def test_gradients(gpu, row):
    function, arrays = row.calls[0].bind(row.function), row.calls[0].draw(row.dtypes[0])
    if any(map(is_inexact, arrays)) and any(map(is_inexact, optree.tree_leaves(function(*arrays)))):
        assert check(gpu, weighted_gradient(function), arrays, 16 * row.ulps)


@each(CHOSEN)
def test_compiled(gpu, row):
    """A first run, one that captures a graph, and a replay."""
    call, sizes = row.calls[0], LARGE if os.environ.get("TAPE_TEST_GPU") == "1" else SMALL
    eager = call.bind(row.function)
    dtype = "float32" if "float32" in row.dtypes else row.dtypes[0]
    if row.order and dtype == "float32":
        value, gradient = eager, weighted_gradient(eager)

        def eager(*args):
            return value(*args), gradient(*args)

    compiled = tape.function(eager)
    for seed in range(3):
        inputs = [tape.asarray(x) for x in call.draw(dtype, sizes, seed)]
        assert_close(compiled(*[x.to_device(gpu) for x in inputs]), eager(*inputs), 16 * row.ulps)
