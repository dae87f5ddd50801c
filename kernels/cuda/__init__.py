"""Kernels for NVIDIA's GPUs. Nothing imports this package until a program asks for one.

`source` writes a kernel as Python, `compiler` hands that to numba-cuda, and `gpu` runs it through
CuPy. Each other module holds a family of kernels, and registers their planners for `GpuProgram`.
"""
