"""Plans work in Python: which kernels to launch, in what loop order, tiles and tasks."""
