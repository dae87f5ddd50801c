"""The source of every kernel. `cache.load` imports a module here only to compile from it.

A kernel factory takes plain settings, such as a dtype, and returns a function for Numba:

    def kernel(operands: int, params: int, task: int) -> int

`operands` is the address of the operands' addresses, `params` that of the launch's integers,
and `task` says which share of the work to do. The result is 0, or 1 for a failure.
"""
