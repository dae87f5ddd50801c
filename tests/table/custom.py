"""A function that brings its own rule."""

import numpy as np

import tape
from tests.table import FLOAT, Call, Row, sample


@tape.custom_gradient
def polar(radius, angle):
    cos, sin = tape.cos(angle), tape.sin(angle)

    def gradient(x_grad, y_grad):
        return x_grad * cos + y_grad * sin, radius * (y_grad * cos - x_grad * sin)

    return (radius * cos, radius * sin), gradient


ROWS = [
    Row(
        "CustomGradient",
        polar,
        lambda radius, angle: (radius * np.cos(angle), radius * np.sin(angle)),
        [Call(sample("mn"), sample("mn")), Call(sample(""), sample("n"))],
        FLOAT,
    )
]
