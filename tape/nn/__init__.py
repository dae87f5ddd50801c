"""Activations and losses for neural networks."""

from tape.ops.elementwise import relu, sigmoid
from tape.ops.softmax import cross_entropy, log_softmax, softmax

__all__ = ["cross_entropy", "log_softmax", "relu", "sigmoid", "softmax"]
