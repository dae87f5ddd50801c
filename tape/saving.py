"""`save` and `load`: trees of tensors as safetensors files. docs/saving.md gives the format."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tape import state, storage
from tape.core import updates
from tape.core.bfloat16 import bfloat16
from tape.core.errors import CheckpointError
from tape.core.scope import local
from tape.core.tensor import Tensor, Variable, from_array, snapshot
from tape.kernels.plan.bfloat16 import is_bfloat16
from tape.kernels.runtime import buffers
from tape.kernels.runtime.layout import Array, DType

FORMAT_VERSION = 2
_NEW_IN_2 = {"bfloat16", "integer"}  # a file with neither of these tags is written as version 1
_VERSION, _DTYPES = "tape.version", "tape.dtypes"  # keys of the file's metadata

_NUMPY_READS = {
    "BOOL",
    "C64",
    "F16",
    "F32",
    "F64",
    *(k + n for k in "IU" for n in ("8", "16", "32", "64")),
}
# The dtypes that safetensors lacks, by their tags. Each is stored as another, along a last axis.
# A long double's tag has its precision, because machines differ in what its bytes mean.
_CARRIED: dict[str, tuple[DType, DType]] = {"complex128": (np.dtype("c16"), np.dtype("f8"))}
_CARRIED |= {
    f"{dtype.name}/{np.finfo(dtype).nmant}": (dtype, np.dtype("u1"))
    for dtype in (np.dtype("g"), np.dtype("G"))
    if np.finfo(dtype).nmant > 52
}


def save(
    path: str | os.PathLike[str],
    tree: object,
    *,
    storage_options: Mapping[str, object] | None = None,
) -> None:
    """Writes a tree of arrays, scalars, generators and objects with a `state_dict` to a path.

    A local file is replaced in one step, so it is whole whatever happens to the process.
    """
    import safetensors.numpy

    if local.scope.tracer:
        local.scope.tracer.abandon("it saves a file")
    file = storage.name_of(path)
    arrays, tags = {}, {}
    with updates.atomic():  # the values of one moment, whatever other threads go on to do
        leaves = state.by_name(tree)[0]
        leaves |= {name: snapshot(x) for name, x in leaves.items() if isinstance(x, Tensor)}
    for name, leaf in leaves.items():
        if name == "__metadata__":
            raise CheckpointError(f"{file} cannot hold {name!r}, which safetensors reserves")
        if type(leaf) is int and not -(2**63) <= leaf < 2**64:
            data = leaf.to_bytes(leaf.bit_length() // 8 + 1, "little", signed=True)
            arrays[name], tags[name] = np.frombuffer(data, np.uint8), "integer"
            continue
        tensor = state.as_tensor(name, leaf, f"the tree for {file}")
        array = np.asarray(tensor._read(), order="C")  # safetensors takes no notice of strides
        for tag, (dtype, carrier) in _CARRIED.items():
            if array.dtype == dtype:
                array, tags[name] = array[..., None].view(carrier), tag
        if array.dtype.kind == "T":
            text = json.dumps([array.shape, array.ravel().tolist()])
            array, tags[name] = np.frombuffer(text.encode(), np.uint8), "string"
        if is_bfloat16(array.dtype):
            tags[name] = "bfloat16"
        arrays[name] = array
    version = 1 if _NEW_IN_2.isdisjoint(tags.values()) else 2
    metadata = {_VERSION: str(version), _DTYPES: json.dumps(tags)}
    with storage.writing(file, storage_options or {}) as draft:
        try:
            safetensors.numpy.save_file(arrays, draft, metadata)
        except safetensors.SafetensorError as error:
            raise CheckpointError(f"{file} cannot be written: {error}") from None


def load(
    path: str | os.PathLike[str],
    like: Any = None,
    *,
    storage_options: Mapping[str, Any] | None = None,
) -> Any:
    """Reads a safetensors file or URL, as a dict from dotted names to tensors.

    With `like`, the file must have that tree's names and shapes, and the result has its structure,
    types, dtypes and devices. A list may have grown. `like` does not change: pass the result's
    parts to `load_state_dict`.
    """
    if local.scope.tracer:
        local.scope.tracer.abandon("it loads a file")
    file = storage.name_of(path)
    with storage.reading(file, storage_options or {}) as copy:
        tensors = _read(copy, file)
    if like is None:
        return tensors
    leaves, structure = state.by_name(like, stored=tensors)
    missing = [name for name in leaves if name not in tensors]
    state.check_names(file, missing, [name for name in tensors if name not in leaves])
    return structure.unflatten([_as(x, name, tensors[name], file) for name, x in leaves.items()])


def _as(like: object, name: str, value: Tensor | int, file: str) -> Any:
    """A stored value as the kind of thing that `like` is."""
    if type(like) is int:  # which has no width
        if isinstance(value, int) or (value.dtype.kind in "iu" and not value.ndim):
            return int(value)
        like = 0
    tensor = state.fitted(name, value, state.as_tensor(name, like, "`like`"), file)
    if isinstance(like, Tensor):
        tensor = tensor.to_device(like.device)
    if isinstance(like, Variable):
        return Variable(tensor, name=like.name)
    if isinstance(like, np.ndarray | np.generic):
        return tensor.numpy() if isinstance(like, np.ndarray) else tensor.numpy()[()]
    return tensor.item() if isinstance(like, int | float | complex | str) else tensor


def _read(path: Path, file: str) -> dict[str, Tensor | int]:
    import safetensors

    try:
        with safetensors.safe_open(path, "numpy") as opened:
            tags = _tags(opened.metadata() or {}, file)
            kinds = {name: opened.get_slice(name).get_dtype() for name in sorted(opened.keys())}
            halves = _bfloat16_bits(path) if "BF16" in kinds.values() else {}
            tensors: dict[str, Tensor | int] = {}
            for name, kind in kinds.items():
                if kind not in _NUMPY_READS and name not in halves:
                    raise CheckpointError(f"{name!r} in {file} is {kind}, which NumPy lacks")
                array = halves.pop(name) if name in halves else opened.get_tensor(name)
                tag = tags.get(name)
                if tag == "integer" and kind == "U8":
                    tensors[name] = int.from_bytes(array.tobytes(), "little", signed=True)
                    continue
                if kind == "BF16" and tag == "bfloat16":
                    array = array.view(bfloat16())
                elif kind == "BF16":  # another program's, which needs no extra as float32
                    array = (array.astype(np.uint32) << 16).view(np.float32)
                elif tag is not None:
                    array = _uncarried(array, tag, f"{name!r} in {file}")
                tensors[name] = x = from_array(buffers.copy_of(array))  # aligned, and ours
                state.note_file(x, file)
            return tensors
    except safetensors.SafetensorError as error:
        advice = "Pickles, such as those of torch.save, are never read."
        problem = f"{file} is cut short, or is no safetensors file: {error}"
        raise CheckpointError(problem, advice) from None


def _tags(metadata: Mapping[str, str], file: str) -> dict[str, str]:
    """The true dtypes of the carried tensors, if the file is of a version that we know."""
    version = metadata.get(_VERSION, "1")  # another program's file is plain safetensors
    if version not in map(str, range(1, FORMAT_VERSION + 1)):
        problem = f"{file} has format version {version}, and this release reads {FORMAT_VERSION}"
        raise CheckpointError(problem, "Upgrade numba-tape.")
    try:
        return {name: str(tag) for name, tag in json.loads(metadata.get(_DTYPES, "{}")).items()}
    except (ValueError, AttributeError):
        raise CheckpointError(f"{file} has a damaged {_DTYPES!r} in its metadata") from None


def _uncarried(array: Array, tag: str, what: str) -> Array:
    misfit = f"{what} is marked as {tag}, but is not stored as that is"
    if tag == "string":
        try:
            shape, items = json.loads(array.tobytes())
            return np.array(items, "T").reshape(shape)
        except (ValueError, TypeError):
            raise CheckpointError(misfit) from None
    if tag in _NEW_IN_2:
        raise CheckpointError(misfit)
    if tag not in _CARRIED:
        raise CheckpointError(f"{what} is {tag}, which this machine lacks")
    dtype, carrier = _CARRIED[tag]
    if array.dtype != carrier or array.shape[-1:] != (dtype.itemsize // carrier.itemsize,):
        raise CheckpointError(misfit)
    return array.view(dtype)[..., 0]


def _bfloat16_bits(path: Path) -> dict[str, Array]:
    """Without ml_dtypes, only `deserialize` gives out their bytes."""
    import safetensors

    return {
        name: np.frombuffer(raw["data"], "<u2").reshape(raw["shape"])
        for name, raw in safetensors.deserialize(path.read_bytes())
        if raw["dtype"] == "BF16"
    }
