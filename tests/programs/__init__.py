"""Seeded random programs, each run through NumPy, eager mode, the compiler and finite differences.

    python -m tests.programs 20000          seeds 0 to 19,999, printing each program that fails
    python -m tests.programs 1 --first 42   one seed again

`templates` has the statements, `writer` draws a program from them, `program` runs its text,
`transforms` wraps it, and `checks` compares the results.
"""
