"""The registry of gradient rules, the walk that applies them, and the rules by family.

Rules are written in ops alone, so each is differentiable again, and can be batched and compiled.
"""

from tape.gradients import (  # noqa: F401
    control,
    decompositions,
    elementwise,
    fourier,
    indexing,
    networks,
    products,
    reductions,
    sequences,
    shapes,
    softmax,
    solvers,
    sparse,
    special,
    structured,
    windows,
)
