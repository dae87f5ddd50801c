"""Topology optimisation: the compliance of a heated plate, by the density of each element."""

import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.linalg import spsolve

nx, ny = 4, 3
count = (nx + 1) * (ny + 1)
element = np.array([[4, -1, -2, -1], [-1, 4, -1, -2], [-2, -1, 4, -1], [-1, -2, -1, 4]]) / 6
corners = np.zeros((nx * ny, 4), dtype=int)
for i in range(nx):
    for j in range(ny):
        first = (ny + 1) * i + j
        corners[ny * i + j] = [first, first + ny + 1, first + ny + 2, first + 1]
rows = np.kron(corners, np.ones((4, 1), dtype=int)).flatten()
columns = np.kron(corners, np.ones((1, 4), dtype=int)).flatten()
free = np.setdiff1d(np.arange(count), [1, 2])
heat = np.full(count, 0.1)
start = np.linspace(0.3, 0.9, nx * ny)


def loss(density):
    values = (element.flatten()[np.newaxis].T * (1e-3 + density**3)).flatten(order="F")
    stiffness = coo_matrix((values, (rows, columns)), shape=(count, count)).tocsc()
    temperature = np.zeros(count)
    temperature[free] = spsolve(stiffness[free, :][:, free], heat[free])
    return heat @ temperature
