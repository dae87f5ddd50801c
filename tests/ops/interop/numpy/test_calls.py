"""Each call in calls.txt, on tensors, against the same call on arrays."""

import re
import warnings
from pathlib import Path

import numpy as np
import optree
import pytest

import tape
from tape.ops.basic.elementwise import UFUNCS
from tape.ops.interop.protocols import IMPLEMENTATIONS
from tape.testing import check_gradients
from tests.ops.test_table import assert_close

TEXT = re.sub("#.*", "", Path(__file__).with_name("calls.txt").read_text())
CALLS = [call.strip() for call in re.split("[;\n]", TEXT) if call.strip()]
# The calls that give a Python value, or a shape that depends on the values.
READS_VALUES = "|".join(
    [
        r"^round\(s\[..\] \*| in m|real_if_close|allclose|array_equ|_memory|array2string",
        r"where\(m > 0\)|bincount|repeat\(v, i|delete\(v, v|compress\(v|extract|trim_zeros",
        r"[.t]nonzero|unique|place|roots",
    ]
)

each_call = pytest.mark.parametrize("call", CALLS)


def variables(seed):
    rng = np.random.default_rng(seed)
    return {
        "s": np.array(rng.uniform(0.6, 0.9)),
        "v": rng.permutation([-1.4, -0.6, 0.2, 0.7, 1.3]) + rng.uniform(0, 0.1, 5),
        "w": rng.normal(size=5),
        "p": rng.uniform(0.5, 2, 5),
        "m": rng.normal(size=(3, 5)),
        "t": rng.normal(size=(2, 3, 4)),
        "z": rng.normal(size=5) + 1j * rng.normal(size=5),
        "i": rng.permutation([0, 1, 1, 2, 4]),
        "gappy": rng.normal(size=5) + rng.permutation([0, np.nan, 0, 0, 0]),
    }


def prepared(call, seed=0):
    """The call as a function of the variables that it uses, and their values."""
    used = {k: x for k, x in variables(seed).items() if re.search(rf"\b{k}\b(?!=)", call)}
    return eval(f"lambda {', '.join(used)}: {call}"), [*used.values()]


def on_arrays(function, arrays):
    with warnings.catch_warnings(action="ignore"):
        return function(*[x.copy() for x in arrays])


def tensors_in(result):
    return [x for x in optree.tree_leaves(result) if isinstance(x, tape.Tensor)]


def floats(result):
    return [x for x in tensors_in(result) if x.dtype.kind in "fc"]


@each_call
def test_values_while_a_tape_records(call):
    function, arrays = prepared(call)
    with tape.GradientTape():
        result = function(*map(tape.Variable, arrays))
    expected = on_arrays(function, arrays)
    assert isinstance(result, tuple) == isinstance(expected, tuple)
    assert_close(result, expected, ulps=64)


@each_call
def test_dtypes_and_shapes_from_single_precision(call):
    function, arrays = prepared(call)
    arrays = [x.astype({"f": "f4", "c": "c8", "i": "i4"}[x.dtype.kind]) for x in arrays]
    results = function(*map(tape.asarray, arrays)), on_arrays(function, arrays)
    actual, expected = ([*map(np.asarray, optree.tree_leaves(x))] for x in results)
    assert [(x.shape, x.dtype) for x in actual] == [(x.shape, x.dtype) for x in expected]


@each_call
def test_gradients(call):
    function, arrays = prepared(call)

    def of_floats(*inexact):
        rest = iter(inexact)
        return floats(
            function(*[tape.asarray(x if x.dtype == int else next(rest)) for x in arrays])
        )

    args = [x for x in arrays if x.dtype != int]
    if args and of_floats(*args):
        check_gradients(of_floats, *args, order=2)


@each_call
def test_compiled_values_and_gradients(call):
    function, _ = prepared(call)

    def with_gradients(*tensors):
        sources = [x for x in tensors if x.dtype != int]
        with tape.GradientTape() as t:
            t.watch(sources)
            result = function(*tensors)
        return result, t.gradient(floats(result), sources, unconnected="zero")

    compiled = tape.function(with_gradients)
    for seed in range(2):  # a trace, and a replay on other values
        tensors = [*map(tape.asarray, prepared(call, seed)[1])]
        assert_close(compiled(*tensors), with_gradients(*tensors), ulps=256)


@each_call
def test_vmap_gives_what_a_loop_does(call):
    function, _ = prepared(call)
    examples = [prepared(call, seed)[1] for seed in range(2)]
    batch = [*map(np.stack, zip(*examples))]
    if re.search(READS_VALUES, call):
        with pytest.raises((tape.ShapeError, tape.ConversionError), match="vmap"):
            tape.vmap(function)(*batch)
        return
    results = optree.tree_leaves(tape.vmap(lambda *x: tensors_in(function(*x)))(*batch))
    for index, arrays in enumerate(examples):
        expected = tensors_in(function(*map(tape.asarray, arrays)))
        assert_close([x[index] for x in results], expected, ulps=256)


@each_call
def test_a_result_that_numpy_copies_is_writable_and_apart_from_the_arguments(call):
    function, arrays = prepared(call)
    tensors = [*map(tape.asarray, arrays)]
    with warnings.catch_warnings(action="ignore"):
        expected = optree.tree_leaves(function(*arrays))
    for result, like in zip(optree.tree_leaves(function(*tensors)), expected):
        if isinstance(like, np.ndarray) and not any(np.shares_memory(like, x) for x in arrays):
            result[...] = 1
    assert_close(tensors, arrays, ulps=0)


def test_every_function_has_a_call():
    adapted = [f for f, own in IMPLEMENTATIONS.items() if ".interop.numpy." in own.__module__]
    assert [f.__name__ for f in adapted if f not in UFUNCS and f".{f.__name__}(" not in TEXT] == []
