"""`tape.random.Generator`."""

import copy
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import tape
from tape.core.execute import apply
from tape.ops.nn.sampling import BETWEEN, PERMUTATION, PHILOX
from tape.random import Generator
from tests.table.sampling import permutation, philox, philox_block

DRAWS = {
    "random": lambda rng: rng.random(300, np.float32),
    "uniform": lambda rng: rng.uniform(-1, 2, 300),
    "normal": lambda rng: rng.normal(1.0, 2.0, 300),
    "standard_normal": lambda rng: rng.standard_normal(300, np.float32),
    "integers": lambda rng: rng.integers(-5, 10**15, 300),
    "permutation": lambda rng: rng.permutation(300),
}
each_draw = pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)


def test_the_reference_gives_the_known_answers_of_random123():
    ones = 0xFFFFFFFF
    digits_of_pi = (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344), (0xA4093822, 0x299F31D0)
    assert philox_block([0] * 4, [0] * 2) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    assert philox_block([ones] * 4, [ones] * 2) == (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)
    assert philox_block(*digits_of_pi) == (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1)


@pytest.mark.parametrize("dtype", ["uint64", "float64", "float32"])
def test_both_kernels_follow_the_reference_however_threads_share_the_work(dtype):
    state, attrs = (np.array(-(3**39)), np.array(5**20)), {"shape": (100_003,), "dtype": dtype}
    with_numpy = PHILOX.kernel(*state, **attrs).astype(dtype)
    assert_array_equal(with_numpy[:99], philox(*state, shape=(99,), dtype=dtype))
    assert_array_equal(tape.execute("Philox", *state, **attrs), with_numpy, strict=True)


def test_the_numpy_shuffle_follows_the_reference():
    bits = np.random.default_rng(0).integers(2**64, size=(2, 9), dtype=np.uint64)
    assert_array_equal(PERMUTATION.kernel(bits), permutation(bits))


def test_integers_are_scaled_exactly():
    high, low, last = np.random.default_rng(0).integers(2**64, size=(3, 300), dtype=np.uint64)
    rows = zip(high.tolist(), low.tolist(), last.tolist())
    expected = [((a << 64) + b) * (top + 1) >> 128 for a, b, top in rows]
    assert apply(BETWEEN, high, low, np.uint64(0), last).tolist() == expected


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_distributions(dtype):
    rng, size = Generator(1), 50_000
    for sample, law in [
        (rng.random(size, dtype), stats.uniform()),
        (rng.uniform(-2, 3, size, dtype), stats.uniform(-2, 5)),
        (rng.standard_normal(size, dtype), stats.norm()),
        (rng.normal(4, 0.5, size, dtype), stats.norm(4, 0.5)),
    ]:
        assert sample.dtype == dtype
        assert stats.kstest(sample.numpy(), law.cdf).pvalue > 1e-3


def test_draws_and_seeds_are_uncorrelated():
    first, second = Generator(0), Generator(1)
    rows = [rng.random(20_000).numpy() for rng in (first, first, second)]
    assert np.abs(np.corrcoef(rows) - np.eye(3)).max() < 0.03


@pytest.mark.parametrize(
    ("args", "options", "values"),
    [
        ((5,), {}, range(5)),
        ((-3, 2), {"dtype": np.int8, "endpoint": True}, range(-3, 3)),
        ((252, 256), {"dtype": np.uint8}, range(252, 256)),
        ((2,), {"dtype": bool}, [False, True]),
        ((2**64 - 3, 2**64), {"dtype": np.uint64}, range(2**64 - 3, 2**64)),
        ((np.array(-2), np.array([1], np.int32)), {}, range(-2, 1)),
    ],
)
def test_integers_cover_their_range_evenly(args, options, values):
    sample = Generator(2).integers(*args, size=6000, **options).numpy()
    seen, counts = np.unique(sample, return_counts=True)
    assert sample.dtype == options.get("dtype", np.int64)
    assert seen.tolist() == [*values]
    assert stats.chisquare(counts).pvalue > 1e-3


def test_integers_over_the_whole_of_a_dtype():
    sample = Generator(3).integers(-(2**63), 2**63, 6000).numpy()
    assert stats.kstest(sample / 2.0**63, stats.uniform(-1, 2).cdf).pvalue > 1e-3


def test_every_permutation_is_as_likely():
    rng = Generator(4)
    orders = tape.vmap(lambda _: rng.permutation(4))(np.zeros(12_000))
    seen, counts = np.unique(orders, axis=0, return_counts=True)
    assert_array_equal(np.sort(seen), np.tile(np.arange(4), (24, 1)))
    assert stats.chisquare(counts).pvalue > 1e-3


def test_an_array_is_permuted_along_an_axis():
    x = np.arange(12.0).reshape(2, 6)
    assert_array_equal(Generator(5).permutation(x, 1), x[:, Generator(5).permutation(6).numpy()])


def test_shapes_and_dtypes_follow_the_parameters():
    rng, column = Generator(0), np.ones((3, 1), np.float32)
    assert (rng.random().shape, rng.random(0).shape, rng.permutation(0).shape) == ((), (0,), (0,))
    assert (rng.normal(column).shape, rng.normal(column).dtype) == ((3, 1), np.float32)
    assert rng.normal(np.zeros(4), column).shape == (3, 4)
    assert rng.uniform(0, np.arange(1, 3), (5, 2)).dtype == np.float64
    assert rng.integers(0, [1, 1]).tolist() == [0, 0]


@each_draw
def test_a_compiled_function_advances_and_gives_the_eager_numbers(draw):
    eager, compiled = Generator(7), Generator(7)
    step = tape.function(lambda: draw(compiled))
    results = [step().numpy() for _ in range(3)]
    for result in results:
        assert_array_equal(result, draw(eager), strict=True)
    assert not np.array_equal(results[1], results[2])
    assert compiled.state_dict() == eager.state_dict()


@each_draw
def test_replay_has_no_python_step(draw, monkeypatch):
    rng = Generator(0)
    monkeypatch.setattr("tape.compiler.compile.Executable._python_step", None)
    assert tape.function(lambda: draw(rng))().size == 300


@each_draw
def test_each_example_has_its_own_draw(draw):
    rng = Generator(0)
    draws = tape.vmap(tape.vmap(lambda _: draw(rng)))(np.zeros((2, 3)))
    assert len(np.unique(draws.reshape(6, -1), axis=0)) == 6


def test_examples_get_the_rows_of_one_draw():
    rng = Generator(0)
    mapped = tape.function(tape.vmap(lambda loc: rng.normal(loc, 2.0, 3)))(np.arange(4.0))
    assert_allclose(mapped, Generator(0).normal(np.arange(4.0)[:, None], 2.0, (4, 3)))


def test_gradients_reach_the_parameters():
    noise, fractions = Generator(0).standard_normal(5).numpy(), Generator(0).random(5).numpy()
    normal = tape.grad(lambda *both: Generator(0).normal(*both, 5).sum(), (0, 1))
    uniform = tape.grad(lambda *both: Generator(0).uniform(*both, 5).sum(), (0, 1))
    assert_allclose(normal(1.0, 2.0), (5, noise.sum()))
    assert_allclose(uniform(1.0, 2.0), (5 - fractions.sum(), fractions.sum()))


def test_a_tape_around_a_compiled_call_differentiates_the_draw_that_was_made():
    rng = Generator(0)
    noisy = tape.function(lambda x: (x * rng.random(3)).sum())
    for _ in range(2):
        value, gradient = tape.value_and_grad(noisy)(np.ones(3))
        assert_allclose(gradient.sum(), value)


def test_the_state_can_be_saved_and_copied():
    rng, other = Generator(0), Generator()
    step = tape.function(lambda: other.random(3))
    rng.random(), step()
    other.load_state_dict(rng.state_dict())
    copies = copy.deepcopy(rng), pickle.loads(pickle.dumps(rng))
    expected = rng.random(3)
    for result in step(), *(each.random(3) for each in copies):
        assert_array_equal(result, expected)


def test_threads_never_make_the_same_draw():
    rng = Generator(0)
    with ThreadPoolExecutor(4) as pool:
        assert len({*pool.map(lambda _: rng.random().item(), range(1000))}) == 1000


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda rng: Generator(-1), "seed"),
        (lambda rng: Generator(1.5), "seed"),
        (lambda rng: rng.random(-1), "negative size"),
        (lambda rng: rng.random(2.5), "integers"),
        (lambda rng: rng.random(2, np.int32), "float32 or float64"),
        (lambda rng: rng.normal(0, -1), "scale >= 0"),
        (lambda rng: rng.normal(0, [1.0, -1.0]), "scale >= 0"),
        (lambda rng: tape.function(lambda s: rng.normal(0, s))(-1.0), "scale >= 0"),
        (lambda rng: tape.vmap(lambda s: rng.normal(0, s))(-np.ones(2)), "scale >= 0"),
        (lambda rng: rng.normal(np.zeros((2, 3)), size=3), "cannot fit"),
        (lambda rng: rng.normal(1j), "real"),
        (lambda rng: rng.uniform(2, 1), "low <= high"),
        (lambda rng: rng.integers(3, 3), "empty"),
        (lambda rng: rng.integers(0, [2, 0]), "empty"),
        (lambda rng: rng.integers(300, dtype=np.uint8), "cannot hold"),
        (lambda rng: rng.integers(2.5), "integer bounds"),
        (lambda rng: rng.integers(2, dtype=float), "dtype"),
        (lambda rng: rng.permutation(-1), "negative"),
        (lambda rng: rng.permutation([1, 2], axis=1), "axis"),
        (lambda rng: rng.load_state_dict({"key": 1}), "lacks"),
        (lambda rng: rng.load_state_dict({"key": 1, "draws": 0.5}), "int64"),
    ],
)
def test_bad_input_is_refused_and_draws_nothing(call, message):
    rng = Generator(0)
    with pytest.raises(tape.TapeError, match=message):
        call(rng)
    assert rng.state_dict() == Generator(0).state_dict()


def test_a_gamma_without_scipy_names_the_extra_and_draws_nothing(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.special", None)
    rng = tape.random.Generator(0)
    with pytest.raises(tape.MissingExtraError, match=r"(?s)beta .* needs SciPy.*tape\[scipy\]"):
        rng.beta(1.0, 2.0)
    assert rng.state_dict()["draws"] == 0
