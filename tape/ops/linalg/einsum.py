"""`einsum`: plans a contraction as views, sums and matrix products, and runs the plan."""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from tape.core.errors import ShapeError
from tape.core.sizes import estimate
from tape.core.spec import Unknown, as_dtype
from tape.core.tensor import Tensor, operand
from tape.kernels.runtime.layout import Kind, Shape
from tape.ops.basic.aliases import unlinked
from tape.ops.basic.casts import asarray, astype
from tape.ops.basic.elementwise import multiply
from tape.ops.basic.shapes import permute_dims, reshape
from tape.ops.indexing.diagonals import diagonal
from tape.ops.linalg.products import matmul
from tape.ops.linalg.subscripts import Label, Labels, from_sublists, parse

_Step: TypeAlias = Callable[[Tensor], Tensor]
_Sizes: TypeAlias = dict[Label, int]

_MOST_SEARCHED = 5  # operands; with more, trying every order takes longer than it is likely to save


def einsum(*operands: object, dtype: DTypeLike | None = None, optimize: object = True) -> Tensor:
    """Sums products over labelled axes: `einsum("ij,jk->ik", a, b)`, or with lists of ints,
    `einsum(a, [0, 1], b, [1, 2], [0, 2])`. It always chooses its own order, whatever `optimize`."""
    is_text = operands and isinstance(operands[0], str)
    subscripts, arrays = (operands[0], operands[1:]) if is_text else from_sublists(operands)
    tensors = [*map(operand, arrays)]
    return contract(tensors, *parse(subscripts, tuple([x.ndim for x in tensors])), dtype)


def contract(
    tensors: Sequence[Tensor],
    inputs: tuple[Labels, ...],
    output: Labels,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """`einsum`, given a label for every axis."""
    plan = _plan(inputs, output, tuple([x.shape for x in tensors]))
    dtype = np.result_type(*[x.dtype for x in tensors]) if dtype is None else as_dtype(dtype)
    pool = [
        _run(steps, x if x.dtype == dtype and x._layout.kind is not Kind.WEAK else astype(x, dtype))
        for steps, x in zip(plan.first, tensors)
    ]
    for left, right, product in plan.products:
        pool.append(product(pool[left], pool[right]))
    result = _run(plan.last, pool[-1])
    if result is tensors[0]:
        return asarray(result)
    return result if {*inputs[0]} <= {*output} else unlinked(result)  # a sum of one term is a copy


class _Plan(NamedTuple):
    """Steps for each operand; products, each of which joins the pool; steps for the last one."""

    first: list[list[_Step]]
    products: list[tuple[int, int, Callable[[Tensor, Tensor], Tensor]]]
    last: list[_Step]


def _run(steps: list[_Step], x: Tensor) -> Tensor:
    for step in steps:
        x = step(x)
    return x


@functools.lru_cache(maxsize=1024)
def _plan(inputs: tuple[Labels, ...], output: Labels, shapes: tuple[Shape, ...]) -> _Plan:
    sizes = _sizes(inputs, shapes)
    # An axis of size 1 is dropped at once. Broadcasting then needs no further thought.
    terms = [
        tuple([label for label, size in zip(labels, shape) if not size == 1])  # noqa: SIM201
        for labels, shape in zip(inputs, shapes)
    ]
    result = tuple([label for label in output if not sizes[label] == 1])  # noqa: SIM201
    first, live = [], {}
    for place, (labels, shape) in enumerate(zip(terms, shapes)):
        wanted = set(result).union(*terms[:place], *terms[place + 1 :])
        steps, live[place] = _alone(labels, wanted, sizes)
        first.append(_reshaping(shape, _shape(labels, sizes)) + steps)

    products: list[Any] = []
    for left, right in _order([*live.values()], result, sizes):
        if _leads(live[right], live[left], result):
            left, right = right, left
        a, b = live.pop(left), live.pop(right)
        product, labels = _pair(a, b, set(result).union(*live.values()), sizes)
        live[len(inputs) + len(products)] = labels
        products.append((left, right, product))
    (labels,) = live.values()
    return _Plan(first, products, _arranging(labels, result, _shape(output, sizes), sizes))


def _sizes(inputs: tuple[Labels, ...], shapes: tuple[Shape, ...]) -> _Sizes:
    sizes: _Sizes = {}
    for labels, shape in zip(inputs, shapes):
        for label, size in zip(labels, shape):
            known = sizes.setdefault(label, size)
            if known == 1 or (isinstance(known, Unknown) and size != 1):
                sizes[label] = known = size
            own = shape[labels.index(label)]  # a diagonal does not broadcast
            if size != own or (size != 1 and size != known):
                listed, other = ", ".join(map(str, shapes)), own if size != own else known
                name = repr(label) if isinstance(label, str) else "an axis of the ellipsis"
                raise ShapeError(f"einsum cannot match {listed}: {name} is both {other} and {size}")
    return sizes


def _alone(labels: Labels, wanted: Collection[Label], sizes: _Sizes) -> tuple[list[_Step], Labels]:
    """Takes an operand's diagonals, and sums over the labels that nothing else has."""
    steps: list[_Step] = []
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            i, j, *_ = (axis for axis, other in enumerate(labels) if other == label)
            steps.append(functools.partial(diagonal, axis1=i, axis2=j))
            labels = (*labels[:i], *labels[i + 1 : j], *labels[j + 1 :], label)
    if axes := tuple([axis for axis, label in enumerate(labels) if label not in wanted]):
        steps.append(lambda x: _total(x, axes))
    return steps, tuple([label for label in labels if label in wanted])


def _order(terms: list[Labels], result: Labels, sizes: _Sizes) -> Iterator[tuple[int, int]]:
    """Pairs of places in the pool, in an order of multiplication that takes little work."""
    places, fresh = [*range(len(terms))], itertools.count(len(terms))
    path: list[Any] = [places[:]]
    if len(terms) > 2:
        number = {label: n for n, label in enumerate(sizes)}
        known = {label: _guessed(n) for label, n in sizes.items()}
        arguments: list[Any] = []
        for labels in terms:
            arguments += np.broadcast_to(0.0, _shape(labels, known)), [*map(number.get, labels)]
        search = "optimal" if len(terms) <= _MOST_SEARCHED else "greedy"
        arguments.append([*map(number.get, result)])
        (_, *path), _ = np.einsum_path(*arguments, optimize=(search, 1 << 62))
    for group in path:
        so_far, *others = [places.pop(index) for index in sorted(group, reverse=True)][::-1]
        for other in others:
            yield so_far, other
            so_far = next(fresh)
        places.append(so_far)


def _guessed(size: int) -> int:
    """For choosing an order of products, of which any is right."""
    return 64 if isinstance(size, Unknown) else estimate(size)


def _leads(a: Labels, b: Labels, result: Labels) -> bool:
    """Whether `a` should be the left factor, so that the product needs no transposing."""
    return next((label in a for label in result if (label in a) != (label in b)), False)


def _pair(
    a: Labels, b: Labels, wanted: Collection[Label], sizes: _Sizes
) -> tuple[Callable[[Tensor, Tensor], Tensor], Labels]:
    """The product of two operands, and its labels."""
    larger = max(a, b, key=lambda labels: _guessed(math.prod(_shape(labels, sizes))))
    shared = [label for label in larger if label in a and label in b]  # so it may need no copy
    batch = tuple([label for label in shared if label in wanted])
    inner = tuple([label for label in shared if label not in wanted])
    rows = tuple([label for label in a if label not in b])
    columns = tuple([label for label in b if label not in a])
    labels, lead = batch + rows + columns, _shape(batch, sizes)

    if inner and (rows or columns):
        m, k, n = (math.prod(_shape(group, sizes)) for group in (rows, inner, columns))
        for_a = _arranging(a, batch + rows + inner, (*lead, m, k), sizes)
        for_b = _arranging(b, batch + inner + columns, (*lead, k, n), sizes)
        after = _reshaping((*lead, m, n), _shape(labels, sizes))
        return lambda x, y: _run(after, matmul(_run(for_a, x), _run(for_b, y))), labels

    def spread(own: Labels) -> list[_Step]:
        shape = tuple([sizes[label] if label in own else 1 for label in labels + inner])
        return _arranging(own, [x for x in labels + inner if x in own], shape, sizes)

    for_a, for_b, axes = spread(a), spread(b), tuple(range(-len(inner), 0))
    after = [lambda x: _total(x, axes)] if inner else []
    return lambda x, y: _run(after, multiply(_run(for_a, x), _run(for_b, y))), labels


def _total(x: Tensor, axes: Shape) -> Tensor:
    return x.sum(axes, x.dtype)


def _shape(labels: Sequence[Label], sizes: _Sizes) -> Shape:
    return tuple([sizes[label] for label in labels])


def _arranging(labels: Labels, order: Sequence[Label], shape: Shape, sizes: _Sizes) -> list[_Step]:
    axes = tuple(map(labels.index, order))
    steps: list[_Step] = [] if labels == tuple(order) else [lambda x: permute_dims(x, axes)]
    return steps + _reshaping(_shape(order, sizes), shape)


def _reshaping(old: Shape, new: Shape) -> list[_Step]:
    return [] if old == new else [lambda x: reshape(x, new)]
