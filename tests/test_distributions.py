"""The draws of `tape.random` that are made of uniform ones, against SciPy's distributions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import tape
from tape.random import Generator

N, P = 4000, np.array([0.1, 0.0, 0.5, 0.15, 0.25, 0.0])
LOGITS = np.log(P, out=np.full(6, -np.inf), where=P > 0) + 800
CLASSES = stats.rv_discrete(values=(range(6), P))
DRAWS = {
    "exponential": (lambda rng, n: rng.exponential(2.0, n), stats.expon(0, 2)),
    "gumbel": (lambda rng, n: rng.gumbel(1.0, 2.0, n), stats.gumbel_r(1, 2)),
    "gamma": (lambda rng, n: rng.gamma(3.0, 2.0, n), stats.gamma(3, 0, 2)),
    "small gamma": (lambda rng, n: rng.gamma(0.05, size=n), stats.gamma(0.05)),
    "beta": (lambda rng, n: rng.beta(0.5, 2.0, n), stats.beta(0.5, 2)),
    "dirichlet": (lambda rng, n: rng.dirichlet([0.5, 1, 2], n)[..., 1], stats.beta(1, 2.5)),
    "poisson": (lambda rng, n: np.minimum(rng.poisson(1.5, n), 60), stats.poisson(1.5)),
    "categorical": (lambda rng, n: rng.categorical(LOGITS, n), CLASSES),
    "choice": (lambda rng, n: rng.choice(6, n, p=P), CLASSES),
    "even choice": (lambda rng, n: rng.choice([2, 3, 4], n), stats.randint(2, 5)),
}
each_draw = pytest.mark.parametrize(("draw", "expected"), DRAWS.values(), ids=DRAWS)


def assert_follows(x, expected):
    if x.dtype.kind == "f":
        assert stats.kstest(x, expected.cdf).pvalue > 1e-3
        return
    chances = expected.pmf(np.arange(x.max() + 1))
    assert (abs(np.bincount(x) - len(x) * chances) <= 4 * np.sqrt(len(x) * chances)).all()


@each_draw
def test_a_draw_follows_its_distribution_and_compiles_to_the_same(draw, expected):
    rng, twin = Generator(0), Generator(0)
    compiled = tape.function(lambda: draw(twin, N))
    for _ in range(2):
        assert_follows(x := draw(rng, N).numpy(), expected)
        assert_allclose(compiled(), x, 1e-11)


@each_draw
def test_under_vmap_each_example_has_its_own(draw, expected):
    rng = Generator(1)
    assert_follows(tape.vmap(lambda _: draw(rng, None))(np.zeros(N)), expected)


def test_parameters_vary_by_row_and_by_example():
    rng, sure = Generator(0), np.where(np.eye(5)[[4, 0, 2]], 0, -np.inf)
    assert rng.categorical(sure, (2, 3)).tolist() == [[4, 0, 2]] * 2
    assert tape.function(tape.vmap(rng.categorical))(sure).tolist() == [4, 0, 2]
    assert_allclose(tape.vmap(rng.poisson)(np.array([0, 1e12])), [0, 1e12], 1e-4)
    assert_allclose(
        rng.dirichlet(np.full((3, 4), 1e-6, np.float32)).max(-1), np.ones(3, "f"), strict=True
    )


def test_choice_without_replacement():
    rng = Generator(0)
    picks = tape.vmap(lambda _: rng.choice(6, 4, False, P))(np.zeros(N))
    assert (np.sort(picks) == [0, 2, 3, 4]).all()
    assert_follows(picks[:, 0], CLASSES)
    columns = rng.choice(np.arange(8).reshape(2, 4), (2, 2), replace=False, axis=1)
    assert (columns.shape, sorted(columns[1].ravel().tolist())) == ((2, 2, 2), [4, 5, 6, 7])


@pytest.mark.parametrize(
    ("draw", "slopes"),
    [
        (lambda rng, p: rng.exponential(p[0], N), [1, 0]),
        (lambda rng, p: rng.gumbel(*p, N), [1, np.euler_gamma]),
        (lambda rng, p: rng.gamma(*p, N), [1, 0.5]),
        (lambda rng, p: rng.beta(*p, N), [1 / 2.25, -0.5 / 2.25]),
        (lambda rng, p: rng.dirichlet(p, N)[:, 0], [1 / 2.25, -0.5 / 2.25]),
    ],
)
def test_gradients_are_those_of_the_draw_and_average_to_those_of_its_mean(draw, slopes):
    def mean(p):
        return draw(Generator(0), p).mean()

    point, steps = np.array([0.5, 1.0]), 1e-6 * np.eye(2)
    found = tape.grad(mean)(point)
    assert_allclose(found, [(mean(point + h) - mean(point - h)).item() / 2e-6 for h in steps], 1e-6)
    assert_allclose(found, slopes, 0.08)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.exponential(-1.0),
        lambda rng: rng.gumbel(0.0, -1.0),
        lambda rng: rng.gamma([1.0, 0.0]),
        lambda rng: rng.beta(1.0, np.nan),
        lambda rng: rng.dirichlet(1.0),
        lambda rng: rng.poisson(np.nan),
        lambda rng: rng.categorical([-np.inf, -np.inf]),
        lambda rng: rng.categorical([0.0, np.inf]),
        lambda rng: rng.categorical(np.zeros((2, 3)), 3),
        lambda rng: rng.choice(0),
        lambda rng: rng.choice(3, 4, replace=False),
        lambda rng: rng.choice(6, 5, replace=False, p=P),
        lambda rng: rng.choice(5, p=P),
        lambda rng: rng.choice(6, p=2 * P),
    ],
)
def test_bad_parameters(draw):
    with pytest.raises(tape.TapeError):
        draw(Generator(0))
