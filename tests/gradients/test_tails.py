"""Values, slopes and curvatures against mpmath's, in the tails and at scales from 1e-30 to 1e30.

A result may be off by as much as a few roundings of it, or of its arguments, would explain.
"""

import functools
import itertools

import mpmath as mp
import numpy as np
import pytest

import tape
from tape import nn, special

ROUNDINGS = 16
LOOSER = {"log_ndtr": 256}  # its curvature is a difference that loses five bits near -6
SCALES = [1e-30, 1e-20, 1e-12, 1e-4, 0.3, 1.7, 1e4, 1e12, 1e20, 1e30]
POSITIVE = [*SCALES, 5, 9, 13, 20, 26, 40, 85, 300, 700]
REAL = [*POSITIVE, *(-x for x in POSITIVE)]
UNIT = [1e-30, 1e-12, 1e-4, 0.3, 0.6, 0.999, 1 - 2**-23]
WITHIN_ONE = [*UNIT, *(-x for x in UNIT)]
MODERATE = [x for x in REAL if abs(x) < 1e3]
SOME = [-1e30, -40, -1e-12, 1e-30, 1e-20, 0.3, 9, 1e12]
LOGITS = [-300, -40, -12, 0, 0.5]
OTHERS = [-290, -40.5, -11, 0.25]


def softplus(x):
    return mp.log1p(mp.exp(x))


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def logsumexp(*xs):
    return max(xs) + mp.log(mp.fsum(mp.exp(x - max(xs)) for x in xs))


def first_log_share(*xs):
    return xs[0] - logsumexp(*xs)


def of_row(function):
    return lambda *columns: function(np.stack(columns, -1))


def class_loss(**options):
    def loss(x):
        return nn.cross_entropy(x, np.zeros(len(x), int), reduction="none", **options)

    return of_row(loss)


def unreduced(loss):
    return functools.partial(loss, reduction="none")


# The function, its exact twin, and the points for each argument.
TABLE = {
    "sqrt": (np.sqrt, mp.sqrt, POSITIVE),
    "cbrt": (np.cbrt, mp.cbrt, POSITIVE),
    "reciprocal": (np.reciprocal, lambda x: 1 / x, REAL),
    "exp": (np.exp, mp.exp, MODERATE),
    "exp2": (np.exp2, lambda x: 2**x, MODERATE),
    "expm1": (np.expm1, mp.expm1, MODERATE),
    "log": (np.log, mp.log, POSITIVE),
    "log2": (np.log2, lambda x: mp.log(x, 2), POSITIVE),
    "log10": (np.log10, mp.log10, POSITIVE),
    "log1p": (np.log1p, mp.log1p, POSITIVE + WITHIN_ONE),
    "sin": (np.sin, mp.sin, MODERATE),
    "cos": (np.cos, mp.cos, MODERATE),
    "tan": (np.tan, mp.tan, MODERATE),
    "sinc": (np.sinc, mp.sincpi, MODERATE),
    "arcsin": (np.arcsin, mp.asin, WITHIN_ONE),
    "arccos": (np.arccos, mp.acos, WITHIN_ONE),
    "arctan": (np.arctan, mp.atan, REAL),
    "sinh": (np.sinh, mp.sinh, MODERATE),
    "cosh": (np.cosh, mp.cosh, MODERATE),
    "tanh": (np.tanh, mp.tanh, REAL),
    "arcsinh": (np.arcsinh, mp.asinh, REAL),
    "arccosh": (np.arccosh, mp.acosh, [1 + 2**-22, *(x for x in POSITIVE if x > 1)]),
    "arctanh": (np.arctanh, mp.atanh, WITHIN_ONE),
    "divide": (np.divide, lambda a, b: a / b, SCALES, SCALES),
    "power": (np.power, lambda a, b: a**b, SCALES, [-2.5, -1e-4, 1e-12, 0.3, 1, 1.7, 3]),
    "hypot": (np.hypot, mp.hypot, SOME, SCALES),
    "arctan2": (np.arctan2, mp.atan2, SOME, SCALES),
    "complex abs": (lambda a, b: abs(a + 1j * b), mp.hypot, SOME, SCALES),
    "logaddexp": (np.logaddexp, logsumexp, SOME, LOGITS),
    "logaddexp2": (np.logaddexp2, lambda a, b: mp.log(2**a + 2**b, 2), LOGITS, LOGITS),
    "sigmoid": (nn.sigmoid, sigmoid, REAL),
    "softplus": (nn.softplus, softplus, REAL),
    "log_sigmoid": (nn.log_sigmoid, lambda x: -softplus(-x), REAL),
    "silu": (nn.silu, lambda x: x * sigmoid(x), REAL),
    "gelu": (nn.gelu, lambda x: x * mp.ncdf(x), REAL),
    "gelu by tanh": (
        lambda x: nn.gelu(x, "tanh"),
        lambda x: x * sigmoid(mp.sqrt(8 / mp.pi) * (x + 0.044715 * x**3)),
        REAL,
    ),
    "logsumexp": (of_row(lambda x: tape.logsumexp(x, -1)), logsumexp, LOGITS, OTHERS, [-60]),
    "softmax": (
        of_row(lambda x: nn.softmax(x)[:, 0]),
        lambda *xs: mp.exp(first_log_share(*xs)),
        *(LOGITS, OTHERS, [-60]),
    ),
    "log_softmax": (
        of_row(lambda x: nn.log_softmax(x)[:, 0]),
        first_log_share,
        *(LOGITS, OTHERS, [-60]),
    ),
    "cross_entropy": (class_loss(), lambda *xs: -first_log_share(*xs), LOGITS, OTHERS, [-60]),
    "smoothed cross_entropy": (
        class_loss(label_smoothing=0.25),
        lambda a, b: logsumexp(a, b) - (7 * a + b) / 8,
        *(LOGITS, LOGITS),
    ),
    "binary_cross_entropy": (
        unreduced(nn.binary_cross_entropy_with_logits),
        lambda x, t: t * softplus(-x) + (1 - t) * softplus(x),
        *([*SOME, 0, 40], [0, 0.3, 1]),
    ),
    "huber_loss": (
        unreduced(nn.huber_loss),
        lambda x, t: (x - t) ** 2 / 2 if abs(x - t) < 1 else abs(x - t) - 0.5,
        *(SOME, [0]),
    ),
    "erf": (special.erf, mp.erf, REAL),
    "erfc": (special.erfc, mp.erfc, REAL),
    "ndtr": (special.ndtr, mp.ncdf, REAL),
    "log_ndtr": (special.log_ndtr, lambda x: mp.log(mp.ncdf(x)), REAL),
    "expit": (special.expit, sigmoid, REAL),
    "log_expit": (special.log_expit, lambda x: -softplus(-x), REAL),
    "logit": (special.logit, lambda p: mp.log(p / (1 - p)), UNIT),
    "entr": (special.entr, lambda x: -x * mp.log(x), SCALES),
    "xlogy": (special.xlogy, lambda x, y: x * mp.log(y), SOME, SCALES),
    "xlog1py": (special.xlog1py, lambda x, y: x * mp.log1p(y), SOME, SCALES),
    "rel_entr": (special.rel_entr, lambda x, y: x * mp.log(x / y), SCALES[::2], SCALES),
}


def derivative(function, argnums):
    """Elementwise, for each of these arguments in turn."""
    for argnum in argnums:
        function = tape.grad(lambda *args, f=function: f(*args).sum(), argnum)
    return function


def exact_derivative(exact, point, argnums):
    """By central differences, in so many digits that the tails show beside 1."""
    if not argnums:
        return exact(*point)
    place, step = argnums[0], mp.ldexp(abs(point[argnums[0]]) or 1, -64)
    ends = [[x + side * step * (i == place) for i, x in enumerate(point)] for side in (1, -1)]
    above, below = (exact_derivative(exact, end, argnums[1:]) for end in ends)
    return (above - below) / (2 * step)


@functools.cache
def reference(exact, point, argnums):
    """A derivative, and how much it changes per relative change in itself and in the arguments."""
    with mp.workprec(1000):
        point = [*map(mp.mpf, point)]
        value = exact_derivative(exact, point, argnums)
        nudge = mp.ldexp(1, -30)
        nudged = [[x + x * nudge * (x is moved) for x in point] for moved in point]
        changes = [abs(exact_derivative(exact, p, argnums) - value) / nudge for p in nudged]
        return float(value), float(abs(value) + sum(changes))


def faults(function, exact, axes, dtype, wrap, roundings):
    eps, tiny, huge = (float(getattr(np.finfo(dtype), name)) for name in ("eps", "tiny", "max"))
    points = np.float32([*itertools.product(*axes)])
    places = range(min(len(axes), 2))
    for argnums in [(), *zip(places), *itertools.product(places, repeat=2)]:
        results = wrap(derivative(function, argnums))(*map(tape.asarray, points.T.astype(dtype)))
        assert results.dtype == dtype
        for point, result in zip(points.tolist(), results.tolist()):
            value, sensitivity = reference(exact, (*point,), (*sorted(argnums),))
            allowed = roundings * (eps * sensitivity + max(tiny, 1e-130))
            slope = abs(reference(exact, (*point,), argnums[:1])[0])
            if argnums[1:] and slope and not tiny < slope < huge:
                continue  # the second pass starts from a slope that the dtype cannot hold
            if abs(value) + allowed < huge and not abs(result - value) <= allowed:
                yield f"derivative {argnums} at {np.float32(point)}: {result:.8g}, not {value:.8g}"


@pytest.mark.parametrize("wrap", [lambda f: f, tape.function], ids=["eager", "compiled"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", TABLE)
def test_to_second_order(name, dtype, wrap):
    function, exact, *axes = TABLE[name]
    assert not [*faults(function, exact, axes, dtype, wrap, LOOSER.get(name, ROUNDINGS))]
