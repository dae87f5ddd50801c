"""Time per-example gradients and a Hessian beside torch.func and jax.jit, and weigh `checkpoint`.

The libraries take turns in processes of their own, as in speed.py.

    python benchmarks/transforms.py
    python benchmarks/transforms.py --only memory
"""

import argparse
import functools
import statistics
import tracemalloc

import numpy as np
from libraries import LIBRARIES, Jax, Tape, Torch
from speed import measure, speed_up
from workloads import _mlp


def per_example(rng):
    """The gradient for each of 128 examples of a 64-64-64-10 network, in float32."""
    params, data, loss = _mlp(rng, [64, 64, 64, 10], 128)

    def transformed(L):
        gradient = L.transforms.grad(lambda p, x, y: loss(L, p, x[None], y[None]))
        return L.transforms.vmap(gradient, (None, 0, 0))

    return params, data, transformed


def hessian(rng):
    """The Hessian of an 8-18-2 network's squared error on 64 examples: 200 float64 parameters."""

    def transformed(L):
        def loss(p, x, y):
            hidden = L.xp.tanh(x @ p[:144].reshape(8, 18) + p[144:162])
            return ((hidden @ p[162:198].reshape(18, 2) + p[198:] - y) ** 2).mean()

        second = L.transforms.hessian(loss)
        return lambda p, *data: [second(p[0], *data)]

    data = [rng.standard_normal((64, 8)), rng.standard_normal((64, 2))]
    return [rng.standard_normal(200) / 3], data, transformed


class TapeTransforms(Tape):
    def step(self, transformed, params, data):
        self.transforms = tape = self.xp
        params, data = [*map(tape.asarray, params)], [*map(tape.asarray, data)]
        f = tape.function(transformed(self)) if self.compiled else transformed(self)
        return lambda: f(params, *data)


class TorchTransforms(Torch):
    def step(self, transformed, params, data):
        self.transforms = self.xp.func
        params, data = [*map(self.xp.tensor, params)], [*map(self.xp.tensor, data)]
        f = transformed(self)
        return lambda: f(params, *data)


class JaxTransforms(Jax):
    def step(self, transformed, params, data):
        self.transforms = jax = self.jax
        params, data = [*map(self.xp.asarray, params)], [*map(self.xp.asarray, data)]
        f = jax.jit(transformed(self))
        return lambda: jax.block_until_ready(f(params, *data))


CONTESTANTS = {
    "eager": (TapeTransforms, False),
    "torch.func": (TorchTransforms, False),
    "compiled": (TapeTransforms, True),
    "jax.jit(f)": (JaxTransforms, True),
}
LIBRARIES.update(CONTESTANTS)  # where the processes that `measure` starts look for them


def report_times(workload, rounds):
    options = argparse.Namespace(
        libraries=[*CONTESTANTS], suite="transforms", rounds=rounds, patience=120
    )
    results = measure(workload, options)
    for ours, peer in ("eager", "torch.func"), ("compiled", "jax.jit(f)"):
        if ours in results and peer in results:
            ratio = speed_up(results, ours, [peer])
            a, b = (1e3 * statistics.median(results[name].times) for name in (ours, peer))
            print(f"{workload:12}{ours:9}{a:8.3f} ms   {peer:11}{b:8.3f} ms {ratio:7.2f}x")


def residual(tape, wrap, rng):
    """64 residual layers that widen fourfold, each a checkpoint."""
    layer = wrap(lambda x, up, down: x + tape.tanh(x @ up) @ down)

    def loss(params, x):
        for up, down in params:
            x = layer(x, up, down)
        return (x**2).mean()

    up, down = (rng.standard_normal(shape) / 32 for shape in ((64, 32, 128), (64, 128, 32)))
    return loss, [(tape.asarray(u), tape.asarray(d)) for u, d in zip(up, down)]


def plain(tape, wrap, rng):
    """64 layers of tanh(x @ w), in checkpoints of 16 that hold checkpoints of 4."""

    def layers(params, x):
        if len(params) == 1:
            return tape.tanh(x @ params[0])
        quarter = len(params) // 4
        for first in range(0, len(params), quarter):
            x = (wrap(layers) if quarter > 1 else layers)(params[first : first + quarter], x)
        return x

    weights = rng.standard_normal((64, 32, 32)) / 6
    return lambda params, x: (layers(params, x) ** 2).mean(), [*map(tape.asarray, weights)]


def peak_megabytes(step):
    """All that one call allocates, the gradients and the buffer pool's idle memory included."""
    from tape.kernels.runtime import buffers

    step()
    buffers.release()
    tracemalloc.start()
    step()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def report_memory():
    import tape

    x = tape.asarray(np.random.default_rng(0).standard_normal((4096, 32)))
    for model in residual, plain:
        for mode, compile in ("eager", lambda f: f), ("compiled", tape.function):
            peaks = []
            for wrap in tape.checkpoint, lambda f: f:
                loss, params = model(tape, wrap, np.random.default_rng(0))
                peaks.append(peak_megabytes(functools.partial(compile(tape.grad(loss)), params, x)))
            a, b = peaks
            print(
                f"{model.__name__:12}{mode:9}{a:8.1f} MB   {'without':11}{b:8.1f} MB {b / a:7.2f}x"
            )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parts = ["per_example", "hessian", "memory"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    for part in options.only:
        if part == "memory":
            report_memory()
        else:
            report_times(part, options.rounds)


if __name__ == "__main__":
    main()
