"""Moves values between devices. The gradient of a move is the move back."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from tape.core.arrays import Placeholder
from tape.core.context import find_device
from tape.core.definition import Attrs, Layouts, OpDef, Plan
from tape.core.device import CPU, Device, OnDevice, outgoing
from tape.core.errors import ArgumentError, DeviceError
from tape.core.execute import apply
from tape.core.scope import ROOT, entered
from tape.core.spec import TensorSpec
from tape.core.tensor import Tensor, outwards
from tape.kernels.runtime import buffers
from tape.kernels.runtime.layout import Kind, Layout, contiguous, layout

Place: TypeAlias = Device | str | None  # a device, or its name, or wherever the value is


class _Transfer(OpDef):
    """With `as_gradient` it is the transpose of the move the other way. The two differ only for
    a device that keeps several copies of what it is given."""

    follows_device = False

    def _new_plan(self, inputs: Layouts, attrs: Attrs) -> Plan:
        (x,), attrs = inputs, {**self.defaults, **attrs}
        device, as_gradient = find_device(attrs["device"]), attrs["as_gradient"]
        out = placed(x, device)

        def run(value: Any) -> Any:
            if isinstance(value, Placeholder):
                value = value.read(as_gradient) if type(value) is OnDevice else value.refuse()
            if device is CPU:
                return buffers.copy_of(value)
            device._require_open()
            with entered(ROOT):
                put = device._put_gradient if as_gradient else device.put
                return OnDevice(put(outgoing(value, x)), out)

        return Plan(self, attrs, inputs, (out,), run)


def placed(x: Layout | TensorSpec, device: Device) -> Layout:
    """The layout of a fresh value on a device."""
    if device is CPU:
        return contiguous(x.shape, x.dtype)
    return layout(x.shape, x.dtype, None, Kind.OWNED, device)


def _moved(x: Layout, *, device: Device | str, as_gradient: bool = False) -> TensorSpec:
    return TensorSpec(x.shape, x.dtype)


TRANSFER = _Transfer("Transfer", _moved, lambda x, **_: np.array(x))


def device_of(x: Tensor) -> Device:
    """The device that holds the tensor."""
    return x._layout.device or CPU


def to_device(x: Tensor, device: Place, /, *, stream: None = None) -> Tensor:
    """The tensor, on a device or on the one of that name. Gradients flow back across the copy."""
    if stream is not None:
        raise ArgumentError("devices have no streams")
    if device is None or (device := find_device(device)) is device_of(x):
        return x
    return apply(TRANSFER, x, device=device)


def gradient_to(grad: Tensor, x: Layout) -> Tensor:
    """A gradient, on the device of the value that it belongs to."""
    if grad._layout.device is x.device:
        return grad
    return apply(TRANSFER, grad, device=x.device or CPU, as_gradient=True)


def seed_to(seed: Tensor, target: Tensor, sources: Sequence[Tensor]) -> Tensor:
    """The gradient from which a walk starts, on its target's device.

    Where the target is several copies of one value, each copy of a source on that device has its
    own. The gradient of a source elsewhere is a sum over the copies, so only one may count.
    """
    device = device_of(target)
    if _is_replicated(target) and (device_of(seed) is not device or _is_replicated(seed)):
        are_there = [device_of(x) is device for x in sources]
        if not any(are_there):
            return gradient_to(to_device(seed, CPU), target._layout)
        if not all(are_there):
            problem = f"the target is replicated on {device!r}, and only some sources are there"
            raise DeviceError(problem, "Replicate all of them or none, or ask for each kind apart.")
    return to_device(seed, device)


def _is_replicated(x: Tensor) -> bool:
    *_, held = (each._data for each in outwards(x))
    return type(held) is OnDevice and device_of(x)._holds_copies(held.buffer)
