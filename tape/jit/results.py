"""What a replay hands back: the function's result, and its changes to the arguments."""

import collections
import types
from collections.abc import Callable, Container, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tape.compiler.graph import Value
from tape.core import trees
from tape.core.sizes import Size, is_open
from tape.core.tensor import Tensor, Variable
from tape.jit import containers
from tape.jit.captures.search import ATOMS
from tape.jit.containers import Shell
from tape.jit.eager import holds_no_tensor, write_back
from tape.jit.floats import TracedFloat
from tape.jit.keys import Call, Substitution
from tape.jit.tracer import Tracer
from tape.kernels.runtime import buffers
from tape.kernels.runtime.layout import Kind
from tape.ops.basic import aliases


class _Replayed(NamedTuple):
    """What a recipe may draw on."""

    call: Call
    outputs: Sequence[Tensor]
    as_numpy: bool


_Recipe: TypeAlias = Callable[[_Replayed], object]
_IMMUTABLE = (*ATOMS, type, types.ModuleType, types.EllipsisType, frozenset)


class Results:
    """Recipes that make the objects which a traced call left behind, from a replay's outputs."""

    def __init__(
        self,
        tracer: Tracer,
        given: Substitution,
        proxies: Sequence[Tensor],
        arrays: Container[int],
        result: object,
    ) -> None:
        """`arrays` has the places of the inputs that the caller gave as arrays."""
        self.values: list[Value] = []  # the graph's first outputs
        self.unrepeatable: str | None = None  # the type of an object that no recipe can make
        self._tracer, self._arrays = tracer, arrays
        self._places = {id(x): place for place, x in enumerate(proxies)}
        self._containers = {id(x): index for index, x in enumerate(given.containers)}
        self._handles: dict[int, tuple[int, Tensor]] = {}
        self._open: set[int] = set()
        self._result = self._recipe(result, in_argument=False)
        returned = [x for _, x in self._handles.values()]
        self.has_magnitude = any(map(aliases.smooth_square, returned))
        self._fills = {
            index: (shell, [self._recipe(x, in_argument=True) for x in children])
            for index, (shell, children) in given.changes().items()
        }
        self.written_arrays = {
            place: self._output(x)
            for place, x in enumerate(proxies)
            if place in arrays and aliases.was_written(x)
        }
        self._links = self._find_links()
        self.has_effects = bool(self._fills or self.written_arrays or self._links)
        self._structure = None  # set if the result is just the outputs, in plain containers
        if not (self.unrepeatable or self.has_effects or self._containers_returned(result)):
            leaves, structure = trees.flatten(result)
            if [*map(id, leaves)] == [*map(id, returned)] and TracedFloat not in map(type, leaves):
                self._structure = structure
        self._is_one_tensor = self._structure is not None and isinstance(result, Tensor)
        del self._tracer, self._handles

    def deliver(self, call: Call, outputs: Sequence[Tensor], as_numpy: bool) -> object:
        """Changes the caller's arguments, and gives the result."""
        if self._is_one_tensor and not as_numpy:
            return outputs[0]
        if self._structure is not None:
            leaves = outputs[: len(self.values)]
            return self._structure.unflatten(
                [buffers.copy_of(x._read()) for x in leaves] if as_numpy else leaves
            )
        for place, index in self.written_arrays.items():
            write_back(call.sources[place], outputs[index])
        for index, (shell, children) in self.fills(call, outputs).items():
            containers.fill(call.containers[index], shell, children)
        for index, root, steps in self._links:
            parent = root(_Replayed(call, outputs, False))
            known = [aliases.resolved(_repicked(x, outputs.__getitem__)) for x in steps]
            aliases.link_steps(outputs[index], parent, known)
        return self.result(call, outputs, as_numpy)

    def result(self, call: Call, outputs: Sequence[Tensor], as_numpy: bool) -> object:
        return self._result(_Replayed(call, outputs, as_numpy))

    def fills(self, call: Call, outputs: Sequence[Tensor]) -> dict[int, tuple[Shell, list[object]]]:
        """The new contents of the caller's containers, by their numbers."""
        replayed = _Replayed(call, outputs, holds_no_tensor(call))
        return {
            index: (shell, [recipe(replayed) for recipe in recipes])
            for index, (shell, recipes) in self._fills.items()
        }

    def _containers_returned(self, result: object) -> bool:
        """Whether any container in the result is the caller's, or captured."""
        if id(result) in self._containers or id(result) in self._tracer.observer.search.reached:
            return True
        is_tree = containers.is_container(type(result))
        return is_tree and any(map(self._containers_returned, containers.split(result)[1]))

    def _recipe(self, x: object, in_argument: bool) -> _Recipe:
        if isinstance(x, Tensor):
            return self._tensor(x, in_argument)
        if type(x) is Size:
            x = int(x)
        if (number := self._containers.get(id(x))) is not None:
            return lambda replayed: replayed.call.containers[number]
        if isinstance(x, np.ndarray):
            kept = x if id(x) in self._tracer.observer.search.arrays else x.copy()
            return lambda _: kept.copy()
        kind: type = type(x)
        is_outside = id(x) in self._tracer.observer.search.reached and kind is not tuple
        if is_outside or isinstance(x, _IMMUTABLE):
            return lambda _: x
        is_buildable = containers.is_container(kind) or containers.is_plain_class(kind)
        if id(x) in self._open or not (is_buildable or kind is set):
            has_equality = any("__eq__" in vars(base) for base in kind.__mro__[:-1])
            is_value = has_equality and isinstance(x, Hashable) and not callable(x)
            self.unrepeatable = self.unrepeatable or (None if is_value else kind.__name__)
            return lambda _: x
        self._open.add(id(x))
        shell, children = containers.split(x)
        recipes = [self._recipe(child, in_argument) for child in children]
        self._open.remove(id(x))
        return lambda replayed: containers.build(shell, [each(replayed) for each in recipes])

    def _tensor(self, x: Tensor, in_argument: bool) -> _Recipe:
        place = self._places.get(id(x))
        is_weak = x._layout.kind is Kind.WEAK
        if place is not None and (in_argument or not (is_weak or place in self._arrays)):
            return lambda replayed: replayed.call.sources[place]
        if isinstance(x, Variable) or self._tracer.is_outside(x):
            return lambda replayed: x.numpy() if replayed.as_numpy else x
        index = self._output(x)
        if type(x) is TracedFloat:
            return lambda replayed: float(replayed.outputs[index]._read())
        return lambda replayed: (
            replayed.outputs[index].numpy() if replayed.as_numpy else replayed.outputs[index]
        )

    def _output(self, x: Tensor) -> int:
        if id(x) not in self._handles:
            value = self._tracer.adopt(x)._data
            self._handles[id(x)] = len(self.values), x
            self.values.append(value if type(value) is Value else value.refuse())
        return self._handles[id(x)][0]

    def _find_links(self) -> list[tuple[int, _Recipe, aliases.Steps]]:
        """The outputs that share memory with something else that the caller can see."""
        views = [(i, origin) for i, x in self._handles.values() if (origin := aliases.origin(x))]
        siblings = collections.Counter(id(origin.root) for _, origin in views)
        links = []
        for index, origin in views:
            root, place = origin.root, self._places.get(id(origin.root))
            is_shared = siblings[id(root)] > 1 or id(root) in self._handles
            is_callers = place is not None or self._tracer.is_outside(root)
            if place not in self._arrays and (is_shared or is_callers):
                steps = [_repicked(x, self._output) for x in origin.steps()]
                links.append((index, self._tensor(root, in_argument=False), steps))
        return links


def _repicked(step: aliases.Step, replace: Callable[[Any], object]) -> aliases.Step:
    """The indices that a view was picked by are outputs too, and the step holds their numbers."""
    op, attrs = step
    if is_open(attrs):
        attrs = trees.map_leaves(lambda x: int(x) if type(x) is Size else x, attrs)
    if "picks" not in attrs:
        return op, attrs
    return op, {**attrs, "picks": {place: replace(x) for place, x in attrs["picks"].items()}}
