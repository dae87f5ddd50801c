"""The public functions by family, each beside the declaration of its op."""

from tape.ops import methods, numpy  # noqa: F401  (they install Tensor's operators)
