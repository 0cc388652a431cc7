"""The function that builds each kind of variant. model/kinds.py names them."""

from dataclasses import replace

from mneme._support import cache
from mneme._support.compiler_flags import for_ptxas
from mneme.binary.elf import MachineCode
from mneme.building.assembler import Assembly
from mneme.building.builder import Build, Builder, Target
from mneme.building.definitions import names_launcher
from mneme.building.gpu_build import build_cuda_source
from mneme.building.host_programs import build_from_host_program, described
from mneme.building.host_source import command, compile_library
from mneme.building.kernel_choice import choose_kernel, missing_kernel
from mneme.building.launchers import launcher_from_source, launcher_in_binary
from mneme.building.llvm.clang_source import build_with_clang
from mneme.building.llvm.lowering import Lowering
from mneme.building.programs import build_from_program, embedded_ir
from mneme.building.project import project_of
from mneme.building.templates import host_instance, lacks_only_kernel
from mneme.building.tools import CompileError
from mneme.building.variant_file import VariantFile
from mneme.model.kinds import Kind, Language
from mneme.records.details import CudaDetails

cuda_program, host_program = build_from_program, build_from_host_program


def cuda_source(builder: Builder, file: VariantFile, target: Target) -> Build:
    if project := project_of(builder, file, target):
        return project.build_for_cuda()
    return (build_with_clang if target.pipeline else build_cuda_source)(builder, file, target)


def llvm_ir(builder: Builder, file: VariantFile, target: Target) -> Build:
    return Lowering(builder, [file.contents], file, for_ptxas(file.given_options)).build(target)


def ptx(builder: Builder, file: VariantFile, target: Target) -> Build:
    return Assembly(builder, file.contents, file, for_ptxas(file.given_options)).build(target)


def cubin(builder: Builder, file: VariantFile, target: Target) -> Build:
    code = MachineCode(file.contents)
    symbol = choose_kernel(code.kernels, target.kernel, file)
    if target.pipeline:
        return Lowering(builder, embedded_ir(code, symbol, file), file).build(target)
    path, _ = builder.cached(cache.digest("cubin", file.contents), lambda: (file.contents, ""))
    return Build(path, symbol)


def host_source(builder: Builder, file: VariantFile, target: Target) -> Build:
    if project := project_of(builder, file, target):
        return project.build_for_host()
    name = host_instance(file, target.kernel)
    setting = name, command(), builder.identity(command()[0])
    try:
        path, log = builder.compiled(file, setting, lambda: compile_library(file, name))
    except CompileError as error:
        if file.needs_namesake and lacks_only_kernel(error.log):
            raise missing_kernel(file, target.kernel) from None
        raise
    return described(path, log, replace(file, kernel=name) if "<" in name else file, target)


def build_kind(kind: Kind, builder: Builder, file: VariantFile, target: Target) -> Build:
    """Raises CompileError, UnfitError, InputError and MachineError."""
    is_cuda = kind.vendor == CudaDetails.vendor
    if names_launcher(file):
        return launcher_from_source(builder, file, target, is_cuda=is_cuda)
    if kind.language is Language.PROGRAM and (
        launcher := launcher_in_binary(builder, file, target, is_cuda=is_cuda)
    ):
        return launcher
    build: Build = globals()[kind.compiler](builder, file, target)
    return build
