"""`vmap`: takes the batch axes off a function's arguments, and puts them on its results."""

import functools
from collections.abc import Callable
from typing import Any

from tape.autodiff.arguments import as_leaf, differentiable, to_numpy, wants_numpy
from tape.autodiff.vmap import control  # noqa: F401  (it gives loops and branches their rules)
from tape.autodiff.vmap.interpreter import Batch
from tape.core import trees
from tape.core.errors import ArgumentError, AxisError, ShapeError
from tape.core.tensor import Tensor, snapshot
from tape.ops.basic.shapes import moveaxis


def vmap(f: Callable[..., object], in_axes: object = 0, out_axes: object = 0) -> Callable[..., Any]:
    """A function that applies `f` to each example of a batch, without a Python loop.

    `in_axes` gives the axis of the examples: one for all arguments, or a tuple with an entry for
    each, nested as far as need be. None marks what the examples share. Keyword arguments are
    mapped along axis 0. `out_axes` says likewise where the results have that axis.
    """
    f = differentiable("vmap", f)
    arguments_axes = _Axes("in_axes", tuple(in_axes) if type(in_axes) is list else in_axes)
    keywords_axes, results_axes = _Axes("in_axes", 0), _Axes("out_axes", out_axes)

    @functools.wraps(f, updated=())
    def mapped(*args: object, **kwargs: object) -> Any:
        given = _Side("args", args, arguments_axes), _Side("kwargs", kwargs, keywords_axes)
        batch = Batch(_common_size(given))
        examples, keywords = (side.examples(batch) for side in given)
        with batch.entered():
            result = f(*examples, **keywords)
        result = _Side("result", result, results_axes).wholes(batch)
        return to_numpy(result) if wants_numpy((args, kwargs)) else result

    return mapped


class _Axes:
    """A nest of axes, in which each stands for all the leaves below its place."""

    def __init__(self, name: str, nest: object) -> None:
        self.name, self.nest = name, nest
        self.axes, self.structure = trees.flatten(nest, is_leaf=lambda x: x is None)  # type: ignore[call-arg]
        for axis in self.axes:
            if axis is not None and (isinstance(axis, bool) or not hasattr(axis, "__index__")):
                raise ArgumentError(f"{name} must hold integers and None, not {axis!r}")

    def per_leaf(self, root: str, tree: Any, structure: trees.Structure) -> list[Any]:
        if self.structure.is_leaf():
            return self.axes * structure.num_leaves
        try:
            parts = self.structure.flatten_up_to(tree)
        except ValueError:
            problem = f"{self.name}={self.nest!r} does not fit the {root}"
            raise ArgumentError(f"{problem}, of structure {trees.outline(structure)}") from None
        spread = self.structure.unflatten(map(_throughout, self.axes, parts))
        return structure.flatten_up_to(spread)


def _throughout(axis: int | None, tree: object) -> Any:
    return trees.map_leaves(lambda _: axis, tree)


class _Side:
    """The arguments or the results, with an axis for each leaf."""

    def __init__(self, root: str, tree: object, axes: _Axes) -> None:
        leaves, self.structure = trees.flatten(tree)
        self.root, self.option = root, axes.name
        self.axes = axes.per_leaf(root, tree, self.structure)
        self.leaves = [
            x
            if axis is None and (isinstance(x, Tensor) or not getattr(x, "ndim", 0))
            else as_leaf(x, root, self.structure, index)
            for index, (x, axis) in enumerate(zip(leaves, self.axes))
        ]

    def name(self, index: int) -> str:
        return trees.leaf_name(self.root, self.structure, index)

    def axis(self, index: int, x: Tensor) -> int:
        axis: int = self.axes[index]
        if not -x.ndim <= axis < x.ndim:
            problem = f"{self.option} names axis {axis} of {self.name(index)}"
            raise AxisError(f"{problem}, which has the shape {x.shape}")
        return axis % x.ndim

    def sizes(self) -> dict[int, int]:
        """The number of examples in each mapped leaf."""
        mapped = [(i, x) for i, x in enumerate(self.leaves) if self.axes[i] is not None]
        return {index: x.shape[self.axis(index, x)] for index, x in mapped}

    def examples(self, batch: Batch) -> Any:
        return self.structure.unflatten(
            x if axis is None else batch.example(_to_front(snapshot(x), axis))
            for x, axis in zip(self.leaves, self.axes)
        )

    def wholes(self, batch: Batch) -> Any:
        results = []
        for index, (x, axis) in enumerate(zip(self.leaves, self.axes)):
            if axis is not None:
                x = batch.whole(x)
                x = moveaxis(x, 0, self.axis(index, x)) if axis else x
            elif isinstance(x, Tensor) and batch.maps(x):
                problem = f"{self.name(index)} differs between examples"
                raise ArgumentError(f"{problem}, so out_axes cannot be None for it")
            results.append(x)
        return self.structure.unflatten(results)


def _to_front(x: Tensor, axis: int) -> Tensor:
    return moveaxis(x, axis, 0) if axis else x


def _common_size(sides: tuple[_Side, ...]) -> int:
    owners = {size: (side, index) for side in sides for index, size in side.sizes().items()}
    if not owners:
        raise ArgumentError("vmap needs an argument to map, and in_axes leaves it none")
    if len(owners) > 1:
        listed = [f"{size} in {side.name(index)}" for size, (side, index) in owners.items()]
        advice = "Put None in in_axes for an argument that the examples share."
        raise ShapeError(f"the mapped axes differ in size: {' and '.join(listed)}", advice)
    return next(iter(owners))
