"""Sparse arrays whose values are tensors, and their ops. SciPy is imported when one is made."""
