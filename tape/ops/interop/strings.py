"""Strings are labels: they can be moved about and compared, and nothing else."""

from tape.core.definition import OPS
from tape.ops.basic import casts, shapes  # noqa: F401  (they declare the ops)
from tape.ops.indexing import gathering  # noqa: F401  (they declare the ops)

for _name in (
    *("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual", "Where"),
    *("AsType", "Copy", "Concat", "Gather", "Scatter", "SetSlice"),
):
    OPS[_name].takes_strings = True
