"""Finds the stiffest bridge that a given amount of material can make.

The model is ordinary finite elements, assembled as a sparse array. Its sensitivities, which no one
has to derive, cost one more substitution with the factors of the solve.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from arguments import positive
from tqdm import trange

import tape
from tape.scipy import sparse
from tape.scipy.sparse.linalg import spsolve

POISSON = 0.3
PENALTY = 3  # the power of the density in the stiffness, which makes grey material a poor buy
RADIUS = 2.4  # in elements, of the blur that keeps members from growing thinner than the mesh


def element_stiffness():
    """Of a square in plane stress, by Gauss's rule. The unknowns are x and y at each corner."""
    elasticity = np.array([[1, POISSON, 0], [POISSON, 1, 0], [0, 0, (1 - POISSON) / 2]])
    corners, total = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]), np.zeros((8, 8))
    for point in corners / np.sqrt(3):
        along_x, along_y = (corners * (1 + corners * point)[:, ::-1] / 4).T
        strain = np.zeros((3, 8))
        strain[0, ::2], strain[1, 1::2] = along_x, along_y
        strain[2, ::2], strain[2, 1::2] = along_y, along_x
        total += strain.T @ elasticity @ strain / (1 - POISSON**2)
    return total


class Beam:
    """The right half of a beam that rests on its ends, with a load on top in the middle."""

    def __init__(self, width, height):
        nodes = np.arange((width + 1) * (height + 1)).reshape(height + 1, width + 1)
        corners = np.stack([nodes[:-1, :-1], nodes[:-1, 1:], nodes[1:, 1:], nodes[1:, :-1]], -1)
        unknowns = (2 * corners[..., None] + [0, 1]).reshape(-1, 8)
        self.rows, self.columns = unknowns.repeat(8, 1).ravel(), np.tile(unknowns, 8).ravel()
        self.element, self.load = element_stiffness().ravel(), np.zeros(2 * nodes.size)
        self.load[2 * nodes[-1, 0] + 1] = -1
        self.free = np.setdiff1d(range(2 * nodes.size), [*2 * nodes[:, 0], 2 * nodes[0, -1] + 1])
        self.blur = sparse.kron(blur(height), blur(width), "csr")

    def compliance(self, design):
        """The work that the load does."""
        stiffness = 1e-9 + (self.blur @ design) ** PENALTY
        values = (stiffness[:, None] * self.element).ravel()
        matrix = sparse.coo_array((values, (self.rows, self.columns))).tocsc()
        load = self.load[self.free]
        return load @ spsolve(matrix[self.free][:, self.free], load)


def blur(size):
    weights = np.maximum(RADIUS - abs(np.arange(size) - np.arange(size)[:, None]), 0)
    return sparse.csr_array(weights / weights.sum(1, keepdims=True))


def improved(design, gradient, fraction):
    """The method of optimality criteria: bisection finds the price that uses all the material."""
    low, high = 0.0, 1e9
    while high - low > 1e-6 * high:
        price = (low + high) / 2
        wanted = design * np.sqrt(np.maximum(-gradient, 0) / price)
        new = wanted.clip(design - 0.2, design + 0.2).clip(0, 1)
        low, high = (price, high) if new.mean() > fraction else (low, price)
    return new


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--height", type=positive(int), default=40, help="in elements")
    parser.add_argument("--fraction", type=positive(float), default=0.4, help="that is material")
    parser.add_argument("--iterations", type=positive(int), default=60)
    parser.add_argument("--plot", default="topology.png", help="the picture to write")
    options = parser.parse_args(arguments)
    if options.fraction >= 1:
        parser.error("--fraction must be under 1")
    beam = Beam(3 * options.height, options.height)
    design, history = np.full(3 * options.height**2, options.fraction), []
    for _ in trange(options.iterations):
        compliance, gradient = tape.value_and_grad(beam.compliance)(design)
        design = improved(design, gradient, options.fraction)
        history.append(float(compliance))

    half = (beam.blur @ design).numpy().reshape(options.height, -1)
    figure, (picture, progress) = plt.subplots(2, figsize=(9, 4.5), layout="constrained")
    picture.imshow(np.hstack([half[:, ::-1], half]), "Greys", vmin=0, vmax=1, origin="lower")
    picture.set_axis_off()
    progress.semilogy(history)
    progress.set(xlabel="iteration", ylabel="compliance")
    figure.savefig(options.plot)
    gain = history[0] / history[-1]
    print(f"It is {gain:.1f} times as stiff as an even plate. The picture is in {options.plot}.")
    return gain


if __name__ == "__main__":
    main()
