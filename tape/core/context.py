"""`Context`: the named devices, registered functions and settings under which a thread works."""

from __future__ import annotations

import contextlib
import numbers
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Self, get_args

import threadpoolctl

from tape.core.definition import OPS, replacements
from tape.core.device import CPU, Device
from tape.core.errors import ArgumentError, DeviceError
from tape.core.scope import Placement, Settings, local
from tape.kernels.runtime import buffers, threads

# The kinds of device that every context knows, by names such as "cuda" and "cuda:1".
NUMBERED: dict[str, Callable[[int], Device]] = {}

_PLACEMENTS = get_args(Placement)


class Context:
    """Owns named devices and registered functions. Leaving its `with` block closes it.

    `num_threads` caps the threads that kernels use. `placement` says what happens when an op
    copies a tensor from the CPU to a device: "silent", "warn" or "error".
    """

    def __init__(
        self,
        devices: Mapping[str, Device] | None = None,
        num_threads: int | None = None,
        placement: Placement = "silent",
    ) -> None:
        if placement not in _PLACEMENTS:
            raise ArgumentError(f"placement must be one of {_PLACEMENTS}, not {placement!r}")
        if not isinstance(devices, Mapping | None):
            raise ArgumentError(f"devices must be a dict from names to devices, not {devices!r}")
        self._settings = Settings(placement)
        self._limit = None if num_threads is None else _thread_count(num_threads)
        self._devices: dict[str, Device] = {"cpu": CPU}
        self._outer: Context | None = None
        self._is_closed = False
        for name, each in (devices or {}).items():
            self.add_device(name, each)

    @staticmethod
    def current() -> Context:
        """The context of this thread's innermost block, or else the default one."""
        return _current.context

    @property
    def placement(self) -> Placement:
        return self._settings.placement

    @placement.setter
    def placement(self, placement: Placement) -> None:
        self._settings.placement = placement

    @property
    def devices(self) -> Mapping[str, Device]:
        return dict(self._devices)

    @property
    def num_threads(self) -> int:
        return min(self._limit or threads.count, threads.count)

    def add_device(self, name: str, device: Device) -> Device:
        """Gives a device a name in this context, which will close it."""
        if not isinstance(device, Device):
            raise ArgumentError(f"{name!r} must be a tape.Device, not {device!r}")
        if name in self._devices:
            raise DeviceError(f"this context already has a device named {name!r}")
        device.name = device.name or name
        self._devices[name] = device
        return device

    def close(self) -> None:
        """Closes the devices, forgets the functions, and gives idle memory back."""
        devices, self._devices = self._devices, {"cpu": CPU}
        self._is_closed = True
        self._settings.functions.clear()
        with contextlib.ExitStack() as closing:  # all of them, even if one fails
            closing.callback(buffers.release)
            for each in devices.values():
                closing.callback(each.close)

    def __enter__(self) -> Self:
        if self._is_closed or self._outer or self is DEFAULT:
            raise ArgumentError("a context can be entered only once", "Make a new tape.Context.")
        self._outer = _current.context
        _make_current(self)
        return self

    def __exit__(self, *exception: object) -> None:
        assert self._outer
        _make_current(self._outer)
        self.close()


DEFAULT = Context()
DEFAULT._settings = local.settings


class _Current(threading.local):
    context = DEFAULT


_current = _Current()


def _make_current(context: Context) -> None:
    _current.context, local.settings = context, context._settings
    threads.limit_this_thread(context._limit)


def find_device(device: Device | str) -> Device:
    devices = _current.context._devices
    if isinstance(device, Device):
        return device
    if isinstance(device, str):
        if device in devices:
            return devices[device]
        if (name := re.fullmatch(r"(\w+)(?::([0-9]+))?", device)) and name[1] in NUMBERED:
            return NUMBERED[name[1]](int(name[2] or 0))
    raise DeviceError(f"there is no device {device!r}", f"This context has {[*devices]}.")


@contextlib.contextmanager
def device(device: Device | str) -> Iterator[Device]:
    """Runs this thread's ops on a device, or on the one of that name, in a block."""
    found, previous = find_device(device), local.scope.device
    if found is not CPU and local.scope.tracer:
        local.scope.tracer.abandon("it chooses a device")
    local.scope = local.scope.replace(device=None if found is CPU else found)
    try:
        yield found
    finally:
        local.scope = local.scope.replace(device=previous)


def get_num_threads() -> int:
    """How many threads a kernel may use. At first, one for each core that the process may use."""
    return _current.context.num_threads


def set_num_threads(count: int) -> None:
    """Sets how many threads a kernel may use: in a `Context`'s block its cap, or else for all."""
    count = _thread_count(count)
    if _current.context is not DEFAULT:
        _current.context._limit = count
        _make_current(_current.context)
    else:
        _set_for_all(count)


def _set_for_all(count: int) -> None:
    if count != threads.count:
        threads.count = count
        replacements.append("threads")
        for op in OPS.values():
            op.plans.clear()


class _PoolController(threadpoolctl.LibController):  # type: ignore[misc]
    """Lets `threadpoolctl` limit our pool. It finds pools by a loaded library: ours is LLVM."""

    user_api = internal_api = "tape"
    filename_prefixes = ("libllvmlite", "llvmlite")

    def get_num_threads(self) -> int:
        return threads.count

    def set_num_threads(self, num_threads: int) -> None:
        _set_for_all(min(max(num_threads, 1), threads.MAX_THREADS))

    def get_version(self) -> None:
        return None


threadpoolctl.register(_PoolController)


def _thread_count(count: int) -> int:
    if not isinstance(count, numbers.Integral) or not 1 <= count <= threads.MAX_THREADS:
        limit = threads.MAX_THREADS
        raise ArgumentError(f"the thread count must be from 1 to {limit}, not {count!r}")
    return int(count)
