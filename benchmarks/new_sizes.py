"""Times what a new batch size or sequence length adds to a compiled training step with Adam.

python benchmarks/new_sizes.py
"""

import statistics
import time

import numpy as np

import tape
from tape import nn

SIZES = range(33, 64)


class Block(nn.Module):
    def __init__(self, width):
        self.attend = nn.MultiHeadAttention(width, 4, rng=0)
        self.up, self.down = nn.Linear(width, 4 * width, rng=0), nn.Linear(4 * width, width, rng=0)
        self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x):
        x = x + self.attend(self.first(x), causal=True)
        return x + self.down(nn.gelu(self.up(self.second(x))))


def mlp():
    hidden = nn.Linear(64, 128, rng=0), nn.relu, nn.Linear(128, 128, rng=0), nn.relu
    model = nn.Sequential(*hidden, nn.Linear(128, 10, rng=0))
    return model, lambda n: (np.ones((n, 64), np.float32), np.zeros(n, int))


def transformer():
    model = nn.Sequential(
        nn.Embedding(100, 64, rng=0), Block(64), Block(64), nn.Linear(64, 100, rng=0)
    )
    return model, lambda n: (np.zeros((8, n), int), np.zeros((8, n), int))


def extra_milliseconds(build):
    """For each size, how much longer its first call takes than its second."""
    model, batch = build()
    optimizer = tape.optim.Adam(model.variables())

    @tape.function
    def step(x, y):
        with tape.GradientTape() as t:
            loss = nn.cross_entropy(model(x), y)
        optimizer.step(t.gradient(loss, model.variables()))

    for x, y in map(batch, SIZES):
        times = [time.perf_counter()]
        for _ in range(2):
            step(x, y)
            times.append(time.perf_counter())
        yield -1e3 * np.diff(times, 2)[0]


print(f"{'ms':12}{'first size':>12}{'second':>10}{'later: median':>15}{'most':>8}{'traces':>8}")
for build in mlp, transformer:
    [*extra_milliseconds(build)]  # kernels are compiled or loaded once
    before = tape.metrics()["traces"]
    first, second, *later = extra_milliseconds(build)
    figures = f"{first:12.1f}{second:10.1f}{statistics.median(later):15.1f}{max(later):8.1f}"
    print(f"{build.__name__:12}{figures}{tape.metrics()['traces'] - before:8}")
