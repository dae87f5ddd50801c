"""An NVIDIA GPU as a device. Only `device` is imported until a program asks for one."""

from tape.devices.cuda.device import Cuda

__all__ = ["Cuda"]
