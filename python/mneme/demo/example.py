"""Chooses the program that `mneme demo` records."""

import sys
from typing import NamedTuple

from mneme._support.installation import LIBRARY_DIRECTORY
from mneme.errors import MachineError


class Example(NamedTuple):
    command: list[str]
    #: Why it runs on the host vendor. None if it runs on the GPU.
    without_gpu: str | None


def choose_example() -> Example:
    try:
        from mneme.devices.cuda.driver import device_count

        if device_count():
            return Example([sys.executable, "-P", "-m", "mneme.demo.saxpy"], None)
        reason = "the driver shows no GPU"
    except MachineError as error:
        reason = str(error)
    return Example([str(LIBRARY_DIRECTORY / "mneme_demo")], reason)
