"""State by dotted names, as modules, optimisers and files hold it, and whether it fits."""

import itertools
import os
import weakref
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
import optree

from tape.core import trees, updates
from tape.core.bfloat16 import computed_as
from tape.core.errors import ArgumentError, CheckpointError, DTypeError
from tape.core.scope import local
from tape.core.tensor import Tensor, Variable, operand, snapshot, wrap
from tape.ops.basic.casts import astype
from tape.ops.basic.elementwise import isfinite, isinf

_T = TypeVar("_T")
# Values by the parts of their dotted names, each in the last folder under the key None.
_Folder: TypeAlias = dict[str | None, Any]

_files: dict[int, str] = {}  # where each loaded tensor came from, by the id of its handle
# The names in each list that a module's `variables()` gave, by the list's ids. The latest is last.
_listings: dict[tuple[int, ...], list[str]] = {}


def note_listing(names: Mapping[Variable, str]) -> None:
    ids = tuple([x._id for x in names])
    if ids:
        if _listings.pop(ids, None) is None:
            weakref.finalize(next(iter(names)), _listings.pop, ids, None)
        _listings[ids] = [*names.values()]


def names_in_module(variables: Sequence[Variable]) -> list[str] | None:
    """Their names in the last module that listed them all, if any did."""
    ids = [x._id for x in variables]
    for listed_ids, listed_names in reversed(_listings.copy().items()):
        if {*ids}.issubset(listed_ids):
            return [*map(dict(zip(listed_ids, listed_names)).__getitem__, ids)]
    return None


def note_file(tensor: Tensor, file: str) -> None:
    """Lets a later error name the file, however the tensor has been renamed by then."""
    _files[id(tensor)] = file
    weakref.finalize(tensor, _files.pop, id(tensor))


def dotted(*parts: object) -> str:
    return ".".join(map(str, parts))


def distinct(pairs: Iterable[tuple[str, _T]]) -> dict[str, _T]:
    """A dict, in which no value may hide another."""
    result: dict[str, _T] = {}
    for name, value in pairs:
        if name in result:
            advice = "Keys are joined with dots, so rename one of them."
            raise CheckpointError(f"two values would have the name {name!r}", advice)
        result[name] = value
    return result


def by_name(
    tree: object, stored: Mapping[str, object] | None = None
) -> tuple[dict[str, Any], trees.Structure]:
    """The leaves of a tree, in which an object with a `state_dict` stands for what that gives.

    The tree is made to fit any `stored` values. Its lists grow to their length there. An object's
    `_newer_names`, which release 0.1 did not save, are left out if none of them is there.
    """
    with updates.atomic():
        leaves, structure = trees.flatten(_expanded(tree, _nested(stored or {})))
    return distinct(zip(names(structure), leaves)), structure


def names(structure: trees.Structure) -> list[str]:
    return [dotted(*map(_key, path)) if path else "value" for path in structure.accessors()]


def _nested(values: Mapping[str, object]) -> _Folder:
    root: _Folder = {}
    for name, value in values.items():
        folder = root
        for key in name.split("."):
            folder = folder.setdefault(key, {})
        folder[None] = value
    return root


def _opened(folder: _Folder, *keys: object) -> _Folder:
    for key in dotted(*keys).split(".") if keys else ():
        folder = folder.get(key, {})
    return folder


def _expanded(tree: object, stored: _Folder) -> object:
    leaves, structure = trees.flatten_down_to(list, tree)
    for index, (path, x) in enumerate(zip(structure.accessors(), leaves)):
        here = _opened(stored, *map(_key, path)) if stored else stored
        if type(x) is list:
            leaves[index] = [_expanded(y, _opened(here, i)) for i, y in enumerate(_grown(x, here))]
        elif isinstance(x, np.random.Generator):
            leaves[index] = _GeneratorState(type(x.bit_generator), dict(x.bit_generator.state))
        elif hasattr(x, "state_dict"):
            values = x.state_dict()
            newer = x._newer_names() if hasattr(x, "_newer_names") else []
            if newer and here and not any(_opened(here, name) for name in newer):
                values = {name: value for name, value in values.items() if name not in newer}
            leaves[index] = _expanded(values, here)
    return structure.unflatten(leaves)


def _grown(items: list[Any], stored: _Folder) -> list[Any]:
    """A list with more items like its last. One that holds a model's parts is no log, and stays."""
    leaves = trees.each_leaf(items[-1:])
    if any(isinstance(x, Variable) or hasattr(x, "state_dict") for x in leaves):
        return items
    extra = itertools.takewhile(stored.__contains__, map(str, itertools.count(len(items))))
    return [*items, *[items[-1] if items else _as_tree(stored[key]) for key in extra]]


def _as_tree(folder: _Folder) -> object:
    """Lists, dicts, Python's scalars and tensors that have these names."""
    if None in folder:
        value = folder[None]
        return value.item() if isinstance(value, Tensor) and not value.ndim else value
    if folder.keys() == {*map(str, range(len(folder)))}:
        return _grown([], folder)
    return {key: _as_tree(inner) for key, inner in folder.items()}


@optree.register_pytree_node_class(namespace="tape")  # type: ignore[type-var]
class _GeneratorState:
    """A node that holds the state of a NumPy generator, and is rebuilt as a generator."""

    def __init__(self, kind: type[np.random.BitGenerator], state: dict[str, Any]) -> None:
        self.kind, self.state = kind, state

    def tree_flatten(self) -> tuple[Iterable[Any], Any, tuple[str, ...]]:
        return self.state.values(), (self.kind, (*self.state,)), (*self.state,)

    @classmethod
    def tree_unflatten(cls, metadata: Any, values: Iterable[Any]) -> Any:
        bits = metadata[0]()
        try:
            bits.state = dict(zip(metadata[1], values))
        except (ValueError, OverflowError) as error:
            raise CheckpointError(f"a NumPy generator cannot take this state: {error}") from None
        return np.random.Generator(bits)


def _key(step: Any) -> object:
    """A named tuple's items go by their fields."""
    return getattr(step, "field", step.entry)


def as_tensor(name: str, value: object, source: str) -> Tensor:
    """Like `operand`, it may borrow. A Python int is kept whole or refused."""
    try:
        return operand(np.asarray(value) if type(value) in (int, float, complex) else value)
    except DTypeError as error:
        raise CheckpointError(f"{name!r} in {source} is no tensor: {error.args[0]}") from None


def check_names(source: str, missing: Collection[str], extra: Collection[str]) -> None:
    faults = [f"lacks {listed(missing)}"] if missing else []
    faults += [f"has the unexpected {listed(extra)}"] if extra else []
    if faults:
        raise CheckpointError(f"{source} {', and '.join(faults)}")


def listed(names: Collection[str], most: int = 5) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, [*names][:most])) + rest


def fitted(name: str, value: object, like: Tensor, source: str) -> Tensor:
    """A value in the dtype of `like`, whose shape it must have."""
    tensor = as_tensor(name, value, source)
    if tensor.shape != like.shape:
        raise CheckpointError(
            f"{name!r} in {source} has the shape {tensor.shape}, where {like.shape} is needed"
        )
    one_is_text = (tensor.dtype.kind == "T") != (like.dtype.kind == "T")
    if one_is_text or not np.can_cast(
        computed_as(tensor.dtype), computed_as(like.dtype), "same_kind"
    ):
        raise CheckpointError(f"{name!r} in {source} is {tensor.dtype}, not {like.dtype}")
    result = astype(tensor, like.dtype, copy=False)
    if not np.can_cast(tensor.dtype, like.dtype):  # floats may round, but nothing may overflow
        lost = result != tensor if like.dtype.kind in "iu" else isinf(result) & isfinite(tensor)
        if lost.any():
            raise CheckpointError(f"{name!r} in {source} has values that {like.dtype} cannot hold")
    return result


def current(variables: Mapping[str, Variable]) -> dict[str, Tensor]:
    """The values that variables have now, under their first names, without a copy.

    Gradients flow to the variables only from values that are taken while a tape is recording.
    """
    with updates.atomic():
        values = {names[0]: snapshot(variable) for variable, names in _aliases(variables).items()}
    if local.scope.tapes:
        return values
    return {name: wrap(x._data, x._layout) for name, x in values.items()}


def restore(
    variables: Mapping[str, Variable], state: object, optional: Iterable[Collection[str]] = ()
) -> set[str]:
    """Assigns all the variables, or else none. One with several names needs only one of them.

    Each group of `optional` names may be absent, but only as a whole. It returns the absent names.
    """
    given = _given(state)
    absent = {name for group in optional if given.keys().isdisjoint(group) for name in group}
    variables = {name: x for name, x in variables.items() if name not in absent}
    files = sorted({_files[id(x)] for x in given.values() if id(x) in _files})
    source, aliases = " and ".join(files) or "the state", _aliases(variables)
    missing = [names[0] for names in aliases.values() if given.keys().isdisjoint(names)]
    check_names(source, missing, [name for name in given if name not in variables])
    values = []
    for variable, names in aliases.items():
        first, *others = [name for name in names if name in given]
        values.append(value := fitted(first, given[first], variable, source))
        for name in others:
            other = fitted(name, given[name], variable, source)
            if not np.array_equal(value._read(), other._read(), equal_nan=True):
                raise CheckpointError(f"{first!r} and {name!r} differ in {source}, but are shared")
    with updates.atomic():
        for variable, value in zip(aliases, values):
            variable.assign(value)
    return absent


def restore_some(variables: Mapping[str, Variable], state: object) -> tuple[list[str], list[str]]:
    """Restores the variables that the state names. It gives the names of the others, and those in
    the state that no variable has."""
    given = _given(state)
    shared = {name: x for name, x in variables.items() if name in given}
    restore(shared, {name: given[name] for name in shared})
    missing = [names[0] for names in _aliases(variables).values() if not given.keys() & names]
    return missing, [name for name in given if name not in shared]


def _given(state: object) -> dict[str, Any]:
    if isinstance(state, str | os.PathLike):
        raise ArgumentError("load_state_dict takes tensors, not a path", "Give it tape.load(path).")
    return by_name(state)[0]


def _aliases(variables: Mapping[str, Variable]) -> dict[Variable, list[str]]:
    names: dict[Variable, list[str]] = {}
    for name, variable in variables.items():
        names.setdefault(variable, []).append(name)
    return names
