import gzip
import re
import struct

import idx
import numpy as np
import pytest
import train_classifier

IMAGES = "train-images-idx3-ubyte"


def encoded(array):
    header = struct.pack(f">2xBB{array.ndim}I", 8, array.ndim, *array.shape)
    return header + array.astype(np.uint8).tobytes()


@pytest.fixture
def folder(tmp_path):
    """Noisy images whose label is the row that is lit. One split is gzipped, and one is not."""
    rng = np.random.default_rng(0)
    for split, suffix, pack in [("train", "", bytes), ("t10k", ".gz", gzip.compress)]:
        labels = rng.integers(0, 4, 50)
        images = rng.integers(0, 50, (50, 4, 5)) + 200 * np.eye(4)[labels][..., None]
        (tmp_path / f"{split}-images-idx3-ubyte{suffix}").write_bytes(pack(encoded(images)))
        (tmp_path / f"{split}-labels-idx1-ubyte{suffix}").write_bytes(pack(encoded(labels)))
    return tmp_path


def accuracy(capsys, *arguments):
    train_classifier.main([str(argument) for argument in arguments])
    return float(re.search(r"Test accuracy: ([\d.]+)%", capsys.readouterr().out)[1])


def test_the_defaults_learn_the_digits(capsys):
    assert accuracy(capsys) >= 96


def test_eager_mode_learns_idx_files_and_plots(capsys, folder):
    picture = folder / "loss.png"
    assert accuracy(capsys, "--data", folder, "--steps", 50, "--eager", "--plot", picture) == 100
    assert picture.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("split", ["train", "t10k"])
def test_images_keep_their_shape_and_their_labels(folder, split):
    images, labels = idx.load_split(folder, split)
    assert (images.shape, images.dtype) == ((50, 4, 5), np.float32)
    assert 0 <= images.min() < images.max() <= 1
    np.testing.assert_array_equal(images.sum(2).argmax(1), labels)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-1], "is truncated: it has 999 bytes"),
        (lambda content: content[:9], "truncated within its header"),
        (lambda content: content + b"\0", "is too long"),
        (lambda content: gzip.compress(content)[:-20], "gzip stream ends early"),
        (lambda content: gzip.compress(content)[:-8] + bytes(8), "cannot be read"),
        (lambda _: b"<html>404</html>", "not an IDX file"),
        (lambda _: b"", "not an IDX file"),
        (lambda _: encoded(np.zeros(50)), "not an IDX file of bytes in 3 dimensions"),
        (lambda _: encoded(np.zeros((49, 4, 5))), r"\(49, 4, 5\) and 50 labels"),
    ],
)
def test_a_bad_file_is_explained(folder, damage, message):
    (folder / IMAGES).write_bytes(damage((folder / IMAGES).read_bytes()))
    with pytest.raises(idx.DataError, match=message):
        idx.load_split(folder, "train")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(idx.DataError, match=f"there is no {IMAGES}"):
        idx.load_split(tmp_path / "nowhere", "train")
