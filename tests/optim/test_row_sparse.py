"""Row-sparse gradients: from the tape, through sums and clipping, to the optimisers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tape
from tape import nn, optim
from tape.jit.function import counts
from tests.optim.test_methods import descend

both_ways = pytest.mark.parametrize("compile", [lambda f: f, tape.function], ids=["eager", "jit"])
START = np.random.default_rng(0).normal(size=(7, 3))
BATCHES = np.array([[[1, 4], [1, 1]], [[4, 0], [1, 6]], [[6, 6], [4, 1]]])


def gradient(table, rows, sparse=True, lookup=nn.embedding):
    with tape.GradientTape() as t:
        first, second = (lookup(part, table, sparse=sparse) for part in (rows, rows[0]))
        loss = (np.sin(first) * second).sum()
    return t.gradient(loss, table)


@both_ways
def test_it_is_the_dense_gradient_in_sums_and_clipping_too(compile):
    table = tape.Variable(START)
    a, b = (compile(lambda rows: gradient(table, rows))(rows) for rows in BATCHES[:2])
    x, y = (gradient(table, rows, sparse=False) for rows in BATCHES[:2])
    assert (type(a), a.values.shape, a.shape) == (optim.RowSparse, (6, 3), (7, 3))
    mean = sum([a, b]) / 2
    assert type(mean) is optim.RowSparse
    for actual, expected in (mean, (x + y) / 2), (y + a, x + y), (np.float64(3) * a - b, 3 * x - y):
        assert_allclose(np.asarray(actual), expected, atol=1e-15)
    (clipped, other), norm = compile(optim.clip_by_global_norm)([mean, y], 0.1)
    assert norm == pytest.approx(np.linalg.norm([(x + y).numpy() / 2, y.numpy()]))
    assert_allclose(clipped.dense() + other, ((x + y) / 2 + y) * 0.1 / norm)


def test_it_stays_sparse_through_a_compiled_call_and_a_checkpoint():
    table = tape.Variable(START)
    for wrap in tape.function, tape.checkpoint:
        found = gradient(table, BATCHES[0], lookup=wrap(nn.embedding))
        assert_allclose(found.dense(), gradient(table, BATCHES[0], sparse=False))


def test_a_table_with_another_use_has_a_dense_gradient():
    layer = nn.Embedding(7, 3, sparse=True)
    with tape.GradientTape() as t:
        loss = layer([2, 2]).sum() + layer.weight.sum()
    assert t.gradient(loss, layer.weight)[:, 0].tolist() == [1, 1, 3, 1, 1, 1, 1]


def test_it_can_be_differentiated_again_and_mapped():
    table = tape.Variable(START)

    def curvature(sparse):
        with tape.GradientTape() as t:
            penalty = ((gradient(table, BATCHES[0], sparse) + table) ** 2).sum()
        return t.gradient(penalty, table)

    assert_allclose(curvature(True), curvature(False))
    each = tape.vmap(lambda rows: gradient(table, rows).dense())(BATCHES)
    assert_allclose(each, [gradient(table, rows, sparse=False).numpy() for rows in BATCHES])


@both_ways
@pytest.mark.parametrize(
    ("name", "settings"), [("SGD", {"momentum": 0.9}), ("AdamW", {"weight_decay": 0.1})]
)
def test_a_step_is_the_dense_one_on_the_rows_that_it_touches(compile, name, settings):
    table, seen = tape.Variable(START), []
    opt = getattr(optim, name)({"table": table}, 0.1, **settings)
    step = compile(lambda rows: opt.step({"table": gradient(table, rows)}))
    for rows in BATCHES:
        seen.append(gradient(table, rows, sparse=False).numpy()[[1, 4]])
        step(rows)
    assert_allclose(table[[1, 4]], descend(name, START[[1, 4]], seen, [0.1] * 3, **settings))
    assert_array_equal(table[[2, 3, 5]], START[[2, 3, 5]])


@pytest.mark.parametrize("name", ["SGD", "Adam"])
def test_against_pytorch(name):
    torch = pytest.importorskip("torch")
    table, theirs = tape.Variable(START), torch.tensor(START, requires_grad=True)
    settings = {"lr": 0.1} | ({"eps": 1e-30} if name == "Adam" else {})
    opt = getattr(optim, name)(table, **settings)
    their_opt = getattr(torch.optim, name.replace("Adam", "SparseAdam"))([theirs], **settings)
    for rows in BATCHES:
        opt.step(gradient(table, rows))
        parts = map(torch.tensor, (rows, rows[0]))
        first, second = (torch.nn.functional.embedding(x, theirs, sparse=True) for x in parts)
        their_opt.zero_grad()
        (first.sin() * second).sum().backward()
        their_opt.step()
    assert_allclose(table, theirs.detach(), 1e-12)


@both_ways
def test_a_large_table_and_its_state_are_written_in_place(compile):
    table = tape.Variable(np.ones((10_000, 3)))
    opt = optim.Adam([table])
    step = compile(lambda rows: opt.step(optim.clip_by_global_norm([gradient(table, rows)], 1)[0]))

    def addresses():
        large = [table, *[x for x in opt.state_dict().values() if x.ndim == 2]]
        return [np.asarray(x, copy=False).ctypes.data for x in large]

    step(BATCHES[0])
    before = addresses()
    step(BATCHES[1])
    assert addresses() == before


@pytest.mark.parametrize(
    "bad",
    [
        optim.RowSparse(np.array([7]), np.ones((1, 3)), (7, 3)),
        optim.RowSparse(np.array([-1]), np.ones((1, 3)), (7, 3)),
        optim.RowSparse(np.array([0]), np.ones((1, 2)), (7, 3)),
        optim.RowSparse(np.array([0]), np.ones((1, 3)), (8, 3)),
        optim.RowSparse(np.array([0.5]), np.ones((1, 3)), (7, 3)),
    ],
)
def test_a_bad_gradient_changes_nothing(bad):
    other, table = tape.Variable(1.0), tape.Variable(START)
    with pytest.raises(tape.TapeError):
        optim.SGD([other, table]).step([1.0, bad])
    assert (other.item(), table.tolist()) == (1, START.tolist())


def test_eager_steps_share_a_trace_among_counts_of_look_ups():
    table = tape.Variable(np.zeros(7))
    opt, before = optim.SGD(table, 1.0), counts["traces"]
    for count in range(9, 16):
        opt.step(optim.RowSparse(tape.full(count, 2), tape.ones(count), (7,)))
    assert (table.tolist(), counts["traces"] - before) == ([0, 0, -84, 0, 0, 0, 0], 1)


def test_no_look_ups_change_nothing():
    table = tape.Variable(START)
    optim.Adam(table).step(gradient(table, np.zeros((1, 0), int)))
    assert_array_equal(table, START)


@both_ways
def test_a_norm_in_an_update_counts_each_row_once(compile):
    class Lars(optim.Optimizer):
        def update(self, value, grad, state, lr, count):
            return value - lr * grad * np.sqrt((value**2).sum() / (grad**2).sum())

    table, touched = tape.Variable(START), [1, 4]
    grad, expected = gradient(table, BATCHES[0]), START.copy()
    dense = grad.dense().numpy()
    expected -= 0.1 * dense * np.linalg.norm(START[touched]) / np.linalg.norm(dense)
    opt = Lars(table, 0.1)
    compile(lambda grad: opt.step(grad))(grad)
    assert_allclose(table, expected)


@both_ways
def test_plain_sgd_adds_every_repeat_and_a_bad_row_changes_nothing(compile):
    table, bias = tape.Variable(np.zeros((5000, 4))), tape.Variable(0.0)
    opt = optim.SGD([table, bias], 0.5)
    step = compile(
        lambda rows: opt.step([optim.RowSparse(rows, np.ones((3, 4)), table.shape), 1.0])
    )
    step(np.array([7, 2, 7]))
    for stray in 5000, -1:
        with pytest.raises(tape.IndexingError):
            step(np.array([7, 2, stray]))
    assert (table[7, 0], table[2, 0], table.sum(), bias) == (-1.0, -0.5, -6.0, -0.5)
