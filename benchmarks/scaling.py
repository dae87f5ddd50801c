"""Checks that time grows linearly with a tape's length, that memory is flat in training, and that
starting up is quick. The exit status is 1 if one of these does not hold.

    python benchmarks/scaling.py
    python benchmarks/scaling.py --length 100000 --steps 1000
"""

import argparse
import gc
import importlib.util
import subprocess
import sys
import time

import numpy as np
import psutil

import tape

FACTOR = 10  # between the two lengths that are compared
LINEAR = 2 * FACTOR  # the highest ratio of their times that counts as linear; quadratic is 100
FLAT_BYTES = 2 << 20


def timed(function, *args, clock=time.process_time):
    """By default in processor time, which other programs disturb less."""
    start = clock()
    result = function(*args)
    return clock() - start, result


def record_chain(x, length):
    with tape.GradientTape() as t:
        y = x
        for _ in range(length // 2):
            y = tape.sin(y) + x
    return t, y


def record_reads(x, length):
    with tape.GradientTape() as t:
        y = sum(x[i] for i in range(length))
    return t, y


def phases(record, x, length):
    """Seconds to record, to differentiate, and to free a tape that was never differentiated."""
    recording, (t, y) = timed(record, x, length)
    differentiating, _ = timed(t.gradient, y, x)
    unused = [record(x, length)]
    freeing, _ = timed(unused.clear)
    return {"record": recording, "differentiate": differentiating, "free": freeing}


def check_linear(title, record, size, length):
    """`size(length)` is that of the variable which `record` reads."""
    _, short, long = (
        phases(record, tape.Variable(np.full(size(n), 0.1)), n)
        for n in (100, length // FACTOR, length)  # the first compiles the kernels
    )
    print(f"{title:24}{length // FACTOR:>12,}{length:>12,}       ratio")
    for phase in short:
        ratio = long[phase] / short[phase]
        print(f"  {phase:22}{short[phase]:10.3f} s{long[phase]:10.3f} s{ratio:12.1f}")
    return sum(long.values()) <= LINEAR * sum(short.values())


def check_flat_memory(title, wrap, steps):
    rng = np.random.default_rng(0)
    weights = [tape.Variable(rng.normal(0, 0.1, shape)) for shape in [(64, 256), (256, 10)]]

    @wrap
    def step(x, labels):
        with tape.GradientTape() as t:
            loss = tape.nn.cross_entropy(tape.nn.relu(x @ weights[0]) @ weights[1], labels)
        for weight, gradient in zip(weights, t.gradient(loss, weights)):
            weight.assign_sub(0.01 * gradient)

    def resident_after(count):
        for _ in range(count):
            step(rng.standard_normal((32, 64)), rng.integers(0, 10, 32))
        return psutil.Process().memory_info().rss

    gc.collect()
    gc.disable()
    before = resident_after(100)
    growth = resident_after(steps) - before
    gc.enable()
    print(f"{title}: memory grew {growth / 1024:.0f} KiB over {steps:,} steps, collector off")
    return growth <= FLAT_BYTES


def process_seconds(script, repeats=4):
    """The least of a few runs, so the first can fill the kernel cache and the file cache."""
    command = [sys.executable, "-c", script]
    return min(
        timed(subprocess.check_call, command, clock=time.perf_counter)[0] for _ in range(repeats)
    )


def check_start_up():
    ours = process_seconds("import tape; tape.grad(lambda x: tape.sin(x) * x)(1.0)")
    print(f"A process that imports tape and takes a gradient: {ours:.2f} s")
    if not importlib.util.find_spec("torch"):
        return True
    theirs = process_seconds("import torch")
    print(f"A process that imports torch: {theirs:.2f} s")
    return ours < theirs


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--length", type=int, default=1_000_000, help="ops in the longer tape")
    parser.add_argument("--steps", type=int, default=10_000, help="training steps")
    options = parser.parse_args()
    # Memory comes first: what a long tape leaves with the allocator could hide a leak.
    passed = {
        "eager memory": check_flat_memory("Eager", lambda step: step, options.steps),
        "compiled memory": check_flat_memory("Compiled", tape.function, options.steps),
        "chain": check_linear("A chain of ops", record_chain, lambda _: 8, options.length),
        "reads": check_linear("x[i] for every i", record_reads, lambda n: n, options.length // 10),
        "start-up": check_start_up(),
    }
    if failed := [name for name, holds in passed.items() if not holds]:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
