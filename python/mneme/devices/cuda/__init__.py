"""Replay on an NVIDIA GPU."""
