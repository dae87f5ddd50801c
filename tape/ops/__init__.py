"""The public functions by family, each beside the declaration of its op."""

# They declare the ops that rules will name, and install the operators of `Tensor`.
from tape.ops import contractions, methods, numpy, strings  # noqa: F401
