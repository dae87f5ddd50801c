"""`check_op`: an op must give the same values and gradients however it is run."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tape.autodiff.reverse import vjp
from tape.autodiff.vmap.mapping import vmap
from tape.core import trees
from tape.core.definition import OPS
from tape.core.errors import ArgumentError
from tape.core.recording import gradient_of
from tape.core.spec import as_dtype
from tape.core.tensor import Tensor
from tape.core.user_ops import execute
from tape.jit.function import function
from tape.kernels.runtime.layout import Array
from tape.ops.basic.casts import asarray
from tape.testing.differences import random_factors
from tape.testing.errors import GradientCheckError
from tape.testing.gradients import check_gradients
from tape.testing.subjects import is_float

Results = dict[str, Any]  # the outputs and the gradients, by name

_EXAMPLES = (1.0, 0.99, 0.97)  # factors near 1 keep a sample in the op's domain


def check_op(
    op: str | Callable[..., object],
    /,
    *inputs: object,
    reference: Callable[..., object] | None = None,
    order: int = 2,
    dtypes: Sequence[DTypeLike] | None = None,
    **attrs: object,
) -> None:
    """Raises `GradientCheckError` unless an op, or a function of tensors, agrees with `reference`,
    has the right gradients up to `order`, and gives the same in other precisions, on strided
    inputs, under `vmap` and compiled.

    Without `dtypes`, it tries single and double precision, and the op may refuse one.
    """
    if not isinstance(op, str) and not callable(op):
        raise ArgumentError(f"check_op needs an op's name or a function, not {op!r}")
    name = op if isinstance(op, str) else getattr(op, "__name__", type(op).__name__)
    f = functools.partial(execute, op) if isinstance(op, str) else op
    trial = _Trial(name, functools.partial(f, **attrs), [asarray(x).numpy() for x in inputs], order)
    if reference:
        expected = _named("outputs", reference(*trial.arrays, **attrs))
        trial.compare("and the reference", trial.outputs(*map(asarray, trial.arrays)), expected)
    if trial.sources:
        check_gradients(lambda *x: trial.f(*map(asarray, x)), *trial.arrays, order=order)
    trial.check_dtypes(dtypes)
    trial.check_strides()
    trial.check_batches()
    trial.check_compiled()


class _Trial:
    def __init__(
        self, name: str, f: Callable[..., object], arrays: list[Array], order: int
    ) -> None:
        self.name, self.f, self.arrays = name, f, arrays
        outputs = self.outputs(*map(asarray, arrays)).values()
        rng = np.random.default_rng(0)
        self.weights = [random_factors(rng, y.size).reshape(y.shape) for y in outputs]
        has_gradient = order and any(map(is_float, outputs))
        has_gradient = has_gradient and (name not in OPS or gradient_of(OPS[name]).differentiable)
        self.sources = [i for i, x in enumerate(arrays) if has_gradient and is_float(x)]

    def outputs(self, *inputs: Tensor) -> Results:
        return _named("outputs", self.f(*inputs))

    def results(self, *inputs: Tensor) -> Results:
        """The outputs, and the gradients of a weighted sum of them."""

        def of_sources(*sources: Tensor) -> Results:
            chosen = dict(zip(self.sources, sources))
            return self.outputs(*[chosen.get(i, x) for i, x in enumerate(inputs)])

        if not self.sources:
            return of_sources()
        outputs, pull_back = vjp(of_sources, *[inputs[i] for i in self.sources])
        grads = pull_back(dict(zip(outputs, self.weights)))
        return dict(outputs) | {
            f"the gradient of inputs[{i}]": g for i, g in zip(self.sources, grads)
        }

    def run(self, arrays: Sequence[Array]) -> Results:
        return self.results(*[asarray(x, copy=False) for x in arrays])

    def example(self, factor: float) -> list[Array]:
        return [np.asarray(x * factor) if is_float(x) else x for x in self.arrays]

    def check_dtypes(self, dtypes: Sequence[DTypeLike] | None) -> None:
        expected = self.run(self.arrays)
        for dtype in map(as_dtype, ("float32", "float64") if dtypes is None else dtypes):
            kinds = {"f": dtype, "c": np.result_type(dtype, 1j)}
            arrays = [x.astype(kinds.get(x.dtype.kind, x.dtype)) for x in self.arrays]
            refusals = (TypeError, ValueError) if dtypes is None else ()
            results = None
            with contextlib.suppress(*refusals), self.noting(f"in {dtype}"):
                results = self.run(arrays)
            if results:
                self.compare(f"in {dtype} and as given", results, expected, dtype)

    def check_strides(self) -> None:
        with self.noting("on strided inputs"):
            results = self.run([*map(_strided, self.arrays)])
        self.compare("on strided and on contiguous inputs", results, self.run(self.arrays))

    def check_batches(self) -> None:
        """With every input mapped, and then with each alone."""
        places = range(len(self.arrays))
        for mapped in dict.fromkeys(
            [(*places,), *[(place,) for place in places]] if places else []
        ):
            examples = [
                [x if i in mapped else self.arrays[i] for i, x in enumerate(self.example(factor))]
                for factor in _EXAMPLES
            ]
            axes = tuple([0 if i in mapped else None for i in places])
            batches = [np.stack(x) if i in mapped else x[0] for i, x in enumerate(zip(*examples))]
            with self.noting(f"under vmap with in_axes={axes}"):
                results = vmap(self.results, axes)(*map(asarray, batches))
            each = [*map(self.run, examples)]
            expected = {key: np.stack([one[key].numpy() for one in each]) for key in each[0]}
            self.compare(f"under vmap with in_axes={axes} and in a loop", results, expected)

    def check_compiled(self) -> None:
        """A trace, and then replays on other values."""
        compiled = function(self.results)
        for arrays in map(self.example, _EXAMPLES):
            with self.noting("compiled"):
                results = compiled(*map(asarray, arrays))
            self.compare("compiled and eager", results, self.run(arrays))

    @contextlib.contextmanager
    def noting(self, how: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            error.add_note(f"while check_op ran {self.name} {how}")
            raise

    def compare(self, ways: str, actual: Results, expected: Results, dtype: object = float) -> None:
        if len(actual) != len(expected):
            self._fail(ways, f"One gives {len(actual)} outputs and the other {len(expected)}.")
        for (key, x), y in zip(actual.items(), expected.values()):
            x, y = x.numpy(), asarray(y).numpy()
            if x.shape != y.shape:
                self._fail(ways, f"The shapes of {key} are {x.shape} and {y.shape}.")
            floats = [dtype, *[a.dtype for a in (x, y, *self.arrays) if is_float(a)]]
            tolerance = max(np.finfo(t).eps for t in floats) ** 0.5 if is_float(y) else 0
            scale = abs(y[np.isfinite(y)].astype(complex)).max(initial=0)
            wrong = ~np.isclose(
                x, y, rtol=0, atol=tolerance * max(scale, tolerance), equal_nan=True
            )
            if wrong.any():
                index = (*map(int, np.argwhere(wrong)[0]),)
                self._fail(ways, f"For {key} at {list(index)} they give {x[index]} and {y[index]}.")

    def _fail(self, ways: str, detail: str) -> None:
        error = GradientCheckError(f"{self.name} {ways} disagree", detail)
        error.op_name = self.name
        raise error


def _named(root: str, results: object) -> Results:
    return {f"{root}[{i}]": asarray(x) for i, x in enumerate(trees.flatten(results)[0])}


def _strided(x: Array) -> Array:
    """The same values, in memory that runs backwards, with gaps, and in Fortran's order."""
    spacious = np.empty([2 * size for size in x.shape], x.dtype, order="F")
    key: Any = (*[slice(None, None, -2)] * x.ndim, ...)
    view: Array = spacious[key]
    view[...] = x
    return view
