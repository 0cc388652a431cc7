"""Compiles a CUDA source to LLVM IR with Clang, where no compile database has a command."""

import re
from contextlib import suppress
from pathlib import Path

from mneme._support.compiler_flags import for_front_end, for_ptxas
from mneme._support.files import scratch_directory
from mneme.binary.elf import has_lambda
from mneme.building.builder import Build, Builder, Target
from mneme.building.llvm.choice import choose_clang
from mneme.building.llvm.lowering import Lowering
from mneme.building.templates import instances_for, instantiation
from mneme.building.tools import CompileError, remedy, run_tool, usable_toolkits
from mneme.building.variant_file import VariantFile
from mneme.errors import MachineError

#: With -O3 Clang emits what the optimiser needs, such as lifetimes. No pass runs yet.
_FLAGS = ("-xcuda", "--cuda-device-only", "-O3", "-emit-llvm", "-Xclang", "-disable-llvm-passes")
_NEEDED = ("include/cuda_runtime.h", "include/crt", "nvvm/libdevice")


def toolkit_for_clang(what: str) -> Path:
    for root in usable_toolkits():
        if all((root / each).exists() for each in _NEEDED):
            return root
    raise MachineError(f"Clang needs CUDA's headers and libdevice for {what}; {remedy()}")


def _compile(command: list[object], file: VariantFile, instance: str) -> tuple[bytes, str]:
    with scratch_directory() as scratch:
        source, output = Path(scratch, "variant.cu"), Path(scratch, "variant.bc")
        source.write_bytes(file.with_line_marker() + instantiation(instance))
        # Clang includes this header of cuRAND in every file, and not every toolkit has it.
        Path(scratch, "curand_mtgp32_kernel.h").touch()
        log = run_tool(file.path, *command, "-idirafter", scratch, "-c", source, "-o", output)
        return output.read_bytes(), log


def build_with_clang(builder: Builder, file: VariantFile, target: Target) -> Build:
    clang, toolkit = choose_clang(builder, file.path), toolkit_for_clang(file.path)
    flags = for_front_end(file.options)
    command: list[object] = [clang, *_FLAGS, f"--cuda-gpu-arch={target.architecture}"]
    command += [f"--cuda-path={toolkit}", "-isystem", toolkit / "include/cccl"]
    command += ["-Wno-unknown-cuda-version", *flags]
    command += [] if any(re.match("--?std", flag) for flag in flags) else ["-std=c++20"]
    if has_lambda(target.kernel):
        command += ["-gline-tables-only"]
    instances = instances_for(file, target.kernel).addresses

    def compile_source() -> tuple[bytes, str]:
        for each in instances[:-1]:
            with suppress(CompileError):
                return _compile(command, file, each)
        return _compile(command, file, instances[-1])

    setting = command, builder.identity(str(clang)), builder.cuda.installed, instances, file.path
    path, log = builder.compiled(file, setting, compile_source)
    return Lowering(builder, [path.read_bytes()], file, for_ptxas(file.options), log).build(target)
