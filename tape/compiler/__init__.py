"""Turns ops into a few fused programs: trace, simplify, place, fuse, and lower to a backend."""
