"""The matrix product."""

import numpy as np

import tape
from tests.table import FLOAT, Call, Row, sample


def transposing(a, b, transpose_a=False, transpose_b=False):
    return (a.mT if transpose_a else a) @ (b.mT if transpose_b else b)


ROWS = [
    Row(
        "MatMul",
        tape.matmul,
        np.matmul,
        [
            Call(sample("mk"), sample("kn")),
            Call(sample("bmk"), sample("kn", dtype="float32")),
            Call(sample("b1mk"), sample("3kn")),
            Call(sample("k"), sample("bkn")),
            Call(sample("mk", dtype="int64"), sample("k")),
            Call(sample("bmk"), sample("k")),
            Call(sample("k"), sample("k")),
        ],
        bad=[
            Call(sample("mk"), sample("nk")),
            Call(sample("m"), sample("n")),
            Call(sample("bmk"), sample("3kn")),
            Call(sample("mk"), 2.0),
        ],
    ),
    Row(
        "MatMul transposed",
        lambda a, b, **attrs: tape.execute("MatMul", a, b, **attrs),
        transposing,
        [
            Call(sample("km"), sample("nk"), transpose_a=True, transpose_b=True),
            Call(sample("bkm"), sample("kn"), transpose_a=True),
            Call(sample("bmk"), sample("nk"), transpose_b=True),
            Call(sample("bkm"), sample("k"), transpose_a=True),
            Call(sample("k"), sample("nk"), transpose_b=True),
        ],
        (*FLOAT, "complex128"),
        bad=[
            Call(sample("k"), sample("kn"), transpose_a=True),
            Call(sample("mk"), sample("kn"), transpose=True),
        ],
    ),
]
