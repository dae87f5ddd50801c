"""Sparse Jacobians: find the pattern, colour it, and walk the records once for each colour."""
