"""What all kinds of variant are built with: the cache, and NVRTC's helper processes."""

import json
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from mneme._support import cache
from mneme.variants.gpu_source import CudaCompiler
from mneme.variants.ptx import Rewrite
from mneme.variants.variant_file import VariantFile


@dataclass(frozen=True)
class Target:
    """What a build is for."""

    #: The symbol of the recorded kernel.
    kernel: str
    architecture: str
    #: These two apply only to code that passes through PTX. The level is ptxas's.
    rewrite: Rewrite = field(default_factory=Rewrite)
    level: int | None = None


@dataclass(frozen=True)
class Build:
    #: A cubin or a shared library. Its name is the digest of its contents.
    path: Path
    #: The kernel in a cubin. In a library, the array that describes the kernel.
    symbol: str
    log: str = ""
    #: Bytes that each thread stores for lack of registers. Only ptxas reports them.
    spills: int | None = None


class Builder:
    """It serves any number of records, and any thread may use it."""

    def __init__(self) -> None:
        self.cuda = CudaCompiler()
        self._locks: dict[str, threading.Lock] = {}

    def cached(self, key: str, make: Callable[[], tuple[bytes, str]]) -> tuple[Path, str]:
        """The file that `make` builds, and its log. Threads with one key wait for the first."""
        with self._locks.setdefault(key, threading.Lock()):
            with suppress(OSError, TypeError, ValueError):  # Damage costs a compilation.
                if entry := cache.find(key):
                    contents, log = json.loads(entry.read_bytes())
                    path = cache.find(contents)
                    if path and cache.digest(path.read_bytes()) == contents:
                        return path, log
            data, log = make()
            contents = cache.digest(data)
            path = cache.store(contents, data)
            cache.store(key, json.dumps([contents, log]).encode())
            return path, log

    def compiled(
        self, file: VariantFile, setting: object, make: Callable[[], tuple[bytes, str]]
    ) -> tuple[Path, str]:
        """As `cached`, for a source. `setting` is all else that decides the code."""
        key = cache.digest(file.digest if file.is_cacheable else uuid.uuid4(), setting)
        return self.cached(key, make)

    def interrupt(self) -> None:
        self.cuda.interrupt()

    def close(self) -> None:
        self.cuda.close()
