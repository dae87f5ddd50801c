"""`scipy.stats`: densities and distribution functions, differentiable in every real argument."""

from tape.ops.interop.originals import fall_through
from tape.scipy.stats._continuous import (
    beta,
    cauchy,
    chi2,
    expon,
    f,
    gamma,
    gumbel_r,
    halfcauchy,
    halfnorm,
    invgamma,
    laplace,
    logistic,
    lognorm,
    norm,
    pareto,
    rayleigh,
    t,
    truncnorm,
    uniform,
    weibull_min,
)
from tape.scipy.stats._discrete import bernoulli, binom, geom, nbinom, poisson
from tape.scipy.stats._multivariate import dirichlet, multinomial, multivariate_normal

__all__ = [
    "bernoulli", "beta", "binom", "cauchy", "chi2", "dirichlet", "expon", "f", "gamma", "geom",
    "gumbel_r", "halfcauchy", "halfnorm", "invgamma", "laplace", "logistic", "lognorm",
    "multinomial", "multivariate_normal", "nbinom", "norm", "pareto", "poisson", "rayleigh", "t",
    "truncnorm", "uniform", "weibull_min",
]  # fmt: skip

__getattr__, __dir__ = fall_through(__name__)
