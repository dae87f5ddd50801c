"""A coating on a curved lens: rays are traced to it, and transfer matrices give its reflectance."""

import numpy as np
from numba import njit
from scipy.integrate import trapezoid
from scipy.interpolate import CubicSpline
from scipy.optimize import brentq

from tests.scipy.plain_scan import scan

wavelengths = np.linspace(0.45, 0.65, 7)
glass = CubicSpline([0.4, 0.5, 0.6, 0.7], [1.531, 1.521, 1.516, 1.513])
indices = np.array([1.38, 2.1, 1.63])
start = np.array([0.1, 0.13, 0.08, 0.4])


@njit
def fresnel(field, substrate, outside):
    reflectance = np.empty(len(substrate))
    for i in range(len(substrate)):
        admittance = field[1, i] / field[0, i]
        reflectance[i] = abs((outside - admittance) / (outside + admittance)) ** 2
    return reflectance


def loss(p):
    thicknesses, curvature = p[:3], p[3]
    height = brentq(lambda h: 0.5 + 0.2 * curvature * h**2 / 2 - h, 0, 1, xtol=1e-14)
    angle = np.arctan(curvature * height) + np.arctan(0.2)
    substrate = np.sqrt(glass(wavelengths) ** 2 - np.sin(angle) ** 2)

    def layer(field, film):
        index, thickness = film
        tilted = np.sqrt(index**2 - np.sin(angle) ** 2)
        phase = 2 * np.pi * tilted * thickness / wavelengths
        c, s = np.cos(phase), 1j * np.sin(phase)
        matrix = np.array([[c, s / tilted], [s * tilted, c]])
        return (matrix * field).sum(1), None

    field = np.array([np.ones(len(wavelengths)), substrate], dtype=complex)
    field, _ = scan(layer, field, (indices, thicknesses), reverse=True)
    return 1e3 * trapezoid(fresnel(field, substrate, np.cos(angle)), wavelengths)
