"""Tensors, op definitions, records, and `execute`: the one door that every op passes through."""
