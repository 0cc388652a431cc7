"""Variants that are written in Python: Triton kernels, and functions."""
