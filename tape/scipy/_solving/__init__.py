"""What the solvers share: each lets SciPy call a user's function, and differentiates the result."""
