"""Captured state: all that a traced function reads, other than its arguments.

The `observer` follows the function's instructions as they run. For each global, closure value or
attribute that one reads, the `search` sets a `watch`. A trace is good while its watches hold.
"""
