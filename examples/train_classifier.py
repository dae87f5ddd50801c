"""Trains a small neural network to classify images.

By default it learns the 8x8 digits that scikit-learn bundles. For MNIST or Fashion-MNIST, name
the folder of their IDX files: --data /usr/share/datasets/fashion-mnist, if that comes from
Debian's dataset-fashion-mnist.
"""

import argparse
import itertools
import math
import sys
import time
from pathlib import Path

import numpy as np
from arguments import device, positive, whole_number
from idx import DataError, load_split
from tqdm import trange

import tape


class Network:
    """Dense layers with ReLU between them."""

    def __init__(self, sizes, rng):
        self.layers = [
            (
                tape.Variable(rng.normal(0, math.sqrt(2 / inputs), (inputs, outputs)), np.float32),
                tape.Variable(np.zeros(outputs), np.float32),
            )
            for inputs, outputs in itertools.pairwise(sizes)
        ]

    def logits(self, images):
        x = images.reshape(len(images), -1)
        *hidden, (last_weights, last_bias) = self.layers
        for weights, bias in hidden:
            x = tape.nn.relu(x @ weights + bias)
        return x @ last_weights + last_bias

    def accuracy(self, images, labels):
        return (self.logits(images).argmax(-1) == labels).mean().item()


def load_digits():
    from sklearn import datasets, model_selection

    digits = datasets.load_digits()
    images, labels = (digits.images / 16).astype(np.float32), digits.target
    train, test = model_selection.train_test_split(
        np.arange(len(labels)), test_size=0.25, stratify=labels, random_state=0
    )
    return (images[train], labels[train]), (images[test], labels[test])


def batches(count, size, rng):
    """Indices for ever, in a new order each epoch. All are of one size, so one trace serves."""
    size = min(size, count)
    while True:
        yield from rng.permutation(count)[: count - count % size].reshape(-1, size)


def train(network, images, labels, options, rng):
    """Gives the loss of each step."""
    optimizer = tape.optim.SGD(network.layers, momentum=0.9)

    def step(images, labels):
        with tape.GradientTape() as t:
            loss = tape.nn.cross_entropy(network.logits(images), labels)
        optimizer.step(t.gradient(loss, network.layers))
        return loss

    if not options.eager:
        step = tape.function(step)
    losses = []
    with trange(options.steps, unit="step") as progress:
        for index, batch in zip(progress, batches(len(labels), options.batch_size, rng)):
            optimizer.lr = options.learning_rate * (1 - index / options.steps)
            losses.append(step(images[batch], labels[batch]).item())
            if index % 100 == 0:
                progress.set_postfix_str(f"loss {np.mean(losses[-100:]):.4f}", refresh=False)
    return losses


def plot(losses, path):
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained")
    axes = figure.add_subplot(xlabel="step", ylabel="training loss", yscale="log")
    axes.plot(losses, linewidth=0.5)
    figure.savefig(path)


def parse_options(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, metavar="DIR", help="a folder of IDX files")
    add("--steps", type=positive(int), default=3000, help="default: %(default)s")
    add("--batch-size", type=positive(int), default=128, help="default: %(default)s")
    add("--hidden", type=positive(int), nargs="*", default=[256], help="default: %(default)s")
    add("--learning-rate", type=positive(float), default=0.1, help="default: %(default)s")
    add("--device", type=device, default="cpu", help="cpu, cuda or cuda:N; default: %(default)s")
    add("--seed", type=whole_number, default=0, help="default: %(default)s")
    add("--eager", action="store_true", help="run op by op, without tape.function")
    add("--plot", type=Path, metavar="FILE", help="save the loss curve as an image")
    return parser.parse_args(arguments)


def main(arguments=None):
    options = parse_options(arguments)
    if options.data:
        training, test = load_split(options.data, "train"), load_split(options.data, "t10k")
    else:
        training, test = load_digits()
    images, labels = training

    rng = np.random.default_rng(options.seed)
    with tape.device(options.device):  # ops then run where the variables are
        network = Network([images[0].size, *options.hidden, labels.max() + 1], rng)
    start = time.perf_counter()
    losses = train(network, images, labels, options, rng)
    print(f"Trained on {len(labels)} images in {time.perf_counter() - start:.1f} s")
    print(f"Test accuracy: {network.accuracy(*test):.2%} on {len(test[1])} held-out images")
    if options.plot:
        plot(losses, options.plot)


if __name__ == "__main__":
    try:
        main()
    except (DataError, OSError) as error:
        sys.exit(f"error: {error}")
