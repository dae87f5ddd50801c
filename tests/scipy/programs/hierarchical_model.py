"""The negative log posterior of counts and censored times from groups with related rates."""

import numpy as np
from scipy import special, stats

groups = np.repeat(np.arange(4), 5)
counts = stats.poisson.rvs(np.array([2, 3, 5, 8])[groups], random_state=0)
times = stats.weibull_min(1.5, scale=2).rvs(20, random_state=1)
is_censored = times > 2.5
start = np.array([1.0, -0.5, 0.3, 0.2, 0.7, 1.1, 1.6, 2.0])


def loss(theta):
    mu, tau, shape, share = theta[0], np.exp(theta[1]), np.exp(theta[2]), special.expit(theta[3])
    effects = theta[4:]
    priors = [
        stats.t.logpdf(mu, df=4, scale=3),
        stats.halfcauchy.logpdf(tau, scale=2),
        stats.gamma(2, scale=1.5).logpdf(shape),
        stats.beta.logpdf(share, 2, 2),
        stats.multivariate_normal.logpdf(
            effects, np.full(4, mu), tau**2 * (share + (1 - share) * np.eye(4))
        ),
    ]
    rates = np.exp(effects)[groups]
    lifetime = stats.weibull_min(shape, scale=8 / rates)
    seen = np.where(is_censored, lifetime.logsf(2.5), lifetime.logpdf(times))
    return -np.sum(priors) - stats.poisson.logpmf(counts, rates).sum() - seen.sum()
