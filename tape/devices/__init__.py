"""Devices that come with the library. `tape.distributed` has one more."""

from tape.devices.asynchronous import Async
from tape.devices.cuda import Cuda
from tape.devices.parallel import Parallel

__all__ = ["Async", "Cuda", "Parallel"]
