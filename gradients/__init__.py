"""The registry of gradient rules, the walk that applies them, and the rules by family.

Rules are written in ops alone, so each is differentiable again, and can be batched and compiled.
"""

from tape.gradients import elementwise, indexing, products, reductions, shapes, special, windows  # noqa: F401
