"""Turns code and a record into a schedule. It needs no GPU, and runs no kernel."""
