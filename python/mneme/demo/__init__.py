"""The program that `mneme demo` records on a GPU. examples/host is the one for the CPU."""
