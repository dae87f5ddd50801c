"""Trains a classifier on the digits with its data spread over Dask workers.

It starts a local cluster, or joins the one at --scheduler. The same steps run in this process
too, and the two loss curves are compared.
"""

import argparse
import contextlib
import sys

import numpy as np
from arguments import positive
from distributed import Client, LocalCluster
from sklearn.datasets import load_digits
from tqdm import trange

import tape


def loss(params, shard):
    """This shard's part of the mean loss."""
    x, labels, share = shard
    w1, b1, w2, b2 = params
    return share * tape.nn.cross_entropy(np.tanh(x @ w1 + b1) @ w2 + b2, labels)


def train(value_and_grad, steps, title):
    rng = np.random.default_rng(0)
    initial = rng.normal(0, 0.1, (64, 64)), np.zeros(64), rng.normal(0, 0.1, (64, 10)), np.zeros(10)
    params = [tape.Variable(value) for value in initial]
    optimizer = tape.optim.Adam(params, lr=0.01)
    curve = []
    for _ in (progress := trange(steps, desc=title)):
        value, gradients = value_and_grad(params)
        optimizer.step(gradients)
        curve.append(value.item())
        progress.set_postfix(loss=f"{curve[-1]:.4f}", refresh=False)
    return np.array(curve)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--scheduler", help="the address of a running cluster")
    add("--workers", type=positive(int), default=2, help="how many to start otherwise")
    add("--shards", type=positive(int), default=4, help="default: %(default)s")
    add("--steps", type=positive(int), default=100, help="default: %(default)s")
    options = parser.parse_args()

    x, labels = load_digits(return_X_y=True)
    if options.shards > len(x):
        parser.error(f"there can be at most {len(x)} shards")
    parts = np.array_split(np.arange(len(x)), options.shards)
    shards = [(x[part] / 16, labels[part], len(part) / len(x)) for part in parts]

    with contextlib.ExitStack() as stack:
        cluster = options.scheduler or stack.enter_context(
            LocalCluster(
                n_workers=options.workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
            )
        )
        client = stack.enter_context(Client(cluster))
        spread = train(tape.distributed.value_and_grad(loss, client, shards), options.steps, "Dask")

    step = tape.function(tape.value_and_grad(loss))
    alone = train(lambda params: step(params, (x / 16, labels, 1.0)), options.steps, "here")
    difference = np.abs(spread - alone).max()
    print(f"loss {spread[0]:.4f} -> {spread[-1]:.4f}; the curves differ by {difference:.1e}")
    return 0 if difference < 1e-9 else 1


if __name__ == "__main__":
    sys.exit(main())
