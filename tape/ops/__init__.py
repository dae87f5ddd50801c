"""The public functions by family, each beside the declaration of its op."""

# They declare the ops that rules will name, give the compiler its rewrites, and install
# the operators of `Tensor`.
from tape.ops import loop_rewrites, rewrites  # noqa: F401
from tape.ops.interop import methods, numpy  # noqa: F401
from tape.ops.linalg import contractions  # noqa: F401
