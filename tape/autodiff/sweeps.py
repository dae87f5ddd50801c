"""Whole Jacobians, from records: one batched walk for many rows, or for many columns."""

import contextlib
import itertools
import math
from collections.abc import Sequence

import numpy as np

from tape.autodiff.arguments import as_results, gradient_or_zeros, require_differentiable
from tape.autodiff.vmap.interpreter import Batch
from tape.core import trees
from tape.core.errors import DTypeError, GradientError, SizeError
from tape.core.recording import Record
from tape.core.tensor import Tensor, from_array
from tape.gradients.sums import Pending, accumulate
from tape.gradients.transpose import forward
from tape.gradients.walk import backward
from tape.kernels.runtime import buffers
from tape.kernels.runtime.layout import Array, Shape
from tape.ops.basic.casts import astype
from tape.ops.basic.creation import arange
from tape.ops.basic.shapes import broadcast_to, concat, moveaxis, reshape
from tape.ops.basic.transfers import seed_to

_CHUNK_BYTES = 32 << 20  # the most that one value may take, for all the directions of one walk

Tensors = Sequence[Tensor]


def as_targets(root: str, tree: object, sources: Tensors) -> tuple[list[Tensor], trees.Structure]:
    """The leaves of a result, each of which has a Jacobian for the sources."""
    targets, structure = as_results(root, tree)
    for index, target in enumerate(targets):
        require_differentiable(target, root, structure, index)
        if target.dtype.kind == "c" and any(x.dtype.kind == "c" for x in sources):
            name = trees.leaf_name(root, structure, index)
            problem = f"{name} and an argument are both complex, so one Jacobian may not suffice"
            raise DTypeError(problem, "Take that of its real and imaginary parts, or use tape.jvp.")
    return targets, structure


def blocks(records: list[Record], targets: Tensors, sources: Tensors) -> list[list[Tensor]]:
    """For each target and each source, the derivatives, shaped as the one and then the other."""
    _require_room(sum(x.size for x in targets), sources)
    if _directions(sources) < _directions(targets):
        with contextlib.suppress(GradientError):  # some rule serves reverse mode only
            columns = _Sweep(records, sources, targets, backwards=False).blocks()
            return [
                [_from_columns(block, y, x) for block, x in zip(row, sources)]
                for y, *row in zip(targets, *columns)
            ]
    return _Sweep(records, targets, sources, backwards=True).blocks()


def batch_block(records: list[Record], target: Tensor, source: Tensor) -> Tensor:
    """For each index of a first axis, the Jacobian of the target's part for the source's."""
    ((block,),) = _Sweep(records, [target], [source], backwards=True, shared_axes=1).blocks()
    return moveaxis(block, target.ndim - 1, 0)


def compressed(
    records: list[Record],
    starts: Tensors,
    ends: Tensors,
    backwards: bool,
    colours: Array,
    weights: Array | None = None,
) -> Tensor:
    """A row for each colour: what reaches the elements of the ends from all those of the starts
    that have the colour. Each of those is given its weight, or 1. A negative colour is none."""
    sweep = _Sweep(records, starts, ends, backwards, colours=colours, weights=weights)
    parts = [reshape(x, (len(x), end.size)) for x, end in zip(sweep.along(1.0), ends)]
    return parts[0] if len(parts) == 1 else concat(parts, 1)


def _require_room(rows: int, sources: Tensors) -> None:
    """Refuses at once what would otherwise fill the memory, after a long time."""
    nbytes = rows * sum(x._layout.nbytes for x in sources)
    if nbytes > buffers.physical_memory():
        problem = f"a Jacobian of {rows:,} by {sum(x.size for x in sources):,} needs"
        advice = "Use tape.jvp, vjp or hvp for its products, or batch_jacobian for its blocks."
        raise SizeError(f"{problem} {nbytes / 2**30:,.0f} GiB, more than this machine has", advice)


def _directions(tensors: Tensors) -> int:
    return sum(x.size for x in tensors) * (1 + any(x.dtype.kind == "c" for x in tensors))


def _from_columns(block: Tensor, target: Tensor, source: Tensor) -> Tensor:
    """A block of forward mode, in the order and the precision that reverse mode gives."""
    dtype = np.result_type(source.dtype, 1j) if target.dtype.kind == "c" else source.dtype
    block = moveaxis(block, range(source.ndim), range(target.ndim, block.ndim))
    return astype(block, dtype, copy=False)


class _Sweep:
    """Walks from each element of the `starts` to the `ends`.

    The first `shared_axes` of a start are not swept: a walk sets out from all along them at once.
    Nor are elements swept one by one if they have the same of the `colours`.
    """

    def __init__(
        self,
        records: list[Record],
        starts: Tensors,
        ends: Tensors,
        backwards: bool,
        shared_axes: int = 0,
        colours: Array | None = None,
        weights: Array | None = None,
    ) -> None:
        self.records, self.starts, self.ends, self.backwards = records, starts, ends, backwards
        self.shapes: list[Shape] = [x.shape[shared_axes:] for x in starts]
        edges = [*itertools.accumulate(map(math.prod, self.shapes), initial=0)]
        self.spans, self.count = [*itertools.pairwise(edges)], edges[-1]
        self.colours, self.weights = colours, weights
        if colours is not None:
            self.count = int(colours.max(initial=-1)) + 1

    def blocks(self) -> list[list[Tensor]]:
        """For each start and each end, the derivatives, shaped as the one and then the other."""
        real = self._split(self.along(1.0))
        if not any(x.dtype.kind == "c" for x in self.starts):
            return real
        return [
            [a + 1j * b for a, b in zip(*rows)] if start.dtype.kind == "c" else rows[0]
            for start, *rows in zip(self.starts, real, self._split(self.along(1j)))
        ]

    def _split(self, wholes: Tensors) -> list[list[Tensor]]:
        return [
            [reshape(x[slice(*span)], (*shape, *x.shape[1:])) for x in wholes]
            for span, shape in zip(self.spans, self.shapes)
        ]

    def along(self, unit: complex) -> list[Tensor]:
        """For each end, what arrives from a `unit` at each element, along a first axis."""
        step = max(1, _CHUNK_BYTES // self._widest())
        chunks = [
            self._chunk(first, min(first + step, self.count), unit)
            for first in range(0, self.count or 1, step)
        ]
        return chunks[0] if len(chunks) == 1 else [*map(concat, zip(*chunks))]

    def _chunk(self, first: int, last: int, unit: complex) -> list[Tensor]:
        numbers, seeds = reshape(arange(first, last), (last - first, 1)), []
        for x, span, shape in zip(self.starts, self.spans, self.shapes):
            own = arange(*span) if self.colours is None else from_array(self.colours[slice(*span)])
            basis = astype(numbers == own, x.dtype)
            if self.weights is not None:
                basis = basis * self.weights[slice(*span)].astype(x.dtype)
            basis = basis * unit if unit != 1 and x.dtype.kind == "c" else basis
            seeds.append(reshape(basis, (last - first, *shape)))
        if last - first == 1:
            return [x[None] for x in self._walk(*[seed[0] for seed in seeds])]
        return Batch(last - first).map(self._walk, *seeds)

    def _walk(self, *seeds: Tensor) -> list[Tensor]:
        pending: Pending = {}
        for x, seed in zip(self.starts, seeds):
            seed = seed if seed.shape == x.shape else broadcast_to(seed, x.shape)
            seed = seed_to(seed, x, self.ends) if self.backwards and x._layout.device else seed
            accumulate(pending, x._id, x._layout, seed)
        walk = backward if self.backwards else forward
        found = walk(self.records.copy(), pending, {x._id for x in self.ends})
        return [gradient_or_zeros(found, x) for x in self.ends]

    def _widest(self) -> int:
        """The bytes of the largest value that gets a gradient or a tangent."""
        layouts = [x for template, *_ in self.records for x in template.plan.outputs]
        layouts += [x._layout for x in (*self.starts, *self.ends)]
        return max([1, *[x.nbytes for x in layouts]])
