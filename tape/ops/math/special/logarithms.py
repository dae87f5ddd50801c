"""Logarithms of probabilities, and the way back from them."""

import math

from tape.core.execute import apply
from tape.core.spec import Axes, inexact, promoted
from tape.core.tensor import Tensor, TensorLike, operand
from tape.ops.basic.casts import astype, stop_gradient
from tape.ops.basic.elementwise import (
    chain,
    exp,
    isinf,
    isnan,
    log,
    log1p,
    logaddexp,
    sigmoid,
    sign,
    where,
)
from tape.ops.math import softmax
from tape.ops.math.special.families import from_formula


def _logit(p: Tensor) -> Tensor:
    """Near a half the odds are near one, so there it takes their excess over one."""
    return where(p < 0.25, log(p / (1.0 - p)), log1p((2.0 * p - 1.0) / (1.0 - p)))


def _weighted(x: Tensor, y: Tensor, logarithm: Tensor) -> Tensor:
    return where((x == 0) & ~isnan(y), 0.0, x * logarithm)


def log_ratio(x: Tensor, y: Tensor) -> Tensor:
    """log(x / y), where the quotient is near one or out of range too."""
    ratio = x / y
    far = where((ratio > 1e-300) & (ratio < 1e300), log(ratio), log(x) - log(y))
    return where((ratio > 0.5) & (ratio < 2.0), log1p((x - y) / y), far)


def _relative_entropy(x: Tensor, y: Tensor) -> Tensor:
    outside = (x < 0) | (y < 0)
    return where(isnan(x) | isnan(y), math.nan, where(outside, math.inf, chain(x, log_ratio(x, y))))


EXPIT = from_formula("Expit", lambda x: sigmoid(x))
LOGIT = from_formula("Logit", _logit)
LOG_EXPIT = from_formula("LogExpit", lambda x: -logaddexp(0.0, -x))
XLOGY = from_formula("XLogY", lambda x, y: _weighted(x, y, log(y)))
XLOG1PY = from_formula("XLog1pY", lambda x, y: _weighted(x, y, log1p(y)))
ENTR = from_formula("Entr", lambda x: where(x < 0, -math.inf, chain(-x, log(x))))
REL_ENTR = from_formula("RelEntr", _relative_entropy)


def expit(x: TensorLike, /) -> Tensor:
    """1 / (1 + exp(-x))"""
    return apply(EXPIT, x)


def logit(p: TensorLike, /) -> Tensor:
    """log(p / (1 - p)), the inverse of `expit`."""
    return apply(LOGIT, p)


def log_expit(x: TensorLike, /) -> Tensor:
    """log(expit(x)), accurate in both tails."""
    return apply(LOG_EXPIT, x)


def xlogy(x: TensorLike, y: TensorLike, /) -> Tensor:
    """x * log(y), and 0 where x is 0."""
    return apply(XLOGY, x, y)


def xlog1py(x: TensorLike, y: TensorLike, /) -> Tensor:
    """x * log1p(y), and 0 where x is 0."""
    return apply(XLOG1PY, x, y)


def entr(x: TensorLike, /) -> Tensor:
    """-x * log(x): 0 at 0, and minus infinity below."""
    return apply(ENTR, x)


def rel_entr(x: TensorLike, y: TensorLike, /) -> Tensor:
    """x * log(x / y): 0 where x is 0, and infinity where either is negative."""
    return apply(REL_ENTR, x, y)


def logsumexp(
    a: TensorLike,
    axis: Axes = None,
    b: TensorLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """log(sum(b * exp(a))), without overflow. With `return_sign`, the logarithm of the sum's
    magnitude, and its sign."""
    if b is None and not return_sign:
        return softmax.logsumexp(a, axis, keepdims=keepdims)
    a, b = operand(a), operand(1 if b is None else b)
    a = astype(a, inexact(promoted(a._layout, b._layout)), copy=False)
    top = softmax.logsumexp(where(b != 0, a.real, -math.inf), axis, keepdims=True)
    top = where(isinf(top), top, stop_gradient(top))  # an infinite term gets its gradient here
    total = chain(b, exp(where(isinf(a) & (a == top), 0.0, a - top))).sum(axis, keepdims=keepdims)
    result = log(abs(total) if return_sign else total) + top.reshape(total.shape)
    return (result, sign(total)) if return_sign else result
