"""Reads compiled code without running it: symbols, names and line tables."""
