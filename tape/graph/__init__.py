"""`function`: trace ops into a graph, simplify it, fuse it, and replay it natively."""

from tape.eager.families import Composite
from tape.graph.compile import fuse

Composite.fuse = staticmethod(fuse)
