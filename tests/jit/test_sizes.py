"""One trace serves many sizes, and Python that depends on a size still sees the right one."""

import math
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tape
from tape import nn
from tape.kernels.runtime.program import Program

SIZES = 5, 6, 7, 8, 16, 3, 70, 9


def data(n, width=8):
    return np.random.default_rng(n).normal(size=(n, width)).astype(np.float32)


def traces_for(f, arguments=lambda n: [data(n)], sizes=SIZES, transform=lambda f: f):
    """Checks the compiled function against `f`, and counts its traces."""
    compiled, count = transform(tape.function(f)), 0
    for n in sizes:
        given, before = [*map(tape.asarray, arguments(n))], tape.metrics()["traces"]
        actual = tape.core.trees.flatten(compiled(*given))[0]
        count += tape.metrics()["traces"] - before
        for a, b in zip(actual, tape.core.trees.flatten(transform(f)(*given))[0], strict=True):
            assert_allclose(np.asarray(a), np.asarray(b), 1e-4, 1e-5, strict=True)
    return count


def stencil(x):
    y = tape.zeros((len(x) + 2, 8), x.dtype)
    inner = y[1:-1]
    y[1 : len(x) + 1] = x
    y[0] = y[len(x)]
    return inner * y[2:] - y[:-2]


def recurrence(x):
    last, ys = tape.scan(lambda h, row: (tape.tanh(h + row), h), x[0], x)
    return last.sum() + ys.mean()


def batched_recurrence(x):
    return tape.fori_loop(0, 3, lambda i, h: tape.sin(h) / len(x) + x[:, i], x[:, 0]).sum()


def newton(x):
    a = x * x + 1
    return tape.while_loop(
        lambda r: abs(r * r - a).max() > 1e-4, lambda r: (r + a / r) / 2, a
    ).sum()


PASSING_ON = {
    "mean": lambda x: x.mean(0) + x.sum() / len(x) + x.var(),
    "arithmetic": lambda x: x * (x.shape[0] - 1) ** -0.5 + 1 / x.size + 0.5 * (len(x) // 2),
    "shapes": lambda x: tape.concat([x.reshape(len(x) * 2, -1), tape.ones((len(x), 4), "f")]),
    "slices": lambda x: (
        x[1:] - x[:-1] + x[::2].sum() + x[::-1][len(x) // 2] + x[: len(x) // 2].sum()
    ),
    "ranges": lambda x: x[tape.arange(len(x)), tape.arange(len(x)) % 8] @ tape.eye(len(x)),
    "triangle": lambda x: tape.tril(x @ x.T),
    "moments": tape.grad(lambda x: (x.std(0) * x.var(0, ddof=1)).sum()),
    "sort": tape.grad(lambda x: tape.sort(x, axis=0)[0] @ x.T @ tape.linspace(0, 1, len(x))),
    "einsum": lambda x: tape.einsum("ij,kj,kl->il", x, x, x),
    "stencil": stencil,
    "gradient": tape.grad(lambda x: (stencil(x) ** 2).mean() + x.max()),
    "vmap": tape.vmap(tape.grad(lambda row: tape.logsumexp(row) * row[0])),
    "scan": tape.value_and_grad(recurrence),
    "index": lambda x: tape.fori_loop(0, len(x), lambda i, total: total + x[i], x[0]),
    "len": lambda x: tape.scan(lambda c, row: (c + row / len(row), None), x[0], x)[0],
    "batched": tape.value_and_grad(batched_recurrence),
    "while": tape.grad(newton),
    "data": lambda x: x * 2 if (x * x).sum() > 0 else x,
}


@pytest.mark.parametrize("name", PASSING_ON)
def test_sizes_that_are_only_passed_on_need_no_new_trace(name):
    assert traces_for(PASSING_ON[name]) == 2


def test_a_tape_around_the_call_needs_none_either():
    assert traces_for(lambda x: tape.tanh(x).mean(), transform=tape.grad) == 2 + 3  # gradients too


def test_an_mlp_and_a_transformer():
    table, attention = nn.Embedding(9, 8, rng=0), nn.MultiHeadAttention(8, 2, rng=0)
    head = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 16, rng=0), nn.gelu, nn.Linear(16, 9, rng=0))

    def gradients(tokens):
        with tape.GradientTape() as t:
            loss = nn.cross_entropy(head(attention(table(tokens), causal=True)), tokens)
        return loss, t.gradient(loss, table.variables() + head.variables())

    assert traces_for(gradients, lambda n: [np.arange(4 * n).reshape(4, n) % 9]) == 2


def test_a_checkpointed_scan_is_traced_for_each_size_of_block():
    f = tape.grad(
        lambda x: tape.scan(lambda h, r: (tape.sin(h + r), h), x[0], x, checkpoint=True)[1].sum()
    )
    assert traces_for(f, sizes=[18, 19, 22, 23, 26, 30]) == 2


def test_a_branch_on_a_size_is_guarded():
    assert traces_for(lambda x: x * 2 if len(x) > 7 else x[1:]) == 3


def test_sizes_that_stop_being_equal():
    pairs = (3, 3), (4, 4), (5, 5), (5, 6), (7, 4), (2, 2), (1, 6), (0, 3)
    assert traces_for(lambda a, b: a @ b.T, lambda n: map(data, n), pairs) == 5


NEEDING = {
    "range": lambda x: sum(x[i] * i for i in range(len(x))),
    "rows": lambda x: tape.stack([row * 2 for row in x]),
    "math": lambda x: x / math.sqrt(len(x)),
    "numpy": lambda x: (
        x * (np.ones(8, np.float32) / len(x)) + np.arange(len(x), dtype="f")[:, None]
    ),
    "array": lambda x: x[0, :2] * np.array([len(x), 1]),
    "table": lambda x: x * {6: 1.0, 7: 2.0}.get(x.shape[0], 3.0),
    "text": lambda x: x * len(f"{len(x)}{x.shape}"),
    "list": lambda x: x * sum([1] * len(x)),
    "returned": lambda x: (x, x.shape),
    "type": lambda x: x * (isinstance(x.shape[0], int) + x.shape[0].bit_length() + (len(x) & 3)),
    "huge": lambda x: x.astype(float) * (len(x) ** 8 * 10**14),
    "mask": lambda x: x[x > 0].sum(),
    "read": lambda x: x * (x[:, 0] > 9).tolist().count(False),
}


@pytest.mark.parametrize("name", NEEDING)
def test_python_that_needs_a_size_has_the_right_one(name):
    with warnings.catch_warnings(action="ignore", category=tape.TraceWarning):
        assert traces_for(NEEDING[name], sizes=SIZES[:5]) >= 2
    assert "len" not in globals()


def test_an_error_has_the_sizes_of_its_call():
    f = tape.function(lambda x, i: x[i] + x[4])
    for n in 6, 7, 8:
        f(data(n), np.array(0))
    with pytest.raises(tape.IndexingError, match=r"index 9 .* size 9"):
        f(data(9), np.array(9))
    with pytest.raises(tape.IndexingError, match=r"index 4 .* size 3"):
        f(data(3), np.array(0))


def test_other_strides():
    f = tape.function(lambda x: x.reshape(-1) * 2)
    for x in data(3), data(4), data(5), data(6)[::-1], data(8, 7).T, data(9)[::2]:
        assert_allclose(f(x), x.reshape(-1) * 2)


def test_all_sizes_share_the_program_of_an_optimisers_update(monkeypatch):
    def trainer():
        model = nn.Sequential(nn.Linear(8, 1100, rng=0), nn.relu, nn.Linear(1100, 8, rng=0))
        optimizer = tape.optim.Adam(model.variables())

        def step(x):
            with tape.GradientTape() as t:
                loss = nn.mse_loss(model(x), x)
            optimizer.step(t.gradient(loss, model.variables()))
            return loss

        return step

    steps, finish = [], Program.finish
    monkeypatch.setattr(Program, "finish", lambda self: steps.append(self.steps) or finish(self))
    compiled, eager = tape.function(trainer()), trainer()
    for n in SIZES:
        expected = eager(data(n))
        steps.clear()
        assert_allclose(compiled(data(n)), expected, 1e-4)
    assert sum(map(len, steps)) < 32
