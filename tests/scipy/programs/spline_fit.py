"""The misfit of a smoothing spline whose inner knots move."""

import numpy as np
from scipy.interpolate import CubicSpline

x = np.linspace(0, 1, 50)
y = np.sin(8 * x**2) + 0.05 * np.random.default_rng(0).normal(size=50)
start = np.r_[0.3, 0.55, 0.8, np.linspace(-1, 1, 5) ** 3]


def loss(theta):
    spline = CubicSpline(np.r_[0, theta[:3], 1], theta[3:], bc_type="natural")
    roughness = np.trapezoid(spline(x, 2) ** 2, x)
    return np.mean((spline(x) - y) ** 2) + 1e-4 * roughness + spline.integrate(0, 1) ** 2
