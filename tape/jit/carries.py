"""The values that pass from one turn of a loop to the next, or out of a branch."""

from typing import Any

from tape.autodiff.arguments import as_leaf
from tape.core import trees
from tape.core.errors import ArgumentError, DTypeError, ShapeError
from tape.core.spec import promoted, shapes_differ
from tape.core.tensor import Tensor, Tensors, operand, snapshot
from tape.jit.floats import WeakScalar
from tape.kernels.runtime.layout import Kind, Layout
from tape.ops.basic.casts import asarray, astype


def is_weak(x: Tensor) -> bool:
    return x._layout.kind is Kind.WEAK


def own(x: Tensor) -> Tensor:
    """A handle through which a body can write to nothing of its caller's."""
    return WeakScalar.of(x) if is_weak(x) else snapshot(x)


def converted(x: Tensor, like: Layout) -> Tensor:
    """A Python number in the dtype that it is to have, and weak only if that is."""
    if not is_weak(x) or (like.kind is Kind.WEAK and x.dtype == like.dtype):
        return x
    x = astype(x, like.dtype)
    return WeakScalar.of(x) if like.kind is Kind.WEAK else x


def can_become(x: Layout, like: Layout) -> bool:
    """Whether a value has another's dtype, or is a Python number that yields to it."""
    return x.dtype == like.dtype or (x.kind is Kind.WEAK and promoted(x, like) == like.dtype)


class Tree:
    """The structure that a value must keep. Its name is what messages call it."""

    def __init__(self, name: str, first: object) -> None:
        self.name, self.structure = name, trees.flatten(first)[1]

    def __call__(self, leaves: Tensors) -> Any:
        return self.structure.unflatten(map(own, leaves))

    def result(self, leaves: Tensors) -> Any:
        return self.structure.unflatten([snapshot(asarray(x)) for x in leaves])

    def leaves(self, tree: Any) -> list[Tensor]:
        leaves, structure = trees.flatten(tree)
        if structure != self.structure:
            try:
                leaves = self.structure.flatten_up_to(tree)  # a dict's keys may change order
            except ValueError:
                leaves = []
            if (
                len(leaves) != structure.num_leaves
                or structure.num_nodes != self.structure.num_nodes
                or not leaves
            ):
                old, new = trees.outline(self.structure), trees.outline(structure)
                raise ArgumentError(f"{self.name} must keep its structure {old}, but became {new}")
        return [*map(self._tensor, leaves, range(len(leaves)))]

    def matched(self, old: Tensors, new: Tensors) -> list[Tensor]:
        """The new leaves, which must be like the old but for the dtypes of Python's numbers."""
        return [
            y if x._layout is y._layout else self._matched(x, y, i)
            for i, (x, y) in enumerate(zip(old, new))
        ]

    def _matched(self, old: Tensor, new: Tensor, index: int) -> Tensor:
        if shapes_differ(old.shape, new.shape):
            name = trees.leaf_name(self.name, self.structure, index)
            raise ShapeError(f"{name} must keep its shape {old.shape}, but became {new.shape}")
        if is_weak(new) and can_become(new._layout, old._layout):
            return converted(new, old._layout)
        if not can_become(old._layout, new._layout):
            name = trees.leaf_name(self.name, self.structure, index)
            raise DTypeError(f"{name} must keep its dtype {old.dtype}, but became {new.dtype}")
        return new

    def _tensor(self, leaf: object, index: int) -> Tensor:
        if isinstance(leaf, Tensor):
            return own(leaf)
        if type(leaf) in (int, float, complex):
            return own(operand(leaf))
        return as_leaf(leaf, self.name, self.structure, index)
