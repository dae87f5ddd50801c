"""Special functions, under SciPy's names. SciPy's own ufuncs of these names lead here too."""

import numpy as np

from tape.ops.basic.elementwise import erf, expm1, log1p, trunc
from tape.ops.interop.numpy.signatures import overrides
from tape.ops.interop.protocols import SCIPY_UFUNCS
from tape.ops.math.special.bessel import (
    i0,
    i0e,
    i1,
    i1e,
    iv,
    ive,
    j0,
    j1,
    jv,
    k0,
    k0e,
    k1,
    k1e,
    kv,
    kve,
    y0,
    y1,
    yv,
)
from tape.ops.math.special.gamma import beta, betaln, digamma, gamma, gammaln, polygamma
from tape.ops.math.special.incomplete import betainc, betaincc, gammainc, gammaincc
from tape.ops.math.special.integrals import ellipe, ellipk, expi, lambertw
from tape.ops.math.special.logarithms import (
    entr,
    expit,
    log_expit,
    logit,
    logsumexp,
    rel_entr,
    xlog1py,
    xlogy,
)
from tape.ops.math.special.normal import erfc, erfcinv, erfcx, erfinv, log_ndtr, ndtr, ndtri

__all__ = [
    "beta", "betainc", "betaincc", "betaln", "digamma", "ellipe", "ellipk", "entr", "erf", "erfc",
    "erfcinv", "erfcx", "erfinv", "expi", "expit", "expm1", "gamma", "gammainc", "gammaincc",
    "gammaln", "i0", "i0e", "i1", "i1e", "iv", "ive", "j0", "j1", "jv", "k0", "k0e", "k1", "k1e",
    "kv", "kve", "lambertw", "log1p", "log_expit", "log_ndtr", "logit", "logsumexp", "ndtr",
    "ndtri", "polygamma", "psi", "rel_entr", "xlog1py", "xlogy", "y0", "y1", "yv",
]  # fmt: skip

psi = digamma

SCIPY_UFUNCS.update({name: globals()[name] for name in __all__})
SCIPY_UFUNCS.update(jn=jv)
# On the real line, `jve` and `yve` scale by 1.
SCIPY_UFUNCS.update(
    jve=jv, yve=yv, kn=lambda n, x: kv(trunc(n), x), yn=lambda n, x: yv(trunc(n), x)
)
overrides(np.i0)(i0)
