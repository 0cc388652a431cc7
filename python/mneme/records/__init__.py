"""Record directories: their kernels, their instances and their files."""
