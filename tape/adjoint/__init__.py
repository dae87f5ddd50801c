"""`njit`: brings a Numba function down to a small language, and writes its derivatives in that."""
