"""Random numbers that work under `function`, `vmap` and `checkpoint`."""

import math
import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from tape.autodiff.vmap.interpreter import for_each_example
from tape.core.errors import ArgumentError, DTypeError, ShapeError
from tape.core.execute import apply
from tape.core.spec import as_dtype, as_shape, broadcast_shapes, inexact, normalize_axis, promoted
from tape.core.tensor import Tensor, TensorLike, Variable, operand, snapshot
from tape.kernels.runtime.layout import DType, Shape
from tape.ops.basic.casts import asarray, astype, stop_gradient
from tape.ops.basic.elementwise import add, exp, isfinite, log, log1p, maximum, sigmoid
from tape.ops.basic.shapes import broadcast_to
from tape.ops.indexing.gathering import GATHER
from tape.ops.indexing.sorting import argsort
from tape.ops.math.softmax import softmax
from tape.ops.math.special.families import scipy_special
from tape.ops.nn.distributions import GAMMA_QUANTILE, POISSON, drawn_by_weight
from tape.ops.nn.sampling import BETWEEN, CHECK_PARAMETERS, NORMAL, PERMUTATION, PHILOX
from tape.state import current, restore

__all__ = ["Generator"]

Size: TypeAlias = int | Sequence[int] | None

_BITS = np.dtype(np.uint64)
_LEAST_DRAW = 2.0**-54  # stands in for a uniform draw of 0, whose logarithm is infinite
_counting = threading.Lock()  # so that two threads never make the same draw
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_counting.acquire,
        after_in_parent=_counting.release,
        after_in_child=_counting.release,
    )


class Generator:
    """Draws tensors as `np.random.Generator` draws arrays, though not the same numbers.

    Its state is in variables, so a compiled function draws afresh on each call, and draws what
    the plain function would. Under `vmap`, each example gets a draw of its own.
    """

    def __init__(self, seed: int | Sequence[int] | None = None) -> None:
        try:
            (key,) = np.random.SeedSequence(seed).generate_state(1, _BITS).view(np.int64)
        except (TypeError, ValueError):
            problem = f"a seed is None or integers that are not negative, not {seed!r}"
            raise ArgumentError(problem) from None
        self._key, self._draws = Variable(key, name="key"), Variable(np.int64(0), name="draws")

    def random(self, size: Size = None, dtype: DTypeLike = np.float64) -> Tensor:
        """Floats that are spread evenly over [0, 1)."""
        return self._draw(_shape("random", size), _floating(dtype))

    def uniform(
        self,
        low: TensorLike = 0.0,
        high: TensorLike = 1.0,
        size: Size = None,
        dtype: DTypeLike | None = None,
    ) -> Tensor:
        """Floats that are spread evenly from `low` to `high`, and differentiable in both."""
        shape, dtype, (start, stop) = _parameters("uniform", size, dtype, low, high)
        _refuse(stop < start, "uniform needs low <= high")
        return add(start, self._draw(shape, dtype) * (stop - start))

    def standard_normal(self, size: Size = None, dtype: DTypeLike = np.float64) -> Tensor:
        """Normal floats, of mean 0 and standard deviation 1."""
        shape, dtype = _shape("standard_normal", size), _floating(dtype)
        return apply(NORMAL, self._draw(shape, dtype), self._draw(shape, dtype))

    def normal(
        self,
        loc: TensorLike = 0.0,
        scale: TensorLike = 1.0,
        size: Size = None,
        dtype: DTypeLike | None = None,
    ) -> Tensor:
        """Normal floats, of mean `loc` and standard deviation `scale`, differentiable in both."""
        shape, dtype, (mean, spread) = _parameters("normal", size, dtype, loc, scale)
        _refuse(spread < 0.0, "normal needs scale >= 0")
        return add(mean, self.standard_normal(shape, dtype) * spread)

    def exponential(
        self, scale: TensorLike = 1.0, size: Size = None, dtype: DTypeLike | None = None
    ) -> Tensor:
        """Exponential floats of mean `scale`, and differentiable in that."""
        shape, dtype, (mean,) = _parameters("exponential", size, dtype, scale)
        _refuse(mean < 0.0, "exponential needs scale >= 0")
        return -log1p(-self._draw(shape, dtype)) * mean  # type: ignore[no-any-return]

    def gumbel(
        self,
        loc: TensorLike = 0.0,
        scale: TensorLike = 1.0,
        size: Size = None,
        dtype: DTypeLike | None = None,
    ) -> Tensor:
        """Floats of the Gumbel distribution of maxima, differentiable in `loc` and `scale`."""
        shape, dtype, (mode, spread) = _parameters("gumbel", size, dtype, loc, scale)
        _refuse(spread < 0.0, "gumbel needs scale >= 0")
        return add(mode, astype(-log(-log(self._positive(shape))), dtype, copy=False) * spread)

    def gamma(
        self,
        shape: TensorLike,
        scale: TensorLike = 1.0,
        size: Size = None,
        dtype: DTypeLike | None = None,
    ) -> Tensor:
        """Gamma floats, differentiable in `shape` and `scale`. It needs SciPy."""
        sizes, dtype, (a, spread) = _parameters("gamma", size, dtype, shape, scale)
        _refuse(spread < 0.0, "gamma needs scale >= 0")
        unit = exp(self._log_gamma("gamma needs a finite shape > 0", a, sizes))
        return astype(unit * spread, dtype, copy=False)

    def beta(
        self, a: TensorLike, b: TensorLike, size: Size = None, dtype: DTypeLike | None = None
    ) -> Tensor:
        """Beta floats, differentiable in `a` and `b`. It needs SciPy."""
        shape, dtype, both = _parameters("beta", size, dtype, a, b)
        first, second = (self._log_gamma("beta needs a finite a and b > 0", x, shape) for x in both)
        return astype(sigmoid(first - second), dtype, copy=False)

    def dirichlet(
        self, alpha: TensorLike, size: Size = None, dtype: DTypeLike | None = None
    ) -> Tensor:
        """Shares along the last axis of `alpha`, and differentiable in that. It needs SciPy."""
        _, dtype, _ = _parameters("dirichlet", None, dtype, alpha := _rows("dirichlet", alpha))
        shape = (*_shape("dirichlet", size, alpha[..., 0]), alpha.shape[-1])
        logs = self._log_gamma("dirichlet needs a finite alpha > 0", alpha, shape)
        return astype(softmax(logs), dtype, copy=False)

    def poisson(self, lam: TensorLike = 1.0, size: Size = None) -> Tensor:
        """Poisson integers of mean `lam`."""
        shape, _, (mean,) = _parameters("poisson", size, float, lam)
        mean = asarray(mean, float)
        _refuse(~((mean >= 0.0) & (mean <= 1e18)), "poisson needs 0 <= lam <= 1e18")
        return apply(POISSON, self._draw((2,), _BITS), broadcast_to(mean, shape))

    def categorical(self, logits: TensorLike, size: Size = None) -> Tensor:
        """Positions along the last axis of `logits`, with the chances softmax(logits)."""
        chances = softmax(astype(stop_gradient(_rows("categorical", logits)), float, copy=False))
        _refuse(~isfinite(chances).all(-1), "categorical needs logits whose largest is finite")
        return drawn_by_weight(chances, self.random(_shape("categorical", size, chances[..., 0])))

    def choice(
        self,
        a: TensorLike,
        size: Size = None,
        replace: bool = True,
        p: TensorLike | None = None,
        axis: int = 0,
    ) -> Tensor:
        """Items of `a` along an axis, or of `arange(a)`, with equal chances or those in `p`."""
        if not isinstance(a, int | np.integer):
            a = operand(a)
            axis = normalize_axis("choice", axis, a.ndim)
            return apply(GATHER, a, self.choice(a.shape[axis], size, replace, p), axis=axis)
        count = math.prod(shape := _shape("choice", size))
        if a < min(count, 1) or (count > a and not replace):
            raise ArgumentError(f"choice cannot take {count} of {a} items")
        if p is None and replace:
            return self.integers(max(a, 1), size=shape)
        if p is None:
            return self.permutation(a)[:count].reshape(shape)
        chances = _chances(p, int(a))
        if replace:
            return drawn_by_weight(chances, self.random(shape))
        _refuse((chances > 0.0).sum() < count, "choice has too few items whose chance is not 0")
        arrivals = -log(self._positive(chances.shape)) / chances  # of independent clocks
        return argsort(arrivals)[:count].reshape(shape)

    def integers(
        self,
        low: TensorLike,
        high: TensorLike | None = None,
        size: Size = None,
        dtype: DTypeLike = np.int64,
        endpoint: bool = False,
    ) -> Tensor:
        """Integers from `low` up to `high`, or from 0 up to `low`. `endpoint` includes the top."""
        dtype = as_dtype(dtype)
        if dtype.kind not in "biu":
            raise DTypeError(f"integers needs an integer or a bool dtype, not {dtype}")
        first, last = map(_bound, (0, low) if high is None else (low, high))
        shape = _shape("integers", size, first, last)
        _refuse(first > last if endpoint else first >= last, "integers was given an empty range")
        last = last if endpoint else last - 1
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        for outside in first < least, last > most:
            _refuse(outside, f"integers was given a range that {dtype} cannot hold")
        bounds = [asarray(x % 2**64 if type(x) is int else x, _BITS) for x in (first, last)]
        bits = self._draw(shape, _BITS), self._draw(shape, _BITS)
        return astype(apply(BETWEEN, *bits, *bounds), dtype)

    def permutation(self, x: TensorLike, axis: int = 0) -> Tensor:
        """`x` shuffled along an axis, or if it is an integer, `arange(x)` shuffled."""
        if isinstance(x, int | np.integer):
            normalize_axis("permutation", axis, 1)
            return apply(PERMUTATION, self._draw(_shape("permutation", int(x)), _BITS))
        x = operand(x)
        axis = normalize_axis("permutation", axis, x.ndim)
        return apply(GATHER, x, self.permutation(x.shape[axis]), axis=axis)

    def state_dict(self) -> dict[str, Tensor]:
        """All that decides the draws to come."""
        return current(self._variables())

    def load_state_dict(self, state: Mapping[str, object]) -> None:
        """Goes back to where `state_dict` was called."""
        restore(self._variables(), state)

    def _variables(self) -> dict[str, Variable]:
        return {"key": self._key, "draws": self._draws}

    def _positive(self, shape: Shape) -> Tensor:
        return maximum(self.random(shape), _LEAST_DRAW)

    def _log_gamma(self, problem: str, a: TensorLike, shape: Shape) -> Tensor:
        """A gamma of shape `a` is one of shape a + 1 times uniform ** (1 / a). In logarithms, that
        keeps its digits however small `a` is."""
        scipy_special("a gamma, beta or Dirichlet draw")
        a = asarray(a, float)
        _refuse(~((a > 0.0) & isfinite(a)), problem)
        raised = apply(GAMMA_QUANTILE, a + 1.0, self._positive(shape))
        return log(raised) + log(self._positive(shape)) / a

    def _draw(self, shape: Shape, dtype: DType) -> Tensor:
        with _counting:
            number = snapshot(self._draws)
            self._draws.assign_add(1)
        return for_each_example(
            lambda sizes: apply(PHILOX, self._key, number, shape=(*sizes, *shape), dtype=dtype)
        )


def _shape(name: str, size: Size, *parameters: TensorLike) -> Shape:
    """The shape of a draw: `size`, or else what its parameters broadcast to."""
    common = broadcast_shapes(name, *[operand(x).shape for x in parameters])
    shape = common if size is None else as_shape(size)
    if any(length < 0 for length in shape):
        raise ShapeError(f"{name} cannot draw a negative size, {size}")
    if common and broadcast_shapes(name, shape, common) != shape:
        raise ShapeError(f"{name} cannot fit parameters of shape {common} in the size {shape}")
    return shape


def _floating(dtype: DTypeLike) -> DType:
    result = as_dtype(dtype)
    if result not in (np.float32, np.float64):
        raise DTypeError(f"random floats are float32 or float64, not {result}")
    return result


def _parameters(
    name: str, size: Size, dtype: DTypeLike | None, *given: TensorLike
) -> tuple[Shape, DType, list[Any]]:
    """The shape and dtype of a draw, and its parameters, of which Python's numbers stay so."""
    common = promoted(*[operand(x)._layout for x in given])
    if common.kind == "c":
        raise DTypeError(f"{name} needs real parameters, not {common}")
    default = np.promote_types(common, np.float32) if common.kind == "f" else np.float64
    dtype = _floating(default if dtype is None else dtype)
    parameters = [x if type(x) in (int, float) else asarray(x, dtype) for x in given]
    return _shape(name, size, *given), dtype, parameters


def _rows(name: str, x: TensorLike) -> Tensor:
    x = asarray(x)
    if x.dtype.kind == "c":
        raise DTypeError(f"{name} needs real parameters, not {x.dtype}")
    if not x.ndim or x.shape[-1] == 0:
        raise ShapeError(f"{name} needs a last axis of classes, not an array of {x.shape}")
    return x


def _chances(p: TensorLike, count: int) -> Tensor:
    given = _rows("choice", p)
    if given.shape != (count,):
        raise ShapeError(f"choice needs a chance for each of {count} items, not {given.shape}")
    chances = astype(stop_gradient(given), float, copy=False)
    slack = math.sqrt(np.finfo(inexact(given.dtype)).eps)
    are_valid = (chances >= 0.0).all() & (abs(chances.sum() - 1.0) <= slack)
    _refuse(~are_valid, "choice needs chances that are at least 0 and sum to 1")
    return chances


def _bound(x: TensorLike) -> Any:
    if isinstance(x, int | np.integer):
        return int(x)
    x = asarray(x)
    if x.dtype.kind not in "iu":
        raise DTypeError(f"integers needs integer bounds, not {x.dtype}")
    return x


def _refuse(fault: Tensor | bool, problem: str) -> None:
    if isinstance(fault, Tensor):
        apply(CHECK_PARAMETERS, fault, problem=problem)
    elif fault:
        raise ArgumentError(problem)
