"""The table of the kinds of variant. A row turns a file into code that a worker can load."""

from collections.abc import Callable
from dataclasses import dataclass

from mneme._support import cache
from mneme.binary.elf import MachineCode, function_name
from mneme.records.details import CudaDetails, HostDetails
from mneme.variants import host_source
from mneme.variants.assembler import assemble, with_all_features
from mneme.variants.builder import Build, Builder, Target
from mneme.variants.kernel_choice import choose_kernel
from mneme.variants.variant_file import VariantFile


@dataclass(frozen=True)
class Kind:
    #: Messages name the first.
    suffixes: tuple[str, ...]
    #: The vendor whose kernels it can replace.
    vendor: str
    #: Raises CompileError, UnfitError and MachineError.
    build: Callable[[Builder, VariantFile, Target], Build]
    #: It takes macros, include directories and compiler flags.
    is_source: bool = False
    #: It passes through PTX, so that limits and specialisation can apply.
    has_ptx: bool = False


def _build_cuda_source(builder: Builder, file: VariantFile, target: Target) -> Build:
    name = file.kernel or function_name(target.kernel)
    architecture = with_all_features(target.architecture)
    path, log = builder.compiled(
        file,
        (name, architecture, builder.cuda.installed),
        lambda: builder.cuda.compile(file, name, architecture),
    )
    return assemble(builder, path.read_bytes(), file, target, log)


def _build_ptx(builder: Builder, file: VariantFile, target: Target) -> Build:
    return assemble(builder, file.contents, file, target)


def _build_cubin(builder: Builder, file: VariantFile, target: Target) -> Build:
    symbol = choose_kernel(MachineCode(file.contents).kernels, target.kernel, file)
    path, _ = builder.cached(cache.digest("cubin", file.contents), lambda: (file.contents, ""))
    return Build(path, symbol)


def _build_host_source(builder: Builder, file: VariantFile, target: Target) -> Build:
    name = file.kernel or function_name(target.kernel)
    path, log = builder.compiled(
        file, (name, host_source.command()), lambda: host_source.compile_library(file, name)
    )
    return Build(path, host_source.DESCRIPTION, log)


_ROWS = (
    Kind((".cu", ".cuh"), CudaDetails.vendor, _build_cuda_source, is_source=True, has_ptx=True),
    Kind((".ptx",), CudaDetails.vendor, _build_ptx, has_ptx=True),
    Kind((".cubin",), CudaDetails.vendor, _build_cubin),
    Kind((".cpp", ".cc", ".cxx"), HostDetails.vendor, _build_host_source, is_source=True),
)
#: By suffix.
KINDS = {suffix: kind for kind in _ROWS for suffix in kind.suffixes}


def suffixes_for(vendor: str, *, with_ptx: bool = False) -> str:
    """For messages, such as ".cu, .ptx or .cubin". Empty if no kind fits."""
    rows = [kind for kind in _ROWS if kind.vendor == vendor and (kind.has_ptx or not with_ptx)]
    suffixes = [kind.suffixes[0] for kind in rows]
    return " or ".join(filter(None, [", ".join(suffixes[:-1]), *suffixes[-1:]]))
