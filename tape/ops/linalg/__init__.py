"""Products, solvers, decompositions and norms."""
