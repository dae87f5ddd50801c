"""The misfit of a model of predators and prey, by its four rates and its first state."""

import numpy as np
from scipy.integrate import solve_ivp

times = np.linspace(0, 5, 12)


def rates(t, z, a, b, c, d):
    prey, predators = z
    return [a * prey - b * prey * predators, d * prey * predators - c * predators]


def simulate(p):
    return solve_ivp(rates, (0, 5), p[4:], t_eval=times, args=tuple(p[:4]), rtol=1e-9, atol=1e-9).y


observed = simulate(np.array([1.5, 1.0, 3.0, 1.0, 1.0, 1.0]))
start = np.array([1.2, 0.8, 2.5, 0.8, 1.1, 0.9])


def loss(p):
    return np.mean((simulate(p) - observed) ** 2)
