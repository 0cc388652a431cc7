"""Rewrites one kernel of a PTX module: its limits, and values that become constants.

The kernel is still given every argument, so whatever is left as it was stays right.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*")|//[^\n]*|/\*.*?\*/', re.S)
#: A kernel's name, its parameters and its directives, up to the brace of its body.
_ENTRY = re.compile(r"\.entry\s+([\w$%]+)\s*(?:\(([^()]*)\))?((?:[^{;]|(?<=\");)*)\{")
_LIMIT = re.compile(r"\.(?:maxntid|minnctapersm|maxnctapersm|maxnreg)\s+\d+(?:\s*,\s*\d+)*")
_REGISTERS = re.compile(r"\.reg\s+\.[bfsu](16|32|64)\s+([^;]+);")
_LOAD = re.compile(
    r"\bld\.param(?:::entry)?\.([bfsu])(8|16|32|64)\s+([\w$%]+)\s*,"
    r"\s*\[\s*([\w$%]+)\s*(?:\+\s*(\d+)\s*)?\]"
)
_DIMENSION = re.compile(r"(\bmov\.[bsu]32\s+[\w$%]+\s*,\s*)%(ntid|nctaid)\.([xyz])\b")
_TARGET = re.compile(rb"^(\s*\.target\s+)sm_(\d{1,4})([af]?)", re.M)


@dataclass(frozen=True)
class Rewrite:
    """What to change in a kernel's PTX. The default value changes nothing."""

    max_threads: int | None = None
    min_blocks: int | None = None
    max_registers: int | None = None
    #: The bytes of some arguments, by position.
    constants: Mapping[int, bytes] | None = None
    #: The grid and the block.
    dimensions: tuple[Sequence[int], Sequence[int]] | None = None


def without_comments(ptx: str) -> str:
    """Removes the comments. Every line keeps its number."""
    return _COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n") or " ", ptx)


def kernels_in(ptx: str) -> list[str]:
    return [found[1] for found in _ENTRY.finditer(ptx)]


def best_for(texts: Sequence[bytes], architecture: str) -> bytes:
    """The PTX that is nearest to the architecture. Of equals, the first.

    If none can be compiled for it, the one for the oldest gets its name as the target. ptxas then
    refuses only the instructions that the architecture lacks.
    """
    wanted = int(re.sub(r"\D", "", architecture) or 0)

    def rank(text: bytes) -> tuple[bool, int, bool]:
        found = _TARGET.search(text)
        number, reach = (int(found[2]), found[3]) if found else (0, b"")
        is_in_reach = {b"a": number == wanted, b"f": number // 10 == wanted // 10}.get(reach, True)
        fits = number <= wanted and is_in_reach
        return (True, number, bool(reach)) if fits else (False, -number, not reach)

    best = max(texts, key=rank)
    if rank(best)[0]:
        return best
    return _TARGET.sub(lambda found: found[1] + architecture.encode(), best, count=1)


def _end_of_block(ptx: str, start: int) -> int:
    depth = 1
    for brace in re.compile(r"[{}]").finditer(ptx, start):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.end()
    return len(ptx)


def _entry(ptx: str, kernel: str) -> re.Match[str]:
    return next(found for found in _ENTRY.finditer(ptx) if found[1] == kernel)


def _parameter_names(entry: re.Match[str]) -> list[str]:
    """A structure's name ends in its size, as in `grid[32]`."""
    return [each.split()[-1] for each in (entry[2] or "").split(",") if each.strip()]


def _with_limits(directives: str, rewrite: Rewrite) -> str:
    limits = {
        # ptxas refuses a maximum beside an exact size.
        "maxntid": None if ".reqntid" in directives else rewrite.max_threads,
        "minnctapersm": rewrite.min_blocks,
        "maxnreg": rewrite.max_registers,
    }
    added = "".join(f" .{name} {value} " for name, value in limits.items() if value)
    return _LIMIT.sub("", directives) + added if added else directives


def _register_widths(body: str) -> dict[str, set[int]]:
    """The bits of each register, by its name. Registers that are declared as `%r<9>` go by `%r`."""
    widths: dict[str, set[int]] = {}
    for width, names in _REGISTERS.findall(body):
        for name in names.split(","):
            widths.setdefault(name.partition("<")[0].strip(), set()).add(int(width))
    return widths


def _with_constants(body: str, names: list[str], constants: Mapping[int, bytes]) -> str:
    # A structure's name ends in its size, and so matches no load.
    values = {name: constants[at] for at, name in enumerate(names) if at in constants}
    widths = _register_widths(body)

    def replace(load: re.Match[str]) -> str:
        kind, bits, register, name, offset = load.groups()
        data = values.get(name, b"")[int(offset or 0) :][: int(bits) // 8]
        known = widths.get(register) or widths.get(register.rstrip("0123456789"), set())
        if len(data) * 8 != int(bits) or len(known) != 1:
            return load[0]
        (width,) = known
        value = int.from_bytes(data, "little", signed=kind == "s") % (1 << width)
        return f"mov.b{width} {register}, {value:#x}"

    return _LOAD.sub(replace, body)


def rewritten(ptx: str, kernel: str, rewrite: Rewrite) -> str:
    """`ptx` has no comments, and defines the kernel."""
    entry = _entry(ptx, kernel)
    end = _end_of_block(ptx, entry.end())
    body = ptx[entry.end(3) : end]
    if rewrite.constants:
        body = _with_constants(body, _parameter_names(entry), rewrite.constants)
    ptx = ptx[: entry.start(3)] + _with_limits(entry[3], rewrite) + body + ptx[end:]
    if rewrite.dimensions:  # In the functions that it calls, too.
        sizes = dict(zip(("nctaid", "ntid"), rewrite.dimensions, strict=True))
        ptx = _DIMENSION.sub(lambda m: f"{m[1]}{sizes[m[2]]['xyz'.index(m[3])]}", ptx)
    return ptx
