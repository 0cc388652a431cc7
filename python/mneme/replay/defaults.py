"""Kept apart so that the command line can show them without importing numpy."""

WARM_UPS = 2
DEFAULT_ITERATIONS = 3
#: Seconds for one launch.
DEFAULT_TIMEOUT = 60.0
