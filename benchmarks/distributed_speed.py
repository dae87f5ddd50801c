"""Times a data-parallel step on one and on two one-thread Dask workers, taking turns."""

import argparse
import contextlib
import statistics
import sys
import time

import dask
import numpy as np
from distributed import Client, LocalCluster

import tape

# Dask samples its own stacks and clocks many times a second. That is free while a core is idle, and
# slows the workers when each core has one, which on a real cluster the scheduler's would not.
QUIET = {"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "1s"}


def loss(params, shard):
    x, labels = shard
    for w in params[:-1]:
        x = tape.nn.relu(x @ w)
    return tape.nn.cross_entropy(x @ params[-1], labels)


def make_shard(seed, rows):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((rows, 256), np.float32), rng.integers(0, 10, rows)


def start(stack, workers):
    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
    )
    return stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=40_000, help="in each of the two shards")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--least", type=float, default=1.6, help="fail below this speed-up")
    parser.add_argument("--monitored", action="store_true", help="leave Dask's profiler on")
    options = parser.parse_args()

    rng = np.random.default_rng(0)
    params = [rng.standard_normal((256, n), np.float32) / 16 for n in (256, 256, 256, 256, 10)]
    with dask.config.set({} if options.monitored else QUIET), contextlib.ExitStack() as stack:
        steps = {}
        for workers in 1, 2:
            client = start(stack, workers)
            shards = [client.submit(make_shard, seed, options.rows) for seed in range(2)]
            steps[workers] = tape.distributed.value_and_grad(loss, client, shards)
            steps[workers](params)
        times = {workers: [] for workers in steps}
        for _ in range(options.rounds):
            for workers, step in steps.items():
                begun = time.perf_counter()
                step(params)
                times[workers].append(time.perf_counter() - begun)

    for workers, each in times.items():
        print(f"{workers} worker(s): {statistics.median(each) * 1e3:.0f} ms a step")
    speed_up = statistics.median(one / two for one, two in zip(times[1], times[2]))
    print(f"speed-up: {speed_up:.2f}x")
    return 0 if speed_up >= options.least else 1


if __name__ == "__main__":
    sys.exit(main())
