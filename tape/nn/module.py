"""`Module`: a plain object whose attributes hold variables and other modules."""

import copy
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple, Self

from tape import state
from tape.autodiff.arguments import matching
from tape.core import trees
from tape.core.context import local
from tape.core.errors import ArgumentError
from tape.core.tensor import Tensor, Variable
from tape.random import Generator


class _Member(NamedTuple):
    name: str
    value: Any
    frozen: bool
    random: bool = False  # whether it is a generator's state


class Module:
    """The base of layers and models. A subclass sets attributes, and defines `forward`.

    Attributes may be variables, modules, generators, or lists, tuples and dicts of those. The ones
    named in `frozen` are saved and loaded, but are not among `variables()`.
    """

    frozen: Collection[str] = ()
    _statistics: Collection[str] = ()  # a layer's own, which stay frozen whatever the user sets
    _training = True

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)  # type: ignore[attr-defined]

    def __repr__(self) -> str:
        variables = self.variables()
        size = sum(variable.size for variable in variables)
        return f"<{type(self).__name__} with {size:,} parameters in {len(variables)} variables>"

    @property
    def training(self) -> bool:
        """Whether it is in training mode. A compiled function keeps a trace for each answer."""
        if tracer := local.scope.tracer:
            tracer.depend(lambda: self._training)
        return self._training

    def train(self, mode: bool = True) -> Self:
        """Sets the mode of this module and of all those in it."""
        if tracer := local.scope.tracer:
            tracer.abandon("it calls train() or eval(), which a replay would not")
        for member in self._members():
            if isinstance(member.value, Module):
                member.value._training = bool(mode)
        return self

    def eval(self) -> Self:
        """`train(False)`: dropout stops, and batch norm uses its running statistics."""
        return self.train(False)

    def variables(self) -> list[Variable]:
        """The variables to train, in the order of the attributes. A shared one comes once."""
        return [*self._trainable()]

    def named_variables(self) -> dict[str, Variable]:
        """The same variables, by their dotted names."""
        return state.distinct((name, x) for x, name in self._trainable().items())

    def with_variables(self, values: Any) -> Self:
        """A copy that computes with `values` in place of `variables()`, for use in transforms.

        They are a list in that order, or a dict by name. All else is shared with this module.
        """
        own = self.named_variables() if isinstance(values, Mapping) else self.variables()
        variables, structure = trees.flatten(own)
        given = matching("values", values, variables, structure)
        return self._replaced({id(x): y for x, y in zip(variables, given) if y is not None})

    def state_dict(self) -> dict[str, Tensor]:
        """The value of every variable, by its dotted name. Later training does not change it."""
        return state.current(self._state())

    def load_state_dict(self, values: Any) -> None:
        """Takes what `state_dict` or `tape.load` gave. If any does not fit, nothing changes.

        Values with no state of any generator, such as another library's weights, will do.
        """
        draws = {member.name for member in self._members() if member.random}
        state.restore(self._state(), values, optional=draws)

    def _replaced(self, new: dict[int, Any]) -> Self:
        """A copy, in which `new` has a stand-in by id for variables, and for modules met so far."""

        def stand_in(x: Any) -> Any:
            if id(x) in new:
                return new[id(x)]
            return x._replaced(new) if isinstance(x, Module) else x

        twin = new[id(self)] = copy.copy(self)
        vars(twin).update(trees.map_leaves(stand_in, vars(self)), _training=self.training)
        return twin

    def _trainable(self) -> dict[Variable, str]:
        found: dict[Variable, str] = {}
        for name, x, frozen, _ in self._members():
            if isinstance(x, Variable) and x.dtype.kind in "fc" and not frozen:
                found.setdefault(x, name)
        return found

    def _state(self) -> dict[str, Variable]:
        return state.distinct(
            (name, x) for name, x, *_ in self._members() if isinstance(x, Variable)
        )

    def _attributes(self) -> Mapping[str, Any]:
        return vars(self)

    def _members(
        self, path: tuple[object, ...] = (), frozen: bool = False, owners: tuple[int, ...] = ()
    ) -> Iterator[_Member]:
        """Itself and all that it holds, at any depth. A link back to an owner is not followed."""
        yield _Member(state.dotted(*path), self, frozen)
        owners, attributes = (*owners, id(self)), self._attributes()
        chosen = [self.frozen] if isinstance(self.frozen, str) else self.frozen
        if unknown := [name for name in chosen if name not in attributes]:
            raise ArgumentError(f"{type(self).__name__} has no {unknown[0]!r} to keep frozen")
        for attribute, tree in attributes.items():
            leaves, structure = trees.flatten(tree)
            is_frozen = frozen or attribute in chosen or attribute in self._statistics
            for keys, leaf in zip(structure.paths(), leaves):
                place = (*path, attribute, *keys)
                if isinstance(leaf, Variable):
                    yield _Member(state.dotted(*place), leaf, is_frozen)
                elif isinstance(leaf, Generator):
                    for name, x in leaf._variables().items():
                        yield _Member(state.dotted(*place, name), x, frozen=True, random=True)
                elif isinstance(leaf, Module) and id(leaf) not in owners:
                    yield from leaf._members(place, is_frozen, owners)
