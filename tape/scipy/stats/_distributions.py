"""What the distributions share: freezing, `loc` and `scale`, the support and bad parameters."""

import functools
import inspect
import math
import pkgutil
from collections.abc import Callable
from typing import Any

import scipy.stats

from tape.core.tensor import Tensor, TensorLike, operand
from tape.ops.basic.elementwise import exp, floor, isnan, log, log1p, sqrt, where
from tape.ops.indexing.checks import require
from tape.ops.interop.originals import Original, call_original
from tape.ops.math.special.families import double
from tape.scipy.stats._quantiles import Formula, quantile

Moments = Callable[..., tuple[TensorLike, TensorLike]]  # the mean and the variance, from the shapes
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
            return functools.partial(_with_parameters, getattr(self.dist, name), self.args, kwds)
        title = f"scipy.stats.{self.dist._name}.{name}"
        made = call_original(self.dist._original, title, self.args, self.kwds)
        if "seed" in self.kwds:  # so that the next draw goes on from this one
            self.kwds["seed"] = made.random_state
        value = getattr(made, name)
        return Original(value, title) if callable(value) else value


def _with_parameters(
    method: Callable[..., Any], args: Any, kwds: Any, /, *point: object, **named: object
) -> Any:
    """Calls a method for a frozen distribution. Its own argument, if it has one, comes first."""
    first = next(iter(inspect.signature(method).parameters)) if named else None
    if first in named:
        point = (named.pop(first), *point)
    if named or len(point) != (method.__name__ not in ("mean", "median", "std", "var")):
        raise TypeError(f"these arguments do not fit {method.__name__} of a frozen distribution")
    return method(*point, *args, **kwds)


def _are_positive(*shapes: Tensor) -> Tensor | bool:
    return functools.reduce(lambda so_far, x: so_far & (x > 0), shapes, True)  # type: ignore[arg-type, return-value]


class _Univariate(Distribution):
    """The formulas are those of the standard form, and need hold only inside the support.

    `support` is for one that depends on the shapes, and `is_open` leaves its lower end out.
    Without `moments`, the mean and the variance have no derivatives by the shapes.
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
        moments: Moments | None = None,
        is_valid: Callable[..., Tensor | bool] = _are_positive,
        support: Callable[..., tuple[Tensor | float, Tensor | float]] | None = None,
        is_open: bool = False,
    ) -> None:
        super().__init__(name)
        self._log_density, self._is_valid, self._is_open = log_density, is_valid, is_open
        self._moments = moments or Original(self._original.stats, f"scipy.stats.{name}.stats")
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

    def mean(self, *args: TensorLike, **kwds: TensorLike) -> Tensor:
        """The expected value."""
        given = _Parameters(self, args, kwds)
        return given.placed(self._moments(*given.shapes)[0])

    def var(self, *args: TensorLike, **kwds: TensorLike) -> Tensor:
        """The variance."""
        given = _Parameters(self, args, kwds)
        variance = _real(self._moments(*given.shapes)[1])
        if given.scale is not None:
            variance = variance * given.scale**2
        is_valid = given.is_valid if given.loc is None else given.is_valid & ~isnan(given.loc)
        return where(is_valid, variance, math.nan)

    def std(self, *args: TensorLike, **kwds: TensorLike) -> Tensor:
        """The standard deviation."""
        return sqrt(self.var(*args, **kwds))

    def _tail(self, formula: Formula, below: float, above: float, point: "_Point") -> Tensor:
        raise NotImplementedError


def _log_tail(tail: Formula, other: Formula, *args: Tensor) -> Tensor:
    value = tail(*args)
    return where(value < 0.5, log(value), log1p(-other(*args)))


class _Parameters:
    """Those of one call. A `loc` or a `scale` that is not given is None."""

    lowest: Tensor | float
    highest: Tensor | float

    def __init__(self, dist: _Univariate, args: Any, kwds: Any) -> None:
        given = dist._signature.bind(*args, **kwds).arguments
        self.loc = _real(given.pop("loc")) if "loc" in given else None
        self.scale = _real(given.pop("scale")) if "scale" in given else None
        self.shapes = [*map(_real, given.values())]
        self.lowest, self.highest = dist._support(*self.shapes)
        self.is_valid = dist._is_valid(*self.shapes)
        if self.scale is not None:
            self.is_valid = self.is_valid & (self.scale > 0)

    def placed(self, z: TensorLike) -> Tensor:
        """A point of the standard form, scaled and shifted. It is NaN for bad parameters."""
        x = _real(z) if self.scale is None else z * self.scale
        return where(self.is_valid, x if self.loc is None else x + self.loc, math.nan)


class _Point(_Parameters):
    """The parameters, and `x` moved to the standard form as `z`."""

    def __init__(self, dist: _Univariate, x: TensorLike, args: Any, kwds: Any) -> None:
        super().__init__(dist, args, kwds)
        offset = _real(x) if self.loc is None else _real(x) - self.loc
        self.z = offset if self.scale is None else offset / self.scale

    def checked(self, result: Tensor) -> Tensor:
        """NaN for bad parameters, or if `x` is."""
        return where(self.is_valid & ~isnan(self.z), result, math.nan)


def _real(x: TensorLike) -> Tensor:
    return double(operand(x))


class Continuous(_Univariate):
    _placing = ("loc", 0), ("scale", 1)

    def __init__(self, name: str, *formulas: Formula, **options: Any) -> None:
        super().__init__(name, *formulas, **options)
        self._ppf = quantile(name, False, self._cdf, self._log_density, self._original.numargs)
        self._isf = quantile(name, True, self._sf, self._log_density, self._original.numargs)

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

    def ppf(self, q: TensorLike, *args: TensorLike, **kwds: TensorLike) -> Tensor:
        """The inverse of `cdf`."""
        return self._inverse(self._ppf, 0, _real(q), _Parameters(self, args, kwds))

    def isf(self, q: TensorLike, *args: TensorLike, **kwds: TensorLike) -> Tensor:
        """The inverse of `sf`."""
        return self._inverse(self._isf, 1, _real(q), _Parameters(self, args, kwds))

    def median(self, *args: TensorLike, **kwds: TensorLike) -> Tensor:
        """The point that has half of the probability on each side."""
        return self.ppf(0.5, *args, **kwds)

    def interval(
        self, confidence: TensorLike, *args: TensorLike, **kwds: TensorLike
    ) -> tuple[Tensor, Tensor]:
        """The ends of the range that has this probability, and leaves equal tails."""
        mass = _real(confidence)
        require(~((mass < 0) | (mass > 1)), "confidence must be between 0 and 1 inclusive")
        return self.ppf((1 - mass) / 2, *args, **kwds), self.ppf((1 + mass) / 2, *args, **kwds)

    def _inverse(self, formula: Formula, at_lowest: int, q: Tensor, given: _Parameters) -> Tensor:
        z = where(q == at_lowest, given.lowest, formula(q, *given.shapes))
        return given.placed(where(q == 1 - at_lowest, given.highest, z))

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
