"""Compiles LLVM IR: that of a record, and that of a variant."""
