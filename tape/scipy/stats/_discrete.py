"""Each discrete distribution: the logarithm of its probability, its `cdf` and its `sf`.

A probability is the exponential of its logarithm, but at the ends of a parameter's range that would
lose its derivatives. There it is a product of powers.
"""

from tape.core.tensor import Tensor
from tape.ops.basic.elementwise import chain, exp, expm1, floor, log, log1p, where
from tape.ops.math.special.gamma import betaln, gammaln
from tape.ops.math.special.incomplete import betainc, betaincc, gammainc, gammaincc
from tape.ops.math.special.logarithms import xlog1py, xlogy
from tape.scipy.stats._distributions import Discrete


def _is_probability(p: Tensor) -> Tensor:
    return (p >= 0) & (p <= 1)


def _log_trials(ways: Tensor, successes: Tensor, failures: Tensor, p: Tensor) -> Tensor:
    """`ways` is the logarithm of the number of orders in which they can come."""
    return ways + xlogy(successes, p) + xlog1py(failures, -p)


def _trials(ways: Tensor, successes: Tensor, failures: Tensor, p: Tensor) -> Tensor:
    powers = p**successes * (1 - p) ** failures
    at_ends = chain(powers, exp(ways))
    return where((p == 0) | (p == 1), at_ends, exp(_log_trials(ways, successes, failures, p)))


def _binomial(k: Tensor, n: Tensor, p: Tensor) -> tuple[Tensor, ...]:
    n = floor(n)  # it has no derivative
    return where((k == 0) | (k == n), 0.0, -log1p(n) - betaln(k + 1, n - k + 1)), k, n - k, p


def _negative_binomial(k: Tensor, n: Tensor, p: Tensor) -> tuple[Tensor, ...]:
    return where(k == 0, 0.0, -log(n + k) - betaln(n, k + 1)), n, k, p


def _log_poisson(k: Tensor, mu: Tensor) -> Tensor:
    return xlogy(k, mu) - mu - gammaln(k + 1)


bernoulli = Discrete(
    "bernoulli",
    lambda k, p: where(k == 1, log(p), log1p(-p)),
    lambda k, p: 1 - p,
    lambda k, p: p,
    density=lambda k, p: where(k == 1, p, 1 - p),
    moments=lambda p: (p, p * (1 - p)),
    is_valid=_is_probability,
    support=lambda p: (0, 1),
)
binom = Discrete(
    "binom",
    lambda *args: _log_trials(*_binomial(*args)),
    lambda k, n, p: betaincc(k + 1, floor(n) - k, p),
    lambda k, n, p: betainc(k + 1, floor(n) - k, p),
    density=lambda *args: _trials(*_binomial(*args)),
    moments=lambda n, p: (floor(n) * p, floor(n) * p * (1 - p)),
    is_valid=lambda n, p: (n >= 0) & (n == floor(n)) & _is_probability(p),
    support=lambda n, p: (0, n),
)
nbinom = Discrete(
    "nbinom",
    lambda *args: _log_trials(*_negative_binomial(*args)),
    lambda k, n, p: betainc(n, k + 1, p),
    lambda k, n, p: betaincc(n, k + 1, p),
    density=lambda *args: _trials(*_negative_binomial(*args)),
    moments=lambda n, p: (n * (1 - p) / p, n * (1 - p) / p**2),
    is_valid=lambda n, p: (n > 0) & (p > 0) & (p <= 1),
)
geom = Discrete(
    "geom",
    lambda k, p: xlog1py(k - 1, -p) + log(p),
    lambda k, p: where(p < 0.5, -expm1(k * log1p(-p)), 1 - (1 - p) ** k),
    lambda k, p: where(p < 0.5, exp(k * log1p(-p)), (1 - p) ** k),
    logsf=lambda k, p: k * log1p(-p),
    density=lambda k, p: p * (1 - p) ** (k - 1),
    moments=lambda p: (1 / p, (1 - p) / p**2),
    is_valid=lambda p: (p > 0) & (p <= 1),
)
poisson = Discrete(
    "poisson",
    _log_poisson,
    lambda k, mu: gammaincc(k + 1, mu),
    lambda k, mu: gammainc(k + 1, mu),
    density=lambda k, mu: where(
        mu == 0, mu**k * exp(-mu - gammaln(k + 1)), exp(_log_poisson(k, mu))
    ),
    moments=lambda mu: (mu, mu),
    is_valid=lambda mu: mu >= 0,
)
