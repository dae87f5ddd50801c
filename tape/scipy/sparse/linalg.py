"""`scipy.sparse.linalg`: solvers that are differentiated by the adjoint system."""

from tape.ops.interop.originals import fall_through
from tape.scipy.sparse._direct import factorized, splu, spsolve
from tape.scipy.sparse._iterative import LinearOperator, bicgstab, cg, gmres

__all__ = ["LinearOperator", "bicgstab", "cg", "factorized", "gmres", "splu", "spsolve"]

__getattr__, __dir__ = fall_through(__name__)
