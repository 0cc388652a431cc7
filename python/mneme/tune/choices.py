"""Kept apart so that the command line can show them without importing numpy."""

from enum import StrEnum

DEFAULT_TRIALS = 100
#: Each value of this axis sets several of a Triton kernel's constants, as in "M=64, num_warps=4".
AUTOTUNE = "triton_autotune"


class SamplerName(StrEnum):
    RANDOM = "random"
    TPE = "tpe"
    GRID = "grid"
    EXHAUSTIVE = "exhaustive"


class Keep(StrEnum):
    """What stays as recorded when the block changes."""

    THREADS = "threads"
    GRID = "grid"


class Knob(StrEnum):
    BLOCK = "block"
    GRID = "grid"
    BOUNDS = "bounds"
    REGISTERS = "registers"
    SPECIALIZE = "specialize"
    ORDER = "order"
