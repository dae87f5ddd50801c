"""Nested lists, tuples, dicts and named tuples, and classes registered with optree as "tape"."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import optree

Structure: TypeAlias = optree.PyTreeSpec

# A function may iterate over a dict, so the order of its keys is part of its structure.
_IN_ORDER = optree.dict_insertion_ordered(True, namespace="tape")
_IN_ORDER.__enter__()

flatten: Callable[[Any], tuple[list[Any], Structure]] = functools.partial(
    optree.tree_flatten, namespace="tape"
)

each_leaf: Callable[[Any], Iterable[Any]] = functools.partial(optree.tree_iter, namespace="tape")


def flatten_down_to(leaf: type | None, tree: Any) -> tuple[list[Any], Structure]:
    """As `flatten`, but it does not go inside an object of this class."""
    return optree.tree_flatten(tree, lambda x: type(x) is leaf, namespace="tape")


def map_leaves(function: Callable[[Any], object], tree: object) -> Any:
    leaves, structure = flatten(tree)
    return structure.unflatten([function(leaf) for leaf in leaves])


def leaf_name(root: str, structure: Structure, index: int) -> str:
    """How the user would reach a leaf, such as `sources['bias']`."""
    return structure.accessors()[index].codify(root)


def outline(structure: Structure) -> str:
    """A structure as the user would write it, with a star for each leaf: `({'bias': *}, *)`."""
    return str(structure).removeprefix("PyTreeSpec(").removesuffix(")").split(", namespace=")[0]
