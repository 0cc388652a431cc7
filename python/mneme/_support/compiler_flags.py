"""Sorts the flags of nvcc and Clang by the step of the compilation that they are for."""

import re
from collections.abc import Collection, Sequence

_FOR_PTXAS = ("-Xptxas", "--ptxas-options", "-Xcuda-ptxas")
_REGISTERS = ("-maxrregcount", "--maxrregcount")
_TARGETS = ("-arch", "--gpu-architecture", "-code", "--gpu-code", "-gencode", "--generate-code")
_FOR_LINKER = re.compile(r"-L.+|-l(?!ineinfo$|to$).+|[^-].*\.(a|o|so[.\d]*|cu|cpp|cc|cxx)")
#: What nvcc tells ptxas for these.
_IMPLIED = {
    ("-G", "--device-debug"): ["-g", "--dont-merge-basicblocks", "--return-at-end"],
    ("-lineinfo", "--generate-line-info"): ["--generate-line-info"],
}


def take(words: Sequence[str], options: Collection[str]) -> tuple[list[str], list[str]]:
    """Returns the values of these options, and the other words.

    A value follows its option, after `=` or as the next word.
    """
    values, others, rest = [], [], iter(words)
    for word in rest:
        option, equals, value = word.partition("=")
        if option in options:
            values.append(value if equals else next(rest, ""))
        else:
            others.append(word)
    return values, others


def for_ptxas(words: Sequence[str]) -> list[str]:
    """What the compiler would pass on to ptxas."""
    listed, others = take(words, _FOR_PTXAS)
    flags = [
        flag for names, implied in _IMPLIED.items() if {*names} & {*others} for flag in implied
    ]
    flags += [f"--fmad={value}" for value in take(others, ("-fmad", "--fmad"))[0][-1:]]
    flags += [f"-maxrregcount={value}" for value in take(others, _REGISTERS)[0][-1:]]
    return flags + [flag for each in listed for flag in each.replace(",", " ").split()]


def for_front_end(words: Sequence[str]) -> list[str]:
    """Those that apply up to the PTX. Mneme itself names the target and the kind of output."""
    others = take(words, (*_FOR_PTXAS, *_REGISTERS, *_TARGETS))[1]
    others = [word for word in others if word not in ("-c", "-cubin", "-ptx", "-dlto")]
    return ["-rdc=true" if word in ("-dc", "--device-c") else word for word in others]


def include_directories(words: Sequence[str]) -> list[str]:
    separate, others = take(words, ("-I", "-isystem", "-iquote", "--include-path"))
    return [*(word[2:] for word in others if word.startswith("-I")), *separate]


def to_linker(*words: str) -> list[str]:
    """The words that make a compiler pass these on to its linker."""
    return [part for word in words for part in ("-Xlinker", word)]


def for_linker(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the libraries, the files and the options that are for the linker, and the others."""
    directories, others = take(words, ("-L", "--library-path"))
    libraries, others = take(others, ("-l", "--library"))
    passed, others = take(others, ("-Xlinker", "--linker-options"))
    own = [f"-L{each}" for each in directories] + [f"-l{each}" for each in libraries]
    own += to_linker(*passed)
    rest: list[str] = []
    for before, word in zip(["", *others], others, strict=False):
        if word.startswith("-Wl,"):
            own += to_linker(*word.split(",")[1:])
        else:
            is_own = _FOR_LINKER.fullmatch(word) and before not in ("-include", "-D")
            (own if is_own else rest).append(word)
    return own, rest
