"""Activations, moments, scans, Fourier transforms and special functions."""
