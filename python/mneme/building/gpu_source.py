"""Compiles CUDA C++ to PTX: with NVRTC, which is fast, or else with nvcc, which takes anything."""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path

from mneme._support import cache
from mneme._support.compiler_flags import for_front_end
from mneme._support.files import scratch_directory
from mneme._support.text import encode
from mneme.building.templates import Instances, instantiation, lacks_only_kernel
from mneme.building.toolchain import Toolchain, choose_toolchain
from mneme.building.tools import CompileError, Helpers, find_tool, remedy, run_tool, usable_toolkits
from mneme.building.variant_file import VariantFile
from mneme.errors import MachineError

#: Wheels of one major version may differ in their minor one, which CUB would take for an error.
ALLOW_MINOR_VERSIONS = "-DCCCL_DISABLE_CTK_COMPATIBILITY_CHECK"
#: The first two only make nvcc accept more, and programs with lambdas need them.
FOR_NVCC = ("--extended-lambda", "--expt-relaxed-constexpr", "-allow-unsupported-compiler")


def _with_nvcc(file: VariantFile, instance: str, options: list[str]) -> tuple[bytes, str]:
    text = file.with_line_marker() + instantiation(instance, is_marked=True)
    with scratch_directory() as scratch:
        source, ptx = Path(scratch, "variant.cu"), Path(scratch, "variant.ptx")
        source.write_bytes(text)
        log = run_tool(file.path, find_tool("nvcc"), *FOR_NVCC, "-ptx", *options, source, "-o", ptx)
        return ptx.read_bytes(), log


class CudaCompiler:
    """Any thread may use it."""

    def __init__(self) -> None:
        self.helpers = Helpers("NVRTC", "mneme.building.nvrtc_helper")

    @cached_property
    def _toolchain(self) -> Toolchain:
        return choose_toolchain()

    @cached_property
    def installed(self) -> object:
        """A value that changes whenever nvcc, NVRTC or the headers do, for the cache's keys."""
        names = "bin/nvcc", "lib*/libnvrtc.so.*", "include/cuda_runtime.h"
        files = (path for each in usable_toolkits() for name in names for path in each.glob(name))
        added = [os.environ.get(f"NVCC_{where}_FLAGS") for where in ("PREPEND", "APPEND")]
        on_path = map(Path, filter(None, map(shutil.which, ("nvcc", "gcc"))))
        return list(map(cache.stamp, (*files, *on_path))), added

    def _with_nvrtc(
        self, file: VariantFile, instance: str, options: list[str]
    ) -> tuple[bytes, str]:
        includes = (f"-I{directory}" for directory in self._toolchain.include_dirs)
        words, name = list(map(encode, [*options, *includes])), os.fsencode(file.path)
        job = (
            self._toolchain.nvrtc,
            file.contents + instantiation(instance, is_marked=True),
            name,
            words,
        )
        if isinstance(answer := self.helpers.ask(file.path, job), str):
            raise MachineError(f"NVRTC is needed and cannot be loaded ({answer}); {remedy()}")
        ptx, log = answer[0], answer[1].decode(errors="replace")
        if ptx is None:
            raise CompileError(f"{file.path} does not compile with NVRTC", log)
        return ptx, log

    def _attempts(
        self, file: VariantFile, instances: Instances, architecture: str
    ) -> Iterator[Callable[[], tuple[bytes, str]]]:
        flags = for_front_end(file.options)
        options = [
            f"-arch={architecture.replace('sm_', 'compute_')}",
            ALLOW_MINOR_VERSIONS,
            *flags,
        ]
        has_standard = any(re.match("--?std", flag) for flag in flags)
        newest = [] if has_standard else ["-std=c++20"]
        for each in instances.addresses:
            yield partial(self._with_nvrtc, file, each, options + newest)
            yield partial(_with_nvcc, file, each, options + newest)
        if newest:  # Some sources are C++17, which is nvcc's default, and are not C++20.
            yield from (partial(_with_nvcc, file, each, options) for each in instances.addresses)

    def compile(
        self, file: VariantFile, instances: Instances, architecture: str
    ) -> tuple[bytes, str]:
        """Returns the PTX and the log. Raises CompileError and MachineError."""
        failures: list[CompileError] = []
        missing: list[MachineError] = []
        for attempt in self._attempts(file, instances, architecture):
            try:
                return attempt()
            except CompileError as error:
                if not error.log:  # The compiler hung, or was ended.
                    raise
                failures.append(error)
            except MachineError as error:
                missing.append(error)
        if not failures:
            raise missing[0]
        # The attempt that got furthest says best what is wrong with the source itself.
        best = min(reversed(failures), key=_distance_from_success)
        whole = CompileError("; ".join([best.message, *map(str, missing[:1])]), best.log)
        raise instances.explained(whole)


def _distance_from_success(failure: CompileError) -> tuple[bool, bool, int]:
    lacks_host = re.search("JIT mode|not open source file|unrecognized option", failure.log)
    has_no_host_compiler = "Failed to preprocess host compiler" in failure.log
    return (
        bool(lacks_host or has_no_host_compiler),
        lacks_only_kernel(failure.log),
        failure.log.count("error"),
    )
