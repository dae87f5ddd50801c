"""Checks for gradients and for ops."""

from tape.testing.errors import GradientCheckError
from tape.testing.gradients import check_gradients, numerical_gradient
from tape.testing.ops import check_op

__all__ = ["GradientCheckError", "check_gradients", "check_op", "numerical_gradient"]
