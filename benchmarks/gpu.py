"""Time the workloads' gradients on a GPU, at their own size and at 30 times it.

Eager `tape` is set against PyTorch, and `tape.function` against the fastest of PyTorch,
torch.compile and jax.jit. It needs builds of those for CUDA. All multiply in full float32.

Each library and workload has a process of its own. They compile side by side, and take turns to be
timed. What is not ready when the time is up shows as "-". For quiet figures, give it time:

    python benchmarks/gpu.py --jobs 1 --seconds 3600
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import workloads
from filelock import FileLock
from libraries import LIBRARIES

NAMES = ["tape", "torch", "tape.function", "torch.compile", "jax.jit"]
PEERS = {"tape": ["torch"], "tape.function": ["torch", "torch.compile", "jax.jit"]}
SAMPLE = 100_000  # elements of the gradients that are compared


def prepare(name, device, params, data, loss):
    """A function that launches a step, one that waits for it, and one that fetches a result."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    adapter, compiled = LIBRARIES[name]
    library = adapter(compiled)
    if name.startswith("tape"):
        params, data = ([library.xp.asarray(x, device=device) for x in xs] for xs in (params, data))
        return library.step(loss, params, data), getattr(params[0].device, "wait", int), np.asarray
    if name.startswith("torch"):
        torch = library.xp
        torch.backends.cudnn.allow_tf32 = False
        with torch.device(device):
            step = library.step(loss, params, data)
        return step, getattr(torch, device).synchronize, lambda x: x.cpu().numpy()
    library.jax.config.update("jax_default_matmul_precision", "highest")
    with library.jax.default_device(library.jax.devices(device)[0]):
        return library.step(loss, params, data), int, np.asarray


def measure(name, workload, options, folder):
    """Saves the time of a step and a sample of its gradients, for each scale."""
    for scale in options.scales:
        problem = getattr(workloads, workload)(np.random.default_rng(0), scale)
        step, wait, fetch = prepare(name, options.device, *problem)
        for _ in range(3):  # a compilation, a capture and a replay
            results = step()
        gradients = np.concatenate([fetch(x).ravel() for x in results])
        with FileLock(folder / "turn"):
            times, until = [], time.perf_counter() + 0.2
            while len(times) < 3 or time.perf_counter() < until:
                start = time.perf_counter()
                step()
                wait()
                times.append(time.perf_counter() - start)
        sample, draft = gradients[:: 1 + gradients.size // SAMPLE], folder / f"{os.getpid()}.npz"
        np.savez(draft, seconds=statistics.median(times), gradients=sample)
        draft.rename(folder / f"{name} {workload} {scale}.npz")


def run_all(options, folder):
    spawn, deadline = multiprocessing.get_context("spawn"), time.monotonic() + options.seconds
    waiting = [(name, workload) for name in options.libraries for workload in options.only]
    waiting.sort(key=lambda job: job[0] == "torch.compile")  # which may use up all the time
    running = []
    while (waiting or running) and time.monotonic() < deadline:
        running = [process for process in running if process.is_alive()]
        while waiting and len(running) < options.jobs:
            running.append(spawn.Process(target=measure, args=(*waiting.pop(0), options, folder)))
            running[-1].start()
        time.sleep(0.1)
    for process in running:
        process.kill()
        process.join()


def times_of(workload, scale, options, folder):
    """By name, for the libraries that finished and that agree with the first peer."""
    times, reference = {}, None
    for name in sorted(options.libraries, key=PEERS.__contains__):
        if (path := folder / f"{name} {workload} {scale}.npz").exists():
            with np.load(path) as saved:
                seconds, gradients = float(saved["seconds"]), saved["gradients"]
            reference = gradients if reference is None else reference
            error = np.linalg.norm(gradients - reference) / np.linalg.norm(reference)
            if error <= (1e-3 if reference.dtype == np.float32 else 1e-8):
                times[name] = seconds
            else:
                print(f"  {workload}: {name}: gradients differ by {error:.1e}", file=sys.stderr)
    return times


def report(scale, options, folder):
    columns = [*options.libraries, "eager", "compiled"]
    print(f"\n{f'ms at {scale}x':14}" + "".join(f"{name:>15}" for name in columns))
    ratios = {subject: [] for subject in PEERS}
    for workload in options.only:
        times = times_of(workload, scale, options, folder)
        cells = [f"{times[x] * 1e3:.3f}" if x in times else "-" for x in options.libraries]
        for subject, peers in PEERS.items():
            rivals = [times[name] for name in peers if name in times]
            if is_known := subject in times and rivals:
                ratios[subject].append(min(rivals) / times[subject])
            cells.append(f"{ratios[subject][-1]:.2f}x" if is_known else "-")
        print(f"{workload:14}" + "".join(f"{cell:>15}" for cell in cells))
    for subject, found in ratios.items():
        if found:
            mean = statistics.geometric_mean(found)
            print(
                f"{subject}: geometric mean {mean:.2f}x, over {len(found)} of {len(options.only)}"
            )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add, names = parser.add_argument, [w.__name__ for w in workloads.WORKLOADS]
    add("--libraries", nargs="+", choices=NAMES, default=NAMES)
    add("--only", nargs="+", choices=names, default=names, metavar="WORKLOAD")
    add("--scales", nargs="+", type=int, default=[1, 30])
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--jobs", type=int, default=min(max(os.cpu_count() - 2, 1), 12), help="processes at once")
    add("--seconds", type=float, default=270, help="after which it reports what it has")
    options = parser.parse_args()
    if options.device == "cuda":
        import tape

        try:
            tape.devices.Cuda()
        except tape.TapeError as error:
            sys.exit(f"error: {error}")
        import cupy

        print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode())
    with tempfile.TemporaryDirectory() as folder:
        run_all(options, Path(folder))
        for scale in options.scales:
            report(scale, options, Path(folder))


if __name__ == "__main__":
    main()
