"""What is checked: a user's function, one recorded op, or the gradient of either.

Each is seen as a map between real vectors, in which a complex number is two elements. Under the
convention for complex gradients, the gradient of that map is the same two numbers.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tape.autodiff.arguments import cotangents, gradient_or_zeros
from tape.core import trees
from tape.core.arrays import as_array
from tape.core.errors import DTypeError
from tape.core.execute import apply_all
from tape.core.recording import VARIABLES, Record, Recorder
from tape.core.scope import entered, local
from tape.core.tensor import Tensor, Variable, from_array, snapshot, wrap
from tape.gradients.custom import CUSTOM_GRADIENT
from tape.gradients.registry import ForwardOp
from tape.gradients.transpose import forward
from tape.gradients.walk import backward, upstream
from tape.kernels.runtime.layout import Array
from tape.ops.basic.casts import asarray
from tape.ops.basic.elementwise import SIGMOID_SLOPE, TANH_SLOPE
from tape.testing.bench import Bench
from tape.testing.differences import Line, random_factors


class Element(NamedTuple):
    """One number of a vector, as the user knows it."""

    name: str
    position: tuple[int, ...]
    part: str

    def __str__(self) -> str:
        return f"{self.name}{list(self.position) or ''}{self.part}"


class Leaves:
    """Some named tensors, laid end to end."""

    def __init__(self, names: Sequence[str], tensors: Sequence[Tensor]) -> None:
        self.names, self.tensors = [*names], [*tensors]
        ends = np.cumsum([0, *(x.size * (2 if x.dtype.kind == "c" else 1) for x in tensors)])
        self.spans = [*map(slice, ends, ends[1:])]
        self.vector = as_vector(tensors)

    def split(self, vector: Array) -> list[Tensor]:
        """Tensors like these, with other values."""
        parts = [
            vector[span].copy().view(complex if x.dtype.kind == "c" else float)
            for span, x in zip(self.spans, self.tensors)
        ]
        return [
            from_array(part.astype(x.dtype, copy=False).reshape(x.shape))
            for part, x in zip(parts, self.tensors)
        ]

    def element(self, place: int) -> Element:
        leaf = next(leaf for leaf, span in enumerate(self.spans) if place < span.stop)
        x, offset, part = self.tensors[leaf], place - self.spans[leaf].start, ""
        if x.dtype.kind == "c":
            offset, part = offset // 2, (".real", ".imag")[offset % 2]
        return Element(self.names[leaf], (*map(int, np.unravel_index(offset, x.shape)),), part)


def as_vector(tensors: Sequence[Tensor]) -> Array:
    parts = [x._read().astype(complex if x.dtype.kind == "c" else float).ravel() for x in tensors]
    return np.concatenate([np.empty(0), *(part.view(float) for part in parts)])


@dataclasses.dataclass
class Subject:
    """A function from tensors to named tensors, and the point at which it is checked."""

    bench: Bench
    function: Callable[[Sequence[Tensor]], dict[str, Tensor]]
    inputs: Leaves

    @functools.cached_property
    def outputs(self) -> Leaves:
        with self.bench.running():
            results = self._call(self.inputs.vector)
            return Leaves([*results], [*results.values()])

    def at(self, point: Array) -> "Subject":
        inputs = Leaves(self.inputs.names, self._sources(point))
        return Subject(self.bench, self.function, inputs)

    def evaluate(self, point: Array) -> Array:
        with self.bench.running():
            return as_vector([*self._call(point).values()])

    def line(self, direction: Array, noise: float = 0.0) -> Line:
        """The function along a direction. Where it fails, or changes shape, it is NaN."""
        point, centre = self.inputs.vector, self.outputs.vector

        def at(step: float) -> Array:
            try:
                return self.evaluate(point + step * direction).reshape(centre.shape)
            except Exception:
                return np.full_like(centre, np.nan)

        return Line(at, centre, self.bench.eps, noise)

    def record(self, watch_variables: bool = False) -> tuple[Recorder, list[Tensor]]:
        """Runs the function under a tape. The bench must be running."""
        self.bench.evaluations += 1
        return _recorded(self.function, self._sources(self.inputs.vector), watch_variables)

    def pull_back(self, weights: Array) -> Array:
        """The gradient of the weighted sum of the outputs, by the rules."""
        given = self.outputs.split(weights)
        with self.bench.running():
            recorder, outputs = self.record()
            return as_vector(_gradients(recorder, outputs, given, self.inputs.tensors))

    def push_forward(self, direction: Array) -> Array:
        """The derivative of the outputs along a direction, by the rules in forward mode."""
        pairs = zip(self.inputs.tensors, self.inputs.split(direction))
        seeds = {x._id: tangent for x, tangent in pairs}
        with self.bench.running():
            recorder, outputs = self.record()
            ids = {x._id for x in outputs}
            found = forward(upstream(recorder.records, ids)[0], seeds, ids)
            return as_vector([gradient_or_zeros(found, x) for x in outputs])

    def derivative(self, rng: np.random.Generator) -> "Subject":
        """The gradient, as a function of the inputs and of the outputs' weights."""
        count, names = len(self.inputs.names), self.inputs.names
        weights = self.outputs.split(random_factors(rng, self.outputs.vector.size))

        def gradient(tensors: Sequence[Tensor]) -> dict[str, Tensor]:
            sources = tensors[:count]
            grads = _gradients(*_recorded(self.function, sources), tensors[count:], sources)
            return {f"gradient({name})": grad for name, grad in zip(names, grads)}

        all_names = names + [f"weight({name})" for name in self.outputs.names]
        return Subject(self.bench, gradient, Leaves(all_names, self.inputs.tensors + weights))

    def _sources(self, point: Array) -> list[Tensor]:
        """They keep their ids, because a variable is known to tapes by its own."""
        pairs = zip(self.inputs.split(point), self.inputs.tensors)
        return [wrap(new._data, new._layout, old._id) for new, old in pairs]

    def _call(self, point: Array) -> dict[str, Tensor]:
        self.bench.evaluations += 1
        return self.function(self._sources(point))


def _recorded(
    function: Callable[[Sequence[Tensor]], dict[str, Tensor]],
    sources: Sequence[Tensor],
    watch_variables: bool = False,
) -> tuple[Recorder, list[Tensor]]:
    recorder = Recorder(watch_variables)
    recorder.tracked.update(x._id for x in sources)
    with entered(local.scope.with_tapes((*local.scope.tapes, recorder))):
        return recorder, [*function([*map(snapshot, sources)]).values()]


def _gradients(
    recorder: Recorder,
    outputs: Sequence[Tensor],
    weights: Sequence[Tensor],
    sources: Sequence[Tensor],
) -> list[Tensor]:
    seeds = cotangents("weights", [*outputs], [*weights])
    found = backward(recorder.records, seeds, {x._id for x in sources})
    return [gradient_or_zeros(found, x) for x in sources]


def _floats(root: str, tree: object) -> dict[str, Tensor]:
    """The results that can have a gradient."""
    leaves, structure = trees.flatten(tree)
    tensors = {trees.leaf_name(root, structure, i): asarray(x) for i, x in enumerate(leaves)}
    return {name: x for name, x in tensors.items() if x.dtype.kind in "fc"}


def is_float(leaf: object) -> bool:
    if isinstance(leaf, Tensor):
        return leaf.dtype.kind in "fc"
    is_numeric = isinstance(leaf, float | complex) or hasattr(leaf, "__array__")
    return is_numeric and np.asarray(leaf).dtype.kind in "fc"


def of_call(
    bench: Bench,
    f: Callable[..., object],
    args: Sequence[object],
    captured: Sequence[Variable] = (),
) -> Subject:
    """`f(*args)`, as a function of the floats among its arguments and of some other variables."""
    leaves, structure = trees.flatten(tuple(args))
    names = [trees.leaf_name("args", structure, place) for place in range(len(leaves))]
    names += [f"Variable({x.name or x.shape!r})" for x in captured]
    count, leaves = len(leaves), [*leaves, *captured]
    first = {id(x): p for p, x in reversed([*enumerate(leaves)]) if isinstance(x, Variable)}
    places = [p for p, x in enumerate(leaves) if is_float(x) and first.get(id(x), p) == p]

    def source(leaf: object) -> Tensor:
        array = leaf._read() if isinstance(leaf, Tensor) else as_array(leaf)
        x = bench.tensor(array, array.dtype)
        return wrap(x._data, x._layout, leaf._id) if isinstance(leaf, Variable) else x

    def function(tensors: Sequence[Tensor]) -> dict[str, Tensor]:
        given = leaves.copy()
        for place, x in zip(places, tensors):
            if isinstance(leaves[place], Variable):
                bench.lend(leaves[place], x._data)
            else:
                given[place] = x
        return _floats("result", f(*structure.unflatten(given[:count])))

    inputs = Leaves([names[p] for p in places], [source(leaves[p]) for p in places])
    return Subject(bench, function, inputs)


def captured_variables(subject: Subject) -> list[Variable]:
    """The variables on which the result depends, apart from those that the function assigns."""
    with subject.bench.running():
        recorder, outputs = subject.record(watch_variables=True)
    if not outputs:
        raise DTypeError("the function gives no floats, so it has no gradient to check")
    _, reached = upstream(recorder.records, [x._id for x in outputs])
    ids = sorted(reached - subject.bench.assigned, reverse=True)
    return [variable for id in ids if (variable := VARIABLES.get(id)) is not None]


def of_record(bench: Bench, record: Record) -> Subject | None:
    """One op at the inputs that it really had, unless it cannot be run again."""
    template = record[0]
    op, attrs = template.plan.op, template.plan.attrs
    closure = attrs["rule"] if op is CUSTOM_GRADIENT else None
    if (closure and not closure.again) or op in (SIGMOID_SLOPE, TANH_SLOPE):
        return None  # a slope's inputs are x and f(x), which cannot be varied apart
    first = closure.outputs if closure else 0
    inputs = [wrap(x._data, x._layout) for x in ForwardOp(record).inputs[first:]]
    places = [place for place, tracked in enumerate(template.tracked[first:]) if tracked]

    def function(tensors: Sequence[Tensor]) -> dict[str, Tensor]:
        chosen, scope = dict(zip(places, tensors)), local.scope
        rules = {**(scope.rules or {}), op.name: template.rule} if template.rule else scope.rules
        with entered(scope.replace(rules=rules)):
            given = [chosen.get(place, x) for place, x in enumerate(inputs)]
            outputs = closure.again(*given) if closure else apply_all(op, given, attrs)
        return _floats("outputs", [*outputs])

    sources = [bench.tensor(inputs[place]._read(), inputs[place].dtype) for place in places]
    return Subject(bench, function, Leaves([f"inputs[{place}]" for place in places], sources))
