"""Turns a file into machine code. It needs no GPU, and runs no kernel."""
