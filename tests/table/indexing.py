"""Indexing, and its transposes."""

import operator

import numpy as np

import tape
from tests.table import Call, Row, indices, mask, sample


def scatter_add(base, updates, *index, axis):
    result = base.copy()
    np.add.at(result, (*[slice(None)] * axis, *index), updates)
    return result


def assemble(*pieces, shape, keys):
    result = np.zeros(shape, np.result_type(*pieces))
    for piece, key in zip(pieces, keys, strict=True):
        result[tuple(slice(*item) if isinstance(item, tuple) else item for item in key)] += piece
    return result


def executing(name):
    return lambda *inputs, **attrs: tape.execute(name, *inputs, **attrs)


HALVES = ((0, 2, None),), ((2, 4, None),)

ROWS = [
    Row(
        "Slice",
        operator.getitem,
        operator.getitem,
        [
            Call(sample("bmn"), np.s_[1, ::-1, None, 1:]),
            Call(sample("mn"), np.s_[..., -1]),
            Call(sample("mn"), np.s_[None, :, ::2]),
            Call(sample("mn"), np.s_[2, 3]),
            Call(sample(""), np.s_[None, ...]),
        ],
        bad=[
            Call(sample("mn"), key) for key in np.s_[3, -4, (0, 0, 0), (..., ...), ::0, 0.5:, "a"]
        ],
    ),
    Row(
        "Gather",
        operator.getitem,
        operator.getitem,
        [
            Call(sample("3n"), sample("mk", -3, 3, "int64")),
            Call(sample("bmn"), (slice(None), indices("k1", "m"), sample("3", 0, "n", "uint8"))),
            Call(sample("bmn"), (indices("k", "b"), slice(None), 1)),
            Call(sample("n"), indices("", "n")),
        ],
        bad=[
            Call(sample("mn"), sample("k", 3, 9, "int64")),
            Call(sample("mn"), sample("k", -9, -4, "int64")),
            Call(sample("mn"), sample("k", 0, 1)),
            Call(sample("mn"), (indices("k", "m"), indices("b", "n"))),
        ],
    ),
    Row(
        "NonZero",
        operator.getitem,
        operator.getitem,
        [Call(sample("mn"), mask("mn")), Call(sample("mn"), (..., mask("n")))],
        bad=[Call(sample("mn"), mask("n"))],
        reads_values=True,
    ),
    Row(
        "ScatterAdd",
        executing("ScatterAdd"),
        scatter_add,
        [
            Call(sample("3n"), sample("kn"), indices("k", 3), axis=0),
            Call(sample("bmn"), sample("bk"), indices("k", "m"), indices("1", "n"), axis=1),
        ],
        bad=[
            Call(sample("mn"), sample("kn"), sample("k", 3, 9, "int64"), axis=0),
            Call(sample("mn"), sample("km"), indices("k", "m"), axis=0),
            Call(sample("mn"), sample("kn"), indices("k", "m"), axis=2),
        ],
    ),
    Row(
        "Assemble",
        executing("Assemble"),
        assemble,
        [
            Call(sample((2, 99)), sample((99,)), shape=(4, 99), keys=(HALVES[0], (1,))),
            Call(sample("2"), sample("2", dtype="float32"), shape=(4,), keys=HALVES),
        ],
        bad=[Call(sample("2"), shape=(4,), keys=HALVES), Call(sample("3"), shape=(4,), keys=((),))],
    ),
]
