"""Squared distances between all pairs of rows, without an array of all their differences."""

import numpy as np

from tape.core.definition import OpDef
from tape.core.errors import DTypeError, ShapeError
from tape.core.spec import TensorSpec, inexact, promoted
from tape.kernels.runtime.layout import Array, Layout
from tape.ops.basic.batching import BATCHING, looping
from tape.ops.basic.extras import scipy_module


def _pairs(a: Layout, b: Layout) -> TensorSpec:
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[1]:
        raise ShapeError(f"SquaredDistances needs rows of one length, not {a.shape} and {b.shape}")
    if (dtype := inexact(promoted(a, b))).kind == "c":
        raise DTypeError(f"SquaredDistances is not defined for {dtype}")
    return TensorSpec((a.shape[0], b.shape[0]), dtype)


def _squared_distances(a: Array, b: Array) -> Array:
    cdist = scipy_module("spatial.distance", "SquaredDistances").cdist
    return np.asarray(cdist(a.astype(float), b.astype(float), "sqeuclidean"))


SQUARED_DISTANCES = OpDef("SquaredDistances", _pairs, _squared_distances)
BATCHING[SQUARED_DISTANCES] = looping
