"""Arrays in, arrays out: native kernels and what runs them. Nothing here knows a tensor.

The modules of this folder plan work in Python: they turn shapes and strides into a `Program`,
a table of kernel launches. The kernels themselves are in `codegen/`, which is imported, with
Numba, only when one is missing from the cache.
"""
