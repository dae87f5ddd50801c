"""Recovers the speed of sound in a plate from what receivers around it recorded.

The simulation is plain loops. Its gradient, which no one has to write, drives SciPy's optimiser.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from scipy import optimize
from tqdm import tqdm

import tape

BACKGROUND = 0.5  # cells in a time step


@tape.njit(checkpoint=True)
def traces(speed, pulse, source, receivers):
    """What each receiver hears at each step, after a pulse at the source."""
    n = len(speed)
    before, now, after = np.zeros((n, n)), np.zeros((n, n)), np.zeros((n, n))
    heard = np.empty((len(pulse), len(receivers)))
    for t in range(len(pulse)):
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                around = now[i - 1, j] + now[i + 1, j] + now[i, j - 1] + now[i, j + 1]
                pull = speed[i, j] ** 2 * (around - 4 * now[i, j])
                after[i, j] = 2 * now[i, j] - before[i, j] + pull
        after[source[0], source[1]] += pulse[t]
        for k, (i, j) in enumerate(receivers):
            heard[t, k] = after[i, j]
        before, now, after = now, after, before
    return heard


def experiment(size, steps):
    """The true speeds, the pulse, and the places of the sources and of the receivers."""
    y, x = np.indices((size, size)) / size
    speed = np.full((size, size), BACKGROUND)
    for row, column, change in (0.4, 0.4, 0.04), (0.62, 0.6, -0.04):
        speed += change * np.exp(-((y - row) ** 2 + (x - column) ** 2) / 0.008)
    phase = (np.arange(steps) / (size / 10) - 3) ** 2
    angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    ring = (size * (0.5 + 0.42 * np.column_stack([np.sin(angles), np.cos(angles)]))).astype(int)
    return speed, (1 - 2 * phase) * np.exp(-phase), ring[::8], ring


def recover(size, steps, iterations):
    """The true speeds, and those that fit the recordings best."""
    truth, pulse, sources, receivers = experiment(size, steps)
    recorded = [traces(truth, pulse, source, receivers) for source in sources]

    def misfit(flat):
        simulated = (traces(flat.reshape(size, size), pulse, x, receivers) for x in sources)
        return sum(np.sum((ours - theirs) ** 2) for ours, theirs in zip(simulated, recorded))

    with tqdm(total=iterations, unit="iteration") as progress:

        def show(intermediate_result):
            progress.set_postfix(misfit=f"{intermediate_result.fun:.2e}", refresh=False)
            progress.update()

        result = optimize.minimize(
            tape.value_and_grad(misfit),
            np.full(size * size, BACKGROUND),
            jac=True,
            bounds=optimize.Bounds(0.3, 0.7),  # beyond 0.707 the steps are unstable
            callback=show,
            options={"maxiter": iterations},
        )
    return truth, result.x.reshape(size, size)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=64, help="cells along each side")
    parser.add_argument("--steps", type=int, default=250, help="time steps")
    parser.add_argument("--iterations", type=int, default=60)
    parser.add_argument("--plot", default="wave_speed.png", help="the picture to write")
    options = parser.parse_args(arguments)
    truth, found = recover(options.size, options.steps, options.iterations)
    error = np.linalg.norm(found - truth) / np.linalg.norm(BACKGROUND - truth)
    figure, axes = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
    for ax, speed, title in zip(axes, (truth, found), ("true", "recovered")):
        image = ax.imshow(speed, "coolwarm", vmin=truth.min(), vmax=truth.max())
        ax.set_title(title)
    figure.colorbar(image, ax=axes, label="speed, in cells a step")
    figure.savefig(options.plot)
    print(f"The error is {error:.1%} of the first guess's. The picture is in {options.plot}.")
    return error


if __name__ == "__main__":
    main()
