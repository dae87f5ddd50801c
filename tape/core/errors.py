"""The errors. Each is a `TapeError`, and also the built-in that NumPy users would catch."""

import re
from typing import Any

import numpy as np

from tape.core.location import Location, Site, current_site, locate

__all__ = [
    "AnomalyError", "ArgumentError", "AxisError", "CheckpointError", "ConversionError",
    "DTypeError", "DeviceError", "GradientError", "IndexingError", "MissingExtraError",
    "RegistryError", "ShapeError", "TapeError", "TraceError", "UnconnectedError",
]  # fmt: skip


class TapeError(Exception):
    """Any error of this library. It reads: what went wrong (the user's line). The way out."""

    def __init__(self, problem: str, advice: str = "", site: Site | Location | None = None) -> None:
        Exception.__init__(self, problem, advice)
        self.location: Location = (
            site if isinstance(site, Location) else locate(site or current_site())
        )

    def __str__(self) -> str:
        problem, advice = self.args
        place = "" if self._is_placed(problem) else f" ({self.location})"
        return f"{problem}{place}" + (f". {advice}" if advice else "")

    def _is_placed(self, problem: str) -> bool:
        return False


class ShapeError(TapeError, ValueError):
    """Shapes do not fit."""


class AxisError(TapeError, np.exceptions.AxisError):
    """An axis is out of range, or repeated."""


class IndexingError(TapeError, IndexError):
    """An index or a label is out of range, or is no index."""


class DTypeError(TapeError, TypeError, ValueError):
    """A value's type does not suit its use."""


class ArgumentError(TapeError, ValueError, TypeError, OverflowError):
    """An argument or an attr is unknown, missing or invalid."""


class RegistryError(TapeError, KeyError, ValueError):
    """An op's name is unknown, or already taken."""


class LinAlgError(TapeError, np.linalg.LinAlgError):
    """A matrix does not suit its use: it is singular, say, or not square."""


class SizeError(TapeError, MemoryError):
    """A result cannot fit in memory."""


class ConversionError(TapeError, TypeError):
    """A value was about to leave a tape or a transform by accident."""

    _is_in_library = False  # whether a library's function did that, and the error names it


class GradientError(TapeError, RuntimeError):
    """A gradient cannot be computed: a rule is missing or misbehaves, or the tape is used up."""


class DeviceError(TapeError, RuntimeError, ValueError):
    """Values are on different devices, or a device is unknown, closed or lost."""


class TraceError(TapeError, RuntimeError):
    """A function cannot be traced, or a traced value was used after its trace."""


class MissingExtraError(TapeError, ImportError):
    """A function needs a library that is optional, and is not installed."""


class AnomalyError(TapeError, FloatingPointError):
    """`detect_anomaly` found a NaN or an infinity. `op_name` made it, from the arrays `inputs`."""

    op_name: str
    inputs: tuple[Any, ...]


class UnconnectedError(GradientError, ValueError):
    """No recorded path leads from a source to the target."""

    def _is_placed(self, problem: str) -> bool:
        """The line of the cause matters, and that of the question is in the traceback."""
        return bool(re.search(r":\d+\)", problem))


class CheckpointError(TapeError, ValueError, OSError):
    """Saved state cannot be written or read, or does not fit what it is loaded into."""
