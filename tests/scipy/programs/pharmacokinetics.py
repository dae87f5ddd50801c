"""A population model of a drug: two compartments, repeated doses, and a saturating effect."""

import numpy as np
from numba import njit
from scipy import stats
from scipy.integrate import simpson
from scipy.linalg import expm

from tests.scipy.plain_scan import scan

doses = np.array([100.0, 0.0, 50.0, 0.0, 50.0, 0.0])
rng = np.random.default_rng(0)
observed = rng.uniform(0.5, 2.0, (len(doses), 2))
start = np.array([0.1, -1.0, -0.7, 3.0, 0.2, -0.1])


@njit
def effect(levels, half):
    response = np.zeros_like(levels)
    for subject in range(levels.shape[1]):
        tolerance = 0.0
        for time in range(len(levels)):
            level = levels[time, subject]
            response[time, subject] = level / (level + half * (1 + tolerance))
            if level > half:
                tolerance += 0.1 * (level - half)
    return response


def loss(p):
    absorption, clearance, exchange, volume = np.exp(p[:4])
    rates = np.zeros((2, 3, 3))
    rates[:, 0, 0], rates[:, 1, 0] = -absorption, absorption
    rates[:, 1, 1] = -clearance * np.exp(p[4:]) - exchange
    rates[:, 1, 2] = rates[:, 2, 1] = exchange
    rates[:, 2, 2] = -exchange
    passage = expm(2.0 * rates)

    def interval(amounts, dose):
        amounts = amounts.copy()
        amounts[:, 0] += dose
        amounts = np.einsum("sij,sj->si", passage, amounts)
        return amounts, amounts[:, 1] / volume

    _, levels = scan(interval, np.zeros((2, 3)), doses)
    fit = stats.lognorm.logpdf(observed, 0.5, scale=levels).sum()
    prior = stats.norm.logpdf(p[4:], scale=0.3).sum()
    return simpson(effect(levels, 1.0), dx=2.0, axis=0).mean() - fit - prior
