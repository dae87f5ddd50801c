"""Every row of the op table, put to every kind of test."""

import itertools
import warnings

import numpy as np
import optree
import pytest

import tape
import tape.testing
from tape.core.definition import OPS, OpDef
from tape.core.recording import GRADIENTS
from tape.core.user_ops import UserOp
from tests.table import LARGE, SMALL, all_rows

ROWS = all_rows()
REFUSALS = (TypeError, ValueError, IndexError, OverflowError)


def each(rows):
    return pytest.mark.parametrize("row", rows, ids=lambda row: row.name)


def tensors(arrays):
    return [tape.asarray(x, copy=False) for x in arrays]


def run_reference(row, call, arrays):
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        return call.bind(row.reference)(*arrays)


def assert_close(actual, expected, ulps):
    for x, y in zip(optree.tree_leaves(actual), optree.tree_leaves(expected), strict=True):
        x, y = np.asarray(x), np.asarray(y)
        if y.dtype.kind in "fc":
            scale = np.abs(y[np.isfinite(y)]).max(initial=1)
            tolerance = ulps * float(np.finfo(y.dtype).eps) * float(scale)
            np.testing.assert_allclose(x, y, rtol=0, atol=tolerance, strict=True)
        else:
            np.testing.assert_array_equal(x, y, strict=True)


def check_value(row, call, arrays):
    """The function gives what the reference gives (True), or refuses what it refuses (False)."""
    function = call.bind(row.function)
    try:
        expected = run_reference(row, call, arrays)
    except REFUSALS:
        with pytest.raises(tape.TapeError):
            function(*tensors(arrays))
        return False
    assert_close(function(*tensors(arrays)), expected, row.ulps)
    return True


def strided(x):
    """The same values, in memory that runs backwards, with gaps, and in Fortran's order."""
    view = np.empty([2 * size for size in x.shape], x.dtype, order="F")
    view = view[(*[slice(None, None, -2)] * x.ndim, ...)]
    view[...] = x
    return view


@each(ROWS)
def test_values(row):
    for call in row.calls:
        arrays = call.draw(row.dtypes[0])
        expected = run_reference(row, call, arrays)
        assert_close(call.bind(row.function)(*tensors(arrays)), expected, row.ulps)


@each(ROWS)
def test_dtypes(row):
    for dtype in row.dtypes[1:]:
        check_value(row, row.calls[0], row.calls[0].draw(dtype))


@each(ROWS)
def test_strided_inputs(row):
    check_value(row, row.calls[0], [*map(strided, row.calls[0].draw(row.dtypes[0]))])


@each(ROWS)
def test_empty_inputs(row):
    call = row.calls[0]
    for letter in SMALL:
        if any(letter in x.shape for x in call.samples):
            arrays = call.draw(row.dtypes[0], {**SMALL, letter: 0})
            if check_value(row, call, arrays) and row.order:
                grads = weighted_gradient(call.bind(row.function))(*tensors(arrays))
                assert [x.shape for x in grads] == [x.shape for x in arrays if is_inexact(x)]


@each([row for row in ROWS if row.bad])
def test_bad_inputs(row):
    for call in row.bad:
        with pytest.raises(tape.TapeError):
            call.bind(row.function)(*tensors(call.draw(row.dtypes[0])))


def is_inexact(x):
    return x.dtype.kind in "fc"


def differentiable_calls(row):
    """Functions from double-precision arrays to a list of inexact tensors, and their arguments."""
    cases = [(call, row.dtypes[0]) for call in row.calls]
    cases += [(row.calls[0], t) for t in ("float64", "complex128") if t in row.dtypes[1:]]
    for call, dtype in cases:
        arrays = call.draw(dtype)
        arrays = [x.astype(np.result_type(x, "f8")) if is_inexact(x) else x for x in arrays]

        def function(*inexact, call=call, arrays=arrays):
            rest = iter(inexact)
            inputs = [tape.asarray(next(rest) if is_inexact(x) else x) for x in arrays]
            return [*filter(is_inexact, optree.tree_leaves(call.bind(row.function)(*inputs)))]

        args = [*filter(is_inexact, arrays)]
        try:
            run_reference(row, call, arrays)
        except REFUSALS:
            continue
        if args and function(*args):
            yield function, args


def like(arrays, seed):
    rng = np.random.default_rng(seed)
    draws = [rng.normal(size=x.shape) + 1j * rng.normal(size=x.shape) for x in arrays]
    return [np.array(z if x.dtype.kind == "c" else z.real, x.dtype) for z, x in zip(draws, arrays)]


def finite_differences(function, args, directions, step=1e-6):
    def at(distance):
        return function(*[x + distance * d for x, d in zip(args, directions)])

    return [(np.asarray(a) - np.asarray(b)) / (2 * step) for a, b in zip(at(step), at(-step))]


@each([row for row in ROWS if row.order])
def test_gradients(row):
    for function, args in differentiable_calls(row):
        tape.testing.check_gradients(function, *args, order=row.order)


def weighted_gradient(function):
    """The gradient of the inexact results, with uneven weights, for the inexact arguments."""

    def loss(*args):
        results = filter(is_inexact, optree.tree_leaves(function(*args)))
        return sum((x * np.cos(np.arange(x.size)).reshape(x.shape)).real.sum() for x in results)

    return lambda *args: tape.grad(loss, [i for i, x in enumerate(args) if is_inexact(x)])(*args)


@each([row for row in ROWS if row.order and "float32" in row.dtypes])
@pytest.mark.filterwarnings("ignore:.*moves a tensor between devices")
def test_compiled_gradients_in_float32(row):
    gradient = weighted_gradient(row.calls[0].bind(row.function))
    inputs = tensors(row.calls[0].draw("float32", LARGE))
    precise = gradient(*[x.astype("float64") if x.dtype == "float32" else x for x in inputs])
    expected = [grad.astype(x.dtype) for grad, x in zip(precise, filter(is_inexact, inputs))]
    assert_close(tape.function(gradient)(*inputs), expected, 16 * row.ulps)


@each([row for row in ROWS if row.order])
def test_forward_mode(row):
    for function, args in differentiable_calls(row):
        directions = like(args, 1)
        slopes = finite_differences(function, args, directions)
        for actual, slope in zip(tape.jvp(function, args, directions)[1], slopes, strict=True):
            np.testing.assert_allclose(actual, slope, rtol=1e-5, atol=1e-6, strict=True)


def batches(examples):
    """Arguments for vmap and their in_axes: each mapped alone, and then all together."""
    count = len(examples[0])
    for chosen in [{place} for place in range(count) if count > 1] + [{*range(count)}]:
        rows = [[x[i] if i in chosen else examples[0][i] for i in range(count)] for x in examples]
        axes = tuple(0 if place in chosen else None for place in range(count))
        args = [x[0] if axis is None else np.stack(x) for x, axis in zip(zip(*rows), axes)]
        yield rows, args, axes


def stacked(results):
    return optree.tree_map(lambda *leaves: np.stack([*map(np.asarray, leaves)]), *results)


@each([row for row in ROWS if not row.reads_values])
def test_vmap(row):
    for call in filter(lambda call: call.samples, row.calls):
        function = call.bind(row.function)
        for rows, args, axes in batches([call.draw(row.dtypes[0], seed=i) for i in range(2)]):
            expected = stacked([run_reference(row, call, arrays) for arrays in rows])
            assert_close(tape.vmap(function, axes)(*tensors(args)), expected, row.ulps)


@each([row for row in ROWS if row.order and not row.reads_values])
def test_vmap_with_gradients(row):
    for function, args in itertools.islice(differentiable_calls(row), 1):
        weights = like(function(*args), 2)

        def loss(*args, function=function, weights=weights):
            return sum((x * w).real.sum() for x, w in zip(function(*args), weights))

        everything = range(len(args))
        gradient, twice = tape.grad(loss, everything), [np.stack([x, x]) for x in args]
        expected = stacked([gradient(*args)] * 2)
        assert_close(tape.vmap(gradient)(*twice), expected, 4 * row.ulps)
        outside = tape.grad(lambda *args, loss=loss: tape.vmap(loss)(*args).sum(), everything)
        assert_close(outside(*twice), expected, 4 * row.ulps)


@each(ROWS)
@pytest.mark.filterwarnings("ignore:.*moves a tensor between devices")
def test_compiled(row):
    for call, sizes in [(row.calls[0], LARGE), *[(call, SMALL) for call in row.calls]]:
        eager = call.bind(row.function)
        compiled = tape.function(eager)
        for seed in range(2):  # a trace, and a replay on other values
            inputs = tensors(call.draw(row.dtypes[0], sizes, seed))
            assert_close(compiled(*inputs), eager(*inputs), row.ulps)


@each([row for row in ROWS if not row.reads_values])
def test_inferred_shapes(row):
    def spec(x):
        return tape.TensorSpec(x.shape, x.dtype)

    for call in row.calls:
        function, inputs = call.bind(row.function), tensors(call.draw(row.dtypes[0]))
        inferred = tape.infer_shapes(function, *map(spec, inputs))
        assert optree.tree_leaves(inferred) == [*map(spec, optree.tree_leaves(function(*inputs)))]


@each([row for row in ROWS if row.name[0].isupper()])
def test_a_row_runs_the_op_that_it_names(row, monkeypatch):
    op, planned = OPS[row.name.split()[0]], []
    op.plans.clear()
    plan = type(op).plan
    monkeypatch.setattr(OpDef, "plan", lambda op, *args: planned.append(op) or plan(op, *args))
    with tape.profile():  # which sees every op, so a small slice takes no shortcut past its plan
        for call in row.calls:
            call.bind(row.function)(*tensors(call.draw(row.dtypes[0])))
    assert op in planned


def built_in_ops():
    return [op for op in OPS.values() if not isinstance(op, UserOp)]


def test_every_op_has_a_row():
    assert {op.name for op in built_in_ops()} - {row.name.split()[0] for row in ROWS} == set()


def test_every_op_has_a_rule_or_is_marked_as_having_none():
    assert [op for op in built_in_ops() if not GRADIENTS.find(op)] == []
