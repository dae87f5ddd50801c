"""Checks an installed library: it trains, and its errors name the user's lines."""

import linecache
from importlib import metadata, resources

import numpy as np

import gradients
import kernels
import tape

rng = np.random.default_rng(0)
points = rng.standard_normal((256, 2))
labels = (points[:, 0] * points[:, 1] > 0).astype(int)


def train(wrap):
    weights = [tape.Variable(rng.standard_normal(shape)) for shape in [(2, 32), (32,), (32, 2)]]

    def predict(x):
        return kernels.softsign(x @ weights[0] + weights[1]) @ weights[2]

    @wrap
    def step(x, y):
        with tape.GradientTape() as t:
            loss = tape.nn.cross_entropy(predict(x), y)
        for weight, gradient in zip(weights, t.gradient(loss, weights)):
            weight.assign_sub(0.5 * gradient)

    for _ in range(500):
        step(points, labels)
    return (predict(points).argmax(-1) == labels).mean().item()


def blamed_line(f, *args):
    try:
        f(*args)
    except tape.TapeError as error:
        return linecache.getline(*error.location).strip()


def label_out_of_range(logits):
    return tape.nn.cross_entropy(logits, np.array([7]))


def missing_rule(x):
    return tape.register_op("NoRule", np.sin)(x)


accuracies = [train(lambda step: step), train(tape.function)]
assert min(accuracies) > 0.9, accuracies

assert blamed_line(gradients.mismatched_product).startswith("return tape.ones")
assert "NoRule" in blamed_line(tape.grad(missing_rule), 1.0)
assert "cross_entropy" in blamed_line(tape.function(label_out_of_range), np.ones((1, 2)))
assert "override" in blamed_line(lambda: tape.override_gradients({"Nothing": abs}).__enter__())

assert metadata.distribution("numba-tape").read_text("top_level.txt").split() == ["tape"]
assert resources.files("tape").joinpath("py.typed").is_file()
print(f"Trained to {min(accuracies):.0%} with {tape.__file__}")
