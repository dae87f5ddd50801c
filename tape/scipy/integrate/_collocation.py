"""Derivatives of what an implicit method has computed.

On the method's own steps, its states meet the equations of Radau collocation to within its
tolerance. Those of all the steps are one sparse system, and are differentiated at its root. That is
stable however stiff the problem is, and calls the function once, on a batch of all the states.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import Legendre

from tape.autodiff.vmap.mapping import vmap
from tape.core.tensor import Tensor, from_array
from tape.jit.captures.search import Untraceable
from tape.kernels.runtime.layout import Array, DType
from tape.ops.basic.shapes import concat, reshape, stack
from tape.ops.linalg.products import matmul
from tape.ops.sparse.patterns import Pattern, SciPyArray
from tape.ops.sparse.systems import Factored
from tape.scipy._solving.closures import traced
from tape.scipy._solving.implicit import at_root
from tape.scipy.integrate._paths import Slope

_BLOCK = 1024  # unknowns that are factored together, unless one step has more


@functools.cache
def _scheme(stages: int) -> tuple[Array, Array, Array]:
    """The nodes within a step. Then the matrices that take the states at its start and at those
    to a polynomial's coefficients, and to its slopes at the nodes."""
    nodes = (Legendre.basis(stages, [0, 1]) - Legendre.basis(stages - 1, [0, 1])).roots().real
    nodes[-1], powers = 1.0, np.arange(stages + 1)
    to_coefficients = np.linalg.inv(np.vander([0, *nodes], increasing=True))
    return nodes, to_coefficients, powers * nodes[:, None] ** (powers - 1) @ to_coefficients


def collocate(
    name: str,
    f: Slope,
    mesh: Array,
    shift: Tensor | float,
    y0: Tensor,
    solution: Callable[[Array], Array],
    stages: int,
) -> Tensor:
    """The coefficients for a `Path`, from SciPy's dense output."""
    nodes, to_coefficients, to_slopes = _scheme(stages)
    lengths = np.diff(mesh)[:, None]
    times = (mesh[:-1, None] + lengths * nodes).ravel()
    shape = len(lengths), stages, len(y0)
    slopes_at = _for_all_times(f, times, shift, y0)

    def with_starts(states: Tensor) -> Tensor:
        return concat([concat([y0[None], states[:-1, -1]])[:, None], states], 1)

    def residual(states: Tensor) -> Tensor:
        slopes = reshape(slopes_at(reshape(states, (len(times), -1))), shape)
        return matmul(to_slopes, with_starts(states)) - slopes * lengths[..., None]

    found = from_array(solution(times).T.reshape(shape))
    per_step = stages * len(y0) * (2 if y0.dtype.kind == "c" else 1)
    states = at_root(name, residual, found, factoring=functools.partial(_Stepwise, per_step))
    return matmul(to_coefficients, with_starts(states))


def _for_all_times(f: Slope, times: Array, shift: Any, like: Tensor) -> Callable[[Tensor], Tensor]:
    try:
        pure, captured = traced(lambda t, y: [f(t, y)], from_array(np.array(0.0)), like)
    except Untraceable:
        return lambda states: stack([f(shift + t, y) for t, y in zip(times.tolist(), states)])
    return lambda states: vmap(pure.closed(captured))(shift + times, states)[0]


class _Stepwise(Factored):
    """A step depends only on the one before. So only the blocks along the diagonal are factored,
    which fills in far less than factoring the whole does."""

    def __init__(self, per_step: int, name: str, pattern: Pattern, dtype: DType) -> None:
        super().__init__(name, pattern, dtype)
        self.block = per_step * max(1, _BLOCK // per_step)

    def factorize(self, matrix: SciPyArray) -> "_Substitution":
        spans = [slice(i, i + self.block) for i in range(0, self.size, self.block)]
        diagonal = [Factored.factorize(self, matrix[span, span]) for span in spans]
        return _Substitution(spans, diagonal, [matrix[b, a] for a, b in itertools.pairwise(spans)])


class _Substitution:
    """Solves with a matrix that has factored blocks on its diagonal, and others just below it."""

    def __init__(self, spans: list[slice], diagonal: list[Any], below: list[SciPyArray]) -> None:
        self.spans, self.diagonal, self.below = spans, diagonal, below

    def solve(self, b: Array, trans: str) -> Array:
        order = 1 if trans == "N" else -1
        spans, diagonal, x = self.spans[::order], self.diagonal[::order], b.copy()
        couplings = self.below if trans == "N" else [block.T for block in self.below[::-1]]
        x[spans[0]] = diagonal[0].solve(x[spans[0]], trans)
        for (known, span), factors, coupling in zip(
            itertools.pairwise(spans), diagonal[1:], couplings
        ):
            x[span] = factors.solve(x[span] - coupling @ x[known], trans)
        return x
