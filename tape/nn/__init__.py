"""Activations and losses for neural networks."""

from tape.nn.convolution import conv1d, conv2d, conv_transpose1d, conv_transpose2d
from tape.nn.pooling import avg_pool1d, avg_pool2d, max_pool1d, max_pool2d
from tape.ops.elementwise import relu, sigmoid
from tape.ops.softmax import cross_entropy, log_softmax, softmax

__all__ = [
    "avg_pool1d",
    "avg_pool2d",
    "conv1d",
    "conv2d",
    "conv_transpose1d",
    "conv_transpose2d",
    "cross_entropy",
    "log_softmax",
    "max_pool1d",
    "max_pool2d",
    "relu",
    "sigmoid",
    "softmax",
]
