"""Krylov solvers. SciPy iterates on compiled products, for the solution and its derivatives."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse.linalg
from numpy.typing import DTypeLike

from tape.autodiff.reverse import vjp
from tape.compiler.body import Body
from tape.compiler.graph import graph_of
from tape.core.errors import ShapeError
from tape.core.scope import ROOT, entered
from tape.core.spec import as_shape
from tape.core.tensor import Tensor, TensorLike, Tensors
from tape.jit.captures.search import Untraceable
from tape.kernels.runtime.layout import Array, DType
from tape.ops.basic.casts import asarray, astype, stop_gradient
from tape.ops.basic.creation import zeros
from tape.ops.basic.shapes import reshape, stack
from tape.ops.interop.originals import call_original
from tape.ops.sparse import systems
from tape.ops.sparse.arrays import as_sparse, is_sparse
from tape.scipy._solving.closures import Pure, give_up, has_values, traced
from tape.scipy._solving.deferred import varying

_Product = Callable[[Tensor], Tensor]


class LinearOperator:
    """A matrix that is known by its product with a vector. That may close over tensors."""

    def __init__(
        self,
        shape: Sequence[int],
        matvec: _Product,
        rmatvec: _Product | None = None,
        matmat: _Product | None = None,
        dtype: DTypeLike | None = None,
        rmatmat: _Product | None = None,
    ) -> None:
        self.shape, self._matvec, self._rmatvec = as_shape(shape), matvec, rmatvec
        self.dtype = self.matvec(zeros(self.shape[1])).dtype if dtype is None else np.dtype(dtype)

    def matvec(self, x: TensorLike) -> Tensor:
        x = asarray(x)
        return reshape(asarray(self._matvec(x)), (self.shape[0], *x.shape[1:]))

    def rmatvec(self, x: TensorLike) -> Tensor:
        """The product with the conjugate transpose."""
        x = asarray(x)
        if self._rmatvec:
            return reshape(asarray(self._rmatvec(x)), (self.shape[1], *x.shape[1:]))
        start = zeros((self.shape[1], *x.shape[1:]), np.result_type(self.dtype, x.dtype))
        result: Tensor = vjp(self.matvec, start)[1](x)[0]
        return result

    def dot(self, x: TensorLike) -> Tensor:
        x = asarray(x)
        return self.matvec(x) if x.ndim == 1 else stack([*map(self.matvec, x.T)], 1)

    __matmul__ = __call__ = matmat = dot


class _Operator:
    """A traced product, on arrays."""

    def __init__(self, product: Pure) -> None:
        self.product, self._forward = product, Body(product.graph)

    def bound(self, captured: Sequence[Array], adjoint: bool) -> Any:
        like, body = (
            self.product.graph.inputs[0].layout,
            self._backward if adjoint else self._forward,
        )

        def matvec(v: Array) -> Array:
            return body(np.asarray(v, like.dtype).reshape(-1), *captured)[0].copy()

        return scipy.sparse.linalg.LinearOperator(like.shape * 2, matvec, dtype=like.dtype)

    @functools.cached_property
    def _backward(self) -> Body:
        def transposed(v: Tensor, *captured: Tensor) -> Tensors:
            result: Tensors = vjp(self.product.closed(captured), zeros(v.shape, v.dtype))[1]([v])
            return result

        return Body(graph_of(transposed, [x.layout for x in self.product.graph.inputs]))


class _Iterated:
    """A `System` whose parameters are what the product captures, the first guess, and what the
    preconditioner captures. One of SciPy's own operators may be the preconditioner."""

    def __init__(
        self, name: str, dtype: DType, product: Pure, preconditioner: Any, options: dict[str, Any]
    ) -> None:
        self.name, self.dtype, self.options = name, dtype, options
        self.size = product.graph.inputs[0].layout.size
        self._matrix, self._count = _Operator(product), len(product.graph.inputs) - 1
        is_traced = isinstance(preconditioner, Pure)
        self._preconditioner = _Operator(preconditioner) if is_traced else preconditioner

    def solve(
        self, b: Array, parameters: Sequence[Array], adjoint: bool, is_derivative: bool
    ) -> tuple[Array, Array]:
        guess, *others = parameters[self._count :]
        options = {**self.options, "x0": guess}
        if is_derivative:  # whose scale is not that of the solution
            rtol = options["rtol"] or np.finfo(self.dtype).eps ** 0.5
            options |= {"x0": None, "atol": 0.0, "rtol": rtol, "callback": None}
        with entered(ROOT):
            matrix, M = self._matrix.bound(parameters[: self._count], adjoint), self._preconditioner
            if isinstance(M, _Operator):
                M = M.bound(others, adjoint)
            elif M is not None and adjoint and self.name != "cg":
                M = _adjoint_or_itself(M)
            x, status = np.empty(b.shape, self.dtype), np.empty(b.shape[1], int)
            for j, column in enumerate(b.T.astype(self.dtype)):
                scale = np.abs(column).max(initial=0) if is_derivative and column.any() else 1
                solve = getattr(scipy.sparse.linalg, self.name)
                x[:, j], status[j] = solve(matrix, column / scale, M=M, **options)
                x[:, j] *= scale
        return x, status

    def pull_back(self, left: Tensor, right: Tensor, parameters: Tensors) -> Sequence[Any]:
        own = parameters[: self._count]
        places = [place for place, x in enumerate(own) if x.dtype.kind in "fc"]

        def products(*captured: Tensor) -> Tensors:
            return [self._matrix.product(column, *captured)[0] for column in right.T]

        grads = vjp(varying(products, own, places), *[own[place] for place in places])[1]([*left.T])
        return [*map(dict(zip(places, grads)).get, range(len(parameters)))]

    def __repr__(self) -> str:
        return self.name


def _adjoint_or_itself(M: Any) -> Any:
    """A preconditioner only speeds the solver up, so either will do."""
    try:
        M.rmatvec(np.zeros(M.shape[0]))
    except NotImplementedError:
        return M
    return M.H


def _operator(A: Any) -> Any:
    if is_sparse(A):
        return (matrix := as_sparse(A)).asformat(matrix._compressed_format())
    return A if hasattr(A, "matvec") else asarray(A)


def _for_scipy(A: Any) -> Any:
    """Its products are converted on each call, which is an error if they are being recorded."""
    return scipy.sparse.linalg.LinearOperator(A.shape, lambda v: np.array(A @ v), dtype=A.dtype)


def _iterate(name: str, A: Any, b: Any, x0: Any, M: Any, **options: Any) -> tuple[Tensor, Any]:
    A, b, M = _operator(A), asarray(b), None if M is None else _operator(M)
    size = A.shape[0]
    if A.shape != (size, size) or b.shape not in ((size,), (size, 1)):
        raise ShapeError(f"{name} needs a square matrix and a vector, not {A.shape} and {b.shape}")
    dtype = np.result_type(A.dtype, b.dtype, np.float32)
    b = astype(reshape(b, size), dtype, copy=False)

    def trace(operator: Any) -> tuple[Pure, list[Tensor]]:
        return traced(lambda v: [astype(asarray(operator @ v), dtype, copy=False)], b)

    try:
        product, captured = trace(A)
    except Untraceable as reason:
        if not has_values():
            give_up(f"{name} must trace its operator, but {reason}", "Write it with tensors.")
        original = getattr(scipy.sparse.linalg, name)
        options |= {"x0": x0, "M": None if M is None else _for_scipy(M)}
        label = f"{name} with an operator that cannot be traced, since {reason}"
        return call_original(original, label, [_for_scipy(A), b], options)  # type: ignore[no-any-return]
    others: list[Tensor] = []
    try:
        M, others = (M, others) if M is None else trace(M)
    except Untraceable as reason:
        if not has_values():
            give_up(f"{name} must trace its preconditioner, but {reason}", "Write it with tensors.")
        M = M if isinstance(M, scipy.sparse.linalg.LinearOperator) else _for_scipy(M)
    guess = zeros(size, dtype) if x0 is None else reshape(asarray(x0), size)
    parameters = [*captured, *map(stop_gradient, [guess, *others])]
    x, status = systems.solve(_Iterated(name, dtype, product, M, options), parameters, b)
    return x, int(status) if has_values() else status


def cg(
    A: object,
    b: TensorLike,
    x0: TensorLike | None = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: object = None,
    callback: Callable[[Array], object] | None = None,
) -> tuple[Tensor, Any]:
    """Conjugate gradients, for a Hermitian positive definite matrix. It gives `(x, info)`."""
    return _iterate("cg", A, b, x0, M, rtol=rtol, atol=atol, maxiter=maxiter, callback=callback)


def bicgstab(
    A: object,
    b: TensorLike,
    x0: TensorLike | None = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: object = None,
    callback: Callable[[Array], object] | None = None,
) -> tuple[Tensor, Any]:
    """Stabilised biconjugate gradients, for any square matrix. It gives `(x, info)`."""
    options = {"rtol": rtol, "atol": atol, "maxiter": maxiter, "callback": callback}
    return _iterate("bicgstab", A, b, x0, M, **options)


def gmres(
    A: object,
    b: TensorLike,
    x0: TensorLike | None = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    restart: int | None = None,
    maxiter: int | None = None,
    M: object = None,
    callback: Callable[[Any], object] | None = None,
    callback_type: str | None = None,
) -> tuple[Tensor, Any]:
    """The generalised minimal residual method, for any square matrix. It gives `(x, info)`."""
    options = {"rtol": rtol, "atol": atol, "restart": restart, "maxiter": maxiter}
    return _iterate("gmres", A, b, x0, M, callback=callback, callback_type=callback_type, **options)
