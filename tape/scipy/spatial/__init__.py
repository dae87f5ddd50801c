"""`scipy.spatial`, of which `distance` is differentiable."""

from tape.ops.interop.originals import fall_through

__getattr__, __dir__ = fall_through(__name__)
