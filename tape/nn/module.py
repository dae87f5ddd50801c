"""`Module`: a plain object whose attributes hold variables and other modules."""

import copy
import operator
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, ParamSpec, Protocol, Self, TypeVar, cast

from tape import state
from tape.autodiff.arguments import matching
from tape.core import trees
from tape.core.errors import ArgumentError
from tape.core.location import warn
from tape.core.scope import local
from tape.core.tensor import Tensor, TensorLike, Variable
from tape.nn import wrappers
from tape.random import Generator

_T = TypeVar("_T")
_P = ParamSpec("_P")
_R_co = TypeVar("_R_co", covariant=True)


class _HasForward(Protocol[_P, _R_co]):
    @property
    def forward(self) -> Callable[_P, _R_co]: ...


class _Member(NamedTuple):
    """An object in a module, and how it was reached."""

    value: object
    path: wrappers.Path = ()
    holders: tuple[int, ...] = ()  # the ids of the modules and wrappers on the way
    frozen: bool = False
    random: bool = False  # whether it is a generator's state
    wrapped: bool = False  # whether a wrapper, such as `checkpoint` or a dataclass, is on the way

    @property
    def name(self) -> str:
        return state.dotted(*self.path)


class Module:
    """The base of layers and models. A subclass sets attributes, and defines `forward`.

    Attributes may be variables, modules and generators, or containers and wrappers of those. The
    ones named in `frozen` are saved and loaded, but are not among `variables()`.
    """

    frozen: Collection[str] = ()
    _statistics: Collection[str] = ()  # a layer's own, which stay frozen whatever the user sets
    _training = True

    def __call__(self: _HasForward[_P, _R_co], *args: _P.args, **kwargs: _P.kwargs) -> _R_co:
        return self.forward(*args, **kwargs)

    def __repr__(self) -> str:
        variables = self.variables()
        size = sum(variable.size for variable in variables)
        return f"<{type(self).__name__} with {size:,} parameters in {len(variables)} variables>"

    @property
    def training(self) -> bool:
        """Whether it is in training mode. A compiled function keeps a trace for each answer."""
        if tracer := local.scope.tracer:
            tracer.depend(self, "_training")
        return self._training

    def train(self, mode: bool = True) -> Self:
        """Sets the mode of this module and of all those in it."""
        for member in _walk(_Member(self)):
            if isinstance(member.value, Module) and member.value.training != bool(mode):
                if tracer := local.scope.tracer:
                    tracer.abandon("it calls train() or eval(). Call them outside it")
                member.value._training = False
                if mode:  # as a new module is, so that its traces fit again
                    del member.value._training
        return self

    def eval(self) -> Self:
        """`train(False)`: dropout stops, and batch norm uses its running statistics."""
        return self.train(False)

    def variables(self) -> list[Variable]:
        """The variables to train, in the order of the attributes. A shared one comes once."""
        return [state.note_name(x, name) for x, name in self._trainable().items()]

    def named_variables(self) -> dict[str, Variable]:
        """The same variables, by their dotted names."""
        return state.distinct((name, x) for x, name in self._trainable().items())

    def with_variables(self, values: Sequence[TensorLike] | Mapping[str, TensorLike]) -> Self:
        """A copy that computes with `values` in place of `variables()`, for use in transforms.

        They are a list in that order, or a dict by name. All else is shared with this module.
        """
        own = self.named_variables() if isinstance(values, Mapping) else self.variables()
        variables, structure = trees.flatten(own)
        given = matching("values", values, variables, structure)
        new: dict[int, object] = {id(x): y for x, y in zip(variables, given) if y is not None}
        to_copy: set[int] = set()
        for member in _walk(_Member(self)):
            reached = [member.value, *wrappers.captured(member.value)]
            if any(isinstance(x, Module) or id(x) in new for x in reached):
                to_copy.update(member.holders, [id(member.value)])

        def replace(tree: _T) -> _T:
            leaves, structure = trees.flatten(tree)
            replaced = [*map(stand_in, leaves)]
            is_same = all(map(operator.is_, leaves, replaced))
            return tree if is_same else cast(_T, structure.unflatten(replaced))

        def stand_in(x: object) -> object:
            if id(x) in new or id(x) not in to_copy:
                return new.get(id(x), x)
            if isinstance(x, Module):
                twin = new[id(x)] = copy.copy(x)
                vars(twin).update(replace(vars(x)), _training=x.training)
            else:
                new[id(x)] = x  # for a wrapper that holds itself
                new[id(x)] = wrappers.rebuilt(x, replace)
            return new[id(x)]

        return replace(self)

    def state_dict(self) -> dict[str, Tensor]:
        """The value of every variable, by its dotted name. Later training does not change it."""
        return state.current(self._state())

    def load_state_dict(self, values: Mapping[str, object]) -> None:
        """Takes what `state_dict` or `tape.load` gave. If any does not fit, nothing changes.

        Values with no state of any generator, such as another library's weights, will do.
        """
        draws = {member.name for member, _ in self._variables() if member.random}
        wrapped = self._newer_names()
        absent = state.restore(self._state(), values, optional=(draws, wrapped))
        if lost := [name for name in wrapped if name in absent and name not in draws]:
            warn(
                f"the state has none of the variables inside this module's wrappers, so "
                f"{state.listed(lost)} keep their present values"
            )

    def _newer_names(self) -> list[str]:
        """The names that a checkpoint of release 0.1 lacks, which did not look into wrappers."""
        return [member.name for member, _ in self._variables() if member.wrapped]

    def _trainable(self) -> dict[Variable, str]:
        found: dict[Variable, str] = {}
        for member, x in self._variables():
            if x.dtype.kind in "fc" and not member.frozen:
                found.setdefault(x, member.name)
        return found

    def _state(self) -> dict[str, Variable]:
        return state.distinct((member.name, x) for member, x in self._variables())

    def _variables(self) -> list[tuple[_Member, Variable]]:
        """Each place of each variable. A shared one is frozen if any of its places is, and is
        named through a wrapper only if no attribute holds it directly."""
        members = [*_walk(_Member(self))]
        found = [(member, x) for member in members if isinstance(x := member.value, Variable)]
        _warn_of_closures(members, {x for _, x in found})
        direct = {x for member, x in found if not member.wrapped}
        frozen = {x for member, x in found if member.frozen}
        return [
            (member._replace(frozen=True) if x in frozen else member, x)
            for member, x in found
            if not (member.wrapped and x in direct)
        ]

    def _attributes(self) -> Mapping[str, object]:
        return vars(self)


def _walk(member: _Member) -> Iterator[_Member]:
    """A member and all that it holds, at any depth. A link back to a holder is not followed."""
    yield member
    x, path, holders, frozen, random, wrapped = member
    chosen: list[str] = []
    parts: Sequence[tuple[wrappers.Path, object]]
    if isinstance(x, Module):
        attributes = x._attributes()
        chosen = [x.frozen] if isinstance(x.frozen, str) else [*x.frozen]
        if unknown := [name for name in chosen if name not in attributes]:
            raise ArgumentError(f"{type(x).__name__} has no {unknown[0]!r} to keep frozen")
        chosen += x._statistics
        parts = [((name,), value) for name, value in attributes.items()]
    elif isinstance(x, Generator):
        parts, frozen, random = [((), x._variables())], True, True
    else:
        parts, wrapped = wrappers.contents(x), True
    if parts and (tracer := local.scope.tracer):
        tracer.depend(x)
        tracer.depend(x, "frozen")
    holders = (*holders, id(x))
    for keys, tree in parts:
        leaves, structure = trees.flatten(tree)
        is_frozen = frozen or any(key in chosen for key in keys)
        for inner, leaf in zip(structure.paths(), leaves):
            if not isinstance(leaf, int | float | str) and id(leaf) not in holders:
                place = (*path, *keys, *inner)
                yield from _walk(_Member(leaf, place, holders, is_frozen, random, wrapped))


def _warn_of_closures(members: Sequence[_Member], held: set[Variable]) -> None:
    """A function does not own what it closes over, so a module that only it reaches is lost."""
    for member in members:
        for x in wrappers.captured(member.value):
            inside = [m.value for m in _walk(_Member(x))] if isinstance(x, Module) else []
            variables = [y for y in inside if isinstance(y, Variable)]
            if variables and held.isdisjoint(variables):
                warn(
                    f"the function {member.name!r} closes over a {type(x).__name__} that is in no "
                    "attribute, and so is not trained, saved or switched to eval. Make that an "
                    "attribute too, and name it in `frozen` if it is to stay as it is"
                )
