"""One row for each function of a mirror drives its tests against the original and against
finite differences. A test module subclasses `Table`, with the `module` and its `rows`."""

import dataclasses
import importlib
import inspect
import warnings
from collections.abc import Callable

import numpy as np
import optree

import tape
from tape.ops.interop.originals import OWN_NAMES
from tape.testing import check_gradients


@dataclasses.dataclass
class Row:
    name: str  # the function's, and then any words that tell its rows apart
    call: Callable  # from the module, ours or the original, and `args`, to arrays in any tree
    args: tuple  # float and complex ones are differentiated
    rtol: float = 1e-11  # of the largest element of each result
    order: int = 2  # of the derivatives that are checked, or 0
    compiles: bool = True  # whether one trace serves other values
    batches: bool = False  # whether to check `vmap`


def row(name, *args, call=None, kwargs=None, **options):
    """`row("solve", a, b, kwargs={"lower": True})`, or with `call=lambda module, a, b: ...`."""

    def plainly(module, *args):
        return getattr(module, name.split()[0])(*args, **kwargs or {})

    return Row(name, call or plainly, args, **options)


def is_inexact(x):
    return isinstance(x, float | complex | np.ndarray) and np.result_type(x).kind in "fc"


def assert_same(actual, expected, rtol):
    for x, y in zip(optree.tree_leaves(actual), optree.tree_leaves(expected), strict=True):
        x, y = np.asarray(x), np.asarray(y)
        scale = np.abs(y[np.isfinite(y)]).max(initial=0)
        np.testing.assert_allclose(x, y, rtol=0, atol=rtol * float(scale), strict=True)


def floats(result):
    leaves = optree.tree_leaves(result)
    return [x for x in leaves if isinstance(x, tape.Tensor) and x.dtype.kind in "fc"]


class Table:
    module: str  # such as "scipy.linalg"
    rows: list[Row]

    def pytest_generate_tests(self, metafunc):
        if "row" in metafunc.fixturenames:
            needs = {"test_gradients": "order", "test_compiled": "compiles", "test_vmap": "batches"}
            need = needs.get(metafunc.function.__name__, "name")
            rows = [row for row in self.rows if getattr(row, need)]
            metafunc.parametrize("row", rows, ids=[row.name for row in rows])

    @property
    def ours(self):
        return importlib.import_module(f"tape.{self.module}")

    @property
    def original(self):
        return importlib.import_module(self.module)

    def of_floats(self, row):
        """Our call as a function of its inexact arguments, and those."""

        def function(*inexact):
            rest = iter(inexact)
            return row.call(self.ours, *[next(rest) if is_inexact(x) else x for x in row.args])

        return function, [tape.asarray(x) for x in row.args if is_inexact(x)]

    def test_values(self, row):
        with warnings.catch_warnings(action="ignore"):
            expected = row.call(self.original, *row.args)
        function, args = self.of_floats(row)
        with tape.GradientTape() as t:
            t.watch(args)
            assert_same([*map(_constant, optree.tree_leaves(function(*args)))], expected, row.rtol)
        assert_same(row.call(self.ours, *row.args), expected, row.rtol)  # from arrays

    def test_gradients(self, row):
        function, args = self.of_floats(row)
        check_gradients(lambda *args: floats(function(*args)), *args, order=row.order)

    def test_compiled(self, row):
        function, args = self.of_floats(row)

        def with_gradients(*args):
            with tape.GradientTape() as t:
                t.watch(args)
                results = floats(function(*args))
                target = sum(tape.sum(abs(x) ** 2) for x in results)
            return results, row.order and t.gradient(target, args, unconnected="zero")

        compiled, traces = tape.function(with_gradients), []
        with warnings.catch_warnings(action="error", category=tape.TraceWarning):
            for scale in 1, 1 - 2**-10, 1 - 2**-9:
                scaled = [x * scale for x in args]
                assert_same(compiled(*scaled), with_gradients(*scaled), max(row.rtol, 1e-9))
                traces.append(tape.metrics()["traces"])
        assert traces[0] == traces[-1]

    def test_vmap(self, row):
        function, args = self.of_floats(row)
        examples = [args, [x * (1 - 2**-10) for x in args]]
        batch = tape.vmap(lambda *args: floats(function(*args)))(*map(tape.stack, zip(*examples)))
        for index, example in enumerate(examples):
            assert_same([x[index] for x in batch], floats(function(*example)), row.rtol)

    def test_every_function_has_a_row(self):
        own = OWN_NAMES[self.ours.__name__]
        assert {*own} - {row.name.split()[0] for row in self.rows} == set()

    def test_nothing_hides_a_name_of_the_original(self):
        """A helper that the module imports would be found in place of the original's function."""
        fresh = self.ours.__getattr__
        hidden = {*vars(self.ours)} & {*dir(self.ours)} - {*OWN_NAMES[self.ours.__name__]}
        for name in hidden:
            found = vars(self.ours)[name]
            assert inspect.unwrap(found) is inspect.unwrap(fresh(name)), name


def _constant(x):
    return x.numpy() if isinstance(x, tape.Tensor) else x
