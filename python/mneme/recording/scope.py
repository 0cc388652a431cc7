"""Lets a Python program say which launches `mneme record --filter-mode scoped` may record."""

from collections.abc import Iterator
from contextlib import contextmanager

from mneme import _core


@contextmanager
def record_scope(enabled: object = True, *, all_threads: bool = False) -> Iterator[None]:
    """Makes the launches inside the `with` block eligible for recording if `enabled` is true.

    It covers the calling thread, or with `all_threads` every thread that has no matching scope of
    its own; PyTorch runs the backward pass on other threads. The innermost scope decides. It never
    synchronises the GPU, and has no effect outside scoped mode.
    """
    token = _core.open_scope(bool(enabled), bool(all_threads))
    try:
        yield
    finally:
        _core.close_scope(token)
