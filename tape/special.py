"""Special functions, under SciPy's names. SciPy's own ufuncs of these names lead here too."""

import numpy as np

from tape.ops.basic.elementwise import erf, expm1, log1p
from tape.ops.interop.numpy.signatures import overrides
from tape.ops.interop.protocols import SCIPY_UFUNCS
from tape.ops.math.special.bessel import i0, i1
from tape.ops.math.special.gamma import betaln, digamma, gamma, gammaln, polygamma
from tape.ops.math.special.incomplete import betainc, gammainc, gammaincc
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
from tape.ops.math.special.normal import erfc, erfinv, log_ndtr, ndtr

__all__ = [
    "betainc", "betaln", "digamma", "entr", "erf", "erfc", "erfinv", "expit", "expm1", "gamma",
    "gammainc", "gammaincc", "gammaln", "i0", "i1", "log1p", "log_expit", "log_ndtr", "logit",
    "logsumexp", "ndtr", "polygamma", "psi", "rel_entr", "xlog1py", "xlogy",
]  # fmt: skip

psi = digamma

SCIPY_UFUNCS.update({name: globals()[name] for name in __all__})
overrides(np.i0)(i0)
