"""Devices: places other than here and now for values to live and for ops to run.

A device is part of a value's layout, so ops on it find plans of their own, and the plans of the
CPU never ask about it.
"""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np

from tape.core.arrays import Placeholder, as_array
from tape.core.definition import Attrs, Layouts, OpDef, Plan
from tape.core.errors import DeviceError
from tape.core.execute import apply_all
from tape.core.location import Location, Site, attributed_to, attribution, current_site, locate
from tape.core.scope import ROOT, entered, local
from tape.core.spec import TensorSpec
from tape.core.tensor import Tensor, wrap
from tape.kernels.runtime import buffers
from tape.kernels.runtime.layout import Array, Kind, Layout, layout, layout_of

Compute: TypeAlias = Callable[[Sequence[Any]], Sequence[Any]]  # from buffers to buffers

DLPACK_CPU = (1, 0)


class PlacementWarning(UserWarning):
    """An op copied a tensor to another device without being asked to."""


@dataclasses.dataclass(frozen=True)
class DeviceOp:
    """An op for a device to run. Calling it computes the outputs from arrays, on the CPU.

    `outputs` is None if the shapes depend on the data.
    """

    name: str
    attrs: Attrs
    inputs: Sequence[TensorSpec]
    outputs: Sequence[TensorSpec] | None
    _op: OpDef = dataclasses.field(repr=False)
    _weak: Sequence[bool] = dataclasses.field(repr=False)
    _site: Site = dataclasses.field(repr=False)

    @property
    def location(self) -> Location:
        """The user's line that asked for it."""
        return locate(self._site)

    def __call__(self, *arrays: Array) -> list[Array]:
        inputs = [
            wrap(array, layout_of(array, Kind.WEAK if weak else Kind.OWNED))
            for array, weak in zip(map(as_array, arrays), self._weak, strict=True)
        ]
        return [_read_only(x._data) for x in self._apply(inputs)]

    def _apply(self, inputs: Sequence[Tensor], device: Device | None = None) -> Sequence[Tensor]:
        with entered(ROOT.replace(device=device) if device else ROOT), attributed_to(self._site):
            return apply_all(self._op, inputs, self.attrs)


class Device:
    """The base of every device. A buffer is whatever the device keeps for a value.

    The defaults keep arrays and compute on the CPU, so a subclass overrides only what it changes.
    """

    name = ""
    _is_closed = False

    def __init__(self, name: str | None = None) -> None:
        self.name = name or self.name

    def put(self, array: Array) -> Any:
        """A buffer for a read-only array, which will never change."""
        return array

    def get(self, buffer: Any) -> Array:
        """The array that a buffer holds."""
        return np.asarray(buffer)

    def execute(self, op: DeviceOp, inputs: Sequence[Any]) -> Sequence[Any]:
        """A new buffer for each of an op's outputs. It must leave the inputs as they are."""
        return [self.put(result) for result in op(*map(self.get, inputs))]

    def close(self) -> None:
        """Releases the device's threads and memory. It runs no more ops."""
        self._is_closed = True

    def __repr__(self) -> str:
        return self.name or type(self).__name__

    def _put_gradient(self, array: Array) -> Any:
        """The transpose of `get`."""
        return self.put(array)

    def _get_gradient(self, buffer: Any) -> Array:
        """The transpose of `put`."""
        return self.get(buffer)

    def _holds_copies(self, buffer: Any) -> bool:
        """Whether this is one value several times over, whatever the data."""
        return False

    def _spec(self, buffer: Any) -> TensorSpec:
        array = self.get(buffer)
        return TensorSpec(array.shape, array.dtype)

    def _plan(self, op: OpDef, attrs: Attrs, inputs: Layouts) -> Plan:
        """Runs an op here, bringing the inputs that are on the CPU."""
        for x in inputs:
            if x.device not in (None, self):
                problem = f"{op.name} cannot mix the devices {self!r} and {x.device!r}"
                raise DeviceError(problem, "Move one operand with .to_device().")
        specs = op.specs(inputs, attrs)
        outputs = tuple([layout(x.shape, x.dtype, None, Kind.OWNED, self) for x in specs])
        output_specs = [TensorSpec(x.shape, x.dtype) for x in specs] or None
        compute = self._prepare(op, attrs, inputs, output_specs)

        def run(*values: Any) -> Any:
            self._require_open()
            results = compute([self._buffer(op, value, x) for value, x in zip(values, inputs)])
            held = [*map(OnDevice, results, outputs)] if outputs else [*map(self._hold, results)]
            return held[0] if len(held) == 1 else tuple(held)

        return Plan(op, attrs, inputs, outputs, run)

    def _prepare(
        self, op: OpDef, attrs: Attrs, inputs: Layouts, outputs: Sequence[TensorSpec] | None
    ) -> Compute:
        """The part of a plan that works on buffers."""
        input_specs = [TensorSpec(x.shape, x.dtype) for x in inputs]
        weak = [x.kind is Kind.WEAK for x in inputs]

        def compute(given: Sequence[Any]) -> Sequence[Any]:
            request = DeviceOp(op.name, attrs, input_specs, outputs, op, weak, current_site())
            with entered(ROOT):
                results = self.execute(request, given)
            if not isinstance(results, list | tuple) or len(results) != len(outputs or results):
                raise DeviceError(
                    f"{self!r} must give a list, with a buffer for each output of {op.name}"
                )
            return results

        return compute

    def _hold(self, buffer: Any) -> OnDevice:
        like = self._spec(buffer)
        return OnDevice(buffer, layout(like.shape, like.dtype, None, Kind.OWNED, self))

    def _buffer(self, op: OpDef, value: Any, x: Layout) -> Any:
        if isinstance(value, Placeholder):
            return value.buffer if type(value) is OnDevice else value.refuse()
        # Scalars are not worth a word, and the backward pass repeats the forward pass's copies.
        if any(x.strides) and not attribution.site and not local.scope.device:
            problem = f"{op.name} copies {x} from the CPU to {self!r}"
            report_copy(problem, "Move it with .to_device() first, as this context asks.")
        return self._put_operand(value, x)

    def _put_operand(self, array: Array, x: Layout) -> Any:
        """A buffer that serves one op."""
        return self.put(outgoing(array, x))

    def _dlpack_device(self) -> tuple[int, int]:
        """DLPack's name for where a capsule's memory is. By default, values come here for that."""
        return DLPACK_CPU

    def _to_dlpack(self, buffer: Any, **options: Any) -> Any:
        """For a device that DLPack has a name for: a capsule that shares a buffer."""
        raise NotImplementedError

    def _from_dlpack(self, array: object) -> Any:
        """Likewise, a buffer that shares another library's array."""
        raise NotImplementedError

    def _require_open(self) -> None:
        if self._is_closed:
            raise DeviceError(f"the device {self!r} is closed")


class _Cpu(Device):
    def close(self) -> None:
        pass

    def __eq__(self, other: object) -> bool:
        return other is self or (isinstance(other, str) and other == "cpu")

    def __hash__(self) -> int:
        return hash("cpu")

    def __reduce__(self) -> str:
        return "CPU"


CPU = _Cpu("cpu")


class OnDevice(Placeholder):
    """A value in a device's buffer."""

    __slots__ = ("buffer", "layout")

    def __init__(self, buffer: Any, layout: Layout) -> None:
        self.buffer, self.layout = buffer, layout

    def __repr__(self) -> str:
        return f"on {self.layout.device!r}"

    def read(self, as_gradient: bool = False) -> Array:
        device = self.layout.device
        with entered(ROOT):
            array = as_array((device._get_gradient if as_gradient else device.get)(self.buffer))
        if (array.shape, array.dtype) != (self.layout.shape, self.layout.dtype):
            raise DeviceError(f"{device!r} gave {layout_of(array)} for a value of {self.layout}")
        return array

    def refuse(self) -> NoReturn:
        raise DeviceError(f"this value is {self!r}", 'Bring it here with .to_device("cpu").')


def outgoing(array: Array, x: Layout) -> Array:
    """An array that a device may keep."""
    return _read_only(buffers.copy_of(array) if x.kind is Kind.BORROWED else array)


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def report_copy(problem: str, advice: str) -> None:
    """Applies the context's policy to a copy that nobody asked for."""
    placement = local.settings.placement
    if placement == "error":
        raise DeviceError(problem, advice)
    if placement == "warn":
        warnings.warn_explicit(problem, PlacementWarning, *locate(current_site()))
