"""The inverses of `cdf` and `sf`. SciPy computes them, and their rule is that of an inverse."""

from collections.abc import Callable

import numpy as np
import scipy.stats

from tape.autodiff.reverse import vjp
from tape.core.execute import apply
from tape.core.tensor import Tensor
from tape.gradients.registry import ForwardOp, Gradients, built_in
from tape.kernels.runtime.layout import Array
from tape.ops.basic.elementwise import chain, exp
from tape.ops.math.special.families import from_scipy

Formula = Callable[..., Tensor]  # of a point and the shape parameters


def quantile(name: str, is_upper: bool, tail: Formula, log_density: Formula, count: int) -> Formula:
    """The point at which a tail of a standard distribution, with `count` shapes, has a mass."""
    method = "isf" if is_upper else "ppf"
    inverse = getattr(getattr(scipy.stats, name), method)

    def kernel(*arrays: Array) -> Array:
        return np.asarray(inverse(*arrays))

    op = from_scipy(f"{name}.{method}", 1 + count, kernel, register=False)

    @built_in(op, "all", fuse=False)
    def gradient(op: ForwardOp, grad: Tensor) -> Gradients:
        """As a shape changes the mass of the tail, the point moves to make up for that."""
        (z,), shapes = op.outputs, op.inputs[1:]
        by_mass = chain(-grad if is_upper else grad, exp(-log_density(z, *shapes)))
        if not any(map(op.needs_gradient, range(1, 1 + count))):
            return by_mass, *[None] * count
        _, pull_back = vjp(lambda *shapes: tail(z, *shapes), *shapes)
        return by_mass, *pull_back(-by_mass)

    return lambda *args: apply(op, *args)
