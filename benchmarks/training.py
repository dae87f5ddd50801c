"""Times whole training steps beside PyTorch's, and checks that both reach the same losses.

The jobs are a recommender with a large embedding, a graph network, and a GRU on batches of varying
length. PyTorch does each in every usual way, and the ratio is to its fastest.
"""

import argparse
import functools
import itertools
import time
import warnings

import numpy as np
import torch
import torch.nn.functional as F

import tape
from tape import nn
from tape.scipy import sparse

TOLERANCE = 1e-3


def stepper(loss, variables, optimizer):
    def step(*batch):
        with tape.GradientTape() as t:
            value = loss(*batch)
        optimizer.step(t.gradient(value, variables))
        return value

    return step


def torch_stepper(loss, optimizer):
    def step(*batch):
        optimizer.zero_grad()
        value = loss(*map(torch.from_numpy, batch))
        value.backward()
        optimizer.step()
        return value.detach()

    return step


def both_modes(make):
    return {"tape, compiled": lambda: tape.function(make()), "tape, eager": make}


def parameters(arrays):
    return [torch.tensor(np.asarray(x), requires_grad=True) for x in arrays]


def recommender(method, rows=1_000_000, features=32, lookups=512):
    """Scores pairs of rows of one table by their dot products."""
    rng = np.random.default_rng(0)
    start = rng.standard_normal((rows, features), np.float32) / 4
    pairs = rng.integers(rows, size=(200, 2, lookups // 2))
    batches = [(each, rng.random(lookups // 2, np.float32)) for each in pairs]

    def ours():
        table = tape.Variable(start)

        def loss(pairs, ratings):
            found = nn.embedding(pairs, table, sparse=True)
            return nn.mse_loss((found[0] * found[1]).sum(-1), ratings)

        return stepper(loss, [table], getattr(tape.optim, method)([table], lr=0.01))

    def theirs():
        (table,) = parameters([start])

        def loss(pairs, ratings):
            found = F.embedding(pairs, table, sparse=True)
            return F.mse_loss((found[0] * found[1]).sum(-1), ratings)

        kind = torch.optim.SparseAdam if method == "Adam" else torch.optim.SGD
        return torch_stepper(loss, kind([table], lr=0.01))

    return batches, {**both_modes(ours), "PyTorch": theirs}


def graph_network(nodes=20_000, edges=200_000, sizes=(64, 64, 16)):
    """Two layers, each of which adds to a node a map of the mean of its neighbours."""
    rng = np.random.default_rng(0)
    sources, targets = rng.integers(nodes, size=(2, edges))
    x, labels = rng.standard_normal((nodes, sizes[0]), np.float32), rng.integers(16, size=nodes)
    shapes = [shape for shape in itertools.pairwise(sizes) for _ in range(2)]
    starts = [rng.standard_normal(shape, np.float32) / 8 for shape in shapes]

    def network(x, weights, mean, relu):
        hidden = relu(x @ weights[0] + mean(x @ weights[1]))
        return hidden @ weights[2] + mean(hidden @ weights[3])

    def ours(mean):
        weights = [*map(tape.Variable, starts)]

        def loss(x, labels):
            return nn.cross_entropy(network(x, weights, mean, nn.relu), labels)

        return stepper(loss, weights, tape.optim.Adam(weights, lr=0.01))

    def theirs(mean):
        weights = parameters(starts)

        def loss(x, labels):
            return F.cross_entropy(network(x, weights, mean, F.relu), labels)

        return torch_stepper(loss, torch.optim.Adam(weights, lr=0.01, fused=True))

    begin, end = map(torch.from_numpy, (sources, targets))
    degrees = torch.bincount(end, minlength=nodes).clamp(min=1)[:, None]
    with warnings.catch_warnings(action="ignore"):  # that its sparse formats are new
        entries = torch.stack([end, begin]), 1 / degrees[end, 0], (nodes, nodes)
        matrix = torch.sparse_coo_tensor(*entries).to_sparse_csr()

    edge_list = tape.asarray(sources), tape.asarray(targets)
    our_matrix = sparse.csr_array((entries[1].numpy(), (targets, sources)), (nodes, nodes))

    def by_segments(h):
        return nn.segment_mean(h[edge_list[0]], edge_list[1], nodes)

    def by_edges(h):
        return h.new_zeros(h.shape).index_add_(0, end, h.index_select(0, begin)) / degrees

    return [(x, labels)] * 5, {
        **both_modes(lambda: ours(by_segments)),
        "tape, compiled, CSR": lambda: tape.function(ours(lambda h: our_matrix @ h)),
        "PyTorch, index_add": lambda: theirs(by_edges),
        "PyTorch, CSR": lambda: theirs(lambda h: matrix @ h),
    }


def gru(batch=32, features=64, hidden=128, longest=100):
    """Classifies sequences by their last state. Each batch is padded to a length of its own."""
    rng, batches = np.random.default_rng(0), []
    for most in rng.integers(longest // 5, longest, size=12):
        lengths = rng.integers(1, most + 1, size=batch)
        x = rng.standard_normal((batch, lengths.max(), features), np.float32)
        batches.append((x, lengths, rng.integers(10, size=batch)))

    def layers():
        return nn.GRU(features, hidden, rng=0), nn.Linear(hidden, 10, rng=1)

    def ours():
        cell, head = layers()
        variables = cell.variables() + head.variables()

        def loss(x, lengths, labels):
            return nn.cross_entropy(head(cell(x, lengths=lengths)[1]), labels)

        return stepper(loss, variables, tape.optim.Adam(variables))

    def theirs(packs):
        own, cell = layers(), torch.nn.GRU(features, hidden, batch_first=True)
        cell.load_state_dict(dict(zip(cell.state_dict(), parameters(own[0].variables()))))
        head = parameters(own[1].variables())

        def loss(x, lengths, labels):
            if packs:
                last = cell(torch.nn.utils.rnn.pack_padded_sequence(x, lengths, True, False))[1][0]
            else:
                last = cell(x)[0][torch.arange(batch), lengths - 1]
            return F.cross_entropy(F.linear(last, *head), labels)

        return torch_stepper(loss, torch.optim.Adam([*cell.parameters(), *head], fused=True))

    return batches, {
        **both_modes(ours),
        "PyTorch, packed": lambda: theirs(True),
        "PyTorch, padded": lambda: theirs(False),
    }


JOBS = {
    "sparse-sgd": functools.partial(recommender, "SGD"),
    "sparse-adam": functools.partial(recommender, "Adam"),
    "graph": graph_network,
    "gru": gru,
}


def measure(step, batches, epochs):
    """The mean seconds of a step in the first pass and in the best, and the last loss."""
    seconds = []
    for _ in range(epochs):
        start = time.perf_counter()
        losses = [step(*batch) for batch in batches]
        seconds.append((time.perf_counter() - start) / len(batches))
    return seconds[0], min(seconds), float(losses[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"any of {', '.join(JOBS)}; default: all")
    parser.add_argument("--epochs", type=int, default=5, help="default: %(default)s")
    parser.add_argument("--threads", type=int, default=tape.get_num_threads())
    options = parser.parse_args()
    if strays := {*options.jobs} - JOBS.keys():
        parser.error(f"there is no job called {strays.pop()}")
    tape.set_num_threads(options.threads)
    torch.set_num_threads(options.threads)

    print("| job | library | first pass, ms a step | best pass | speed over PyTorch's best |")
    print("| --- | --- | ---: | ---: | ---: |")
    for job in options.jobs or JOBS:
        batches, makers = JOBS[job]()
        found = {name: measure(make(), batches, options.epochs) for name, make in makers.items()}
        rival, loss = min(result[1:] for name, result in found.items() if "PyTorch" in name)
        for name, (first, best, own) in found.items():
            print(f"| {job} | {name} | {first * 1e3:.3f} | {best * 1e3:.3f} | {rival / best:.2f} |")
            if abs(own - loss) > TOLERANCE * max(loss, 1):
                raise SystemExit(f"error: {name} ends at a loss of {own}, and PyTorch at {loss}")


if __name__ == "__main__":
    main()
