"""What happens where NumPy's dispatch ends, and what the manual says is supported."""

import math
import pickle
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

import tape
from tape.ops.interop.protocols import IMPLEMENTATIONS

X = np.array([1.0, 2.0, 4.0])


def add_in_place(x):
    total = np.zeros(3)
    total += x


def assign_slice(x):
    np.zeros(3)[:] = x


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (np.sort_complex, r"np\.sort_complex.*tape\.implements"),
        (lambda x: np.array([x, x]), r"tape\.asarray"),
        (lambda x: np.array([x[0], x[1]]), r"tape\.asarray"),
        (lambda x: np.sum([x, x]), r"tape\.asarray"),
        (X.dot, "a @ t"),
        (add_in_place, r"a = a \+ t"),
        (assign_slice, r"tape\.zeros"),
        (lambda x: np.add.at(np.zeros(3), [0, 1, 1], x), r"tape\.zeros"),
        (lambda x: np.cumsum(x, out=np.zeros(3)), r"tape\.zeros"),
        (lambda x: np.sum(x, None, None, np.zeros(())), r"tape\.zeros"),
        (lambda x: np.copyto(np.zeros(3), x), r"tape\.zeros"),
        (np.ma.sin, "masked"),
        (lambda x: math.sin(x[0]), "math's"),
        (pickle.dumps, "a pickle"),
        (lambda x: pytest.importorskip("pandas").DataFrame([X]) @ x, "data frame"),
    ],
)
def test_what_would_lose_a_gradient_names_the_replacement(call, advice):
    with pytest.raises(tape.ConversionError, match=advice) as caught:
        tape.grad(call)(X)
    assert caught.value.location.filename == __file__


def test_numpy_wraps_the_error_of_assigning_to_an_element():
    with pytest.raises((ValueError, tape.ConversionError)) as caught:
        tape.grad(lambda x: np.zeros(3).__setitem__(0, x[0]))(X)
    assert "tape.zeros" in str(caught.value.__cause__ or caught.value)


def test_off_the_tape_numpy_does_the_rest():
    total = np.ones(3)
    total += tape.asarray(X)
    np.testing.assert_array_equal(total, X + 1)
    np.testing.assert_array_equal(np.roots(tape.asarray(X)), np.roots(X))


def test_implements_teaches_a_function():
    tape.implements(np.poly)(lambda x: x.prod())
    np.testing.assert_array_equal(tape.grad(np.poly)(X), [8, 4, 2])


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda x: np.ravel(x, "K"), "order='K'"),
        (lambda x: np.sort(x, order="field"), "order='field'"),
        (lambda x: np.quantile(x, 0.5, weights=x), "weights"),
        (lambda x: np.quantile(x, 1.5), "between 0 and 1"),
        (lambda x: np.pad(x, 1, "reflect", reflect_type="odd"), "reflect_type"),
        (lambda x: np.pad(x, -1), "pad_width"),
        (lambda x: np.pad(x, {1: 2}), "no axis 1"),
        (lambda x: np.nan_to_num(x, copy=False), "copy"),
        (lambda x: np.max(x, where=x > 1), "initial"),
        (lambda x: np.add(x, x, signature="dd->d"), "signature"),
        (lambda x: np.add(x, x, dtype=int), "casting"),
        (lambda x: np.add(x, x, out=x[:2]), "broadcast"),
        (lambda x: np.negative.at(x, 0), "negative.at"),
        (lambda x: np.fill_diagonal(x[None], 1, wrap=True), "wrap"),
        (lambda x: x.sum(axes=0), "axes"),
        (lambda x: np.split(x, 2), "equal"),
        (lambda x: np.bincount([-1, 0, 1], x), "negative"),
        (lambda x: np.take(x, [3]), "out of range"),
        (lambda x: np.choose([-1, 0, 0], [x, x]), "out of range"),
    ],
)
def test_what_is_unsupported_or_wrong_is_named(call, name):
    with pytest.raises(tape.TapeError, match=re.escape(name)):
        call(tape.asarray(X))


def test_methods_that_work_in_place_are_differentiable():
    def f(x):
        y = np.zeros_like(x)
        np.add.at(y, [0, 0, 2], x)
        y.sort()
        return y @ X

    value, gradient = tape.value_and_grad(f)(X)
    assert (value, gradient.tolist()) == (22, [2, 2, 4])


def test_all_that_hips_autograd_differentiates_is_supported():
    pytest.importorskip("autograd.numpy")
    from autograd.core import primitive_vjps

    names = {function.__name__ for function in primitive_vjps}
    functions = [getattr(m, name, None) for m in (np, np.linalg, np.fft) for name in names]
    dispatching = [f for f in functions if isinstance(f, np.ufunc | type(np.sum))]
    assert len(dispatching) > 100
    assert [f for f in dispatching if f not in IMPLEMENTATIONS] == []


def test_the_manual_lists_exactly_the_supported_functions():
    page = (Path(__file__).parents[4] / "docs" / "numpy.md").read_text()
    listed = defaultdict(set)
    for module, names in re.findall(r"^\| .+ \| `(np[.\w]*)` \| (.+) \|$", page, re.MULTILINE):
        listed[module].update(re.findall(r"`(\w+)`", names))
    for prefix, module in {"np": np, "np.linalg": np.linalg, "np.fft": np.fft}.items():
        members = {name: vars(module)[name] for name in module.__all__ if name in vars(module)}
        supported = {name for name, f in members.items() if callable(f) and f in IMPLEMENTATIONS}
        assert not (new := sorted(supported - listed[prefix])), f"add to {prefix}: {new}"
        assert not (old := listed[prefix] & members.keys() - supported), f"remove: {old}"
