"""Strings are labels: they can be moved about and compared, and nothing else."""

from tape.eager.definition import OPS
from tape.ops import casts, gathering, shapes  # noqa: F401  (they declare the ops)

for _name in (
    *("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual", "Where"),
    *("AsType", "Copy", "Concat", "Gather", "Scatter", "SetSlice"),
):
    OPS[_name].takes_strings = True
