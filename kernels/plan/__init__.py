"""Plans work in Python: which kernels to launch, in what loop order, tiles and tasks.

The planners that ops call dispatch on the class of their program. So an op is lowered in one way,
and `cuda/` registers a GPU's version of each planner.
"""
