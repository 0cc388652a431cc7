"""Compiles CUDA C++ to PTX: with NVRTC, which is fast, or with nvcc if there is host code."""

import os
import re
import tempfile
from functools import cached_property
from pathlib import Path

from mneme._support import cache
from mneme._support.child import Child
from mneme._support.installation import cuda_major, toolkits
from mneme._support.text import encode
from mneme.errors import MachineError
from mneme.variants.tools import (
    TIME_LIMIT,
    CompileError,
    cuda_includes,
    find_tool,
    remedy,
    run_tool,
)
from mneme.variants.variant_file import VariantFile

#: How NVRTC says that a source needs a host compiler, or that an option is nvcc's.
_NEEDS_NVCC = re.compile(
    r"not allowed in JIT mode|cannot open source file|could not open source file"
    r"|unrecognized option"
)


def _nvrtc_library() -> str:
    """A path, or else a name for the loader to find."""
    name = f"libnvrtc.so.{cuda_major()}"
    return next((str(path) for each in toolkits() for path in each.glob(f"lib*/{name}")), name)


def _with_nvcc(file: VariantFile, instance: str, options: list[str]) -> tuple[bytes, str]:
    text = file.with_line_marker()
    if instance:
        text += encode(f"void *mnemeInstantiate() {{ return (void *)&{instance}; }}\n")
    with tempfile.TemporaryDirectory(prefix="mneme-") as scratch:
        source, ptx = Path(scratch, "variant.cu"), Path(scratch, "variant.ptx")
        source.write_bytes(text)
        command = [find_tool("nvcc"), "-ptx", "-allow-unsupported-compiler", *options]
        log = run_tool(file.path, *command, source, "-o", ptx)
        return ptx.read_bytes(), log


class CudaCompiler:
    """Any thread may use it. Each compilation that is under way has a helper process."""

    def __init__(self) -> None:
        self._idle: list[Child] = []
        self._helpers: list[Child] = []

    @cached_property
    def installed(self) -> list[tuple[str, int, int]]:
        """A value that changes whenever nvcc or NVRTC does, for the cache's keys."""
        names = "bin/nvcc", "lib*/libnvrtc.so.*"
        return [cache.stamp(p) for each in toolkits() for name in names for p in each.glob(name)]

    def _with_nvrtc(
        self, file: VariantFile, instance: str, options: list[str]
    ) -> tuple[bytes, str]:
        try:
            helper = self._idle.pop()
        except IndexError:
            helper = Child("mneme.variants.nvrtc_helper", _nvrtc_library())
            self._helpers.append(helper)
        words = list(map(encode, [*options, *cuda_includes()]))
        try:
            helper.connection.send((file.contents, os.fsencode(file.path), words, encode(instance)))
            if not helper.connection.poll(TIME_LIMIT):
                helper.kill()
                raise CompileError(f"NVRTC did not finish {file.path} within {TIME_LIMIT} s")
            answer = helper.connection.recv()
        except (EOFError, OSError):
            raise CompileError(f"NVRTC died of {file.path}: {helper.wait()}") from None
        self._idle.append(helper)
        if isinstance(answer, str):
            raise MachineError(f"NVRTC is needed and cannot be loaded ({answer}); {remedy()}")
        ptx, log = answer[0], answer[1].decode(errors="replace")
        if ptx is None:
            raise CompileError(f"{file.path} does not compile with NVRTC", log)
        return ptx, log

    def compile(self, file: VariantFile, kernel: str, architecture: str) -> tuple[bytes, str]:
        """Returns the PTX and the log. Raises CompileError and MachineError."""
        options = [f"-arch={architecture.replace('sm_', 'compute_')}", *file.options]
        if not any(re.match("--?std", flag) for flag in file.options):
            options.append("-std=c++20")
        try:
            return self._instantiate(file, kernel if "<" in kernel else "", options)
        except CompileError as error:
            if "<" not in kernel or file.kernel:
                raise
            try:  # The variant of a template need not be one.
                return self._instantiate(file, "", options)
            except CompileError as plain:
                raise plain from error

    def _instantiate(
        self, file: VariantFile, instance: str, options: list[str]
    ) -> tuple[bytes, str]:
        try:
            return self._with_nvrtc(file, instance, options)
        except CompileError as error:
            if not _NEEDS_NVCC.search(error.log):
                raise
        except MachineError as error:
            try:
                find_tool("nvcc")
            except MachineError:
                raise error from None
        return _with_nvcc(file, instance, options)

    def interrupt(self) -> None:
        """Ends the compilations that are under way."""
        for helper in self._helpers:
            helper.kill()

    def close(self) -> None:
        self._idle.clear()
        while self._helpers:
            self._helpers.pop().close()
