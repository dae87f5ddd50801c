"""NumPy's functions on tensors, by family. Importing a module registers what it defines."""

from tape.ops.interop.numpy import (  # noqa: F401
    calculus,
    creation,
    discrete,
    elementwise,
    joining,
    padding,
    products,
    quantiles,
    reductions,
    selecting,
    shapes,
    statistics,
    ufuncs,
    writing,
)
