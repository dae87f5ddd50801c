"""`GradientTape`, the transforms that are built on it, and their diagnostics."""
