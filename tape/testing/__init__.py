"""Checks for gradients and for ops."""

from tape.testing.gradients import check_gradients, numerical_gradient
from tape.testing.search import GradientCheckError

__all__ = ["GradientCheckError", "check_gradients", "numerical_gradient"]
