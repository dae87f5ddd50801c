"""Neural networks: activations, losses and other functions, and the layers that hold variables."""

from tape.nn import init
from tape.nn.attention import MultiHeadAttention, scaled_dot_product_attention
from tape.nn.convolution import conv1d, conv2d, conv_transpose1d, conv_transpose2d
from tape.nn.convolution_layers import Conv1d, Conv2d, ConvTranspose1d, ConvTranspose2d
from tape.nn.layers import Embedding, Linear, Sequential, linear
from tape.nn.losses import binary_cross_entropy_with_logits, huber_loss, kl_div, mse_loss
from tape.nn.module import Module
from tape.nn.noise import Dropout, dropout
from tape.nn.norms import BatchNorm, GroupNorm, LayerNorm, RMSNorm
from tape.nn.pooling import avg_pool1d, avg_pool2d, max_pool1d, max_pool2d
from tape.nn.recurrent import GRU, LSTM
from tape.nn.resizing import resize
from tape.ops.basic.elementwise import relu, sigmoid
from tape.ops.math.activations import elu, gelu, leaky_relu, log_sigmoid, silu, softplus
from tape.ops.math.softmax import cross_entropy, log_softmax, softmax
from tape.ops.nn.lookups import embedding
from tape.ops.nn.normalization import batch_norm, group_norm, layer_norm, rms_norm
from tape.ops.nn.segments import segment_max, segment_mean, segment_softmax, segment_sum

__all__ = [
    "GRU",
    "LSTM",
    "BatchNorm",
    "Conv1d",
    "Conv2d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "Dropout",
    "Embedding",
    "GroupNorm",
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
    "elu",
    "embedding",
    "gelu",
    "group_norm",
    "huber_loss",
    "init",
    "kl_div",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_sigmoid",
    "log_softmax",
    "max_pool1d",
    "max_pool2d",
    "mse_loss",
    "relu",
    "resize",
    "rms_norm",
    "scaled_dot_product_attention",
    "segment_max",
    "segment_mean",
    "segment_softmax",
    "segment_sum",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
]
