"""Neural networks: activations, losses and other functions, and the layers that hold variables."""

from tape.nn.attention import MultiHeadAttention, scaled_dot_product_attention
from tape.nn.convolution import conv1d, conv2d, conv_transpose1d, conv_transpose2d
from tape.nn.layers import Conv2d, Embedding, Linear, Sequential, embedding, linear
from tape.nn.losses import binary_cross_entropy_with_logits, huber_loss, mse_loss
from tape.nn.module import Module
from tape.nn.noise import Dropout, dropout
from tape.nn.norms import BatchNorm, LayerNorm, RMSNorm
from tape.nn.pooling import avg_pool1d, avg_pool2d, max_pool1d, max_pool2d
from tape.nn.recurrent import LSTM
from tape.ops.basic.elementwise import relu, sigmoid
from tape.ops.math.activations import gelu, log_sigmoid, silu, softplus
from tape.ops.math.softmax import cross_entropy, log_softmax, softmax
from tape.ops.nn.normalization import batch_norm, layer_norm, rms_norm

__all__ = [
    "LSTM",
    "BatchNorm",
    "Conv2d",
    "Dropout",
    "Embedding",
    "LayerNorm",
    "Linear",
    "Module",
    "MultiHeadAttention",
    "RMSNorm",
    "Sequential",
    "avg_pool1d",
    "avg_pool2d",
    "batch_norm",
    "binary_cross_entropy_with_logits",
    "conv1d",
    "conv2d",
    "conv_transpose1d",
    "conv_transpose2d",
    "cross_entropy",
    "dropout",
    "embedding",
    "gelu",
    "huber_loss",
    "layer_norm",
    "linear",
    "log_sigmoid",
    "log_softmax",
    "max_pool1d",
    "max_pool2d",
    "mse_loss",
    "relu",
    "rms_norm",
    "scaled_dot_product_attention",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
]
