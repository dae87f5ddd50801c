"""Trains a convolutional network on Fashion-MNIST, or on other images in IDX files.

Ctrl-C saves a checkpoint, and the same command goes on from it.
"""

import argparse
import functools
import math
import sys
from pathlib import Path

import numpy as np
from arguments import device, positive, whole_number
from idx import DataError, load_split
from resuming import train

import tape
from tape import nn

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")  # of dataset-fashion-mnist


def network(height, width, classes, rng):
    def stage(inputs, outputs):
        return nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, padding="same", bias=False, rng=rng),
            lambda x: nn.max_pool2d(x, 2),
            nn.BatchNorm(outputs),
            nn.relu,
        )

    return nn.Sequential(
        lambda images: images[..., None],
        stage(1, 32),
        stage(32, 64),
        lambda x: x.reshape(len(x), -1),
        nn.Dropout(0.25, rng=rng),
        nn.Linear(height // 4 * (width // 4) * 64, 128, rng=rng),
        nn.relu,
        nn.Linear(128, classes, rng=rng),
    )


def fit(model, images, labels, options):
    variables, size = model.variables(), min(options.batch_size, len(labels))
    optimizer = tape.optim.AdamW(variables)
    per_epoch = len(labels) // size
    steps = options.epochs * per_epoch

    @tape.function
    def update(images, labels):
        with tape.GradientTape() as t:
            loss = nn.cross_entropy(model(images), labels)
        optimizer.step(t.gradient(loss, variables))
        return loss

    @functools.lru_cache(maxsize=1)
    def order(epoch):
        return np.random.default_rng([options.seed, epoch]).permutation(len(labels))

    def step(index):
        """The batch and the rate depend on the index alone, so a resumed run has the same."""
        epoch, place = divmod(index, per_epoch)
        batch = order(epoch)[place * size :][:size]
        optimizer.lr = options.learning_rate * (1 + math.cos(math.pi * index / steps)) / 2
        return update(images[batch], labels[batch])

    train(step, steps, options.checkpoint, {"model": model.train(), "optimizer": optimizer})


def accuracy(model, images, labels, size=500):
    predict = tape.function(model.eval())
    logits = [predict(images[start : start + size]) for start in range(0, len(images), size)]
    return float(np.mean(np.concatenate(logits).argmax(-1) == labels))


def parse_options(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, default=DEBIAN_FOLDER, metavar="DIR", help="default: %(default)s")
    add("--checkpoint", default="cnn.safetensors", help="a path or a URL; default: %(default)s")
    add("--epochs", type=positive(int), default=2, help="default: %(default)s")
    add("--batch-size", type=positive(int), default=64, help="default: %(default)s")
    add("--learning-rate", type=positive(float), default=2e-3, help="default: %(default)s")
    add("--device", type=device, default="cpu", help="cpu, cuda or cuda:N; default: %(default)s")
    add("--seed", type=whole_number, default=0, help="default: %(default)s")
    return parser.parse_args(arguments)


def main(arguments=None):
    options = parse_options(arguments)
    (images, labels), test = load_split(options.data, "train"), load_split(options.data, "t10k")
    with tape.device(options.device):  # ops then run where the variables are
        model = network(*images.shape[1:], labels.max() + 1, np.random.default_rng(options.seed))
    fit(model, images, labels, options)
    print(f"Test accuracy: {accuracy(model, *test):.2%} on {len(test[1])} held-out images")


if __name__ == "__main__":
    try:
        main()
    except (DataError, OSError, tape.TapeError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
