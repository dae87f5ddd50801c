"""Loops and branches agree with plain Python, in every mode, and stay one op when compiled."""

import warnings

import cloudpickle
import numpy as np
import pytest

import tape
from tape.testing import check_gradients

pytestmark = pytest.mark.filterwarnings("error::tape.TraceWarning")

RNG = np.random.default_rng(0)
W, XS = RNG.normal(size=3), RNG.normal(size=(7, 3))


def recurrence(w, xs, **options):
    def step(state, x):
        h = tape.tanh(state["h"] * w + x)
        return {"total": state["total"] + (h * h).sum(), "h": h}, (h[0], 2 * x)

    state, (firsts, doubled) = tape.scan(step, {"h": tape.zeros(3), "total": 0.0}, xs, **options)
    return state["total"] + (firsts * xs[:, 1]).sum() + (doubled * w).sum()


def recurrence_in_numpy(w, xs, reverse=False, checkpoint=False):
    h, total = np.zeros(3), 0.0
    for i in range(len(xs))[:: -1 if reverse else 1]:
        h = np.tanh(h * w + xs[i])
        total += h @ h + h[0] * xs[i, 1] + 2 * xs[i] @ w
    return total


def indexed(w, xs):
    def body(i, y):
        y[i] = y[i - 1] * w + xs[i] * (0.1 * i)
        return y

    return (tape.fori_loop(1, len(xs), body, xs * xs) ** 2).sum()


def halving(w, xs):
    """It ends on a condition that the inputs decide."""
    start = (xs * xs).sum(0) + 1
    end = tape.while_loop(lambda x: x.sum() > 1, lambda x: x * 0.5 + 0.01 * tape.sin(x * w), start)
    return end @ w


def branching(w, xs):
    def step(h, x):
        return tape.cond(x[0] > 0, lambda h: tape.sqrt(x[0]) * h * w, lambda h: h + x * x, h), None

    return tape.scan(step, w, xs)[0].sum()


def nested(w, xs):
    def step(h, x):
        return tape.fori_loop(0, 3, lambda i, h: tape.sin(h + x[i] * w), h), h @ x

    return tape.scan(step, w, xs)[1].sum()


def writing(w, xs):
    out = tape.zeros(len(xs))
    tail = out[2:]

    def body(i, h):
        out[i] = h @ xs[i] + out[i - 1]
        return h * 0.9

    tape.fori_loop(0, len(xs), body, w)
    return (tail * tail).sum()


def remembering(w, xs):
    step = tape.checkpoint(lambda h, x: (tape.sin(tape.exp(h * w) + x), None))
    return tape.scan(step, w, xs)[0].sum()


def complex_valued(w, xs):
    """No program can hold this body."""
    return abs(tape.scan(lambda z, x: (z * 0.5j + x * w, None), w + 0j, xs)[0] + 3).sum()


PROGRAMS = [recurrence, indexed, halving, branching, nested, writing, remembering, complex_valued]


def assert_same(actual, expected):
    for a, b in zip(tape.core.trees.flatten(actual)[0], tape.core.trees.flatten(expected)[0]):
        np.testing.assert_allclose(np.asarray(a), np.asarray(b), rtol=1e-9, atol=1e-12, strict=True)


def ops(f, *args):
    return [node.op for node in tape.function(f).graph(*args)]


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("checkpoint", [False, True])
def test_scan_is_the_python_loop(reverse, checkpoint):
    def f(w, xs):
        return recurrence(w, xs, reverse=reverse, checkpoint=checkpoint)

    both = tape.value_and_grad(f, (0, 1))
    assert both(W, XS)[0] == pytest.approx(recurrence_in_numpy(W, XS, reverse))
    check_gradients(f, W, XS)
    assert_same(tape.function(both)(W, XS), both(W, XS))


@pytest.mark.parametrize("f", PROGRAMS)
def test_compiled_values_and_gradients_are_the_eager_ones(f):
    check_gradients(f, W, XS)
    both = tape.value_and_grad(f, (0, 1))
    compiled = tape.function(both)
    for scale in 1.0, -3.0:
        assert_same(compiled(W, XS * scale), both(W, XS * scale))
    assert_same(tape.grad(tape.function(f), (0, 1))(W, XS), both(W, XS)[1])


TRANSFORMS = {
    "jvp": lambda f: lambda w, xs: tape.jvp(f, (w, xs), (w * w, xs + 1))[1],
    "hvp": lambda f: lambda w, xs: tape.hvp(f, (w, xs), (w * w, xs + 1)),
    "twice": lambda f: tape.grad(lambda w, xs: (tape.grad(f)(w, xs) ** 2).sum()),
    "vmap": lambda f: (
        lambda w, xs: tape.vmap(tape.grad(f), (None, 0))(w, tape.stack([xs, -3 * xs]))
    ),
    "of_vmap": lambda f: tape.grad(
        lambda w, xs: tape.vmap(f, (0, None))(tape.stack([w, -w]), xs).sum()
    ),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("f", [recurrence, indexed, halving, branching])
def test_transforms_compose(f, transform):
    g = TRANSFORMS[transform](f)
    assert_same(tape.function(g)(W, XS), g(W, XS))


@pytest.mark.parametrize("f", [halving, branching])
def test_under_vmap_each_example_goes_its_own_way(f):
    batch = np.stack([XS, -3 * XS, 0.01 * XS])
    values, grads = tape.vmap(tape.value_and_grad(f), (None, 0))(W, batch)
    assert_same((values, grads), map_by_hand(tape.value_and_grad(f), batch))


def map_by_hand(f, batch):
    return [*map(np.stack, zip(*[f(W, xs) for xs in batch]))]


@pytest.mark.parametrize("f", [recurrence, indexed, halving, branching, nested])
def test_the_graph_does_not_grow_with_the_length(f):
    long = np.zeros((100_000, 3))
    assert ops(tape.grad(f), W, long[:100]) == ops(tape.grad(f), W, long)


def test_a_value_and_its_gradient_share_the_forward_loop():
    graph = tape.function(tape.value_and_grad(recurrence)).graph(W, XS)
    assert len({node.kernel for node in graph if node.op == "Loop"}) == 2


def test_a_while_loop_of_many_turns_is_traced_once():
    def power(x, n):
        return tape.fori_loop(0, n, lambda i, y: y * x, 1.0)

    slope = tape.function(tape.grad(power))
    before = tape.metrics()["traces"]
    for n in 0, 1, 64, 65, 1000:
        assert slope(np.array(1.001), np.array(n)) == pytest.approx(n * 1.001 ** (n - 1))
    assert tape.metrics()["traces"] == before + 1


@pytest.fixture(params=["eager", "compiled"])
def mode(request):
    return tape.function if request.param == "compiled" else lambda f: f


def test_python_numbers_yield_to_float32(mode):
    def f(xs):
        total = tape.scan(lambda total, x: (total + x, None), 0, xs)[0]
        return total, tape.fori_loop(0, 4, lambda i, x: x + i * 0.5, xs)

    total, shifted = mode(f)(tape.ones(5, np.float32))
    assert_same((total, shifted), (np.float32(5), np.full(5, 4, np.float32)))


def test_a_scan_of_no_rows_gives_empty_stacks(mode):
    carry, ys = mode(lambda xs: tape.scan(lambda c, x: (c + x, c), W, xs))(tape.zeros((0, 3)))
    assert_same((carry, ys), (W, np.zeros((0, 3))))


def test_carries_may_trade_places(mode):
    def f(a, b):
        return tape.scan(lambda c, _: ((c[1], c[0].T + c[1]), c[0]), (a, b), length=4)

    a, b = np.arange(4.0).reshape(2, 2), np.ones((2, 2))
    actual, rows = mode(f)(a, b), []
    for _ in range(4):
        rows.append(a)
        a, b = b, a.T + b
    assert_same(actual, ((a, b), np.stack(rows)))


def test_a_body_cannot_write_to_its_initial_value(mode):
    def body(i, y):
        y[i] = 5.0
        return y

    x = tape.zeros(3)
    assert_same(
        (mode(lambda x: tape.fori_loop(0, 2, body, x))(x), x), (np.array([5.0, 5, 0]), np.zeros(3))
    )


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (
            lambda c: {"a": c["a"], "b": c["b"][:2]},
            tape.ShapeError,
            r"carry\['b'\].*\(3,\).*\(2,\)",
        ),
        (lambda c: {"a": c["a"] > 0, "b": c["b"]}, tape.DTypeError, r"carry\['a'\].*float64.*bool"),
        (lambda c: (c["a"], c["b"]), tape.ArgumentError, "structure"),
    ],
)
def test_a_carry_that_changes_is_named(mode, change, error, message):
    with pytest.raises(error, match=message):
        mode(lambda x: tape.fori_loop(0, 2, lambda i, c: change(c), {"a": x, "b": x}))(W)


def test_lengths_must_agree():
    with pytest.raises(tape.ShapeError, match=r"7 for xs\[0\] and 3 for xs\[1\]"):
        tape.scan(lambda c, x: (c, x), 0.0, (XS, W))


def test_an_index_out_of_range_names_its_line(mode):
    def body(i, total):
        return total + x[i]

    x = tape.asarray(W)
    line = body.__code__.co_firstlineno + 1
    with pytest.raises(tape.IndexingError, match=rf"index 3 .*test_control.py:{line}"):
        mode(lambda total: tape.fori_loop(0, 5, body, total))(tape.zeros(()))


def test_a_body_draws_afresh_in_each_turn():
    def walk(rng):
        return lambda x: tape.scan(lambda x, _: (x + rng.normal(size=3), x), x, length=5)

    eager, compiled = walk(tape.random.Generator(1)), tape.function(walk(tape.random.Generator(1)))
    for _ in range(2):
        assert_same(compiled(W), eager(W))


def test_a_variable_that_a_body_assigns_gets_the_gradient_of_each_read(mode):
    v = tape.Variable(2.0)

    def body(i, total):
        total = total + v * v
        tape.cond(i == 1, lambda: v.assign(v * 3), lambda: v)
        return total

    def step():
        with tape.GradientTape() as t:
            total = tape.fori_loop(0, 3, body, 0.0)
        return total, t.gradient(total, v)

    assert_same((mode(step)(), v), ((4.0 + 4 + 36, 4.0 + 4 + 12), 6.0))


def test_a_custom_gradient_in_a_body_is_used(mode):
    @tape.custom_gradient
    def rounded(x):
        scale = tape.cos(x)
        return tape.floor(x), lambda grad: grad * scale

    def f(xs):
        return tape.scan(lambda c, x: (c + rounded(2 * x).sum(), None), 0.0, xs)[0]

    assert_same(mode(tape.grad(f))(XS), 2 * np.cos(2 * XS))


def test_a_custom_gradient_may_not_close_over_a_watched_value(mode):
    def f(w):
        scaled = tape.custom_gradient(lambda x: (x * w, lambda grad: grad * w))
        return tape.fori_loop(0, 2, lambda i, x: scaled(x), w + 1).sum()

    with pytest.raises(tape.GradientError, match="no argument"):
        mode(tape.grad(f))(W)


def appending(x):
    seen = []
    tape.fori_loop(0, 3, lambda i, x: (seen.append(x), x * 2)[1], x)
    return sum(seen)


def counting(x):
    count = 0

    def body(i, x):
        nonlocal count
        count += 1
        return x * count

    return tape.fori_loop(0, 3, body, x)


def looking(x):
    return tape.fori_loop(0, 3, lambda i, x: x * 2 if i % 2 else x + 1, x)


def iterating(x):
    steps = iter([1.0, 2.0, 3.0])
    return tape.fori_loop(0, 3, lambda i, x: x + next(steps), x)


def uneven(x):
    return tape.cond(x[0] > 0, lambda: x, lambda: x[:2])


@pytest.mark.parametrize("f", [appending, counting, looking, iterating, uneven])
def test_a_body_that_one_trace_cannot_stand_for_runs_in_python(f):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        actual = tape.function(f)(tape.asarray(W))
    assert_same(actual, f(tape.asarray(W)))
    assert "plain Python" in str(caught[0].message)


def test_a_change_in_what_a_body_reads_is_noticed():
    settings, offsets = {"rate": 2}, np.ones(3)
    f = tape.function(
        lambda x: tape.fori_loop(0, 2, lambda i, x: x * settings["rate"] + offsets, x)
    )
    assert_same(f(W), 4 * W + 3)
    settings["rate"], offsets[:] = 3, 2
    assert_same(f(W), 9 * W + 8)


def test_a_body_may_branch_on_a_float_argument():
    @tape.function
    def f(x, rate):
        return tape.fori_loop(0, 2, lambda i, x: x * rate if rate > 0 else x, x)

    assert_same([f(W, 2.0), f(W, -1.0), f(W, 3.0)], [4 * W, W, 9 * W])


def test_shapes_are_inferred_through_a_scan():
    spec = tape.TensorSpec((None, 3))
    assert tape.infer_shapes(lambda xs: tape.scan(lambda c, x: (c, x), 0.0, xs)[1], spec) == spec


def test_a_loop_can_be_sent_to_another_process():
    f = tape.function(branching)
    expected = f(W, XS)
    (entry,) = f._cache.entries.values()
    op = cloudpickle.loads(cloudpickle.dumps(f._as_op(entry.traces[0])))
    assert_same(op.graph.evaluate([tape.asarray(W), tape.asarray(XS)])[0], expected)


def test_weights_of_a_recurrence_get_their_gradients_from_one_long_product():
    def f(wx, wh, xs):
        def step(i, h):
            return tape.tanh(xs[:, i - 1] @ wx + h @ wh) + xs[:, i].sum()

        return tape.fori_loop(1, 6, step, tape.zeros((3, 40))).sum()

    args = [RNG.normal(size=shape) / 6 for shape in [(32, 40), (40, 40), (3, 7, 32)]]
    gradient = tape.grad(f, (0, 1, 2))
    assert_same(tape.function(gradient)(*args), gradient(*args))
    assert ops(gradient, *args).count("MatMul") == 2


def table(w, xs):
    def row(i, y):
        def cell(j, y):
            def write(y):
                y[i, j] = y[i - 1, j] * w[j] + xs[i, j] ** 2
                return y

            return tape.cond((i + j) % 3 != 0, write, lambda y: y, y)

        return tape.fori_loop(0, 3, cell, y)

    return (tape.fori_loop(0, len(xs), row, xs * 1) * xs).sum()


@pytest.mark.parametrize(
    "transform", [lambda f: tape.value_and_grad(f, (0, 1)), TRANSFORMS["twice"]]
)
def test_nested_loops_and_branches_fill_a_table(transform):
    assert_same(tape.function(transform(table))(W, XS), transform(table)(W, XS))


def test_loops_on_their_counters_stay_in_one_native_program(monkeypatch):
    def f(w, xs):
        count, total = tape.while_loop(
            lambda c: c[0] < 4, lambda c: (c[0] + 1, c[1] + xs[c[0]]), (0, w)
        )
        return table(total, xs) + count

    expected = f(tape.asarray(W), tape.asarray(XS))
    for op in tape.compiler.loop.Loop, tape.compiler.choice.Cond:
        monkeypatch.setattr(op, "_run", lambda *_: pytest.fail("it ran in Python"))
    assert_same(tape.function(f)(W, XS), expected)


def test_a_branch_may_write_where_the_other_reads(mode):
    def write(a, b):
        old = a[::-1] * 1
        a[0] = 5.0
        return a, old

    f = mode(lambda p, a: tape.cond(p, write, lambda a, b: (a, a[::-1]), a * 1, a))
    assert_same(f(np.array(True), W), (np.array([5, *W[1:]]), W[::-1]))
    assert_same(f(np.array(False), W), (W, W[::-1]))


def test_constructs_with_no_results(mode):
    def f(x):
        return tape.cond(x[0] > 0, lambda: None, lambda: None), tape.scan(
            lambda c, r: (c, c), None, x
        )

    assert mode(f)(W) == (None, (None, None))


def test_rows_that_begin_with_a_python_number_have_one_dtype(mode):
    _, ys = mode(lambda xs: tape.scan(lambda c, x: (c + x, np.exp(c)), 0.0, xs))(tape.ones(3, "f"))
    assert ys.dtype == np.float32
