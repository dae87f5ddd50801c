"""Ops that rearrange, and new tensors."""

import numpy as np

import tape
from tests.table import Call, Row, sample

ROWS = [
    Row(
        "Reshape",
        tape.reshape,
        np.reshape,
        [Call(sample("m4"), (2, -1)), Call(sample("bmn"), -1), Call(sample(""), (1, 1))],
        bad=[Call(sample("mn"), shape) for shape in (5, (-1, -1), (-1, 5), (-3, -4), 12.0)],
    ),
    Row(
        "Transpose",
        tape.permute_dims,
        np.transpose,
        [Call(sample("bmn"), (1, -1, 0)), Call(sample("mn")), Call(sample(""))],
        bad=[Call(sample("mn"), axes) for axes in ((0,), (0, 0), (0, 2))],
    ),
    Row(
        "BroadcastTo",
        tape.broadcast_to,
        np.broadcast_to,
        [Call(sample("31"), (2, 3, 50)), Call(sample(""), 3), Call(sample("1"), (0, 2))],
        bad=[Call(sample("mn"), shape) for shape in (4, (3, 5), (-1, 3, 4))],
    ),
    Row(
        "Concat",
        tape.concat,
        np.concatenate,
        [
            Call([sample("mn"), sample("mk"), sample("m1")], axis=-1),
            Call([sample("mn", dtype="float32"), sample("kn"), sample("1n", dtype="int64")]),
            Call([sample("mn"), sample("")], axis=None),
        ],
        bad=[
            Call([]),
            Call([sample(""), sample("")]),
            Call([sample("mn"), sample("mk")]),
            Call([sample("mn"), sample("n")]),
            Call([sample("mn")], axis=2),
            Call(3.0),
        ],
    ),
    Row(
        "stack",
        tape.stack,
        np.stack,
        [Call([sample("mn"), sample("mn")], axis=1), Call([sample(""), sample("", dtype="int64")])],
        bad=[Call([]), Call([sample("m"), sample("n")]), Call([sample("m")], axis=2), Call(3.0)],
    ),
    Row(
        "asarray",
        tape.asarray,
        np.asarray,
        [Call([[sample("mn")], [sample("mn")]]), Call([sample(""), 2.0]), Call(sample("n"), "c16")],
        bad=[Call([sample("m"), sample("n")]), Call([[1.0], [1.0, 2.0]]), Call({"a": 1.0})],
    ),
    Row(
        "swapaxes",
        tape.swapaxes,
        np.swapaxes,
        [Call(sample("bmn"), 0, -1)],
        bad=[Call(sample("mn"), 0, 2), Call(sample("mn"), 0, 1.0)],
    ),
    Row(
        "matrix_transpose",
        tape.matrix_transpose,
        np.matrix_transpose,
        [Call(sample("bmn"))],
        bad=[Call(sample("n"))],
    ),
    Row(
        "moveaxis",
        tape.moveaxis,
        np.moveaxis,
        [Call(sample("bmn"), 0, -1), Call(sample("bmnk"), (0, 1), (3, 0))],
        bad=[Call(sample("bmn"), (0, 1), 2), Call(sample("mn"), 2, 0)],
    ),
    Row(
        "expand_dims",
        tape.expand_dims,
        np.expand_dims,
        [Call(sample("mn"), 1), Call(sample("n"), (0, -1)), Call(sample(""), 0)],
        bad=[Call(sample("n"), 2), Call(sample("n"), (0, 0))],
    ),
    Row(
        "squeeze",
        tape.squeeze,
        np.squeeze,
        [Call(sample("1m1n")), Call(sample("1m1"), -1), Call(sample("11"), (0, 1))],
        bad=[Call(sample("mn"), 0), Call(sample("1"), 1)],
    ),
    Row("zeros_like", tape.zeros_like, np.zeros_like, [Call(sample("mn")), Call(sample(""), "i4")]),
    Row("ones_like", tape.ones_like, np.ones_like, [Call(sample("mn")), Call(sample(""), "f4")]),
    Row(
        "full_like",
        tape.full_like,
        np.full_like,
        [Call(sample("mn"), 2), Call(sample("mn"), sample("n"))],
        bad=[Call(sample("mn"), sample("m"))],
    ),
]
