"""Reads and rewrites LLVM IR as LLVM itself prints it, with each definition's head on one line."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from mneme.binary.bitcode import Origin
from mneme.building.ptx import Rewrite

_NAME = r'(?:[-\w$.]+|"[^"\n]*")'
#: What comes before a function's name, the name, and the rest of the line.
_FUNCTION = re.compile(rf"^define ([^@\n]*)@({_NAME})(\(.*)$", re.M)
_LINKAGE = re.compile(
    r"^(?:(?:private|internal|available_externally|(?:linkonce|weak)(?:_odr)?|dso_\w+|hidden"
    r"|protected) )*"
)
#: LLVM 20 and later have a calling convention for this.
_ANNOTATED_KERNEL = re.compile(rf'@({_NAME}), !"kernel", i32 1')
#: A file's own variable that can change, in global or constant memory.
_STATIC_VARIABLE = re.compile(
    r"^@([\w$.]+) = internal ((?:\w+_addr )?(?:addrspace\([14]\) )?)"
    r"(?:externally_initialized )?global ",
    re.M,
)
_ATTRIBUTES = re.compile(r"^attributes (#\d+) = \{ (.*) \}$", re.M)
_LIMIT = re.compile(r'"nvvm\.(?:maxntid|minctasm|maxnreg)"="[^"]*"')
_DIMENSION = re.compile(
    r"= (?:tail )?call [^@\n]*@llvm\.nvvm\.read\.ptx\.sreg\.(ntid|nctaid)\.([xyz])\(\).*"
)
_THREAD_INDEX = re.compile(
    r"= (?:tail )?call [^@\n]*@llvm\.nvvm\.read\.ptx\.sreg\.tid\.([xyz])\(\)(?!.*!range).*"
)
_FLOAT_BITS = {"half": 16, "bfloat": 16, "float": 32, "double": 64}


class Processor(NamedTuple):
    #: Such as "sm_90a" and "ptx88". Each is empty if it is not known.
    name: str
    ptx: str


def origin_of_text(text: str) -> Origin:
    """For IR that anyone may have written. The version is that of the Clang that it names."""
    triple = re.search(r'^\s*target\s+triple\s*=\s*"([^"]*)"', text, re.M)
    versions = re.findall(r'clang version (\d{1,3})\.[^"]*"\s*\}', text)
    return Origin(max(map(int, versions), default=0), triple[1] if triple else "")


def processor_of(text: str) -> Processor:
    """What the front end has compiled it for."""
    name = re.search(r'"target-cpu"="(sm_\w+)"', text)
    ptx = re.search(r'"target-features"="[^"]*\+(ptx\d+)', text)
    return Processor(name[1] if name else "", ptx[1] if ptx else "")


def fuses_floats(text: str) -> bool:
    """Whether it was compiled with -ffp-contract=fast, which is Clang's default for CUDA."""
    return bool(re.search(r"= f(?:add|sub|mul) (?:[a-z]+ )*(?:contract|fast) ", text))


def needs_libdevice(text: str) -> bool:
    return bool(re.search(r"^declare [^@\n]*@__nv_\w+\(", text, re.M))


def kernels_in(text: str) -> list[str]:
    annotated = set(_ANNOTATED_KERNEL.findall(text))
    heads = _FUNCTION.finditer(text)
    return [head[2].strip('"') for head in heads if "ptx_kernel" in head[1] or head[2] in annotated]


def static_variables_in(text: str) -> list[str]:
    return [found[1] for found in _STATIC_VARIABLE.finditer(text)]


def _head_of(text: str, kernel: str) -> re.Match[str]:
    return next(head for head in _FUNCTION.finditer(text) if head[2].strip('"') == kernel)


def _attributes_of(text: str, head: re.Match[str]) -> tuple[str, str]:
    """The name of a function's group of attributes, and what that holds. Both may be empty."""
    group = re.search(r"(?<= )#\d+\b", head[3])
    return (group[0], dict(_ATTRIBUTES.findall(text)).get(group[0], "")) if group else ("", "")


def _without_optnone(group: re.Match[str]) -> str:
    return re.sub(r" (?:optnone|noinline)\b", "", group[0]) if " optnone " in group[0] else group[0]


def isolated(text: str, kernel: str, is_shared: Callable[[str], bool]) -> str:
    """Makes every other function private, so that `globaldce` drops those that it does not call.

    `is_shared` says whether other kernels or the host may use a static variable. The optimiser must
    not take such a variable for a constant, or drop the stores to it.
    """

    def function(head: re.Match[str]) -> str:
        linkage = "" if head[2].strip('"') == kernel else "internal "
        return f"define {linkage}{_LINKAGE.sub('', head[1])}@{head[2]}{head[3]}"

    def variable(found: re.Match[str]) -> str:
        visible = f"@{found[1]} = {found[2]}externally_initialized global "
        return visible if "." not in found[1] and is_shared(found[1]) else found[0]

    if "optnone" in _attributes_of(text, _head_of(text, kernel))[1].split():  # It is built at -O0.
        text = _ATTRIBUTES.sub(_without_optnone, text)
    # ptxas refuses to optimise code that has full debug information.
    text = text.replace("emissionKind: FullDebug", "emissionKind: DebugDirectivesOnly")
    return _STATIC_VARIABLE.sub(variable, _FUNCTION.sub(function, text))


def _parameters(head: str) -> Iterator[str]:
    """`head` starts with the bracket of the parameters."""
    depth, start = 0, 1
    for mark in re.finditer(r'"[^"]*"|[][(){}<>,]', head):
        depth += (mark[0] in "([{<") - (mark[0] in ")]}>")
        if depth == 0 or (depth == 1 and mark[0] == ","):
            yield head[start : mark.start()].strip()
            start = mark.end()
        if depth == 0:
            return


def _constant(parameter: str, data: bytes) -> str | None:
    """None for a structure, and for any other type that the bytes do not spell."""
    kind, number = parameter.partition(" ")[0], int.from_bytes(data, "little", signed=True)
    bits = 8 * len(data)
    if kind == "i1":
        return "true" if number & 1 else "false"
    if kind == f"i{bits}":
        return str(number)
    if _FLOAT_BITS.get(kind) == bits:
        return f"bitcast (i{bits} {number} to {kind})"
    is_pointer = (kind == "ptr" or kind.endswith("*")) and not re.search("byval|byref", parameter)
    return "null" if is_pointer and not number else None


def _with_constants(head: str, body: str, constants: Mapping[int, bytes]) -> str:
    values = {
        parameter.rpartition(" ")[2]: value
        for at, parameter in enumerate(_parameters(head))
        if at in constants and (value := _constant(parameter, constants[at]))
    }
    # A string is matched too, so that inline assembly stays as it is.
    return re.sub(rf'%{_NAME}|"[^"\n]*"', lambda found: values.get(found[0], found[0]), body)


def _with_limits(head: str, group: str, attributes: str, rewrite: Rewrite) -> str:
    limits = {
        "maxntid": rewrite.max_threads,
        "minctasm": rewrite.min_blocks,
        "maxnreg": rewrite.max_registers,
    }
    added = "".join(f' "nvvm.{name}"="{value}"' for name, value in limits.items() if value)
    if not added:
        return head
    if group:  # Other functions may share the group, so the kernel gets a copy.
        return head.replace(f" {group}", f" {_LIMIT.sub('', attributes)}{added}", 1)
    return re.sub(r"(?= (?:section|comdat|align \d+ [^%]*$|!\w|\{$))", added, head, count=1)


def rewritten(text: str, kernel: str, rewrite: Rewrite) -> str:
    """The text defines the kernel, and no other that is launched."""
    found = _head_of(text, kernel)
    end = text.find("\n}", found.end())
    head, body = found[3], text[found.end() : end]
    if rewrite.constants:
        body = _with_constants(head, body, rewrite.constants)
    group, attributes = _attributes_of(text, found)
    if "nvvm.reqntid" in attributes:  # An exact size leaves no room for a maximum.
        rewrite = replace(rewrite, max_threads=None)
    text = (
        text[: found.start(3)] + _with_limits(head, group, attributes, rewrite) + body + text[end:]
    )
    if rewrite.dimensions or rewrite.max_threads:
        # LLVM works this out only for the kernel itself, and before threadIdx is inlined into it.
        block = rewrite.dimensions[1] if rewrite.dimensions else [rewrite.max_threads] * 3
        ranges = {
            axis: f", !range !{{i32 0, i32 {n}}}" for axis, n in zip("xyz", block, strict=True)
        }
        text = _THREAD_INDEX.sub(lambda call: call[0] + ranges[call[1]], text)
    if rewrite.dimensions:
        sizes = dict(zip(("nctaid", "ntid"), rewrite.dimensions, strict=True))
        text = _DIMENSION.sub(lambda m: f"= add i32 {sizes[m[1]]['xyz'.index(m[2])]}, 0", text)
    return text
