import pickle

import numpy as np
import pytest
import scipy.stats

import tape
from tape.scipy import stats
from tests.scipy.table import Table, row

CONTINUOUS = {
    "norm": (), "halfnorm": (), "lognorm": (0.7,), "truncnorm": (-0.4, 2.5), "t": (3.5,),
    "cauchy": (), "halfcauchy": (), "laplace": (), "logistic": (), "gumbel_r": (), "uniform": (),
    "expon": (), "rayleigh": (), "weibull_min": (1.7,), "pareto": (2.2,), "gamma": (2.4,),
    "chi2": (3.3,), "invgamma": (2.1,), "beta": (1.8, 2.6), "f": (3.2, 5.1),
}  # fmt: skip
DISCRETE = {
    "bernoulli": (0.3,), "binom": (6, 0.3), "nbinom": (2.5, 0.4), "geom": (0.3,), "poisson": (2.7,)
}  # fmt: skip
X, K = np.array([-1.1, 0.35, 1.2, 2.4]), np.array([-1, 0, 1, 3, 6])
COV = np.array([[2.0, 9, 9], [0.5, 1, 9], [-0.3, 0.2, 3]])  # only the lower triangle counts
POINTS = np.random.default_rng(0).uniform(0.1, 0.3, (2, 3))


def methods(name):
    density = "pdf" if name in CONTINUOUS else "pmf"
    return density, f"log{density}", "cdf", "logcdf", "sf", "logsf"


def univariate(name, *args):
    def call(m, x, *parameters):
        frozen = getattr(m, name)(*parameters)
        results = np.stack([getattr(frozen, method)(x) for method in methods(name)])
        return np.where(np.isinf(results), 0, results)  # which have no finite differences

    return row(name, *args, call=call, order=1)


def quantiles(name, *shapes):
    def call(m, q, *parameters):
        frozen = getattr(m, name)(*parameters)
        return np.concatenate([frozen.ppf(q), frozen.isf(q)])

    is_thorough = name in ("norm", "gamma", "truncnorm")
    options = {"order": 1 + is_thorough, "compiles": is_thorough, "batches": is_thorough}
    return row(
        f"{name} quantiles", np.array([0.03, 0.5, 0.8]), *shapes, 0.1, 1.3, call=call, **options
    )


def moments(name, *parameters):
    def call(m, *parameters):
        frozen = getattr(m, name)(*parameters)
        return np.stack([frozen.mean(), frozen.var(), frozen.std()])

    return row(
        f"{name} moments", *parameters, call=call, order=1, compiles=name in ("norm", "beta")
    )


def multivariate(name, method, *args, **options):
    return row(
        name,
        *args,
        call=lambda m, *xs: getattr(getattr(m, name.split()[0]), method)(*xs),
        **options,
    )


class TestStats(Table):
    module = "scipy.stats"
    rows = (
        *[univariate(name, X, *shapes, 0.1, 1.3) for name, shapes in CONTINUOUS.items()],
        *[univariate(name, K, *shapes) for name, shapes in DISCRETE.items()],
        *[quantiles(name, *shapes) for name, shapes in CONTINUOUS.items()],
        *[moments(name, *shapes) for name, shapes in DISCRETE.items()],
        *[
            moments(name, *CONTINUOUS[name], 0.1, 1.3)
            for name in ("norm", "uniform", "lognorm", "weibull_min", "gamma", "chi2", "beta")
        ],
        multivariate("gamma broadcast", "ppf", 0.3, X[1:], POINTS[:, :1], order=1),
        row(
            "t interval", 0.9, 4.0, call=lambda m, c, df: (*m.t.interval(c, df), m.t.median(df, c))
        ),
        row(
            "norm by keyword", X, 2.0, call=lambda m, x, s: m.norm.logpdf(x, scale=s), batches=True
        ),
        row("t at its centre", X / 99, 4.0, call=lambda m, x, df: m.t.cdf(x - x[0], df=df)),
        multivariate("multivariate_normal", "logpdf", POINTS, X[:3], COV, batches=True),
        multivariate("multivariate_normal diagonal", "pdf", X[1:], X[:3], X[1:], order=1),
        multivariate("multivariate_normal scalar", "logpdf", X, 0.5, 2.0, order=1),
        multivariate("dirichlet", "logpdf", POINTS, X[1:], batches=True),
        multivariate("dirichlet density", "pdf", POINTS[0, :2], X[1:], order=1),
        row(
            "multinomial", POINTS[0], call=lambda m, p: m.multinomial(4, p / p.sum()).pmf([1, 0, 3])
        ),
    )


@pytest.mark.parametrize("name", CONTINUOUS | DISCRETE)
def test_ends_tails_and_bad_parameters_agree_with_scipy(name):
    good = (CONTINUOUS | DISCRETE)[name]
    x = np.array([-np.inf, -30, -0.4, 0, 1e-9, 0.02, 0.5, 1, 2.5, 6, 30, np.nan])
    for shapes in good, *[(*good[:-1], last) for last in (-1.0, 0.0, 1.0, np.nan) if good]:
        for method in methods(name):
            with np.errstate(all="ignore"):
                expected = getattr(getattr(scipy.stats, name), method)(x, *shapes)
                if method == "logcdf":  # SciPy's is 0 beyond the support, even for bad parameters
                    expected[np.isnan(getattr(scipy.stats, name).cdf(x, *shapes))] = np.nan
            actual = getattr(getattr(stats, name), method)(x, *shapes)
            np.testing.assert_allclose(actual, expected, 1e-9, 1e-15, err_msg=f"{method}{shapes}")
        ours, theirs = (getattr(m, name)(*shapes, [0, 1]) for m in (stats, scipy.stats))
        with np.errstate(all="ignore"):
            for method in "mean", "var":
                np.testing.assert_allclose(getattr(ours, method)(), getattr(theirs, method)())
            for method in ("ppf", "isf") if name in CONTINUOUS else ():
                np.testing.assert_allclose(
                    *[getattr(d, method)(x[:, None]) for d in (ours, theirs)]
                )
    if name in CONTINUOUS:
        assert np.isnan(getattr(stats, name).logpdf(x, *good, scale=-1)).all()


def test_derivatives_at_the_end_of_a_parameters_range():
    assert tape.grad(lambda p: stats.binom.pmf(1, 5, p))(0.0) == pytest.approx(5)
    assert tape.grad(lambda mu: stats.poisson.pmf(1, mu))(0.0) == pytest.approx(1)
    assert tape.grad(lambda a: stats.truncnorm.logpdf(1, a, np.inf))(0.0) == pytest.approx(
        2 * scipy.stats.norm.pdf(0)
    )
    assert tape.grad(lambda a: stats.truncnorm.ppf(0, a, 2))(0.5) == 1
    assert stats.t.cdf(1.0, np.inf) == pytest.approx(scipy.stats.norm.cdf(1.0), rel=1e-13)


def test_other_methods_are_scipys_unless_a_gradient_is_lost():
    frozen = stats.gamma(tape.asarray(2.0), scale=3)
    assert frozen.moment(1) == 6 and stats.poisson.ppf(0.5, 2) == 2
    assert pickle.loads(pickle.dumps(frozen)).cdf(1.0) == frozen.cdf(1.0)
    sample = stats.norm.rvs(size=50, random_state=0)
    assert stats.kstest(sample, stats.norm.cdf)[1] == pytest.approx(stats.kstest(sample, "norm")[1])
    seeded, theirs = (m.multivariate_normal([0, 0], seed=1) for m in (stats, scipy.stats))
    assert all(np.array_equal(seeded.rvs(), theirs.rvs()) for _ in range(2))
    for call in lambda a: stats.gamma(a).moment(3), lambda a: stats.gamma.moment(3, a):
        with pytest.raises(tape.ConversionError, match=r"scipy\.stats\.gamma\.moment"):
            tape.grad(call)(2.0)


@pytest.mark.parametrize(
    "call",
    [
        lambda m: m.gamma.pdf(1.0),
        lambda m: m.norm(0, 1, 2),
        lambda m: m.poisson.pmf(1, 2.0, scale=2),
        lambda m: m.dirichlet.logpdf([0.5, 0.6], [1, 2]),
        lambda m: m.dirichlet.logpdf([0.5, 0.5], [1, -2]),
        lambda m: m.multivariate_normal.logpdf([0, 0], [0, 0], -np.eye(2)),
        lambda m: m.multivariate_normal.logpdf([0, 0], [0, 0], np.eye(3)),
    ],
)
def test_errors_are_those_that_scipy_raises(call):
    with pytest.raises((TypeError, ValueError)) as expected:
        call(scipy.stats)
    with pytest.raises(expected.type):
        call(stats)


def test_a_frozen_distribution_keeps_its_covariance_and_takes_keywords():
    cov = tape.eye(2)
    frozen = stats.multivariate_normal([0, 0], cov)
    cov *= 3
    assert frozen.pdf(x=[0, 0]) == pytest.approx(1 / (2 * np.pi))
    assert stats.poisson(2.0).pmf(k=0) == pytest.approx(np.exp(-2))
    with pytest.raises(TypeError):
        stats.norm(1).pdf(0, scale=2)
