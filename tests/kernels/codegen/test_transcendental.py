"""The polynomial bodies, in ulps: float32 against float64, and float64 against mpmath."""

import functools
import math

import mpmath
import numpy as np
import pytest
from scipy import special

from tape.kernels.plan import loops
from tape.kernels.plan.formula import FormulaBuilder, Term
from tape.kernels.runtime.layout import layout_of
from tape.kernels.runtime.program import Program

MAX_ULPS = 4
LOOSER = {"ndtr": 8}
SAMPLES = {np.float32: 40_000, np.float64: 400}  # of each kind: mpmath is slow

REFERENCES = {
    "exp": (np.exp, mpmath.exp),
    "expm1": (np.expm1, mpmath.expm1),
    "log": (np.log, mpmath.log),
    "log1p": (np.log1p, mpmath.log1p),
    "tanh": (np.tanh, mpmath.tanh),
    "sigmoid": (lambda x: np.exp(-np.logaddexp(0, -x)), mpmath.sigmoid),
    "erf": (special.erf, mpmath.erf),
    "ndtr": (lambda x: np.exp(special.log_ndtr(x)), lambda x: mpmath.ncdf(min(x, 99))),
    "sin": (np.sin, mpmath.sin),
    "cos": (np.cos, mpmath.cos),
    "power": (np.power, mpmath.power),
}

each_function = pytest.mark.parametrize("name", [name for name in REFERENCES if name != "power"])
pytestmark = [
    pytest.mark.parametrize("dtype", list(SAMPLES)),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]


def run(name, *arrays, shape=None):
    shape, dtype = shape or arrays[0].shape, arrays[0].dtype
    builder, program = FormulaBuilder(), Program()
    places = tuple(builder.input(dtype) for _ in arrays)
    formula = builder.finish(builder.add(Term(name, dtype, places)))
    inputs = [program.input(layout_of(array)) for array in arrays]
    loops.run_formula(program, formula, shape, inputs, [program.output(shape, dtype)])
    return program.finish()(*arrays)


def assert_accurate(name, *arrays):
    """NumPy decides where the result is zero, infinite or NaN. Ulps decide the rest."""
    rough, exact = REFERENCES[name]
    actual = run(name, *arrays)
    wide = rough(*(array.astype(float) for array in arrays))
    expected = wide.astype(actual.dtype)

    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    np.testing.assert_array_equal(np.signbit(actual[finite]), np.signbit(expected[finite]))

    errors = np.where(finite, actual - wide, 0)
    if actual.dtype == np.float64:
        with mpmath.workprec(90):
            for i in np.flatnonzero(finite & (expected != 0) & np.isfinite(arrays).all(axis=0)):
                errors[i] = exact(*(mpmath.mpf(array[i]) for array in arrays)) - actual[i]
    ulps = abs(errors) / np.spacing(np.nextafter(abs(np.where(finite, expected, 1)), 0))
    worst = ulps.argmax()
    assert ulps[worst] <= LOOSER.get(name, MAX_ULPS), [array[worst] for array in arrays]


def random_bits(rng, dtype):
    return np.frombuffer(rng.bytes(SAMPLES[dtype] * dtype().itemsize), dtype).copy()


def with_neighbours(x):
    return np.concatenate([x, np.nextafter(x, -np.inf), np.nextafter(x, np.inf)])


def landmarks(dtype):
    limits = np.finfo(dtype)
    ends = [limits.smallest_subnormal, limits.smallest_normal, limits.eps, limits.max]
    x = np.array([0, 0.5, 0.75, 1, 1.5, 2, 3, 2 / limits.eps, np.inf, np.nan, *ends], dtype)
    return with_neighbours(np.concatenate([x, -x]))


@functools.cache
def whole_range(dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    edges = np.log([limits.smallest_subnormal, limits.smallest_normal, limits.max])
    spans = (-0.5, 0.5), (-2, 2), (-7, 7), (-45, 45), edges[:2], 1.1 * edges[::2], (-2e6, 2e6)
    dense = [rng.uniform(*span, SAMPLES[dtype]) for span in spans]
    subnormal = rng.uniform(-1, 1, 100) * limits.smallest_normal
    kinds = [landmarks(dtype), with_neighbours(edges), random_bits(rng, dtype), subnormal, *dense]
    return np.concatenate(kinds, dtype=dtype)


@each_function
def test_whole_range(name, dtype):
    assert_accurate(name, whole_range(dtype))


@each_function
def test_zeros_and_infinities_are_exact(name, dtype):
    x = np.array([0.0, -0.0, np.inf, -np.inf], dtype)
    np.testing.assert_array_equal(run(name, x), REFERENCES[name][0](x.astype(float)))


@each_function
def test_a_result_depends_on_neither_neighbours_nor_width(name, dtype):
    x = np.random.default_rng(1).permutation(whole_range(dtype))[:2000]
    together = run(name, x)
    np.testing.assert_array_equal(run(name, np.sort(x)), together[np.argsort(x)])
    as_scalars = run(name, x[:, None], shape=(x.size, 64))
    np.testing.assert_array_equal(as_scalars[:, 0], together)


@pytest.mark.parametrize("name", ["tanh", "sigmoid", "erf", "ndtr", "sin", "cos"])
def test_bounded_functions_never_pass_one(name, dtype):
    assert abs(run(name, np.linspace(-50, 50, 1_000_000, dtype=dtype))).max() <= 1


@functools.cache
def nearest_to_quarter_turns(dtype):
    """The floats that leave the least, for their size, when multiples of pi/2 are taken away."""
    x = with_neighbours((np.arange(1, 700_000) * (math.pi / 2)).astype(dtype))
    closeness = abs(np.sin(2 * x.astype(float))) / x
    return np.concatenate(
        [x[:100], x[np.argpartition(closeness, SAMPLES[dtype])[: SAMPLES[dtype]]]]
    )


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_cancellation_near_multiples_of_half_pi(name, dtype):
    assert_accurate(name, nearest_to_quarter_turns(dtype))


def test_power_over_the_whole_range(dtype):
    rng, count = np.random.default_rng(2), SAMPLES[dtype]
    bases = abs(random_bits(rng, dtype)), rng.uniform(0.5, 2, count), rng.normal(1, 1e-5, count)
    x = np.concatenate(bases, dtype=dtype)
    logarithms = rng.uniform(-1.2, 1.05, x.size) * np.log(np.finfo(dtype).max)
    assert_accurate("power", x, (logarithms / np.log(x)).astype(dtype))
    assert_accurate("power", random_bits(rng, dtype), random_bits(rng, dtype))
    halves = rng.integers(-60, 60, count) / 2
    assert_accurate("power", rng.uniform(-4, 0, count).astype(dtype), halves.astype(dtype))


def test_special_cases_of_power(dtype):
    x = landmarks(dtype)
    assert_accurate("power", np.repeat(x, x.size), np.tile(x, x.size))


def test_a_power_that_is_a_float_is_exact(dtype):
    pairs = [(x, y) for x in range(-200, 200) for y in range(25) if abs(x**y) <= 2**24]
    assert run("power", *np.array(pairs, dtype).T).tolist() == [x**y for x, y in pairs]
    x = whole_range(dtype)
    np.testing.assert_array_equal(run("power", x, np.ones_like(x)), x)
