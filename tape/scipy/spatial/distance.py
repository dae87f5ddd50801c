"""`scipy.spatial.distance`. As for a norm, the gradient of a distance of 0 is 0."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tape.core.errors import ShapeError
from tape.core.execute import apply
from tape.core.tensor import Tensor, TensorLike
from tape.ops.basic.casts import asarray, astype
from tape.ops.basic.creation import zeros
from tape.ops.basic.elementwise import sqrt, where
from tape.ops.basic.shapes import concat
from tape.ops.indexing.checks import require
from tape.ops.interop.originals import Unsupported, fall_through, or_original
from tape.ops.linalg.distances import SQUARED_DISTANCES
from tape.ops.linalg.norms import vector_norm
from tape.ops.linalg.solvers import inv

__all__ = ["cdist", "pdist", "squareform"]

# Each metric takes both sets of rows, then the rows whose statistics it may need, and its options.
_Optional = TensorLike | None


def _root(squares: Tensor) -> Tensor:
    return where(squares == 0, 0.0, sqrt(squares))


def _sqeuclidean(a: Tensor, b: Tensor, rows: object = None, *, w: _Optional = None) -> Tensor:
    if w is None:
        return apply(SQUARED_DISTANCES, a, b)
    return (a[:, None] - b) ** 2 @ _weights(w, a)


def _minkowski(
    a: Tensor, b: Tensor, rows: object, *, p: float = 2.0, w: _Optional = None
) -> Tensor:
    if isinstance(p, Tensor) or not p > 0:
        raise Unsupported("this `p`")
    if p == 2:
        return _root(_sqeuclidean(a, b, w=w))
    if w is None:
        return vector_norm(a[:, None] - b, axis=-1, ord=p)
    if p == math.inf:
        return where(_weights(w, a) > 0, abs(a[:, None] - b), 0.0).max(-1)
    total = abs(a[:, None] - b) ** p @ _weights(w, a)
    return total if p == 1 else where(total == 0, 0.0, total ** (1 / p))


def _weights(w: TensorLike, a: Tensor) -> Tensor:
    if (w := astype(w, float)).shape != a.shape[1:]:
        raise ShapeError(f"weights of shape {w.shape} do not fit rows of {a.shape[1]} elements")
    require(~(w < 0), "weights must not be negative")
    return w


def _cosine(a: Tensor, b: Tensor, rows: object = None) -> Tensor:
    """From the distance of the unit vectors, since 1 less their product would cancel."""
    return _sqeuclidean(*(x / vector_norm(x, axis=1, keepdims=True) for x in (a, b))) / 2


def _seuclidean(a: Tensor, b: Tensor, rows: Tensor, *, V: _Optional = None) -> Tensor:
    scale = sqrt(rows.var(0, ddof=1) if V is None else _weights(V, a))
    return _root(_sqeuclidean(a / scale, b / scale))


def _mahalanobis(a: Tensor, b: Tensor, rows: Tensor, *, VI: _Optional = None) -> Tensor:
    inverse = inv(np.atleast_2d(np.cov(rows.T))) if VI is None else astype(VI, float)
    differences = a[:, None] - b
    return _root((differences @ inverse * differences).sum(-1))


_METRICS: dict[str, Callable[..., Tensor]] = {
    "sqeuclidean": _sqeuclidean,
    "euclidean": lambda *args, w=None: _minkowski(*args, p=2, w=w),
    "cityblock": lambda *args, w=None: _minkowski(*args, p=1, w=w),
    "chebyshev": lambda *args, w=None: _minkowski(*args, p=math.inf, w=w),
    "minkowski": _minkowski,
    "cosine": _cosine,
    "correlation": lambda a, b, rows: _cosine(*(x - x.mean(1, keepdims=True) for x in (a, b))),
    "seuclidean": _seuclidean,
    "mahalanobis": _mahalanobis,
}


def _rows(x: TensorLike) -> Tensor:
    if (x := asarray(x)).ndim != 2:
        raise ShapeError(f"distances need a matrix with a point in each row, not {x.shape}")
    if x.dtype.kind == "c":
        raise Unsupported("complex points")
    return astype(x, float, copy=False)


def _metric(name: object, options: dict[str, Any]) -> Callable[..., Tensor]:
    if not isinstance(name, str) or name not in _METRICS:
        raise Unsupported(f"metric={name!r}")
    for key in options.keys() - (_METRICS[name].__kwdefaults__ or {}).keys():
        raise Unsupported(f"`{key}`")
    return _METRICS[name]


@or_original("scipy.spatial.distance.cdist")
def cdist(XA: TensorLike, XB: TensorLike, metric: object = "euclidean", **kwargs: Any) -> Tensor:
    """The distance of each row of `XA` from each of `XB`."""
    a, b = _rows(XA), _rows(XB)
    if a.shape[1] != b.shape[1]:
        raise ShapeError(f"cdist needs rows of one length, not {a.shape} and {b.shape}")
    return _metric(metric, kwargs)(a, b, concat([a, b]), **kwargs)


@or_original("scipy.spatial.distance.pdist")
def pdist(X: TensorLike, metric: object = "euclidean", **kwargs: Any) -> Tensor:
    """The distance of each row from each later one, as a vector."""
    x = _rows(X)
    return _metric(metric, kwargs)(x, x, x, **kwargs)[np.triu_indices(len(x), 1)]


@or_original("scipy.spatial.distance.squareform")
def squareform(X: TensorLike, force: str = "no", checks: bool = True) -> Tensor:
    """The symmetric matrix of the distances that `pdist` gives, or the reverse."""
    x = asarray(X)
    if x.ndim not in {"tomatrix": [1], "tovector": [2]}.get(force.lower(), [1, 2]):
        raise ShapeError(f"squareform with {force=} cannot take an array of {x.shape}")
    size = len(x) if x.ndim == 2 else (1 + math.isqrt(1 + 8 * len(x))) // 2
    if x.shape not in ((size, size), (math.comb(size, 2),)):
        raise ShapeError(f"the distances of no set of points have the shape {x.shape}")
    above = np.triu_indices(size, 1)
    if x.ndim == 2:
        if checks:
            require(
                (x == x.T).all() & (x.diagonal() == 0).all(),
                "a distance matrix must be symmetric, with a diagonal of zeros",
            )
        return x[above]
    places = np.zeros((size, size), int)
    places[above] = np.arange(1, len(x) + 1)
    return concat([zeros(1, x.dtype), x])[places + places.T]


__getattr__, __dir__ = fall_through(__name__)
