"""Kept apart so that the command line can show them without importing numpy."""

from enum import StrEnum

WARM_UPS = 2
DEFAULT_ITERATIONS = 3
#: Seconds for one launch.
DEFAULT_TIMEOUT = 60.0
#: The same in a server, whose client may give up after a minute.
SERVER_TIMEOUT = 10.0
#: Seconds after which a noisy kernel is not sampled further.
DEFAULT_MAX_TIME = 0.1


class L2(StrEnum):
    """The state of the GPU's L2 cache when a timed launch starts."""

    WARM = "warm"
    COLD = "cold"
