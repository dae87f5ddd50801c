"""The values that pass from one turn of a loop to the next, or out of a branch."""

from collections.abc import Callable, Sequence
from typing import Any

from tape.autodiff.arguments import as_leaf
from tape.core import trees
from tape.core.errors import ArgumentError, DTypeError, ShapeError
from tape.core.spec import promoted, shapes_differ
from tape.core.tensor import Tensor, Tensors, operand, snapshot
from tape.jit.floats import WeakScalar
from tape.kernels.runtime.layout import Kind, Layout
from tape.ops.basic import aliases
from tape.ops.basic.casts import asarray, astype

IN_A_TURN = "{} must keep its {} {}, but became {}"
BETWEEN_BRANCHES = "{} has the {} {} in one branch, and {} in the other"


def is_weak(x: Tensor) -> bool:
    return x._layout.kind is Kind.WEAK


def own(x: Tensor) -> Tensor:
    """A handle through which a body can write to nothing of its caller's."""
    result = WeakScalar.of(x) if is_weak(x) else snapshot(x)
    if aliases.was_written(x):  # so that its views still do not hold its buffer
        aliases.family(result).was_written = True
    return result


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
    """The structure that a value must keep. Messages give its name, and say how it `differs`."""

    def __init__(self, name: str, first: object, differs: str = IN_A_TURN) -> None:
        self.name, self.structure, self._differs = name, trees.flatten(first)[1], differs

    def step(self, leaves: list[Tensor], body: Callable[[Any], object]) -> list[Tensor]:
        """The leaves that a body makes of these. It empties the list, which would share them."""
        likes, tree = [x._layout for x in leaves], self(leaves)
        leaves.clear()
        return self.matched(likes, self.leaves(body(tree)))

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
                advice = "Did the function forget to return it?" if tree is None else ""
                raise ArgumentError(self._differs.format(self.name, "structure", old, new), advice)
        return [*map(self._tensor, leaves, range(len(leaves)))]

    def matched(self, old: Sequence[Layout], new: Tensors) -> list[Tensor]:
        """The new leaves, which must be like the old but for the dtypes of Python's numbers."""
        return [
            y if x is y._layout else self._matched(x, y, i)
            for i, (x, y) in enumerate(zip(old, new))
        ]

    def _matched(self, old: Layout, new: Tensor, index: int) -> Tensor:
        if shapes_differ(old.shape, new.shape):
            name = trees.leaf_name(self.name, self.structure, index)
            raise ShapeError(self._differs.format(name, "shape", old.shape, new.shape))
        if is_weak(new) and can_become(new._layout, old):
            return converted(new, old)
        if not can_become(old, new._layout):
            name = trees.leaf_name(self.name, self.structure, index)
            advice = "Give both one dtype, as with astype, or 0.0 in place of 0."
            raise DTypeError(self._differs.format(name, "dtype", old.dtype, new.dtype), advice)
        return new

    def _tensor(self, leaf: object, index: int) -> Tensor:
        if isinstance(leaf, Tensor):
            return own(leaf)
        if type(leaf) in (int, float, complex):
            return own(operand(leaf))
        return as_leaf(leaf, self.name, self.structure, index)
