"""Measures this machine's limits, and from them the least time that each workload could take.

python benchmarks/floors.py
"""

import functools
import math
import operator
import timeit
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numba
import numpy as np
from libraries import Tape
from workloads import WORKLOADS

import tape
from tape.kernels.codegen.lanes import Cell, constant, fma, fold, loop, staged
from tape.kernels.runtime.target import VECTOR_BYTES

LANES = VECTOR_BYTES // 4
TURNS = 2_000_000
VIEWS = ("Reshape", "Transpose", "Slice", "BroadcastTo")
INSTRUCTIONS = dict.fromkeys(["Exp", "Log", "Tanh", "Sigmoid", "Sin", "Cos"], 12)  # the rest take 1


class Machine(NamedTuple):
    flops: float  # a second, in float32, with every core
    latency: float  # seconds for one multiply-add whose result the next one needs
    cache_bandwidth: float  # bytes a second, over 4 MB arrays
    memory_bandwidth: float  # over 256 MB arrays

    def __str__(self):
        return (
            f"{self.flops / 1e9:.0f} GFLOP/s in float32, {self.latency * 1e9:.1f} ns for a "
            f"dependent multiply-add, {self.cache_bandwidth / 1e9:.0f} GB/s from the last cache "
            f"and {self.memory_bandwidth / 1e9:.0f} GB/s from memory"
        )


def seconds_on_each_thread(make_task):
    """The least time in which every thread does a task of its own."""
    tasks = [make_task() for _ in range(tape.get_num_threads())]
    with ThreadPoolExecutor(len(tasks)) as pool:
        return min(timeit.repeat(lambda: [*pool.map(operator.call, tasks)], number=1, repeat=20))


def seconds_per_turn(chains):
    """Of a loop that advances so many independent chains of multiply-adds."""

    @staged
    def burn(turns):
        x = (turns.astype(np.float32) * 1e-12).spread(LANES)
        totals = [Cell(constant(start, np.float32, LANES)) for start in range(chains)]
        with loop(0, turns):
            for total in totals:
                total.value = fma(total.value, x, x)
        return fold(functools.reduce(operator.add, [t.value for t in totals]), operator.add)

    kernel = numba.njit(lambda turns: burn(turns), nogil=True)
    return seconds_on_each_thread(lambda: functools.partial(kernel, TURNS)) / TURNS


def bandwidth(nbytes):
    """Of `c = a + b`, counting the three arrays once each."""
    repeats = (256 << 20) // nbytes

    def make_task():
        a, b, c = np.ones((3, nbytes // 4 // tape.get_num_threads()), np.float32)
        return lambda: [np.add(a, b, out=c) for _ in range(repeats)]

    return 3 * nbytes * repeats / seconds_on_each_thread(make_task)


def measure_machine():
    flops = tape.get_num_threads() * 12 * 2 * LANES / seconds_per_turn(12)
    return Machine(flops, seconds_per_turn(1), bandwidth(4 << 20), bandwidth(256 << 20))


def instructions(node):
    """How many multiply-adds, or their like, an op needs for all its elements."""
    shapes = sorted([node.shape, *(x.shape for x in node.inputs)], key=math.prod)
    if node.op == "MatMul":
        return math.prod(node.shape) * node.inputs[0].shape[-2 if node.attrs["transpose_a"] else -1]
    if node.op.startswith("Conv"):  # each weight meets each pixel
        return math.prod(shapes[0]) * math.prod(shapes[-1][:-1])
    is_sparse = node.op in ("Gather", "ScatterAdd")
    return INSTRUCTIONS.get(node.op, 1) * math.prod(shapes[-2 if is_sparse else -1])


def floor(workload, machine):
    """Seconds, and what sets them: the arithmetic, the longest chain of ops that wait for each
    other, or reading the inputs and writing the gradients once."""
    params, data, loss = workload(np.random.default_rng(0))
    gradient = tape.grad(functools.partial(loss, Tape(compiled=True)))
    graph = tape.function(gradient).graph(params, *data)
    work, depth = 0, {}
    for node in graph:
        is_view = node.op in VIEWS
        work += 0 if is_view else instructions(node) * node.dtype.itemsize / 4
        own = 0 if is_view else INSTRUCTIONS.get(node.op, 1)
        depth[node] = own + max((depth.get(x, 0) for x in node.inputs), default=0)
    traffic = sum(x.nbytes for x in (*params, *data, *params))
    return max(
        (2 * work / machine.flops, "arithmetic"),
        (max(depth.values()) * machine.latency, "latency"),
        (traffic / machine.cache_bandwidth, "traffic"),
    )


if __name__ == "__main__":
    print(machine := measure_machine())
    for workload in WORKLOADS:
        seconds, cause = floor(workload, machine)
        print(f"{workload.__name__:14}{seconds * 1e3:9.3f} ms  {cause}")
