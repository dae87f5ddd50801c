"""The negative log marginal likelihood of a Gaussian process with a Matern kernel."""

import numpy as np
from scipy import linalg, special
from scipy.spatial.distance import cdist

rng = np.random.default_rng(0)
X = rng.uniform(size=(40, 2))
y = np.sin(5 * X[:, 0]) * X[:, 1] + 0.1 * rng.normal(size=40)
start = np.log([0.4, 0.7, 1.2, 0.1])


def matern(r, nu=1.25):
    r[r == 0] += np.finfo(float).eps
    scaled = np.sqrt(2 * nu) * r
    return 2 ** (1 - nu) / special.gamma(nu) * scaled**nu * special.kv(nu, scaled)


def loss(theta):
    *lengths, amplitude, noise = np.exp(theta)
    K = amplitude**2 * matern(cdist(X / np.array(lengths), X / np.array(lengths)))
    K.flat[:: len(K) + 1] += noise**2
    factor = linalg.cho_factor(K, lower=True)
    alpha = linalg.cho_solve(factor, y)
    return y.dot(alpha) / 2 + np.sum(np.log(np.diag(factor[0]))) + len(y) / 2 * np.log(2 * np.pi)
