"""The table of the kinds of variant. A row turns a file into code that a worker can load."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias

from mneme._support import cache
from mneme.binary.elf import MachineCode, function_name
from mneme.records.details import CudaDetails, HostDetails
from mneme.variants import host_source
from mneme.variants.assembler import Assembly
from mneme.variants.builder import Build, Builder, Target
from mneme.variants.flags import for_ptxas
from mneme.variants.gpu_build import build_cuda_source
from mneme.variants.host_programs import build_from_host_program, described
from mneme.variants.kernel_choice import choose_kernel
from mneme.variants.programs import build_from_program
from mneme.variants.project import project_of
from mneme.variants.variant_file import VariantFile

#: Raises CompileError, UnfitError, InputError and MachineError.
Compiler: TypeAlias = Callable[[Builder, VariantFile, Target], Build]


class Language(Enum):
    #: It takes macros, include directories, compiler flags and a compile database.
    CPP = auto()
    #: It takes the flags that are for ptxas.
    PTX = auto()
    CUBIN = auto()
    #: An executable, a library, an object or a fatbin. It has PTX if its build kept that.
    PROGRAM = auto()
    #: A Triton kernel or a function. Its macros are constants or keyword arguments.
    PYTHON = auto()


@dataclass(frozen=True)
class Kind:
    #: Messages name the first.
    suffixes: tuple[str, ...]
    #: The vendor whose kernels it can replace.
    vendor: str
    language: Language
    #: None for Python, whose code depends on the recorded arguments.
    build: Compiler | None
    #: It passes through PTX, so that limits and specialisation can apply.
    has_ptx: bool = False


def _build_cuda_source(builder: Builder, file: VariantFile, target: Target) -> Build:
    project = project_of(builder, file, target)
    return project.build_for_cuda() if project else build_cuda_source(builder, file, target)


def _build_ptx(builder: Builder, file: VariantFile, target: Target) -> Build:
    flags = for_ptxas(file.given_options)
    return Assembly(builder, file.contents, file, flags).build(target)


def _build_cubin(builder: Builder, file: VariantFile, target: Target) -> Build:
    symbol = choose_kernel(MachineCode(file.contents).kernels, target.kernel, file)
    path, _ = builder.cached(cache.digest("cubin", file.contents), lambda: (file.contents, ""))
    return Build(path, symbol)


def _build_host_source(builder: Builder, file: VariantFile, target: Target) -> Build:
    if project := project_of(builder, file, target):
        return project.build_for_host()
    name = file.kernel or function_name(target.kernel)
    path, log = builder.compiled(
        file, (name, host_source.command()), lambda: host_source.compile_library(file, name)
    )
    return described(path, log, file, target)


_CPP = (".cpp", ".cc", ".cxx", ".h", ".hpp", ".hh", ".hxx", ".inl", ".inc", ".ipp", ".tpp")
_PROGRAMS = (".so", ".o", ".a")
_CUDA, _HOST = CudaDetails.vendor, HostDetails.vendor
_ROWS = (
    Kind((".cu", ".cuh", *_CPP), _CUDA, Language.CPP, _build_cuda_source, has_ptx=True),
    Kind((".ptx",), _CUDA, Language.PTX, _build_ptx, has_ptx=True),
    Kind((".cubin",), _CUDA, Language.CUBIN, _build_cubin),
    Kind((".py",), _CUDA, Language.PYTHON, None),
    Kind((*_PROGRAMS, ".fatbin"), _CUDA, Language.PROGRAM, build_from_program),
    Kind(_CPP, _HOST, Language.CPP, _build_host_source),
    Kind((".py",), _HOST, Language.PYTHON, None),
    Kind(_PROGRAMS, _HOST, Language.PROGRAM, build_from_host_program),
)
#: By suffix. Where several vendors take one, this is the last one's row.
KINDS = {suffix: kind for kind in _ROWS for suffix in kind.suffixes}


def kind_for(vendor: str, language: Language, suffix: str) -> Kind | None:
    """A suffix that the table does not have fits any row of the language."""
    rows = (kind for kind in _ROWS if (kind.vendor, kind.language) == (vendor, language))
    return next((kind for kind in rows if suffix in kind.suffixes or suffix not in KINDS), None)


def suffixes_for(vendor: str, *, with_ptx: bool = False) -> str:
    """For messages, such as ".cu, .ptx or .cubin". Empty if no kind fits."""
    rows = [kind for kind in _ROWS if kind.vendor == vendor and (kind.has_ptx or not with_ptx)]
    suffixes = [kind.suffixes[0] for kind in rows]
    return " or ".join(filter(None, [", ".join(suffixes[:-1]), *suffixes[-1:]]))
