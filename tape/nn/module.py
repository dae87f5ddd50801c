"""`Module`: a plain object whose attributes hold variables and other modules."""

import copy
import fnmatch
import operator
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, ParamSpec, Protocol, Self, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from tape import state
from tape.autodiff.arguments import matching
from tape.core import trees
from tape.core.bfloat16 import computed_as
from tape.core.errors import ArgumentError
from tape.core.location import warn
from tape.core.scope import local
from tape.core.spec import as_dtype
from tape.core.tensor import Tensor, TensorLike, Variable
from tape.kernels.plan.bfloat16 import is_bfloat16
from tape.nn import wrappers
from tape.nn.parameters import parameter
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
    owners: tuple[tuple["Module", int], ...] = ()  # each module on the way, and its path's length
    random: bool = False  # whether it is a generator's state
    wrapped: bool = False  # whether a wrapper, such as `checkpoint` or a dataclass, is on the way

    @property
    def name(self) -> str:
        return state.dotted(*self.path)

    @property
    def local_names(self) -> list[tuple["Module", str]]:
        """Its name in each of the modules on the way, from the outermost."""
        return [(owner, state.dotted(*self.path[depth:])) for owner, depth in self.owners]

    @property
    def is_statistic(self) -> bool:
        return any(_covers(x, name) for owner, name in self.local_names for x in owner._statistics)

    @property
    def is_frozen(self) -> bool:
        is_chosen = any(_covers(x, name) for m, name in self.local_names for x in _frozen(m))
        return is_chosen or self.random or self.is_statistic


class Mismatch(NamedTuple):
    """The names that a state and a module do not share."""

    missing: list[str]  # the module's variables that kept their values
    unused: list[str]  # the state's entries that went nowhere


class Module:
    """The base of layers and models. A subclass sets attributes, and defines `forward`.

    Attributes may be variables, modules and generators, or containers and wrappers of those. The
    ones whose dotted names are in `frozen` are saved and loaded, but are not trained.
    """

    frozen: Collection[str] = ()
    _statistics: Collection[str] = ()  # a layer's own, which stay frozen whatever the user sets
    _training = True

    def __call__(self: _HasForward[_P, _R_co], *args: _P.args, **kwargs: _P.kwargs) -> _R_co:
        return self.forward(*args, **kwargs)

    def __setattr__(self, name: str, value: object) -> None:
        is_plain = isinstance(value, Tensor | np.ndarray) and not isinstance(value, Variable)
        if is_plain and isinstance(vars(self).get(name), Variable):
            warn(
                f"{type(self).__name__}.{name} was a variable, and the array in its place is "
                f"neither trained nor saved. Call .{name}.assign(values), or use with_variables. "
                "If a constant is meant, `del` the variable first"
            )
        super().__setattr__(name, value)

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
        state.note_listing(names := self._trainable())
        return [*names]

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
        return self._replaced({id(x): y for x, y in zip(variables, given) if y is not None})

    def astype(self, dtype: DTypeLike) -> Self:
        """A copy with new variables of this dtype in place of the real float ones, frozen or not.

        Those of bfloat16 are never trained, and running statistics do not take that dtype.
        """
        dtype, new = as_dtype(dtype), dict[int, object]()
        for member, x in self._variables():
            if computed_as(x.dtype).kind == "f" and id(x) not in new:
                stays = is_bfloat16(dtype) and member.is_statistic
                new[id(x)] = parameter(x.name or member.name, x, x.dtype if stays else dtype)
        return self._replaced(new)

    def freeze(self, *names: str) -> Self:
        """Stops training the variables under these dotted names, or all. `*` matches any text."""
        self._freeze(self._matching(names))
        return self

    def unfreeze(self, *names: str) -> Self:
        """Trains the variables under these dotted names again, or all. `*` matches any text."""
        freed, places = self._matching(names), self._variables(every_place=True)
        others = {x for member, x in places if member.is_frozen} - freed
        for member, x in places:
            for owner, name in member.local_names if x in freed else ():
                if any(_covers(entry, name) for entry in _frozen(owner)):
                    owner.frozen = tuple([n for n in _frozen(owner) if not _covers(n, name)])
        self._freeze(others)  # which a name that has just gone may have covered too
        return self

    def _matching(self, patterns: Sequence[str]) -> set[Variable]:
        if tracer := local.scope.tracer:
            tracer.abandon("it calls freeze() or unfreeze(). Call them outside it")
        places, found = self._variables(every_place=True), set[Variable]()
        for pattern in patterns:
            if not isinstance(pattern, str):
                raise ArgumentError(f"a name is a string such as 'blocks.0', not {pattern!r}")
            matches = {x for m, x in places if fnmatch.fnmatchcase(f"{m.name}.", f"{pattern}.*")}
            if not matches:
                advice = f"Its names are {state.listed([member.name for member, _ in places])}."
                raise ArgumentError(f"{type(self).__name__} has no variable in {pattern!r}", advice)
            found |= matches
        return found if patterns else {x for _, x in places}

    def _freeze(self, variables: set[Variable]) -> None:
        """The nearest module notes each, so that it stays frozen wherever that module is put."""
        for member, x in self._variables(every_place=True):
            if x in variables and not member.is_frozen:
                owner, name = member.local_names[-1]
                owner.frozen = (*_frozen(owner), name)

    def _replaced(self, new: dict[int, object]) -> Self:
        """A copy with other objects in place of those with some ids."""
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

    def load_state_dict(self, values: Mapping[str, object], strict: bool = True) -> Mismatch:
        """Takes what `state_dict` or `tape.load` gave. If any does not fit, nothing changes.

        Values with no state of any generator, such as another library's weights, will do. Unless
        it is `strict`, any names may be missing or unused, and the result lists them.
        """
        own = self._state()
        draws = {member.name for member, _ in self._variables() if member.random}
        if not strict:
            missing, unused = state.restore_some(own, values)
            return Mismatch([name for name in missing if name not in draws], unused)
        wrapped = self._newer_names()
        absent = state.restore(own, values, optional=(draws, wrapped))
        if lost := [name for name in wrapped if name in absent and name not in draws]:
            warn(
                f"the state has none of the variables inside this module's wrappers, so "
                f"{state.listed(lost)} keep their present values"
            )
        return Mismatch(lost, [])

    def _newer_names(self) -> list[str]:
        """The names that a checkpoint of release 0.1 lacks, which did not look into wrappers."""
        return [member.name for member, _ in self._variables() if member.wrapped]

    def _trainable(self) -> dict[Variable, str]:
        """A shared variable is frozen if any of its places is."""
        places, found = self._variables(every_place=True), dict[Variable, str]()
        frozen = {x for member, x in places if member.is_frozen}
        for member, x in _preferring_direct(places):
            if x.dtype.kind in "fc" and x not in frozen:
                found.setdefault(x, member.name)
        return found

    def _state(self) -> dict[str, Variable]:
        return state.distinct((member.name, x) for member, x in self._variables())

    def _variables(self, every_place: bool = False) -> list[tuple[_Member, Variable]]:
        """Each variable, once for each of its names."""
        members = [*_walk(_Member(self))]
        found = [(member, x) for member in members if isinstance(x := member.value, Variable)]
        _warn_of_closures(members, {x for _, x in found})
        _check_frozen(members)
        return found if every_place else _preferring_direct(found)

    def _attributes(self) -> Mapping[str, object]:
        return vars(self)


def _walk(member: _Member) -> Iterator[_Member]:
    """A member and all that it holds, at any depth. A link back to a holder is not followed."""
    yield member
    x, path, holders, owners, random, wrapped = member
    parts: Sequence[tuple[wrappers.Path, object]]
    if isinstance(x, Module):
        owners = (*owners, (x, len(path)))
        parts = [((name,), value) for name, value in x._attributes().items()]
    elif isinstance(x, Generator):
        parts, random = [((), x._variables())], True
    else:
        parts, wrapped = wrappers.contents(x), True
    if parts and (tracer := local.scope.tracer):
        tracer.depend(x)
        tracer.depend(x, "frozen")
    holders = (*holders, id(x))
    for keys, tree in parts:
        leaves, structure = trees.flatten(tree)
        for inner, leaf in zip(structure.paths(), leaves):
            if not isinstance(leaf, int | float | str) and id(leaf) not in holders:
                place = (*path, *keys, *inner)
                yield from _walk(_Member(leaf, place, holders, owners, random, wrapped))


def _preferring_direct(places: list[tuple[_Member, Variable]]) -> list[tuple[_Member, Variable]]:
    """A variable is named through a wrapper only if no attribute holds it directly."""
    direct = {x for member, x in places if not member.wrapped}
    return [(member, x) for member, x in places if not (member.wrapped and x in direct)]


def _frozen(module: Module) -> list[str]:
    return [module.frozen] if isinstance(module.frozen, str) else [*module.frozen]


def _covers(prefix: str, name: str) -> bool:
    return f"{name}.".startswith(f"{prefix}.")


def _check_frozen(members: Sequence[_Member]) -> None:
    for module in [x for member in members if isinstance(x := member.value, Module)]:
        for entry in _frozen(module):
            inside = (member.name for member in _walk(_Member(module)))
            if entry not in module._attributes() and not any(_covers(entry, x) for x in inside):
                raise ArgumentError(f"{type(module).__name__} has no {entry!r} to keep frozen")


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
