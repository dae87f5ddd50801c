"""Diagonals, and the products that are composed of views, sums and the matrix product."""

import numpy as np

import tape
from tests.table import Call, Row, sample

DTYPES = ("float64", "float32", "complex128", "int64")


def row(function, calls, bad=(), dtypes=DTYPES):
    """NumPy's function is its own reference: on tensors it runs ours."""
    return Row(function.__name__, function, function, calls, dtypes, bad)


ROWS = [
    Row(
        "einsum",
        tape.einsum,
        np.einsum,
        [
            Call("bmk,kn,nn->bm", sample("bmk"), sample("kn"), sample("nn")),
            Call("...i,...i", sample("b1k"), sample("mk")),
            Call("iji,j->", sample("mnm"), sample("1")),
        ],
        DTYPES,
    ),
    Row(
        "tensordot",
        tape.tensordot,
        np.tensordot,
        [Call(sample("kbm"), sample("mnk"), axes=([0, -1], [2, 0])), Call(sample("m"), 2.0, 0)],
        DTYPES,
        bad=[
            Call(sample("mk"), sample("1n"), 1),
            Call(sample("mk"), sample("kn"), -1),
            Call(sample("mk"), sample("kn"), 3),
            Call(sample("mk"), sample("kn"), ([0, 1], [0])),
            Call(sample("mk"), sample("kn"), (0, 1, 1)),
        ],
    ),
    Row(
        "vecdot",
        tape.vecdot,
        np.vecdot,
        [Call(sample("b1k"), sample("mk")), Call(sample("km"), sample("k"), axis=0)],
        DTYPES,
        bad=[Call(sample("mk"), sample("m1")), Call(sample("mk"), sample("nk"))],
    ),
    row(
        np.dot,
        [Call(sample("mk"), sample("bkn")), Call(sample("bmk"), sample("k")), Call(sample("k"), 2)],
        [Call(sample("mk"), sample("b1n"))],
    ),
    row(np.inner, [Call(sample("mk"), sample("bnk")), Call(sample(""), sample("k"))]),
    row(np.vdot, [Call(sample("mk"), sample("km"))], [Call(sample("m"), sample("k"))]),
    row(np.outer, [Call(sample("bm"), sample("n"))]),
    row(np.kron, [Call(sample("bm"), sample("n")), Call(sample(""), sample("mn"))]),
    row(
        np.cross,
        [Call(sample("n3"), sample("b13")), Call(sample("3n"), sample("3"), axisa=0, axisc=0)],
        [Call(sample("4"), sample("4")), Call(sample("m3"), sample("n3"))],
    ),
    Row(
        "Diagonal",
        np.diagonal,
        np.diagonal,
        [
            Call(sample("mbn"), 1, 0, 2),
            Call(sample("mn"), -1),
            Call(sample("mn"), 2, axis1=-1, axis2=0),
            Call(sample("mn"), 7),
        ],
        bad=[Call(sample("m")), Call(sample("mn"), 0, 1, 1), Call(sample("mn"), 0.5)],
    ),
    row(np.trace, [Call(sample("mnb")), Call(sample("bmn"), -1, 1, 2)]),
    row(np.matvec, [Call(sample("mk"), sample("bk"))], [Call(sample("k"), sample("k"))]),
    row(np.vecmat, [Call(sample("k"), sample("bkn"))], [Call(sample("1"), sample("kn"))]),
]
