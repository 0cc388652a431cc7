"""Types from their C++ spelling, as a demangled name or a declaration has it."""

import re
from collections.abc import Callable
from typing import TypeAlias

from mneme._support.dtypes import DType
from mneme.binary.signature.model import CType, Parameter, Signature, array_of, as_const, pointer_to

#: Gives the type that a program's own name stands for, if it is known.
Lookup: TypeAlias = Callable[[str], CType | None]

_FLOATS = {
    DType.F64: "double",
    DType.F32: "float",
    DType.F16: "__half|half|Half|half_t|_Float16",
    DType.BF16: "__nv_bfloat16|nv_bfloat16|BFloat16|bfloat16_t|bhalf_t|__bf16",
    DType.F8E4M3: "__nv_fp8_e4m3|Float8_e4m3fn|float_e4m3_t",
    DType.F8E5M2: "__nv_fp8_e5m2|Float8_e5m2|float_e5m2_t",
}
#: Other names for a type that `type_of` knows.
_ALIASES = {
    "bool": "uint8_t",
    "size_t": "uint64_t",
    "ssize_t": "int64_t",
    "ptrdiff_t": "int64_t",
    "uint": "unsigned",
    "dim3": "uint3",
    "cuComplex": "float2",
    "cuFloatComplex": "float2",
    "cuDoubleComplex": "double2",
}
_INTEGER_BITS = {"char": 8, "short": 16, "long": 64, "longlong": 64}
_QUALIFIER = re.compile(
    r"\b(?:const|volatile|restrict|__restrict|__restrict__|__grid_constant__|struct|class)\b"
)
#: How a kernel's name shows that it uses a type. A name may still be mangled, as in `4Half`, so a
#: digit may stand before the word.
_MENTIONS = {
    DType.F64: r"\bdouble\b",
    DType.F32: r"\bfloat\b",
    DType.F16: r"(?<![A-Za-z])([Hh]alf|fp?16)",
    DType.BF16: r"(?i)bfloat16|bf16|bhalf",
    DType.F8E4M3: "e4m3",
    DType.F8E5M2: "e5m2",
}


def split_list(text: str) -> list[str]:
    """Splits at the commas that lie in no brackets."""
    items, depth, start = [], 0, 0
    for at, char in enumerate(text):
        depth += (char in "(<[{") - (char in ")>]}")
        if char == "," and depth == 0:
            items.append(text[start:at].strip())
            start = at + 1
    return [item for item in (*items, text[start:].strip()) if item not in ("", "void")]


def parameter_spellings(demangled: str) -> list[str] | None:
    """None for a name that has no parameter list, as that of an `extern "C"` kernel has none."""
    depth = 0
    for at in range(len(demangled) - 1, -1, -1) if demangled.endswith(")") else ():
        depth += (demangled[at] == ")") - (demangled[at] == "(")
        if depth == 0:
            return split_list(demangled[at + 1 : -1])
    return None


def _integer(name: str) -> DType | None:
    if fixed := re.fullmatch(r"(u?)int(8|16|32|64)_t", name):
        return DType(f"{fixed[1] or 'i'}{fixed[2]}")
    words = name.split()
    if not words or not set(words) <= {"signed", "unsigned", "int", *_INTEGER_BITS}:
        return None
    bits = next((_INTEGER_BITS[word] for word in words if word in _INTEGER_BITS), 32)
    return DType(f"{'u' if 'unsigned' in words else 'i'}{bits}")


def number_type(spelling: str) -> CType | None:
    """A number, or one of CUDA's vectors of numbers. None for any other type."""
    name = spelling.rpartition("::")[2] if "<" not in spelling else ""
    name = _ALIASES.get(name, name)
    for dtype, names in _FLOATS.items():
        if found := re.fullmatch(rf"(?:{names})([1-4]?)(?:_\d+a)?", name):
            return CType(spelling, dtype.size * int(found[1] or 1), dtype)
    vector = re.fullmatch(r"(u?)(char|short|int|long|longlong)([1-4])(?:_\d+a)?", name)
    integer = _integer(f"{'unsigned' * len(vector[1])} {vector[2]}" if vector else name)
    count = int(vector[3]) if vector else 1
    return CType(spelling, integer.size * count, integer) if integer else None


def pointer_to_storage(pointee: CType) -> CType:
    """As `pointer_to`, but a plain `char*` counts as a pointer to bytes of any type."""
    is_raw = pointee.spelling.removeprefix("const ") == "char"
    return pointer_to(CType(pointee.spelling) if is_raw else pointee)


def type_of(spelling: str, lookup: Lookup = lambda _: None) -> CType:
    """A type that is not understood keeps only its spelling."""
    head, star, tail = spelling.rpartition("*")
    if star and not _QUALIFIER.sub("", tail).strip():
        return pointer_to_storage(type_of(head, lookup))
    # Only the qualifiers outside a template's arguments apply to the type itself.
    before, arguments, after = re.split(r"([<(].*[>)}]|\Z)", spelling, maxsplit=1, flags=re.S)
    name = " ".join((_QUALIFIER.sub("", before) + arguments + _QUALIFIER.sub("", after)).split())
    found = number_type(name) or _library_type(name, lookup) or lookup(name) or CType(name)
    return as_const(found) if re.search(r"\bconst\b", f"{before} {after}") else found


def _library_type(name: str, lookup: Lookup) -> CType | None:
    """The `complex` and `array` templates of the standard library and of its imitations."""
    found = re.fullmatch(
        r"(?:std|cuda|thrust|c10|at|Kokkos)::[\w:]*?\b"
        r"(?:complex<(.+)>|[aA]rray<(.+), ?(\d{1,6})\w*>)",
        name,
    )
    if not found or not (element := type_of(found[1] or found[2], lookup)).size:
        return None
    whole = array_of(element, int(found[3] or 2))
    return CType(name, whole.size, whole.dtype, members=whole.members)


def signature_of_name(demangled: str, hidden: int = 0) -> Signature:
    """All that the name gives. The first `hidden` parameters get no argument from the launch."""
    spellings = (parameter_spellings(demangled) or [])[hidden:]
    try:
        parameters = tuple(Parameter(type=type_of(each)) for each in spellings)
    except RecursionError:  # No compiler made that name.
        parameters = ()
    mentions = (dtype for dtype, pattern in _MENTIONS.items() if re.search(pattern, demangled))
    return Signature(parameters, mentions=tuple(mentions))
