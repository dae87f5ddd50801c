"""The special functions. `tests/ops/math/special` tests their tails and hard points."""

import numpy as np
import scipy.special

from tape import special
from tests.table import REAL, Call, Row, sample


def in_double(function):
    """SciPy's function, rounded to the arguments' own precision."""

    def reference(*args):
        dtype = np.result_type(*args)
        result = function(*[np.asarray(x, float) for x in args])
        return np.asarray(result, dtype if dtype.kind == "f" else float)

    return reference


def row(name, function, *ranges, dtypes=REAL):
    calls = [
        Call(*[sample("mn", *bounds) for bounds in ranges]),
        Call(*[sample(shape, *bounds) for shape, bounds in zip(["", "n", "m1"], ranges)]),
    ]
    bad = [Call(*["text"] * len(ranges)), Call(*[1j] * len(ranges))]
    reference = in_double(getattr(scipy.special, function))
    return Row(name, getattr(special, function), reference, calls, dtypes, bad)


ANY, POSITIVE, UNIT = (-3, 3), (1, 6), (0.1, 0.9)
FEW = ("float64", "float32")  # for the long formulas, each of which takes a while to compile

ROWS = [
    row("Erfc", "erfc", ANY),
    row("ErfInv", "erfinv", (-0.9, 0.9)),
    row("Ndtr", "ndtr", ANY, dtypes=FEW),
    row("LogNdtr", "log_ndtr", (-9, 3), dtypes=FEW),
    row("Expit", "expit", ANY),
    row("Logit", "logit", UNIT, dtypes=FEW),
    row("LogExpit", "log_expit", ANY, dtypes=FEW),
    row("XLogY", "xlogy", ANY, POSITIVE, dtypes=FEW),
    row("XLog1pY", "xlog1py", ANY, POSITIVE, dtypes=FEW),
    row("Entr", "entr", POSITIVE, dtypes=FEW),
    row("RelEntr", "rel_entr", POSITIVE, POSITIVE, dtypes=FEW),
    row("GammaLn", "gammaln", POSITIVE),
    row("Gamma", "gamma", POSITIVE),
    row("Polygamma", "digamma", POSITIVE, dtypes=FEW),
    row("BetaLn", "betaln", (0.5, 14), (0.5, 14), dtypes=FEW),
    row("Beta", "beta", POSITIVE, POSITIVE, dtypes=FEW),
    row("BesselI i0", "i0", ANY),
    row("Bessel k1e", "k1e", POSITIVE, dtypes=FEW),
    row("ErfcInv", "erfcinv", UNIT, dtypes=FEW),
    row("Erfcx", "erfcx", (-1, 6), dtypes=FEW),
    row("Ndtri", "ndtri", UNIT, dtypes=FEW),
    row("Elliptic", "ellipk", (-3, 0.9), dtypes=FEW),
    row("Expi", "expi", POSITIVE, dtypes=FEW),
    Row(
        "LambertW",
        special.lambertw,
        scipy.special.lambertw,
        [Call(sample("mn", *POSITIVE)), Call(sample("n", *POSITIVE), 1)],
        ("float64", "complex128"),
    ),
    row("GammaInc lower", "gammainc", POSITIVE, POSITIVE),
    row("GammaInc upper", "gammaincc", POSITIVE, POSITIVE),
    row("BetaInc", "betainc", POSITIVE, POSITIVE, UNIT),
    Row(
        "logsumexp with weights",
        lambda a, b, **options: special.logsumexp(a, b=b, **options),
        lambda a, b, **options: scipy.special.logsumexp(a, b=b, **options),
        [
            Call(sample("34"), sample("4", *POSITIVE), axis=1),
            Call(sample("n"), sample("mn"), axis=0, keepdims=True, return_sign=True),
        ],
        FEW,
    ),
]
