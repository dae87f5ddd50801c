"""Checks for gradients and for ops."""
