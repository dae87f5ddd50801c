"""What the distributions share: freezing, `loc` and `scale`, the support and bad parameters."""

import functools
import inspect
import math
import pkgutil
from collections.abc import Callable
from typing import Any

import scipy.stats

from tape.core.tensor import Tensor, TensorLike, operand
from tape.ops.basic.elementwise import exp, floor, isnan, log, log1p, where
from tape.ops.interop.originals import Original, call_original
from tape.ops.math.special.families import double

Formula = Callable[..., Tensor]  # of a point and the shape parameters
_Parameter = inspect.Parameter


class Distribution:
    """One of SciPy's distributions. A method that a subclass lacks is SciPy's own."""

    def __init__(self, name: str) -> None:
        self._name, self._original = name, getattr(scipy.stats, name)
        self.__doc__ = self._original.__doc__

    def __call__(self, /, *args: object, **kwds: object) -> "Frozen":
        return Frozen(self, args, kwds)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._original, name)
        return Original(value, f"scipy.stats.{self._name}.{name}") if callable(value) else value

    def __reduce__(self) -> tuple[object, ...]:
        return pkgutil.resolve_name, (f"tape.scipy.stats:{self._name}",)

    def __repr__(self) -> str:
        return f"<tape.scipy.stats.{self._name}>"


class Frozen:
    """A distribution with its parameters."""

    def __init__(
        self, dist: Distribution, args: tuple[object, ...], kwds: dict[str, object]
    ) -> None:
        self.dist, self.args, self.kwds = dist, args, kwds

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if hasattr(type(self.dist), name):
            kwds = {key: value for key, value in self.kwds.items() if key != "seed"}
            return lambda x: getattr(self.dist, name)(x, *self.args, **kwds)
        title = f"scipy.stats.{self.dist._name}.{name}"
        made = call_original(self.dist._original, title, self.args, self.kwds)
        if "seed" in self.kwds:  # so that the next draw goes on from this one
            self.kwds["seed"] = made.random_state
        value = getattr(made, name)
        return Original(value, title) if callable(value) else value


def _are_positive(*shapes: Tensor) -> Tensor | bool:
    return functools.reduce(lambda so_far, x: so_far & (x > 0), shapes, True)  # type: ignore[arg-type, return-value]


class _Univariate(Distribution):
    """The formulas are those of the standard form, and need hold only inside the support.

    `support` is for one that depends on the shapes, and `is_open` leaves its lower end out.
    """

    _placing: tuple[tuple[str, int], ...]  # the parameters after the shapes, with their defaults

    def __init__(
        self,
        name: str,
        log_density: Formula,
        cdf: Formula,
        sf: Formula,
        *,
        logcdf: Formula | None = None,
        logsf: Formula | None = None,
        density: Formula | None = None,
        is_valid: Callable[..., Tensor | bool] = _are_positive,
        support: Callable[..., tuple[Tensor | float, Tensor | float]] | None = None,
        is_open: bool = False,
    ) -> None:
        super().__init__(name)
        self._log_density, self._is_valid, self._is_open = log_density, is_valid, is_open
        self._support = support or (lambda *_: (self._original.a, self._original.b))
        self._density = density or (lambda *args: exp(log_density(*args)))
        self._cdf, self._logcdf = cdf, logcdf or functools.partial(_log_tail, cdf, sf)
        self._sf, self._logsf = sf, logsf or functools.partial(_log_tail, sf, cdf)
        shapes = (self._original.shapes or "").replace(",", " ").split()
        parameters = [*((shape, _Parameter.empty) for shape in shapes), *self._placing]
        self._signature = inspect.Signature(
            [_Parameter(x, _Parameter.POSITIONAL_OR_KEYWORD, default=d) for x, d in parameters]
        )

    def __call__(self, /, *args: object, **kwds: object) -> Frozen:
        self._signature.bind(*args, **kwds)
        return super().__call__(*args, **kwds)

    def cdf(self, x: TensorLike, *args: TensorLike, **kwds: TensorLike) -> Tensor:
        """The probability of `x` or less."""
        return self._tail(self._cdf, 0.0, 1.0, _Point(self, x, args, kwds))

    def logcdf(self, x: TensorLike, *args: TensorLike, **kwds: TensorLike) -> Tensor:
        """The logarithm of `cdf`."""
        return self._tail(self._logcdf, -math.inf, 0.0, _Point(self, x, args, kwds))

    def sf(self, x: TensorLike, *args: TensorLike, **kwds: TensorLike) -> Tensor:
        """The probability of more than `x`."""
        return self._tail(self._sf, 1.0, 0.0, _Point(self, x, args, kwds))

    def logsf(self, x: TensorLike, *args: TensorLike, **kwds: TensorLike) -> Tensor:
        """The logarithm of `sf`."""
        return self._tail(self._logsf, 0.0, -math.inf, _Point(self, x, args, kwds))

    def _tail(self, formula: Formula, below: float, above: float, point: "_Point") -> Tensor:
        raise NotImplementedError


def _log_tail(tail: Formula, other: Formula, *args: Tensor) -> Tensor:
    value = tail(*args)
    return where(value < 0.5, log(value), log1p(-other(*args)))


class _Point:
    """The arguments of one call, with `x` moved to the standard form as `z`."""

    lowest: Tensor | float
    highest: Tensor | float

    def __init__(self, dist: _Univariate, x: TensorLike, args: Any, kwds: Any) -> None:
        given = dist._signature.bind(*args, **kwds).arguments
        self.z = _real(x) - _real(given.pop("loc")) if "loc" in given else _real(x)
        self.scale = _real(given.pop("scale")) if "scale" in given else None
        self.shapes = [*map(_real, given.values())]
        self.lowest, self.highest = dist._support(*self.shapes)
        self._is_valid = dist._is_valid(*self.shapes)
        if self.scale is not None:
            self.z, self._is_valid = self.z / self.scale, self._is_valid & (self.scale > 0)

    def checked(self, result: Tensor) -> Tensor:
        """NaN for bad parameters, or if `x` is."""
        return where(self._is_valid & ~isnan(self.z), result, math.nan)


def _real(x: TensorLike) -> Tensor:
    return double(operand(x))


class Continuous(_Univariate):
    _placing = ("loc", 0), ("scale", 1)

    def pdf(self, x: TensorLike, *args: TensorLike, **kwds: TensorLike) -> Tensor:
        """The density."""
        point = _Point(self, x, args, kwds)
        value = self._inside(self._density, 0.0, point)
        return point.checked(value if point.scale is None else value / point.scale)

    def logpdf(self, x: TensorLike, *args: TensorLike, **kwds: TensorLike) -> Tensor:
        """The logarithm of the density."""
        point = _Point(self, x, args, kwds)
        value = self._log_density(point.z, *point.shapes)
        value = value if point.scale is None else value - log(point.scale)
        return point.checked(self._inside(lambda *_: value, -math.inf, point))

    def _inside(self, formula: Formula, outside: float, point: _Point) -> Tensor:
        z, value = point.z, formula(point.z, *point.shapes)
        if isinstance(point.lowest, Tensor) or point.lowest > -math.inf:
            value = where(z <= point.lowest if self._is_open else z < point.lowest, outside, value)
        if isinstance(point.highest, Tensor) or point.highest < math.inf:
            value = where(z > point.highest, outside, value)
        return value

    def _tail(self, formula: Formula, below: float, above: float, point: _Point) -> Tensor:
        value = where(point.z <= point.lowest, below, formula(point.z, *point.shapes))
        return point.checked(where(point.z >= point.highest, above, value))


class Discrete(_Univariate):
    _placing = (("loc", 0),)

    def pmf(self, k: TensorLike, *args: TensorLike, **kwds: TensorLike) -> Tensor:
        """The probability of `k`."""
        return self._inside(self._density, 0.0, _Point(self, k, args, kwds))

    def logpmf(self, k: TensorLike, *args: TensorLike, **kwds: TensorLike) -> Tensor:
        """The logarithm of the probability of `k`."""
        return self._inside(self._log_density, -math.inf, _Point(self, k, args, kwds))

    def _inside(self, formula: Formula, outside: float, point: _Point) -> Tensor:
        k = floor(point.z)
        is_inside = (k == point.z) & (k >= point.lowest) & (k <= point.highest)
        return point.checked(where(is_inside, formula(k, *point.shapes), outside))

    def _tail(self, formula: Formula, below: float, above: float, point: _Point) -> Tensor:
        k = floor(point.z)
        value = where(k < point.lowest, below, formula(k, *point.shapes))
        return point.checked(where(k >= point.highest, above, value))
