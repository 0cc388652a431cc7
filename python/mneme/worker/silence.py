"""Hides what a kernel prints while it runs on other inputs than the recorded ones."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager

_fflush = ctypes.CDLL(None).fflush


def flush_output() -> None:
    """Writes out what kernels have printed."""
    _fflush(None)


@contextmanager
def silence() -> Iterator[None]:
    """On scrambled inputs, a kernel's assertions may fail by the thousand."""
    flush_output()
    kept = {stream: os.dup(stream) for stream in (1, 2)}
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for stream in kept:
        os.dup2(nowhere, stream)
    os.close(nowhere)
    try:
        yield
    finally:
        flush_output()
        for stream, copy in kept.items():
            os.dup2(copy, stream)
            os.close(copy)
