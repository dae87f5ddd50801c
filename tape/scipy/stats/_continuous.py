"""Each continuous distribution: the logarithm of its density, its `cdf` and its `sf`."""

import math
from typing import Any

from tape.core.tensor import Tensor
from tape.ops.basic.creation import zeros_like
from tape.ops.basic.elementwise import atan2, erf, exp, expm1, isinf, log, log1p, where
from tape.ops.math.special.gamma import betaln, gammaln
from tape.ops.math.special.incomplete import betainc, betaincc, gammainc, gammaincc
from tape.ops.math.special.logarithms import expit, log_expit, xlog1py, xlogy
from tape.ops.math.special.normal import LOG_ROOT_TWO_PI, erfc, log_ndtr, ndtr
from tape.scipy.stats._distributions import Continuous
from tape.scipy.stats._quantiles import Formula

_LOG_TWO, _LOG_PI, _ROOT_HALF = math.log(2), math.log(math.pi), math.sqrt(0.5)


def _log_normal(z: Tensor) -> Tensor:
    return -0.5 * z * z - LOG_ROOT_TWO_PI


def _log_gamma(z: Tensor, a: Tensor) -> Tensor:
    return xlogy(a - 1, z) - z - gammaln(a)


def _by_hazard(name: str, log_density: Formula, hazard: Formula, **options: Any) -> Continuous:
    """A distribution whose `sf` is exp(-hazard)."""
    return Continuous(
        name,
        log_density,
        lambda *args: -expm1(-hazard(*args)),
        lambda *args: exp(-hazard(*args)),
        logsf=lambda *args: -hazard(*args),
        **options,
    )


def _finite(df: Tensor) -> Tensor:
    """At so many degrees of freedom, Student's distribution is the normal one to every digit."""
    return where(isinf(df), 1e25, df)


def _log_student(z: Tensor, df: Tensor) -> Tensor:
    df = _finite(df)
    return -(df + 1) / 2 * log1p(z * z / df) - log(df) / 2 - betaln(df / 2, 0.5)


def _student_cdf(z: Tensor, df: Tensor) -> Tensor:
    """A tail is an incomplete beta function of z**2, whose slope at 0 is lost. So there it is the
    integral of the density's series."""
    df, square = _finite(df), z * z
    near, far = (
        betaincc(0.5, df / 2, square / (df + square)),
        betainc(df / 2, 0.5, df / (df + square)),
    )
    tail, series = where(square < df, near, far) / 2, 1.0 + zeros_like(z)
    for k in 4, 3, 2, 1:
        series = 1 - series * square / df * (df / 2 + k - 0.5) * ((2 * k - 1) / (k * (2 * k + 1)))
    centre = 0.5 + z * series * exp(_log_student(zeros_like(df), df))
    return where(square * (1 + 9 / df) < 1e-3, centre, where(z < 0, tail, 1 - tail))


def _laplace_cdf(z: Tensor) -> Tensor:
    return where(z < 0, exp(z) / 2, 1 - exp(-z) / 2)


def _laplace_logcdf(z: Tensor) -> Tensor:
    return where(z < 0, z - _LOG_TWO, log1p(-exp(-z) / 2))


def _log_mass(a: Tensor, b: Tensor) -> Tensor:
    """log(ndtr(b) - ndtr(a)), from the lower tail, into which the interval is reflected."""
    low, high = log_ndtr(where(a > 0, -b, a)), log_ndtr(where(a > 0, -a, b))
    return high + log(-expm1(low - high))


def _truncated_logcdf(z: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return _log_mass(a, z) - _log_mass(a, b)


def _truncated_logsf(z: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return _log_mass(z, b) - _log_mass(a, b)


def _weibull_moments(c: Tensor) -> tuple[Tensor, Tensor]:
    first, second = gammaln(1 + 1 / c), gammaln(1 + 2 / c)
    return exp(first), exp(2 * first) * expm1(second - 2 * first)


norm = Continuous(
    "norm", _log_normal, ndtr, lambda z: ndtr(-z), logcdf=log_ndtr, logsf=lambda z: log_ndtr(-z)
)
halfnorm = Continuous(
    "halfnorm",
    lambda z: _log_normal(z) + _LOG_TWO,
    lambda z: erf(z * _ROOT_HALF),
    lambda z: erfc(z * _ROOT_HALF),
    logsf=lambda z: log_ndtr(-z) + _LOG_TWO,
)
lognorm = Continuous(
    "lognorm",
    lambda z, s: _log_normal(log(z) / s) - log(z) - log(s),
    lambda z, s: ndtr(log(z) / s),
    lambda z, s: ndtr(-log(z) / s),
    logcdf=lambda z, s: log_ndtr(log(z) / s),
    logsf=lambda z, s: log_ndtr(-log(z) / s),
    moments=lambda s: (exp(s * s / 2), exp(s * s) * expm1(s * s)),
    is_open=True,
)
truncnorm = Continuous(
    "truncnorm",
    lambda z, a, b: _log_normal(z) - _log_mass(a, b),
    lambda *args: exp(_truncated_logcdf(*args)),
    lambda *args: exp(_truncated_logsf(*args)),
    logcdf=_truncated_logcdf,
    logsf=_truncated_logsf,
    is_valid=lambda a, b: a < b,
    support=lambda a, b: (a, b),
)
t = Continuous("t", _log_student, _student_cdf, lambda z, df: _student_cdf(-z, df))
cauchy = Continuous(
    "cauchy",
    lambda z: -_LOG_PI - log1p(z * z),
    lambda z: atan2(1.0, -z) / math.pi,
    lambda z: atan2(1.0, z) / math.pi,
)
halfcauchy = Continuous(
    "halfcauchy",
    lambda z: _LOG_TWO - _LOG_PI - log1p(z * z),
    lambda z: atan2(z, 1.0) * (2 / math.pi),
    lambda z: atan2(1.0, z) * (2 / math.pi),
)
laplace = Continuous(
    "laplace",
    lambda z: -abs(z) - _LOG_TWO,
    _laplace_cdf,
    lambda z: _laplace_cdf(-z),
    logcdf=_laplace_logcdf,
    logsf=lambda z: _laplace_logcdf(-z),
)
logistic = Continuous(
    "logistic",
    lambda z: log_expit(z) + log_expit(-z),
    expit,
    lambda z: expit(-z),
    logcdf=log_expit,
    logsf=lambda z: log_expit(-z),
)
gumbel_r = Continuous(
    "gumbel_r",
    lambda z: -z - exp(-z),
    lambda z: exp(-exp(-z)),
    lambda z: -expm1(-exp(-z)),
    logcdf=lambda z: -exp(-z),
)
uniform = Continuous("uniform", lambda z: 0.0 * z, lambda z: z, lambda z: 1 - z)

expon = _by_hazard("expon", lambda z: -z, lambda z: z)
rayleigh = _by_hazard("rayleigh", lambda z: log(z) - z * z / 2, lambda z: z * z / 2, is_open=True)
weibull_min = _by_hazard(
    "weibull_min",
    lambda z, c: log(c) + xlogy(c - 1, z) - z**c,
    lambda z, c: z**c,
    moments=_weibull_moments,
)
pareto = _by_hazard("pareto", lambda z, b: log(b) - (b + 1) * log(z), lambda z, b: b * log(z))

gamma = Continuous(
    "gamma",
    _log_gamma,
    lambda z, a: gammainc(a, z),
    lambda z, a: gammaincc(a, z),
    moments=lambda a: (a, a),
)
chi2 = Continuous(
    "chi2",
    lambda z, df: _log_gamma(z / 2, df / 2) - _LOG_TWO,
    lambda z, df: gammainc(df / 2, z / 2),
    lambda z, df: gammaincc(df / 2, z / 2),
    moments=lambda df: (df, 2 * df),
)
invgamma = Continuous(
    "invgamma",
    lambda z, a: -(a + 1) * log(z) - 1 / z - gammaln(a),
    lambda z, a: gammaincc(a, 1 / z),
    lambda z, a: gammainc(a, 1 / z),
    is_open=True,
)
beta = Continuous(
    "beta",
    lambda z, a, b: xlogy(a - 1, z) + xlog1py(b - 1, -z) - betaln(a, b),
    lambda z, a, b: betainc(a, b, z),
    lambda z, a, b: betaincc(a, b, z),
    moments=lambda a, b: (a / (a + b), a * b / ((a + b) ** 2 * (a + b + 1))),
)
f = Continuous(
    "f",
    lambda z, m, n: (
        m / 2 * log(m / n)
        + xlogy(m / 2 - 1, z)
        - (m + n) / 2 * log1p(m * z / n)
        - betaln(m / 2, n / 2)
    ),
    lambda z, m, n: betainc(m / 2, n / 2, m * z / (n + m * z)),
    lambda z, m, n: betainc(n / 2, m / 2, n / (n + m * z)),
)
