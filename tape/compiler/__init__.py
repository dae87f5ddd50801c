"""`function`: trace ops into a graph, simplify it, fuse it, and replay it natively."""

from tape.compiler.compile import fuse
from tape.core.families import Composite

Composite.fuse = staticmethod(fuse)
