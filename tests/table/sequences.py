"""Scans, sorting, the convolution of vectors, and what is composed of gathers and joins."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import tape
from tape.ops.interop.protocols import IMPLEMENTATIONS
from tests.table import REAL, Call, Row, indices, sample

BAD_AXES = [Call(sample("mn"), axis=axis) for axis in (2, -3, 0.5)]


def along(name, function, reference, *more, **options):
    calls = [Call(sample("mn", -1.5, 1.5), axis=1), Call(sample("bmn"), axis=-3), Call(sample("n"))]
    return Row(name, function, reference, [*calls, *more], bad=BAD_AXES, **options)


def argsort(x, axis=-1, descending=False):
    return np.argsort(-x if descending else x, axis, stable=True)


def convolve(a, b, mode="full"):
    return tape.execute("Convolve", a, b, mode=mode)


FROM_THE_START = Call(sample("mn"), axis=0, include_initial=True)
TIES = Call(sample("mn", 0, 2, "int64"), descending=True)

ROWS = [
    along("CumSum", tape.cumulative_sum, np.cumulative_sum, FROM_THE_START),
    along("CumProd", tape.cumulative_prod, np.cumulative_prod, FROM_THE_START),
    along("ArgSort", tape.argsort, argsort, TIES),
    along("sort", tape.sort, np.sort),
    along("diff", tape.diff, np.diff),
    along("flip", tape.flip, np.flip),
    along("var", tape.var, np.var, Call(sample("mn"), axis=0, correction=1, keepdims=True)),
    along("std", tape.std, np.std),
    along("roll", lambda x, **k: tape.roll(x, 2, **k), lambda x, **k: np.roll(x, 2, **k)),
    along("repeat", lambda x, **k: tape.repeat(x, 2, **k), lambda x, **k: x.repeat(2, **k)),
    Row("tile", tape.tile, np.tile, [Call(sample("mn"), (2, 1, 3))], bad=[Call(sample("n"), -1)]),
    Row("tril", tape.tril, np.tril, [Call(sample("bmn"), k=1)], bad=[Call(sample(""))]),
    Row(
        "take_along_axis",
        tape.take_along_axis,
        np.take_along_axis,
        [Call(sample("m4"), indices("mk", 4), axis=1), Call(sample("mn"), indices("k1", "m"), 0)],
        bad=[Call(sample("mn"), indices("m", "n")), Call(sample("n"), [9])],
    ),
    Row(
        "IsIn",
        tape.isin,
        np.isin,
        [
            Call(sample("mn", then=np.round), sample("k", then=np.round)),
            Call(sample("n"), 1.0, invert=True),
        ],
        REAL,
    ),
    Row(
        "Windows",
        lambda x, *args: IMPLEMENTATIONS[sliding_window_view](x, *args),
        sliding_window_view,
        [Call(sample("mk"), 2, 1), Call(sample("nk"), (3, 2)), Call(sample("k"), (2, 2), (0, 0))],
        bad=[Call(sample("m"), 9), Call(sample("mn"), 2), Call(sample("m"), -1)],
    ),
    Row(
        "SearchSorted",
        tape.searchsorted,
        np.searchsorted,
        [
            Call(sample("k", 0, 9, then=np.sort), sample("mn")),
            Call(sample("k", then=np.sort), 0.5, side="right"),
        ],
        REAL,
        bad=[Call(sample("mn"), 1), Call(sample("n"), 1, side="middle")],
    ),
    Row(
        "Convolve",
        convolve,
        np.convolve,
        [
            Call(sample("k"), sample("m")),
            Call(sample("k"), sample("m"), "valid"),
            Call(sample("m"), sample("k"), "valid"),
        ],
        bad=[Call(sample("mn"), sample("n")), Call(sample("n"), sample("n"), "half")],
    ),
]
