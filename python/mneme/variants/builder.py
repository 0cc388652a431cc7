"""Builds what a trial runs, and keeps each step's result in the cache."""

import functools
import json
import re
import shutil
import tempfile
import threading
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mneme._support import cache
from mneme._support.installation import toolkits
from mneme._support.text import decode, encode, shorten
from mneme.binary.elf import MachineCode, function_name, source_name
from mneme.errors import RecordError
from mneme.variants import host_source
from mneme.variants.gpu_source import CudaCompiler
from mneme.variants.ptx import Rewrite, kernels_in, rewritten, without_comments
from mneme.variants.tools import CompileError, UnfitError, find_tool, run_tool
from mneme.variants.variant import HOST_SUFFIXES, Variant

_FATBIN_MAGIC = b"\x50\xed\x55\xba"


@dataclass(frozen=True)
class Build:
    #: A cubin or a shared library. Its name stands for its contents.
    path: Path
    #: In a library, the symbol that describes the kernel.
    symbol: str
    log: str = ""
    #: Bytes that each thread stores for lack of registers. None unless ptxas has said.
    spills: int | None = None


def _choose_kernel(kernels: Sequence[str], recorded: str, variant: Variant | None) -> str:
    wanted = variant.kernel if variant else None
    if wanted:
        found = [k for k in kernels if wanted.replace(" ", "") in (k, _spaceless_name(k))]
    else:
        found = next(
            (
                same
                for name in (str, source_name, function_name)
                if (same := [k for k in kernels if name(k) == name(recorded)])
            ),
            list(kernels) if variant else [],
        )
    if len(found) == 1:
        return found[0]
    where = variant.path if variant else "the record's PTX"
    if not kernels:
        raise UnfitError(f"{where} defines no kernel")
    names = sorted(map(function_name, found or kernels))
    names = names if len(set(names)) == len(names) else sorted(found or kernels)
    raise UnfitError(
        f"{where} has no single kernel named {wanted or function_name(recorded)}; choose one with "
        f"--variant-kernel: {shorten(', '.join(names), 400)}"
    )


def _spaceless_name(symbol: str) -> str:
    return function_name(symbol).replace(" ", "")


def _with_all_features(architecture: str) -> str:
    """The code runs on exactly this architecture, so it may use what only that one has."""
    return f"{architecture}a" if re.fullmatch(r"sm_(9\d|\d{3})", architecture) else architecture


def _installed(*names: str) -> list[tuple[str, int, int]]:
    """Changes when one of NVIDIA's compilers does."""
    return [cache.stamp(path) for each in toolkits() for name in names for path in each.glob(name)]


def recorded_ptx(path: Path) -> bytes:
    """As text. Raises RecordError, and MachineError if it is in a fatbin and there is no tool."""
    try:
        data = path.read_bytes()
        if not data.startswith(_FATBIN_MAGIC):
            return data
        with tempfile.TemporaryDirectory(prefix="mneme-") as scratch:
            shutil.copyfile(path, Path(scratch, "code.fatbin"))
            command = (find_tool("cuobjdump"), "-xptx", "all", "code.fatbin")
            run_tool("it", *command, cwd=Path(scratch))
            (text,) = Path(scratch).glob("*.ptx")
            return text.read_bytes().rstrip(b"\0")
    except OSError as error:
        raise RecordError(f"{path}: cannot be read: {error.strerror}") from None
    except (CompileError, ValueError):
        raise RecordError(f"{path}: is damaged; cuobjdump finds no PTX in it") from None


class Builder:
    """For one recorded kernel. Any thread may use it."""

    def __init__(self, kernel: str, ptx: Path | None) -> None:
        self._kernel = kernel
        self._ptx = ptx
        self._cuda = CudaCompiler()
        self._locks: dict[str, threading.Lock] = {}

    def _cached(self, key: str, make: Callable[[], tuple[bytes, str]]) -> tuple[Path, str]:
        """The file and its log. Threads that want the same wait for the first."""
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

    def _compiled(
        self, variant: Variant, setting: object, make: Callable[[bytes], tuple[bytes, str]]
    ) -> tuple[Path, str]:
        text = variant._read()
        digest, is_whole = variant._digest(text)
        key = cache.digest(digest if is_whole else uuid.uuid4(), self._kernel, setting)
        return self._cached(key, lambda: make(text))

    @functools.cached_property
    def _recorded_ptx(self) -> bytes:
        assert self._ptx
        return recorded_ptx(self._ptx)

    @functools.cached_property
    def _compilers(self) -> object:
        return _installed("bin/nvcc", "lib*/libnvrtc.so.*")

    def _ptx_of(self, variant: Variant | None, architecture: str) -> tuple[bytes, str]:
        if variant is None:
            return self._recorded_ptx, ""
        if not variant.is_source:
            return variant._read(), ""
        name = variant.kernel or function_name(self._kernel)
        path, log = self._compiled(
            variant,
            (architecture, self._compilers),
            lambda text: self._cuda.compile(text, variant, name, architecture),
        )
        return path.read_bytes(), log

    def _assemble(
        self, variant: Variant | None, architecture: str, rewrite: Rewrite, level: int | None
    ) -> Build:
        text, log = self._ptx_of(variant, architecture)
        what = str(variant.path) if variant else "the record's PTX"
        ptx = without_comments(decode(text))
        ptxas = [str(find_tool("ptxas")), f"-arch={architecture}", "--verbose"]
        ptxas += [] if level is None else [f"-O{level}"]
        kernels = kernels_in(ptx)
        # Without a kernel, ptxas says best what is wrong.
        symbol = _choose_kernel(kernels, self._kernel, variant) if kernels else None

        def assemble() -> tuple[bytes, str]:
            with tempfile.TemporaryDirectory(prefix="mneme-") as scratch:
                source = rewritten(ptx, symbol, rewrite) if symbol else ptx
                Path(scratch, "kernel.ptx").write_bytes(encode(source))
                only = ["--entry", symbol] if symbol else []
                command = [*ptxas, *only, "kernel.ptx", "-o", "kernel.cubin"]
                report = run_tool(what, *command, cwd=Path(scratch))
                return Path(scratch, "kernel.cubin").read_bytes(), report

        key = cache.digest(text, symbol, rewrite, ptxas, cache.stamp(Path(ptxas[0])))
        path, report = self._cached(key, assemble)
        spills = sum(map(int, re.findall(r"(\d+) bytes spill stores", report)))
        log += "".join(re.findall(r"^ptxas.*warning.*\n", report, re.M))
        return Build(path, symbol or _choose_kernel([], self._kernel, variant), log, spills)

    def build(
        self, variant: Variant | None, architecture: str, rewrite: Rewrite, level: int | None
    ) -> Build:
        """Of the variant, or else of the record's PTX. The last two apply only to PTX.

        Raises CompileError, UnfitError, InputError and MachineError.
        """
        if variant and variant.suffix in HOST_SUFFIXES:
            name = variant.kernel or function_name(self._kernel)
            path, log = self._compiled(
                variant,
                host_source.command(),
                lambda text: host_source.compile_library(text, variant, name),
            )
            return Build(path, host_source.DESCRIPTION, log)
        if variant and variant.suffix == ".cubin":
            image = variant._read()
            symbol = _choose_kernel(MachineCode(image).kernels, self._kernel, variant)
            return Build(self._cached(cache.digest("cubin", image), lambda: (image, ""))[0], symbol)
        return self._assemble(variant, _with_all_features(architecture), rewrite, level)

    def interrupt(self) -> None:
        self._cuda.interrupt()

    def close(self) -> None:
        self._cuda.close()
