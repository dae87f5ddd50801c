"""Finds the period of a signal from uneven samples, by the likelihood of a Gaussian process.

It is a program for NumPy and SciPy. Only its imports differ, and the gradient that it asks for.
"""

import argparse

import matplotlib.pyplot as plt

import tape
from tape import numpy as np
from tape.scipy import linalg, optimize, stats

PERIOD, NOISE = 2.3, 0.15
NAMES = "period", "smoothness", "lifetime", "amplitude", "noise"
GUESS = 2.0, 1.0, 10.0, 1.0, 0.5


def signal(t):
    """A star's spots: they turn with it, and slowly change."""
    phase = 2 * np.pi * t / PERIOD
    return (1 + 0.4 * np.sin(t / 3)) * np.sin(phase) + 0.5 * np.cos(2 * phase + t / 8)


def covariance(parameters, s, t):
    period, smoothness, lifetime, amplitude, _ = parameters
    lag = np.subtract.outer(s, t)
    turn = np.sin(np.pi * lag / period) / smoothness
    return amplitude**2 * np.exp(-2 * turn**2 - (lag / lifetime) ** 2 / 2)


def factored(parameters, t):
    K = covariance(parameters, t, t)
    K.flat[:: len(t) + 1] += parameters[-1] ** 2
    return linalg.cho_factor(K, lower=True)


def loss(logarithms, t, y):
    """The negative logarithm of the parameters' posterior, less a constant."""
    factor = factored(np.exp(logarithms), t)
    prior = stats.norm.logpdf(logarithms, np.log(GUESS), 2).sum()
    return y @ linalg.cho_solve(factor, y) / 2 + np.log(np.diag(factor[0])).sum() - prior


def predict(parameters, t, y, grid):
    """The signal's mean and standard deviation, given the samples."""
    across = covariance(parameters, t, grid)
    weights = linalg.cho_solve(factored(parameters, t), across)
    return y @ weights, np.sqrt(parameters[3] ** 2 - np.sum(across * weights, axis=0))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=120)
    parser.add_argument("--plot", default="gaussian_process.png", help="the picture to write")
    options = parser.parse_args(arguments)
    rng = np.random.default_rng(0)
    t = np.sort(rng.uniform(0, 16, options.samples))
    t[t > 8] += 4  # a spell of bad weather
    y = signal(t) + rng.normal(0, NOISE, len(t))

    gradient = tape.value_and_grad(lambda logarithms: loss(logarithms, t, y))
    found = np.exp(optimize.minimize(gradient, np.log(GUESS), jac=True, method="L-BFGS-B").x)
    fitted = dict(zip(NAMES, found.tolist()))
    print(", ".join(f"{name} {value:.3f}" for name, value in fitted.items()))

    grid = np.linspace(0, 23, 600)
    mean, deviation = predict(found, t, y, grid)
    figure, ax = plt.subplots(figsize=(10, 4), layout="constrained")
    ax.fill_between(grid, mean - 2 * deviation, mean + 2 * deviation, alpha=0.25, label="95% band")
    ax.plot(grid, mean, label="fit")
    ax.plot(grid, signal(grid), "--", label="signal")
    ax.plot(t, y, "k.", label="samples")
    ax.set(xlabel="time", title=f"period {fitted['period']:.3f}, and in truth {PERIOD}")
    ax.legend(ncols=4)
    figure.savefig(options.plot)
    print(f"The picture is in {options.plot}.")
    return fitted


if __name__ == "__main__":
    main()
