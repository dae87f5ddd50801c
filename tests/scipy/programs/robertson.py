"""The misfit of Robertson's stiff reactions, by the logarithms of their three rates."""

import numpy as np
from scipy.integrate import solve_ivp

times = np.array([4e-3, 0.4, 4.0, 40.0])
scales = np.array([[1.0], [1e4], [1.0]])


def simulate(k):
    def rates(t, y):
        change = np.zeros(3)
        change[0] = -k[0] * y[0] + k[2] * y[1] * y[2]
        change[2] = k[1] * y[1] ** 2
        change[1] = -change[0] - change[2]
        return change

    return solve_ivp(rates, (0, 40), [1, 0, 0], "Radau", times, rtol=1e-9, atol=1e-12).y


observed = simulate([0.04, 3e7, 1e4])
start = np.log(np.array([0.08, 1e7, 2e4]))


def loss(p):
    return np.sum((scales * (simulate(np.exp(p)) - observed)) ** 2)
