"""What callers of the extension share."""

from collections.abc import Iterator
from contextlib import contextmanager

from mneme._support.text import decode
from mneme.errors import SnapshotError


@contextmanager
def file_errors() -> Iterator[None]:
    """The extension's messages about files come as bytes, since paths need not be UTF-8."""
    try:
        yield
    except ValueError as error:
        if not isinstance(error.args[0], bytes):
            raise
        raise SnapshotError(decode(error.args[0])) from None
