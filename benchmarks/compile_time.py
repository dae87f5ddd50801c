"""Times the first call of each workload under `tape.function`, and the call of a one-op function.

Each first call is in a new process: once with an empty kernel cache, and then with the cache which
that left. The exit status is 1 if a time is over its limit, or if `jax.jit`'s call costs less.

    python benchmarks/compile_time.py
    python benchmarks/compile_time.py --only lstm ode
"""

import argparse
import importlib.util
import multiprocessing
import os
import sys
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from libraries import Tape, TapeRolled
from workloads import WORKLOADS


def in_new_process(function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def first_call(workload, cache, rolled):
    """Seconds, and how many kernels were compiled."""
    os.environ["TAPE_CACHE_DIR"] = cache  # before the import, which reads it
    from tape.kernels.runtime.cache import counts

    params, data, loss = workload(np.random.default_rng(0))
    start = time.perf_counter()
    (TapeRolled if rolled else Tape)(compiled=True).step(loss, params, data)()
    return time.perf_counter() - start, counts["compiled"]


def least_seconds(call, number=2000):
    call()
    return min(timeit.repeat(call, number=number, repeat=20)) / number


def tape_call():
    import tape

    f, x = tape.function(lambda x: x + x), tape.ones(8)
    return least_seconds(lambda: f(x))


def jax_call():
    import jax

    f, x = jax.jit(lambda x: x + x), jax.numpy.ones(8)
    return least_seconds(lambda: f(x).block_until_ready())


def main():
    workloads = {workload.__name__: workload for workload in WORKLOADS}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--only", nargs="+", choices=workloads, default=workloads, metavar="NAME")
    parser.add_argument("--cold", type=float, default=6, help="the limit with an empty cache")
    parser.add_argument("--warm", type=float, default=1.5, help="the limit with a warm cache")
    parser.add_argument("--scan", action="store_true", help="write the loops with fori_loop")
    options = parser.parse_args()

    failed = []
    print(f"{'first call, s':16}{'empty cache':>12}{'warm cache':>12}{'kernels':>10}")
    for name in options.only:
        with tempfile.TemporaryDirectory() as cache:
            cold, kernels = in_new_process(first_call, workloads[name], cache, options.scan)
            warm, _ = in_new_process(first_call, workloads[name], cache, options.scan)
        print(f"{name:16}{cold:12.2f}{warm:12.2f}{kernels:10}", flush=True)
        if cold > options.cold or warm > options.warm:
            failed.append(name)

    ours = in_new_process(tape_call)
    print(f"A one-op call of tape.function: {ours * 1e6:.2f} us")
    if importlib.util.find_spec("jax"):
        theirs = in_new_process(jax_call)
        print(f"A one-op call of jax.jit: {theirs * 1e6:.2f} us")
        if theirs < ours:
            failed.append("one-op call")
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
