"""Random numbers that work under `function`, `vmap` and `checkpoint`."""

import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from tape.autodiff.vmap.interpreter import for_each_example
from tape.core.errors import ArgumentError, DTypeError, ShapeError
from tape.core.execute import apply
from tape.core.spec import as_dtype, as_shape, broadcast_shapes, normalize_axis, promoted
from tape.core.tensor import Tensor, TensorLike, Variable, operand, snapshot
from tape.kernels.runtime.layout import DType, Shape
from tape.ops.basic.casts import asarray, astype
from tape.ops.basic.elementwise import add
from tape.ops.indexing.gathering import GATHER
from tape.ops.nn.sampling import BETWEEN, CHECK_PARAMETERS, NORMAL, PERMUTATION, PHILOX
from tape.state import current, restore

__all__ = ["Generator"]

Size: TypeAlias = int | Sequence[int] | None

_BITS = np.dtype(np.uint64)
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
