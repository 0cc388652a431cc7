"""The table of the kinds of variant. A row turns a file into code that a worker can load."""

from dataclasses import dataclass
from enum import Enum, auto

from mneme.records.details import CudaDetails, HostDetails


class Language(Enum):
    #: It takes macros, include directories, compiler flags and a compile database.
    CPP = auto()
    #: It takes the flags that are for ptxas.
    PTX = auto()
    #: LLVM's, as text or as bitcode. It takes the flags that are for ptxas.
    IR = auto()
    CUBIN = auto()
    #: An executable, a library, an object or a fatbin. It has PTX if its build kept that.
    PROGRAM = auto()
    #: A Triton kernel or a function. Its macros are constants or keyword arguments.
    PYTHON = auto()
    #: The directory of a saved replacement. It is ready to run, and so has no row.
    SAVED = auto()


@dataclass(frozen=True)
class Kind:
    #: Messages name the first.
    suffixes: tuple[str, ...]
    #: The vendor whose kernels it can replace.
    vendor: str
    language: Language
    #: Its function in building/compilers.py. Python has none: its code depends on the record.
    compiler: str
    #: It passes through PTX, so that limits and specialisation can apply.
    has_ptx: bool = False
    #: A pipeline applies to it, or does so if it was built with its IR.
    may_have_ir: bool = False


_CPP = (".cpp", ".cc", ".cxx", ".h", ".hpp", ".hh", ".hxx", ".inl", ".inc", ".ipp", ".tpp")
_PROGRAMS = (".so", ".o", ".a")
_CUDA, _HOST = CudaDetails.vendor, HostDetails.vendor
_ROWS = (
    Kind(
        (".cu", ".cuh", ".hip", *_CPP),
        _CUDA,
        Language.CPP,
        "cuda_source",
        has_ptx=True,
        may_have_ir=True,
    ),
    Kind((".ptx",), _CUDA, Language.PTX, "ptx", has_ptx=True),
    Kind((".cubin",), _CUDA, Language.CUBIN, "cubin", may_have_ir=True),
    Kind((".ll", ".bc"), _CUDA, Language.IR, "llvm_ir", has_ptx=True, may_have_ir=True),
    Kind((".py",), _CUDA, Language.PYTHON, ""),
    Kind((*_PROGRAMS, ".fatbin"), _CUDA, Language.PROGRAM, "cuda_program", may_have_ir=True),
    Kind(_CPP, _HOST, Language.CPP, "host_source"),
    Kind((".py",), _HOST, Language.PYTHON, ""),
    Kind(_PROGRAMS, _HOST, Language.PROGRAM, "host_program"),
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
