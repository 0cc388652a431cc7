"""Turns a variant, or a record's PTX, into machine code. It needs no GPU, and runs no kernel."""
