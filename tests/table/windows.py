"""Convolution and pooling."""

import functools

import tape
from tests.nn import sliding
from tests.table import COMPLEX, FLOAT, REAL, Call, Row, sample

UNEVEN = {"stride": (2, 1), "padding": ((1, 0), (2, 1))}
PAIRS = {"size": (2, 2), "stride": (2, 2)}


def op(name):
    return functools.partial(tape.execute, name)


ROWS = [
    Row(
        "Conv",
        tape.nn.conv2d,
        sliding.conv,
        [
            Call(sample("b54m"), sample("32mn"), padding="same"),
            Call(sample("b544"), sample("2226"), dilation=(1, 2), groups=2, **UNEVEN),
            Call(sample("b443", dtype="int64"), sample("2213"), groups=3),
        ],
        bad=[
            Call(sample("b54m"), sample("32nn")),
            Call(sample("b54m"), sample("62mn")),
            Call(sample("b54m"), sample("2mn")),
            Call(sample("b54m"), sample("32mn"), stride=0),
        ],
    ),
    Row(
        "Conv 1d",
        tape.nn.conv1d,
        sliding.conv,
        [Call(sample("b7m"), sample("3mn"), stride=2, padding=1)],
        FLOAT[:1],
    ),
    Row(
        "ConvTranspose",
        tape.nn.conv_transpose2d,
        sliding.conv_transpose,
        [
            Call(sample("b32n"), sample("32mn"), stride=2, padding="same", output_size=(6, 3)),
            Call(sample("b366"), sample("2226"), groups=2, output_size=(5, 4), **UNEVEN),
        ],
        bad=[
            Call(sample("b32m"), sample("32mn")),
            Call(sample("b32n"), sample("32mn"), output_size=9),
        ],
    ),
    Row(
        "ConvKernel",
        op("ConvKernel"),
        sliding.conv_kernel,
        [
            Call(sample("b54m"), sample("b33n"), size=(3, 2)),
            Call(sample("b544"), sample("b366"), size=(2, 2), groups=2, **UNEVEN),
        ],
        bad=[Call(sample("b54m"), sample("b34n"), size=(3, 2))],
    ),
    Row(
        "MaxPool",
        tape.nn.max_pool2d,
        sliding.max_pool,
        [Call(sample("b54m"), 2), Call(sample("b54m"), 3, **UNEVEN)],
        REAL,
        bad=[Call(sample("b54m"), 5), Call(sample("b54m", dtype="complex128"), 2)],
    ),
    Row(
        "MaxPoolTake",
        op("MaxPoolTake"),
        sliding.max_pool_take,
        [Call(sample("b54m"), sample("b54m"), **PAIRS)],
        FLOAT,
        bad=[Call(sample("b54m"), sample("b22m"), **PAIRS)],
    ),
    Row(
        "MaxPoolSpread",
        op("MaxPoolSpread"),
        sliding.max_pool_spread,
        [Call(sample("b54m"), sample("b22m"), **PAIRS)],
        FLOAT,
        bad=[Call(sample("b54m"), sample("b54m"), **PAIRS)],
    ),
    Row(
        "avg_pool2d",
        tape.nn.avg_pool2d,
        sliding.avg_pool,
        [Call(sample("b54m"), 2), Call(sample("b54m"), 3, **UNEVEN)],
        REAL + COMPLEX,
        bad=[Call(sample("b54m"), 2, padding=2)],
    ),
]
