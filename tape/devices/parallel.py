"""A device made of several, on which one op runs on each of a value's components."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tape.core.context import find_device
from tape.core.definition import Attrs, Layouts, OpDef, Plan
from tape.core.device import CPU, Device, DeviceOp, OnDevice
from tape.core.errors import ArgumentError, DeviceError, ShapeError
from tape.core.execute import apply, apply_all
from tape.core.scope import ROOT, entered
from tape.core.spec import TensorSpec
from tape.core.tensor import Tensor, TensorLike, from_array, wrap
from tape.gradients.registry import ForwardOp, Gradients, built_in
from tape.kernels.runtime.layout import Array, Kind, Layout, layout_of
from tape.ops.basic.batching import BATCHING, over_leading_axes
from tape.ops.basic.casts import asarray
from tape.ops.basic.elementwise import add
from tape.ops.basic.transfers import placed, to_device

_Buffer = Sequence[Tensor]  # a tensor on each of the devices


class _Copies(tuple[Tensor, ...]):
    """A buffer that was computed from replicated values alone."""


class Parallel(Device):
    """Holds a component on each of some devices, and runs every op on all of them.

    They compute at the same time if they are asynchronous, as `Async` and Dask workers are.
    """

    def __init__(self, devices: Sequence[Device | str], name: str | None = None) -> None:
        super().__init__(name)
        self.devices = () if isinstance(devices, Device | str) else (*map(find_device, devices),)
        if not self.devices:
            raise ArgumentError(f"Parallel needs a list of at least one device, not {devices!r}")

    def replicate(self, x: TensorLike) -> Tensor:
        """The same value on each device. Its gradient is the sum of theirs."""
        return to_device(asarray(x), self)

    def pack(self, components: Sequence[TensorLike]) -> Tensor:
        """One tensor, from a component of the same shape and dtype for each device."""
        if len(components) != len(self.devices):
            raise ArgumentError(
                f"{self!r} needs {len(self.devices)} components, not {len(components)}"
            )
        parts = [to_device(asarray(x), device) for x, device in zip(components, self.devices)]
        return apply(PACK, *parts, device=self)

    def unpack(self, x: TensorLike) -> list[Tensor]:
        """The components, each on its own device."""
        return [*apply_all(UNPACK, [self.replicate(x)], {"device": self})]

    def all_reduce(self, x: TensorLike) -> Tensor:
        """The sum of the components, in their order, on every device."""
        parts = [to_device(part, self.devices[0]) for part in self.unpack(x)]
        return self.replicate(functools.reduce(add, parts))

    def put(self, array: Array) -> _Buffer:
        x = from_array(array)  # a scalar waits here, since it may stand for a Python number
        return _Copies(to_device(x, device) if x.ndim else x for device in self.devices)

    def get(self, buffer: _Buffer) -> Array:
        first, *others = (part._read() for part in buffer)
        if not all(np.array_equal(first, x, equal_nan=x.dtype.kind in "fc") for x in others):
            problem = f"the components of this value differ, so {self!r} has no one array for it"
            raise DeviceError(problem, "Use its unpack or all_reduce.")
        return first

    def execute(self, op: DeviceOp, inputs: Sequence[_Buffer]) -> Sequence[_Buffer]:
        results = [
            op._apply(
                [_weakened(x) if weak else x for x, weak in zip(parts, op._weak)],
                None if device is CPU else device,
            )
            for device, *parts in zip(self.devices, *inputs)
        ]
        are_copies = all(map(self._holds_copies, inputs))
        return [_Copies(parts) if are_copies else parts for parts in zip(*results)]

    def _holds_copies(self, buffer: _Buffer) -> bool:
        return type(buffer) is _Copies and len(buffer) > 1

    def _put_gradient(self, array: Array) -> _Buffer:
        return [self.put(array)[0], *self.put(np.zeros_like(array))[1:]]

    def _get_gradient(self, buffer: _Buffer) -> Array:
        return functools.reduce(add, [from_array(_gradient(part)) for part in buffer])._read()

    def _spec(self, buffer: _Buffer) -> TensorSpec:
        return _common(*(part._layout for part in buffer), device=self)


def _gradient(part: Tensor) -> Array:
    return part._data.read(as_gradient=True) if part._layout.device else part._read()


def _weakened(scalar: Tensor) -> Tensor:
    array = scalar._read()
    return wrap(array, layout_of(array, Kind.WEAK))


def _common(*parts: Layout, device: Parallel) -> TensorSpec:
    specs = {TensorSpec(x.shape, x.dtype) for x in parts}
    if len(specs) != 1:
        raise ShapeError(f"the components on {device!r} must be alike, not {[*parts]}")
    return specs.pop()


def _each(x: Layout, *, device: Parallel) -> list[TensorSpec]:
    return [TensorSpec(x.shape, x.dtype)] * len(device.devices)


class _Pack(OpDef):
    follows_device = False

    def _new_plan(self, inputs: Layouts, attrs: Attrs) -> Plan:
        out = placed(_common(*inputs, **attrs), attrs["device"])
        return Plan(self, attrs, inputs, (out,), lambda *x: OnDevice([*map(wrap, x, inputs)], out))


class _Unpack(OpDef):
    follows_device = False

    def _new_plan(self, inputs: Layouts, attrs: Attrs) -> Plan:
        (x,), devices = inputs, attrs["device"].devices
        outputs = tuple([placed(x, device) for device in devices])

        def run(value: OnDevice) -> Any:
            with entered(ROOT):
                parts = [part._data for part in map(to_device, value.buffer, devices)]
            return tuple(
                [y if isinstance(y, OnDevice) else np.asarray(y, order="C") for y in parts]
            )

        return Plan(self, attrs, inputs, outputs, run if devices[1:] else lambda x: run(x)[0])


PACK = _Pack("Pack", _common, np.asarray)
UNPACK = _Unpack("Unpack", _each, np.asarray)
BATCHING[PACK] = BATCHING[UNPACK] = over_leading_axes


@built_in("Pack", "nothing", fuse=False)
def pack_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    return [*op.attrs["device"].unpack(grad)]


@built_in("Unpack", "nothing", fuse=False)
def unpack_gradient(op: ForwardOp, *grads: Tensor) -> Gradients:
    return [op.attrs["device"].pack(grads)]
