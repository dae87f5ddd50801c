"""`SparseArray`: a `Pattern`, and a tensor of the values that it stores."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import optree
from numpy.typing import DTypeLike

from tape.core.arrays import Placeholder
from tape.core.errors import ArgumentError, ShapeError
from tape.core.execute import apply
from tape.core.location import warn
from tape.core.scope import local
from tape.core.spec import as_shape, broadcast_shapes, normalize_axes
from tape.core.tensor import Tensor, from_array, operand
from tape.kernels.runtime.layout import Array, DType, Shape
from tape.ops.basic.casts import asarray, astype, conj, imag, real
from tape.ops.basic.creation import zeros
from tape.ops.basic.shapes import concat, reshape
from tape.ops.indexing.gathering import GATHER, SCATTER_ADD
from tape.ops.sparse import products
from tape.ops.sparse.patterns import FORMATS, Pattern, SciPyArray, merged, scipy_sparse

CLASSES: dict[tuple[str, str], type[SparseArray]] = {}  # by format and kind

_ADVICE = "Use tape.stop_gradient of its data if a constant is meant."
# The ufuncs that SciPy's arrays have as methods, which is how NumPy applies them to those.
_KEEP_ZERO = frozenset({
    "arcsin", "arcsinh", "arctan", "arctanh", "ceil", "deg2rad", "expm1", "floor", "log1p",
    "rad2deg", "rint", "sign", "sin", "sinh", "sqrt", "tan", "tanh", "trunc",
})  # fmt: skip


class SparseArray:
    """A sparse array with SciPy's interface, whose `data` is a tensor.

    An element that is stored stays stored when it is zero, since it may have a derivative.
    """

    format: ClassVar[str]
    _kind: ClassVar[str]  # "array", or "matrix" for SciPy's older classes
    __array_priority__ = 20.0  # so that the operators of NumPy's arrays leave the work to ours
    data: Tensor
    _pattern: Pattern

    def __init_subclass__(cls) -> None:
        if "format" not in vars(cls):
            return
        CLASSES[cls.format, cls._kind] = cls
        register: Callable[..., object] = optree.register_pytree_node
        register(cls, lambda x: ([x.data], x._pattern), cls._unflattened, namespace="tape")

    def __init__(
        self,
        arg1: object,
        shape: Sequence[int] | None = None,
        dtype: DTypeLike | None = None,
        copy: bool = False,
    ) -> None:
        given = _parsed(self.format, arg1, None if shape is None else as_shape(shape))
        given = given.asformat(self.format)
        self._pattern = given._pattern
        self.data = asarray(given.data, dtype, copy=copy or None)

    @classmethod
    def _unflattened(cls, pattern: Pattern, leaves: Sequence[Any]) -> SciPyArray:
        """Where a transform gives NumPy arrays for tensors, it so gives SciPy's arrays for ours."""
        (data,) = leaves
        if type(data) is np.ndarray and data.shape == (pattern.size,):
            return pattern.matrix(np.require(data, requirements="W"), cls._kind)
        return assembled(pattern, data, cls._kind)

    shape = property(lambda self: self._pattern.shape)
    ndim = property(lambda self: len(self.shape))
    nnz = size = property(lambda self: self._pattern.size)
    real = property(lambda self: self._with_data(real(self.data)))
    imag = property(lambda self: self._with_data(imag(self.data)))

    @property
    def dtype(self) -> DType:
        return self.data.dtype

    @property
    def T(self) -> SparseArray:
        return self.transpose()

    def transpose(self, axes: None = None, copy: bool = False) -> SparseArray:
        return assembled(self._pattern.transposed, self.data, self._kind)

    def asformat(self, format: str | None, copy: bool = False) -> Any:
        """The array as "csr", "csc" or "coo". Any other format is SciPy's, and is constant."""
        if format in (None, self.format):
            return self.copy() if copy else self
        if format == "coo":
            pattern = Pattern("coo", self.shape, *self._pattern.coords)
            return assembled(pattern, self.data.copy(), self._kind)
        if format in FORMATS:
            self._require_matrix(f"the format {format}")
            return self._merged(format)
        return self._for_scipy(f"part of an array in the format {format}").asformat(format)

    tocsr = functools.partialmethod(asformat, "csr")
    tocsc = functools.partialmethod(asformat, "csc")
    tocoo = functools.partialmethod(asformat, "coo")

    def toarray(self) -> Tensor:
        """The dense tensor."""
        return reshape(_summed(self.data, self._pattern.keys, math.prod(self.shape)), self.shape)

    todense = toarray

    def copy(self) -> Self:
        return self._with_data(self.data.copy())

    def astype(self, dtype: DTypeLike, casting: str = "unsafe", copy: bool = True) -> Self:
        return self._with_data(astype(self.data, dtype, copy=copy))

    def conj(self, copy: bool = True) -> Self:
        return self._with_data(conj(self.data))

    conjugate = conj

    def sum_duplicates(self) -> None:
        vars(self).update(vars(self._merged()))

    sort_indices = sum_duplicates

    def eliminate_zeros(self) -> None:
        """Drops the stored zeros, unless they may have derivatives."""
        if is_constant(self.data):
            matrix = self._for_scipy("a constant")
            matrix.eliminate_zeros()
            vars(self).update(vars(as_sparse(matrix)))

    def sum(self, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None) -> Any:
        """A dense tensor."""
        if out is not None:
            raise ArgumentError("a sparse array's sum and mean cannot write to `out`")
        axes = normalize_axes("sum", axis, self.ndim)
        if len(axes) == self.ndim:
            return self.data.sum(dtype=dtype)
        data, kept = self.data[:, None].sum(1, dtype), 1 - axes[0]
        sums = _summed(data, self._pattern.coords[kept], self.shape[kept])
        return sums if self._kind == "array" else sums[:, None] if axes[0] else sums[None]

    def mean(
        self, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None
    ) -> Any:
        axes = normalize_axes("mean", axis, self.ndim)
        return self.sum(axis, dtype, out) / math.prod(self.shape[a] for a in axes)

    def diagonal(self, k: int = 0) -> Tensor:
        result: Tensor = rearranged(lambda x: x.diagonal(k), self)
        return result

    def trace(self, offset: int = 0) -> Tensor:
        return self.diagonal(offset).sum()

    def reshape(self, *shape: object, order: str = "C", copy: bool = False) -> Any:
        return rearranged(lambda x: x.reshape(*shape, order=order), self)

    def __getitem__(self, key: object) -> Any:
        return rearranged(operator.itemgetter(_plain(key)), self)

    def __setitem__(self, key: object, value: object) -> None:
        self._update(lambda x, new: x.__setitem__(_plain(key), new), value)

    def setdiag(self, values: object, k: int = 0) -> None:
        self._update(lambda x, new: x.setdiag(new, k), values)

    def __neg__(self) -> Self:
        return self._with_data(-self.data)

    def __abs__(self) -> SparseArray:
        return self._mapped(abs)

    def power(self, n: Any, dtype: DTypeLike | None = None) -> SparseArray:
        """The power of each element."""
        if operand(n).ndim or (not isinstance(n, Tensor) and n == 0):
            raise NotImplementedError("the power of a sparse array must be a number other than 0")
        return self._mapped(lambda x: asarray(x, dtype) ** n)

    def __add__(self, other: Any) -> Any:
        if not is_sparse(other):
            if operand(other).ndim:
                return self.toarray() + other
            if isinstance(other, Tensor) or other != 0:
                raise NotImplementedError("adding a scalar to a sparse array would make it dense")
            return self.copy()
        other = self._of_same_shape(other)
        coords = map(np.concatenate, zip(self._pattern.coords, other._pattern.coords))
        data = concat([self.data, other.data])
        both = assembled(Pattern("coo", self.shape, *coords), data, self._kind)
        return both._merged(self._compressed_format())

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return self + (-other if hasattr(other, "__neg__") else -asarray(other))

    def __rsub__(self, other: object) -> Any:
        return -self + other

    def multiply(self, other: Any) -> SparseArray:
        """The product of each element with the same one of a number or an array."""
        if not is_sparse(other):
            return self._combined(operator.mul, other)
        if other.shape != self.shape and 1 in other.shape:
            return self.multiply(as_sparse(other).toarray())
        a, b = self._merged("coo"), self._of_same_shape(other)._merged("coo")
        keys, i, j = np.intersect1d(a._pattern.keys, b._pattern.keys, True, return_indices=True)
        pattern = Pattern("coo", self.shape, *np.unravel_index(keys, self.shape))
        product = assembled(pattern, _taken(a.data, i) * _taken(b.data, j), self._kind)
        return product._merged(self._compressed_format())

    def __mul__(self, other: object) -> Any:
        return self.multiply(other)

    def __rmul__(self, other: object) -> Any:
        return self.multiply(other)

    def __truediv__(self, other: object) -> SparseArray:
        return self._combined(operator.truediv, other)

    def __imul__(self, other: object) -> Any:
        return self._scaled_in_place(operator.imul, other)

    def __itruediv__(self, other: object) -> Any:
        return self._scaled_in_place(operator.itruediv, other)

    def __pow__(self, n: Any) -> SparseArray:
        return self.power(n)

    def _compared(self, relation: Callable[[Any, Any], Any], other: object) -> Any:
        """A comparison has no derivative, and its values decide its pattern, so SciPy makes it."""
        result = relation(_values(self), _values(other))
        if is_sparse(result):
            return as_sparse(result)
        return asarray(np.asarray(result)) if isinstance(result, np.ndarray) else result

    __eq__ = functools.partialmethod(_compared, operator.eq)
    __ne__ = functools.partialmethod(_compared, operator.ne)
    __lt__ = functools.partialmethod(_compared, operator.lt)
    __le__ = functools.partialmethod(_compared, operator.le)
    __gt__ = functools.partialmethod(_compared, operator.gt)
    __ge__ = functools.partialmethod(_compared, operator.ge)

    def __bool__(self) -> bool:
        if math.prod(self.shape) != 1:
            raise ShapeError(f"the truth of a sparse array of shape {self.shape} is ambiguous")
        return bool(self.sum())

    def __matmul__(self, other: Any) -> Any:
        if self.ndim == 1:
            return self.toarray() @ other
        if is_sparse(other):
            other = as_sparse(other)
            return self._times_sparse(other) if other.ndim == 2 else self @ other.toarray()
        return self._times_dense(operand(other), transpose=False)

    def __rmatmul__(self, other: Any) -> Any:
        if is_sparse(other):
            return as_sparse(other) @ self
        if self.ndim == 1:
            return other @ self.toarray()
        return self._times_dense(operand(other).T, transpose=True).T

    def dot(self, other: object) -> Any:
        return self @ other if is_sparse(other) or operand(other).ndim else self.multiply(other)

    def __getattr__(self, name: str) -> Any:
        """The indices are read-only arrays. What else SciPy's arrays have is constant."""
        if name.startswith("_") or name == "data":
            raise AttributeError(name)
        pattern = self._pattern
        if self.format == "coo":
            indices = {"coords": pattern.arrays, **dict(zip(("col", "row"), pattern.arrays[::-1]))}
        else:
            indices = dict(zip(("indices", "indptr"), pattern.arrays))
        if name in indices:
            return indices[name]
        if name in _KEEP_ZERO:
            return functools.partial(self._mapped, getattr(np, name))
        if name in ("nonzero", "count_nonzero", "getnnz") or name.startswith("has_"):
            return getattr(pattern.matrix(self.data._read() != 0, self._kind), name)
        if name == "resize" or not hasattr(getattr(scipy_sparse(), type(self).__name__), name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self._for_scipy(f"part of SciPy's array, for .{name}"), name)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(self.shape[0]))

    def __repr__(self) -> str:
        size = f"{self.nnz} stored elements and shape {self.shape}"
        return f"<{type(self).__name__} of {self.dtype} tensors with {size}>"

    def _with_data(self, data: Tensor) -> Self:
        result = object.__new__(type(self))
        result._pattern, result.data = self._pattern, data
        return result

    def _for_scipy(self, into: str, advice: str = _ADVICE) -> SciPyArray:
        return self._pattern.matrix(self.data._convert(into, advice).copy(), self._kind)

    def _merged(self, format: str | None = None) -> SparseArray:
        """In a format, with sorted indices, and with repeated elements added."""
        pattern, places = merged(self._pattern, format or self.format)
        data = self.data.copy() if places is None else _summed(self.data, places, pattern.size)
        return assembled(pattern, data, self._kind)

    def _compressed_format(self) -> str:
        return "coo" if self.ndim == 1 else "csc" if self.format == "csc" else "csr"

    def _mapped(self, function: Callable[[Tensor], Tensor]) -> SparseArray:
        whole = self._merged()
        return whole._with_data(function(whole.data))

    def _combined(self, function: Callable[[Tensor, Any], Tensor], other: Any) -> SparseArray:
        """Scales the stored elements by a number, or by the same ones of a dense array."""
        if shape := operand(other).shape:
            if broadcast_shapes("a sparse array", shape, self.shape) != self.shape:
                raise ShapeError(f"a sparse array of {self.shape} cannot broadcast to {shape}")
            other = reshape(other, (1,) * (self.ndim - len(shape)) + shape)
            coords = [x if n > 1 else x * 0 for x, n in zip(self._pattern.coords, other.shape)]
            other = _taken(other, *coords)
        return self._with_data(function(self.data, other))

    def _scaled_in_place(self, function: Callable[[Tensor, Any], Tensor], other: Any) -> Any:
        """As in SciPy, only a number scales in place. Else Python makes a new array."""
        if is_sparse(other) or operand(other).ndim:
            return NotImplemented
        function(self.data, other)
        return self

    def _update(self, write: Callable[[SciPyArray, Any], None], value: object) -> None:
        def written(matrix: SciPyArray, new: object) -> SciPyArray:
            write(matrix, new)
            return matrix

        new = as_sparse(value) if is_sparse(value) else asarray(value)
        result = rearranged(written, self, new.astype(self.dtype))
        if result._pattern == self._pattern:
            self.data[...] = result.data  # which a transpose shares
        else:
            vars(self).update(vars(result))

    def _times_dense(self, x: Tensor, transpose: bool) -> Tensor:
        if x.ndim not in (1, 2):
            raise ShapeError(f"a sparse array can multiply a vector or a matrix, not {x.shape}")
        a = self.asformat(self._compressed_format())
        columns = products.multiply(a._pattern, a.data, x[:, None] if x.ndim == 1 else x, transpose)
        return reshape(columns, columns.shape[: x.ndim])

    def _times_sparse(self, other: SparseArray) -> SparseArray:
        """Lists each pair of elements that meet, and lets their products add up."""
        if self.shape[1] != other.shape[0]:
            raise ShapeError(f"sparse arrays of {self.shape} and {other.shape} cannot multiply")
        other = other.tocsr()
        (rows, inner), (columns, indptr) = self._pattern.coords, other._pattern.arrays
        counts = np.diff(indptr)[inner].astype(int)
        left = np.arange(self.nnz).repeat(counts)
        right = np.arange(len(left)) + (indptr[inner] - counts.cumsum() + counts)[left]
        pattern = Pattern("coo", (self.shape[0], other.shape[1]), rows[left], columns[right])
        terms = assembled(pattern, _taken(self.data, left) * _taken(other.data, right), self._kind)
        return terms._merged(self._compressed_format())

    def _of_same_shape(self, other: SciPyArray) -> SparseArray:
        if other.shape != self.shape:
            raise ShapeError(f"sparse arrays have inconsistent shapes: {self.shape}, {other.shape}")
        return as_sparse(other)

    def _require_matrix(self, purpose: str) -> None:
        if self.ndim != 2:
            raise ShapeError(f"{purpose} needs two axes, not the shape {self.shape}")


class SparseMatrix(SparseArray):
    """As SciPy's older classes, for which `*` and `**` are the matrix product and power."""

    _kind = "matrix"

    def todense(self) -> Tensor:
        warn(
            "todense gives a tensor where SciPy gives an np.matrix, so `*` and `**` work on its "
            "elements. Write toarray(), and `@` for a matrix product"
        )
        return self.toarray()

    def __mul__(self, other: object) -> Any:
        return self.dot(other)

    def __rmul__(self, other: object) -> Any:
        is_number = not is_sparse(other) and not operand(other).ndim
        return self.multiply(other) if is_number else self.__rmatmul__(other)

    def __pow__(self, n: int) -> SparseArray:
        if self.shape[0] != self.shape[1] or operator.index(n) < 0:
            raise ArgumentError("the power of a sparse matrix needs a square, and an exponent >= 0")
        one = as_sparse(scipy_sparse().identity(self.shape[0], self.dtype, "csr"))
        return functools.reduce(operator.matmul, [self] * n, one)


class coo_array(SparseArray):
    """A sparse array of triplets, among which repeats add."""

    format, _kind = "coo", "array"


class csr_array(SparseArray):
    """A sparse array in compressed rows."""

    format, _kind = "csr", "array"


class csc_array(SparseArray):
    """A sparse array in compressed columns."""

    format, _kind = "csc", "array"


class coo_matrix(SparseMatrix):
    """As `coo_array`, with the operators of a matrix."""

    format = "coo"


class csr_matrix(SparseMatrix):
    """As `csr_array`, with the operators of a matrix."""

    format = "csr"


class csc_matrix(SparseMatrix):
    """As `csc_array`, with the operators of a matrix."""

    format = "csc"


def assembled(pattern: Pattern, data: Tensor, kind: str = "array") -> SparseArray:
    result = object.__new__(CLASSES[pattern.format, kind])
    result._pattern, result.data = pattern, data
    return result


def is_sparse(x: object) -> bool:
    """Whether this is a sparse array or matrix, of ours or of SciPy's."""
    return isinstance(x, SparseArray) or bool(scipy_sparse().issparse(x))


def as_sparse(x: Any) -> SparseArray:
    """One of ours, from one of SciPy's or from a dense array."""
    if isinstance(x, SparseArray):
        return x
    if not is_sparse(x):
        x = asarray(x)
        if is_constant(x):
            return as_sparse(scipy_sparse().coo_array(x._read()))
        pattern = Pattern("coo", x.shape, *np.indices(x.shape).reshape(x.ndim, -1))
        return assembled(pattern, x.flatten())
    if tracer := local.scope.tracer:
        for name in vars(x):
            tracer.depend(x, name)
    x = _in_our_formats(x)
    return assembled(_pattern_of(x), asarray(x.data[: x.nnz]), _kind_of(x))


def rearranged(function: Callable[..., Any], *arrays: SparseArray | Tensor) -> Any:
    """What one of SciPy's functions gives, if it only moves elements about.

    It is run on arrays that hold the elements' numbers, so its result says which to take.
    """
    arrays = tuple([x if isinstance(x, Tensor) else x._merged() for x in arrays])
    values = [x if isinstance(x, Tensor) else x.data for x in arrays]
    firsts = itertools.accumulate([x.size for x in values], initial=1)  # 0 is an absent element
    numbers = [np.arange(i, i + x.size, 1.0).reshape(x.shape) for i, x in zip(firsts, values)]
    pairs = zip(arrays, numbers)
    result = function(
        *[n if isinstance(x, Tensor) else x._pattern.matrix(n, x._kind) for x, n in pairs]
    )
    table = concat([zeros(1, bool), *values], axis=None)
    if not is_sparse(result):
        return _taken(table, np.asarray(result, int))
    result = _in_our_formats(result)
    return assembled(_pattern_of(result), _taken(table, result.data.astype(int)), _kind_of(result))


def _in_our_formats(x: SciPyArray) -> SciPyArray:
    return x.tocoo() if x.ndim != 2 else x if x.format in FORMATS else x.tocsr()


def _pattern_of(x: SciPyArray) -> Pattern:
    arrays = x.coords if x.format == "coo" else (x.indices[: x.nnz], x.indptr)
    return Pattern.checked(x.format, x.shape, *arrays)


def _kind_of(x: SciPyArray) -> str:
    return "matrix" if scipy_sparse().isspmatrix(x) else "array"


def _parsed(format: str, given: Any, shape: Shape | None) -> SparseArray:
    """A constructor's first argument, in any of SciPy's forms."""
    if not isinstance(given, tuple):
        result = as_sparse(given)
        if shape not in (None, result.shape):
            raise ShapeError(f"a sparse array has inconsistent shapes: {shape}, {result.shape}")
        return result
    if all(map(_is_size, given)):
        return as_sparse(scipy_sparse().coo_array(as_shape(given)))
    if len(given) == 2:
        format, indices = "coo", tuple(given[1])
    elif len(given) == 3 and format != "coo":
        indices = given[1:]
    else:
        raise ArgumentError(f"a sparse array in the format {format} cannot be made of this tuple")
    data, arrays = asarray(given[0]), [asarray(x)._read() for x in indices]
    parts = (tuple(arrays),) if format == "coo" else arrays
    try:  # SciPy finds the shape, and says what is wrong
        blank = getattr(scipy_sparse(), f"{format}_array")((np.empty(data.shape), *parts), shape)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"a sparse array cannot be made: {error}") from None
    pattern = _pattern_of(blank)
    return assembled(pattern, data[: pattern.size].copy())


def _is_size(x: Any) -> bool:
    return hasattr(x, "__index__") and not getattr(x, "ndim", 0)


def is_constant(x: Tensor) -> bool:
    """Whether nothing can ask for its derivatives, so that its zeros need not be stored."""
    scope = local.scope
    is_known = not scope.tracer and not isinstance(x._data, Placeholder)
    return is_known and not any(tape.tracks(x) for tape in scope.all_tapes())


def _values(x: object) -> object:
    """What SciPy can compute with, where no derivative is at stake."""
    if isinstance(x, SparseArray):
        return x._pattern.matrix(x.data._read().copy(), x._kind)
    return _plain(x)


def _plain(key: object) -> object:
    if isinstance(key, tuple):
        return tuple(map(_plain, key))
    return key._read()[()] if isinstance(key, Tensor) else key


def _taken(x: Tensor, *indices: Array) -> Tensor:
    return apply(GATHER, x, *map(from_array, indices))


def _summed(x: Tensor, places: Array, size: int) -> Tensor:
    return apply(SCATTER_ADD, zeros(size, x.dtype), x, from_array(places))
