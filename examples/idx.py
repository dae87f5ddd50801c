"""Reads the IDX files that MNIST and Fashion-MNIST come in, gzipped or not."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

GZIP_MAGIC = b"\x1f\x8b"
UNSIGNED_BYTES_MAGIC = b"\x00\x00\x08"


class DataError(Exception):
    """A data file is missing or damaged, or holds something else."""


def load_split(folder: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    """The images, as float32 from 0 to 1, and the labels of the split "train" or "t10k"."""
    images = read_idx(find(folder, f"{split}-images-idx3-ubyte"), rank=3)
    labels = read_idx(find(folder, f"{split}-labels-idx1-ubyte"), rank=1)
    if len(images) != len(labels) or not images.size:
        raise DataError(f"{folder} has {split} images of {images.shape} and {len(labels)} labels")
    return images / np.float32(255), labels.astype(np.int64)


def find(folder: Path, name: str) -> Path:
    """The file of this name, as it is downloaded or as it is unpacked."""
    for spelling in (name, f"{name}.gz", name.replace("-idx", ".idx")):
        if (folder / spelling).is_file():
            return folder / spelling
    raise DataError(f"there is no {name} or {name}.gz in {folder}")


def read_idx(path: Path, rank: int) -> np.ndarray:
    """An array of unsigned bytes with so many axes."""
    try:
        content = path.read_bytes()
        if content.startswith(GZIP_MAGIC):
            content = gzip.decompress(content)
    except EOFError:
        raise DataError(f"{path} is truncated: its gzip stream ends early") from None
    except (OSError, zlib.error) as error:
        raise DataError(f"{path} cannot be read: {error}") from None

    if not content.startswith(UNSIGNED_BYTES_MAGIC + bytes([rank])):
        raise DataError(f"{path} is not an IDX file of bytes in {rank} dimensions")
    header = struct.Struct(f">4x{rank}I")
    if len(content) < header.size:
        raise DataError(f"{path} is truncated within its header")
    shape = header.unpack_from(content)
    found, needed = len(content) - header.size, math.prod(shape)
    if found != needed:
        fault = "is truncated" if found < needed else "is too long"
        raise DataError(f"{path} {fault}: it has {found} bytes of data for the shape {shape}")
    return np.frombuffer(content, np.uint8, offset=header.size).reshape(shape)
