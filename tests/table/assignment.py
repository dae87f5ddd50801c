"""The ops behind item assignment."""

import numpy as np

import tape
from tests.table import Call, Row, indices, sample


def assigned(x, key, value):
    result = x.copy()
    result[key] = value
    return result


ROWS = [
    Row("Copy", lambda x: tape.execute("Copy", x), np.array, [Call(sample("mn"))]),
    Row(
        "SetSlice",
        lambda x, key, value: assigned(tape.asarray(x), key, value),
        assigned,
        [
            Call(sample("mn"), np.s_[::-2], sample("n")),
            Call(sample("bmn"), np.s_[1, ..., 2], sample("")),
        ],
        bad=[Call(sample("mn"), 3, sample("n")), Call(sample("mn"), 0, sample("k"))],
    ),
    Row(
        "Scatter",
        lambda x, key, value: assigned(tape.asarray(x), key, value),
        assigned,
        [
            Call(sample("3n"), indices("k", 3), sample("kn")),
            Call(sample("bmn"), (indices("k", "b"), slice(None), indices("k", "n")), sample("m")),
        ],
        bad=[Call(sample("mn"), sample("k", 3, 9, "int64"), sample("n"))],
    ),
]
