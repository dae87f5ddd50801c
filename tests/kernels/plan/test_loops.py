"""Generated loops against NumPy, over strides, broadcasts, reductions and thread counts."""

import itertools

import numpy as np
import pytest

from tape.kernels.plan import loops
from tape.kernels.plan.formula import FormulaBuilder, Term
from tape.kernels.runtime import threads
from tape.kernels.runtime.layout import layout_of
from tape.kernels.runtime.program import Program


@pytest.fixture(params=[1, 3], autouse=True)
def thread_count(request, monkeypatch):
    monkeypatch.setattr(threads, "count", request.param)


def run(formula, shape, arrays, output_shapes):
    program = Program()
    inputs = [program.input(layout_of(array)) for array in arrays]
    dtypes = [formula.terms[place].dtype for place in formula.outputs]
    outputs = [program.output(*each) for each in zip(output_shapes, dtypes)]
    loops.run_formula(program, formula, shape, inputs, outputs)
    return program.finish()(*arrays)


def single(body, *arrays):
    builder = FormulaBuilder()
    places = tuple(builder.input(array.dtype) for array in arrays)
    return builder.finish(builder.add(Term(body, arrays[0].dtype, places)))


def arrangements(x):
    """Arrays equal to x, laid out in other ways."""
    spaced = np.repeat(x, 2, axis=-1)[..., ::2]
    return [x, np.asfortranarray(x), spaced, np.flip(np.flip(x).copy())]


@pytest.mark.parametrize("shape", [(1,), (37,), (5, 3), (1201, 3), (300_001,), (3, 211, 190)])
def test_elementwise_over_strides_and_broadcasts(shape):
    a, b = np.random.default_rng(0).standard_normal((2, *shape), np.float32)
    for left, right in itertools.product(arrangements(a), [b, b[:1], b[..., :1]]):
        result = run(single("subtract", left, right), shape, [left, right], [shape])
        np.testing.assert_array_equal(result, left - right)


@pytest.mark.parametrize("step", [2, 3, 4, 5])
@pytest.mark.parametrize("dtype", ["float32", "float64", "bool"])
def test_a_copy_between_spaced_elements_leaves_the_others_alone(step, dtype):
    source, destination = np.random.default_rng(0).integers(0, 3, (2, 75 * step)).astype(dtype)
    expected = destination.copy()
    expected[step - 1 :: step] = source[step - 1 :: step]
    views = source[step - 1 :: step], destination[step - 1 :: step]
    program = Program()
    loops.copy(program, *[program.input(layout_of(view)) for view in views])
    program.finish()(*views)
    np.testing.assert_array_equal(destination, expected)


@pytest.mark.parametrize("body", ["sum", "max"])
@pytest.mark.parametrize("shape", [(1, 1, 1), (4, 5, 3), (2, 301, 499), (40_000, 3, 2)])
def test_reductions_over_every_set_of_axes(body, shape):
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    for count, array in itertools.product(range(4), arrangements(x)[:2]):
        for axes in itertools.combinations(range(3), count):
            expected = getattr(x.astype(float), body)(axes, keepdims=True)
            result = run(single(body, x), shape, [array], [expected.shape])
            np.testing.assert_allclose(result, expected, rtol=2e-7)


@pytest.mark.parametrize("shape", [(1, 5), (700, 1), (9, 70, 133), (9, 133, 4)])
def test_passes_over_rows_with_several_outputs(shape):
    x = np.random.default_rng(0).standard_normal(shape)
    builder = FormulaBuilder()

    def term(body, *args):
        return builder.add(Term(body, x.dtype, args))

    source = builder.input(x.dtype)
    weights = term("exp", term("subtract", source, term("max", source)))
    total = term("sum", weights)
    shares = term("divide", weights, total)
    formula = builder.finish(shares, term("log", total), term("sum", shares))

    shapes = [shape, (*shape[:-1], 1), shape[-1:]]
    softmax, log_total, columns = run(formula, shape, [x], shapes)
    expected = np.exp(x - x.max(-1, keepdims=True))
    np.testing.assert_allclose(log_total, np.log(expected.sum(-1, keepdims=True)), atol=1e-14)
    expected /= expected.sum(-1, keepdims=True)
    np.testing.assert_allclose(softmax, expected, rtol=1e-13)
    np.testing.assert_allclose(columns, expected.reshape(-1, shape[-1]).sum(0), rtol=1e-12)


@pytest.mark.parametrize("axis", [0, 1])
def test_float32_sums_stay_accurate_along_every_axis(axis):
    x = np.moveaxis(np.full((5_000_000, 2), 0.1, np.float32), 0, axis).copy()
    expected = x.sum(axis, np.float64, keepdims=True)
    np.testing.assert_allclose(
        run(single("sum", x), x.shape, [x], [expected.shape]), expected, 1e-7
    )


def test_an_empty_sum_is_zero():
    x = np.empty((0, 3))
    np.testing.assert_array_equal(run(single("sum", x), x.shape, [x], [(1, 3)]), [[0, 0, 0]])
