"""Devices that come with the library. `tape.distributed` has one more."""

from tape.devices.asynchronous import Async
from tape.devices.parallel import Parallel

__all__ = ["Async", "Parallel"]
