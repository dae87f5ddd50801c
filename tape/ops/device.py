"""Where tensors live, as the Array API standard asks it. There is only the CPU."""

from typing import TypeAlias

from tape.eager.errors import ArgumentError
from tape.eager.tensor import Tensor

Device: TypeAlias = str

CPU: Device = "cpu"  # as NumPy spells it
DLPACK_CPU = (1, 0)


def check_device(device: Device | None) -> None:
    if device not in (None, CPU):
        raise ArgumentError(f"there is no device {device!r}", f"Tensors live on {CPU!r}.")


def to_device(x: Tensor, device: Device, /, *, stream: None = None) -> Tensor:
    """The tensor, on a device."""
    check_device(device)
    if stream is not None:
        raise ArgumentError(f"{device!r} has no streams")
    return x
