"""The profiler's rows and trace, and the metrics."""

import json

import numpy as np
import pytest

import tape

X = np.random.default_rng(0).standard_normal((40, 30))


def loss(w):
    hidden = X @ w
    return np.tanh(hidden).sum()


PRODUCT_LINE = loss.__code__.co_firstlineno + 1


@pytest.mark.parametrize(
    "df", [tape.grad(loss), tape.function(tape.grad(loss)), tape.grad(tape.function(loss))]
)
def test_rows_by_op_line_and_phase(df):
    w = np.ones((30, 20))
    with tape.profile() as p:
        results = [df(w), df(w)]
    np.testing.assert_allclose(results[0], df(w))
    rows = {row.phase: row for row in p.rows if row.op == "MatMul"}
    assert {row.location for row in rows.values()} == {(__file__, PRODUCT_LINE)}
    assert (rows["forward"].calls, rows["forward"].bytes) == (2, 2 * 40 * 20 * 8)
    assert rows["backward"].bytes >= 2 * w.nbytes
    assert f"test_profiling.py:{PRODUCT_LINE}" in str(p)


def test_a_profiled_step_updates_its_variables():
    w = tape.Variable(np.zeros(50_000))
    step = tape.function(lambda: w.assign_add(1.0))
    with tape.profile():
        step()
    assert step().numpy().min() == 2


def test_the_chrome_trace_keeps_text_as_text(tmp_path):
    op = tape.register_op('Odd "name"\n', np.negative)
    with tape.profile() as p:
        op(X)
    p.save_chrome_trace(tmp_path / "trace.json")
    (event,) = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert (event["name"], event["ph"], event["args"]["bytes"]) == ('Odd "name"\n', "X", X.nbytes)


def test_metrics_count_traces_hits_and_guard_failures():
    f, before = tape.function(lambda x: x if x.sum() > 0 else -x), tape.metrics()
    for x in np.ones(2), np.ones(2), -np.ones(2), np.ones(3):
        f(x)
    change = {name: count - before[name] for name, count in tape.metrics().items()}
    names = "traces", "retraces", "cache_hits", "guard_failures"
    assert [change[name] for name in names] == [3, 1, 1, 1]
