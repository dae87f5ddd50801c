"""The distributions of vectors."""

import math
from typing import Any

import numpy as np

from tape.core.errors import ShapeError
from tape.core.tensor import Tensor, TensorLike
from tape.ops.basic.casts import astype, stop_gradient
from tape.ops.basic.creation import eye, zeros
from tape.ops.basic.elementwise import exp, floor, isfinite, log, where
from tape.ops.basic.shapes import concat, moveaxis, squeeze
from tape.ops.indexing.checks import require
from tape.ops.interop.originals import Unsupported, or_original
from tape.ops.linalg.decompositions import cholesky
from tape.ops.linalg.solvers import solve_triangular
from tape.ops.math.special.gamma import gammaln
from tape.ops.math.special.logarithms import xlogy
from tape.ops.math.special.normal import LOG_ROOT_TWO_PI
from tape.scipy.stats._distributions import Distribution, Frozen


class MultivariateNormal(Distribution):
    def __call__(  # type: ignore[override]
        self,
        mean: Any = None,
        cov: Any = 1,
        allow_singular: bool = False,
        seed: Any = None,
        **kwds: Any,
    ) -> Frozen:
        """As in SciPy, which factorises it now, a later write to `cov` has no effect."""
        kept = cov.copy() if isinstance(cov, Tensor | np.ndarray) else cov
        return super().__call__(mean, kept, allow_singular, seed=seed, **kwds)

    @staticmethod
    @or_original("scipy.stats.multivariate_normal.logpdf")
    def logpdf(
        x: TensorLike,
        mean: TensorLike | None = None,
        cov: TensorLike | None = 1,
        allow_singular: bool = False,
    ) -> Tensor:
        """The logarithm of the density at points along the last axis. It reads the lower triangle
        of `cov`, which may also be a scalar or a vector of variances."""
        if allow_singular:
            raise Unsupported("allow_singular=True")
        x, cov = astype(x, float), astype(1 if cov is None else cov, float)
        mean = zeros(len(cov) if cov.ndim > 1 else 1) if mean is None else astype(mean, float)
        size = mean.size
        if size == 1:
            mean, cov = mean.reshape(1), cov.reshape(1, 1) if cov.size == 1 else cov
        if mean.ndim != 1 or cov.shape not in ((), (size,), (size, size)):
            raise ShapeError(
                f"a mean of shape {mean.shape} does not fit a covariance of {cov.shape}"
            )
        require(isfinite(cov), "array must not contain infs or NaNs")
        factor = cholesky(cov if cov.ndim == 2 else cov * eye(size))
        offsets = (x[:, None] if size == 1 and x.ndim == 1 else x) - mean
        z = solve_triangular(factor, offsets.reshape(-1, size).T, lower=True)
        constant = log(factor.diagonal()).sum() + size * LOG_ROOT_TWO_PI
        return squeeze((-0.5 * (z * z).sum(0) - constant).reshape(offsets.shape[:-1])).copy()

    @staticmethod
    @or_original("scipy.stats.multivariate_normal.pdf")
    def pdf(
        x: TensorLike,
        mean: TensorLike | None = None,
        cov: TensorLike | None = 1,
        allow_singular: bool = False,
    ) -> Tensor:
        """The density."""
        return exp(MultivariateNormal.logpdf(x, mean, cov, allow_singular))


class Dirichlet(Distribution):
    def logpdf(self, x: TensorLike, alpha: TensorLike) -> Tensor:
        """The logarithm of the density at points along the first axis, whose last element may be
        left out."""
        x, alpha = astype(x, float), astype(alpha, float)
        if alpha.ndim != 1 or not x.ndim or len(alpha) - len(x) not in (0, 1):
            raise ShapeError(f"dirichlet cannot match x of {x.shape} with alpha of {alpha.shape}")
        x = moveaxis(x if len(x) == len(alpha) else concat([x, 1 - x.sum(0, keepdims=True)]), 0, -1)
        require(~(alpha <= 0), "all of dirichlet's parameters must be greater than 0")
        require(~((x < 0) | (x > 1)), "each element of x must lie between 0 and 1")
        require(~((x == 0) & (alpha < 1)), "x must be greater than 0 where alpha is less than 1")
        require(~(abs(x.sum(-1) - 1) > 1e-9), "x must lie within the simplex: its sum must be 1")
        constant = gammaln(alpha).sum() - gammaln(alpha.sum())
        return squeeze(xlogy(alpha - 1, x).sum(-1) - constant).copy()

    def pdf(self, x: TensorLike, alpha: TensorLike) -> Tensor:
        """The density."""
        return exp(self.logpdf(x, alpha))


class Multinomial(Distribution):
    def logpmf(self, x: TensorLike, n: TensorLike, p: TensorLike) -> Tensor:
        """The logarithm of the probability of counts along the last axis. The last of `p` is
        taken to be what the others leave."""
        x, n, p = astype(x, float), floor(astype(n, float)), astype(p, float)
        if not x.ndim or not p.ndim or x.shape[-1] != p.shape[-1]:
            raise ShapeError(f"multinomial cannot match x of {x.shape} with p of {p.shape}")
        k, rest = floor(x), 1 - p.sum(-1, keepdims=True)
        # If it is only rounding that `p` lacks, it keeps its value, and still takes the gradient.
        rest = where(abs(rest) > 1e-15, rest, rest - stop_gradient(rest))
        p = concat([p[..., :-1], p[..., -1:] + rest], -1)
        value = gammaln(n + 1) + (xlogy(k, p) - gammaln(k + 1)).sum(-1)
        value = where(((k == x) & (k >= 0)).all(-1) & (k.sum(-1) == n), value, -math.inf)
        return where(((p >= 0) & (p <= 1)).all(-1) & (n >= 0), value, math.nan)

    def pmf(self, x: TensorLike, n: TensorLike, p: TensorLike) -> Tensor:
        """The probability of counts along the last axis."""
        return exp(self.logpmf(x, n, p))


multivariate_normal = MultivariateNormal("multivariate_normal")
dirichlet = Dirichlet("dirichlet")
multinomial = Multinomial("multinomial")
