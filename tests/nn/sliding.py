"""Convolution and pooling in plain NumPy, channels last: pad, copy out every window, and reduce."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def margins(sizes, taps, stride, padding, dilation):
    rank = len(sizes)
    if padding == "same":
        stride, dilation = np.broadcast_to(stride, rank), np.broadcast_to(dilation, rank)
        totals = [
            max(0, (math.ceil(n / s) - 1) * s + (k - 1) * d + 1 - n)
            for n, k, s, d in zip(sizes, taps, stride, dilation)
        ]
        return [(total // 2, total - total // 2) for total in totals]
    padding = np.asarray(0 if padding == "valid" else padding)
    return np.broadcast_to(padding[:, None] if padding.ndim == 1 else padding, (rank, 2)).tolist()


def windows(x, taps, stride=1, padding="valid", dilation=1, fill=0):
    """(batch, *windows, channels, taps)"""
    rank = x.ndim - 2
    taps, stride, dilation = (np.broadcast_to(n, rank) for n in (taps, stride, dilation))
    widths = [(0, 0), *margins(x.shape[1:-1], taps, stride, padding, dilation), (0, 0)]
    padded = np.pad(x, widths, constant_values=fill)
    every = sliding_window_view(padded, (taps - 1) * dilation + 1, range(1, rank + 1))
    chosen = every[tuple(slice(None, None, step) for step in (1, *stride, 1, *dilation))]
    return chosen.reshape(*chosen.shape[: x.ndim], math.prod(taps))


def patches(x, taps, groups, **settings):
    """(batch, *windows, groups, channels of a group, taps)"""
    each = windows(x, taps, **settings)
    return each.reshape(*each.shape[:-2], groups, x.shape[-1] // groups, each.shape[-1])


def grouped(x, groups):
    return x.reshape(*x.shape[:-1], groups, x.shape[-1] // groups)


def by_taps(w, groups):
    return grouped(w.reshape(math.prod(w.shape[:-2]), *w.shape[-2:]), groups)


def conv(x, w, groups=1, **settings):
    y = np.einsum(
        "...gct,tcgo->...go", patches(x, w.shape[:-2], groups, **settings), by_taps(w, groups)
    )
    return y.reshape(*y.shape[:-2], w.shape[-1])


def conv_kernel(x, y, size, groups=1, **settings):
    pixel = "bij"[: x.ndim - 1]
    formula = f"{pixel}gct,{pixel}go->tcgo"
    w = np.einsum(formula, patches(x, size, groups, **settings), grouped(y, groups))
    return w.reshape(*size, x.shape[-1] // groups, y.shape[-1])


def scattered(parts, shape, taps, **settings):
    """The transpose of `windows`: adds each part to the element that it would have come from."""
    total = np.zeros(1 + math.prod(shape), parts.dtype)
    np.add.at(total, windows(np.arange(1, total.size).reshape(shape), taps, **settings), parts)
    return total[1:].reshape(shape)


def conv_transpose(y, w, output_size, groups=1, **settings):
    channels = groups * w.shape[-2]
    parts = np.einsum("...go,tcgo->...gct", grouped(y, groups), by_taps(w, groups))
    parts = parts.reshape(*y.shape[:-1], channels, parts.shape[-1])
    return scattered(parts, (len(y), *output_size, channels), w.shape[:-2], **settings)


def max_pool(x, size, stride=None, padding="valid"):
    each = windows(x.astype(float), size, stride or size, padding, fill=-np.inf)
    return each.max(-1).astype(x.dtype)


def avg_pool(x, size, stride=None, padding="valid"):
    inside = windows(np.ones(x.shape, bool), size, stride or size, padding)
    return windows(x, size, stride or size, padding).mean(-1, where=inside)


def shares(x, size, stride, padding):
    """For each tap of each window, its part in the maximum."""
    each = windows(x.astype(float), size, stride, padding, fill=-np.inf)
    attains = (each == each.max(-1, keepdims=True)) | np.isnan(each)
    attains &= windows(np.ones(x.shape, bool), size, stride, padding)
    return attains / attains.sum(-1, keepdims=True)


def max_pool_take(x, values, size, stride, padding="valid"):
    means = (shares(x, size, stride, padding) * windows(values, size, stride, padding)).sum(-1)
    return means.astype(values.dtype)


def max_pool_spread(x, values, size, stride, padding="valid"):
    parts = shares(x, size, stride, padding) * values[..., None]
    return scattered(parts, x.shape, size, stride=stride, padding=padding).astype(values.dtype)
