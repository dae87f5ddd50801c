"""The ops that all others are written in: elementwise ops, reductions, casts and views."""
