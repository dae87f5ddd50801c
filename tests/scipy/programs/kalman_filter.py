"""The negative log likelihood of a damped oscillator, by a Kalman filter in preallocated arrays."""

import numpy as np
from scipy import linalg

rng = np.random.default_rng(0)
steps, dt = 12, 0.2
observed = np.cos(1.5 * dt * np.arange(steps))[:, None] + 0.1 * rng.normal(size=(steps, 1))
H = np.array([[1.0, 0.0]])
start = np.array([1.4, 0.3, 0.2, 0.15])


def loss(theta):
    frequency, damping, force, noise = theta
    F = linalg.expm(np.array([[0, 1], [-(frequency**2), -damping]]) * dt)
    Q = np.zeros((2, 2))
    Q[1, 1] = force**2 * dt
    means, covariances = np.zeros((steps + 1, 2)), np.empty((steps + 1, 2, 2))
    covariances[0] = linalg.solve_discrete_lyapunov(F, Q)
    terms = np.empty(steps)
    for k in range(steps):
        mean, P = F @ means[k], F @ covariances[k] @ F.T + Q
        S = H @ P @ H.T + np.eye(1) * noise**2
        gain = linalg.solve(S, H @ P, assume_a="pos").T
        residual = observed[k] - H.dot(mean)
        means[k + 1] = mean + gain @ residual
        covariances[k + 1] = P
        covariances[k + 1] -= gain @ S @ gain.T
        terms[k] = np.log(np.linalg.det(2 * np.pi * S)) + residual @ np.linalg.inv(S) @ residual
    return terms.sum() / 2
