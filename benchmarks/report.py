"""Measures every workload in every library, prints the manual's tables, and draws its chart.

python benchmarks/report.py
"""

import argparse
import statistics
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from speed import measure, speed_up

OURS = ["tape", "tape.function"]
PEERS = {"tape": ["torch"], "tape.function": ["torch", "torch.compile", "jax.jit"]}
LIBRARIES = ["tape", "torch", "tape.function", "torch.compile", "jax.jit"]


def figure(x):
    return np.format_float_positional(x, precision=3, fractional=False, trim="-")


def cells(results, show):
    return [show(results[name]) if name in results else "-" for name in LIBRARIES]


def print_table(header, rows):
    for row in header, ["---"] + ["---:"] * (len(header) - 1), *rows:
        print("|", " | ".join(row), "|")
    print()


def print_tables(measured, floors, ratios):
    times = [
        [
            name,
            figure(floors[name] * 1e3),
            *cells(results, lambda r: figure(statistics.median(r.times) * 1e3)),
            *(f"{ratios[ours][name]:.2f}" for ours in OURS),
        ]
        for name, results in measured.items()
    ]
    means = [f"{statistics.geometric_mean(ratios[ours].values()):.2f}" for ours in OURS]
    times.append(["geometric mean", *[""] * (1 + len(LIBRARIES)), *means])
    print_table(["ms", "floor", *LIBRARIES, "eager speed-up", "compiled speed-up"], times)

    def costs(result):
        return f"{result.first_call:.1f} s, {result.peak_bytes / 2**20:.0f} MB"

    rows = [[name, *cells(results, costs)] for name, results in measured.items()]
    print_table(["first call, peak memory", *LIBRARIES], rows)


def draw(ratios, path):
    titles = (
        "Eager, over PyTorch",
        "Compiled, over the fastest of PyTorch,\ntorch.compile and jax.jit",
    )
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tape"})
    chart, panels = plt.subplots(1, 2, figsize=(9, 5), sharey=True, layout="constrained")
    for panel, ours, title in zip(panels, OURS, titles):
        bars = panel.barh([*ratios[ours]], [*ratios[ours].values()], color="#3b7dbd")
        panel.bar_label(bars, fmt="%.1f", padding=3)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set(title=title, xlabel="times as fast", xmargin=0.1)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    chart.savefig(path, metadata={"Date": None})


def main():
    import floors  # here, or each process that is timed would import it too
    from workloads import WORKLOADS

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chart", default=Path(__file__).parents[1] / "docs/benchmarks.svg")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--patience", type=int, default=120, help="seconds for a first call")
    options = parser.parse_args(
        namespace=argparse.Namespace(libraries=LIBRARIES, suite="workloads")
    )

    print(machine := floors.measure_machine(), end="\n\n", flush=True)
    least = {workload.__name__: floors.floor(workload, machine)[0] for workload in WORKLOADS}
    measured = {name: measure(name, options) for name in least}
    ratios = {
        ours: {name: speed_up(results, ours, PEERS[ours]) for name, results in measured.items()}
        for ours in OURS
    }
    print_tables(measured, least, ratios)
    draw(ratios, options.chart)


if __name__ == "__main__":
    main()
