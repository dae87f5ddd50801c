"""`tape.scan` in plain NumPy, for the originals of the programs."""

import numpy as np
import optree


def scan(f, carry, xs, reverse=False):
    leaves, structure = optree.tree_flatten(xs)
    order, ys = -1 if reverse else 1, []
    for row in [*zip(*leaves)][::order]:
        carry, y = f(carry, structure.unflatten(row))
        ys.append(y)
    return carry, optree.tree_map(lambda *rows: np.stack(rows), *ys[::order])
