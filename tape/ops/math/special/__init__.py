"""The special functions. `tape.special` exports them under SciPy's names."""
