"""What all kinds of variant are built with: the cache, and the compilers' helper processes."""

import json
import os
import shutil
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from mneme._support import cache
from mneme.building.gpu_source import CudaCompiler
from mneme.building.ptx import Rewrite
from mneme.building.tools import CompileError, Helpers, run_tool
from mneme.building.variant_file import VariantFile
from mneme.model.finding import Finding
from mneme.model.pipeline import DEFAULT_PIPELINE
from mneme.snapshots.snapshot import StrPath

#: In place of an LLVM, this makes settings apply to a record's PTX and not to its IR.
NO_LLVM = "none"


@dataclass(frozen=True)
class Pipeline:
    """What LLVM does with the IR."""

    passes: str = DEFAULT_PIPELINE
    plugins: tuple[str, ...] = ()
    #: Only so many of the passes that can be skipped run. With -1 all do, and the log lists them.
    limit: int | None = None
    #: Where the IR is written after the passes.
    output: Path | None = None


@dataclass(frozen=True)
class Times:
    """Seconds for each step of a build that it needed, from when it was first made."""

    opt: float | None = None
    llc: float | None = None
    ptxas: float | None = None


@dataclass(frozen=True)
class Target:
    """What a build is for."""

    #: The symbol of the recorded kernel.
    kernel: str
    architecture: str
    #: These two apply only to code that passes through PTX. The level is ptxas's.
    rewrite: Rewrite = field(default_factory=Rewrite)
    level: int | None = None
    #: The recorded machine code, if there is any.
    recorded_code: Path | None = None
    #: If it is set, the code must be built from LLVM IR.
    pipeline: Pipeline | None = None


@dataclass(frozen=True)
class Build:
    #: A cubin or a shared library. Its name is the digest of its contents.
    path: Path
    #: The kernel in a cubin. In a library, the kernel or the array that describes it.
    symbol: str
    log: str = ""
    #: Bytes that each thread stores for lack of registers. Only ptxas reports them.
    spills: int | None = None
    #: As in Code.
    invoker: str = ""
    #: The kernel's symbol, if `symbol` is the array that describes it and the kernel is known.
    kernel: str = ""
    notes: tuple[Finding, ...] = ()
    #: Builds it again from its PTX or IR, with other settings. None if it has neither.
    reassemble: Callable[[Target], "Build"] | None = None
    #: Builds it again with debug information. None if that cannot be done.
    with_debug_info: Callable[[], "Build"] | None = None
    times: Times = Times()
    is_launcher: bool = False


def stored(data: bytes) -> Path:
    """A file in the cache with these contents, whose name is their digest."""
    return cache.store(cache.digest(data), data)


def keep(key: str, data: bytes, log: str) -> tuple[Path, str]:
    path = stored(data)
    cache.store(key, json.dumps([path.stem, log]).encode())
    return path, log


def recall(key: str) -> tuple[Path, str] | None:
    """What `keep` returned for that key."""
    with suppress(OSError, TypeError, ValueError):  # Damage costs a compilation.
        if entry := cache.find(key):
            contents, log = json.loads(entry.read_bytes())
            path = cache.find(contents)
            if path and cache.digest(path.read_bytes()) == contents:
                return path, log
    return None


class Builder:
    """It serves any number of records, and any thread may use it."""

    def __init__(self, llvm: StrPath | None = None) -> None:
        """`llvm` is as the option --llvm."""
        self.llvm = os.fspath(llvm or os.environ.get("MNEME_LLVM", "")) or None
        #: In a key, it keeps other builders from finding the entry.
        self.token = uuid.uuid4()
        self.llvmlite = Helpers("llvmlite", "mneme.building.llvm.lite_helper")
        self.cuda = CudaCompiler()
        self.triton = Helpers("Triton", "mneme.building.triton_helper")
        self._locks: dict[str, threading.Lock] = {}
        #: The files that each of the program's own commands reads, by the command's key.
        self.inputs: dict[str, list[str]] = {}
        self._compilers: dict[str, object] = {}

    def look_again(self) -> None:
        """Forgets what it has learnt of the user's files and compilers, which may have changed."""
        self.inputs.clear()
        self._compilers.clear()

    def identity(self, compiler: str) -> object:
        """For a key. It changes with the program of that name, and with one that it wraps."""
        if compiler not in self._compilers and (path := shutil.which(compiler)):
            try:
                version = run_tool(compiler, path, "--version")
            except CompileError as error:
                version = error.log
            self._compilers[compiler] = cache.stamp(Path(path)), version
        return self._compilers.get(compiler)

    def lock(self, key: str) -> threading.Lock:
        """Threads that would build the same wait for the first."""
        return self._locks.setdefault(key, threading.Lock())

    def cached(self, key: str, make: Callable[[], tuple[bytes, str]]) -> tuple[Path, str]:
        """The file that `make` builds, and its log."""
        with self.lock(key):
            return recall(key) or keep(key, *make())

    def timed(self, key: str, make: Callable[[], tuple[bytes, str]]) -> tuple[Path, str, float]:
        """As `cached`, with the seconds that `make` took when it ran."""

        def measured() -> tuple[bytes, str]:
            started = time.perf_counter()
            data, log = make()
            return data, f"{time.perf_counter() - started:.6f} {log}"

        path, entry = self.cached(cache.digest("timed", key), measured)
        seconds, _, log = entry.partition(" ")
        return path, log, float(seconds)

    def compiled(
        self, file: VariantFile, setting: object, make: Callable[[], tuple[bytes, str]]
    ) -> tuple[Path, str]:
        """As `cached`, for a source. `setting` is all else that decides the code."""
        key = cache.digest(file.digest if file.is_cacheable else uuid.uuid4(), setting)
        return self.cached(key, make)

    def interrupt(self) -> None:
        """Ends the compilations that are under way in helpers."""
        for helpers in (self.cuda.helpers, self.triton, self.llvmlite):
            helpers.interrupt()

    def close(self) -> None:
        for helpers in (self.cuda.helpers, self.triton, self.llvmlite):
            helpers.close()
