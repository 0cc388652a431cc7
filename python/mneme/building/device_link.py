"""Links device code that was compiled in separate files, as with `nvcc -rdc`."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

from mneme._support import cache
from mneme._support.files import scratch_directory
from mneme.binary.elf import source_name
from mneme.building.builder import Builder
from mneme.building.tools import CompileError, find_tool, run_tool

#: Gives relocatable code that defines a symbol, or None. Raises CompileError and UnfitError.
Definer: TypeAlias = Callable[[str], bytes | None]

_UNDEFINED = re.compile(r"Undefined reference to '([^']+)'")


def with_all_features(architecture: str) -> str:
    """The code runs on exactly this architecture, so it may use what only that one has."""
    return f"{architecture}a" if re.fullmatch(r"sm_(9\d|\d{3})", architecture) else architecture


def defines_nothing(symbol: str) -> None:
    return None


def _run_nvlink(what: str, units: list[bytes], options: list[str]) -> tuple[bytes, str]:
    nvlink = find_tool("nvlink")
    root = nvlink.resolve().parent.parent
    with scratch_directory() as scratch:
        # nvlink goes by the suffix, and takes what link-time optimisation needs from a fatbin.
        names = [
            f"{n}.{'cubin' if each[1:4] == b'ELF' else 'fatbin'}" for n, each in enumerate(units)
        ]
        for name, unit in zip(names, units, strict=True):
            Path(scratch, name).write_bytes(unit)
        options = [*options, *(f"-L{each}" for each in root.glob("lib*"))]
        if any(name.endswith(".fatbin") for name in names):
            Path(scratch, "lib64").mkdir()  # A wheel has this library under another name.
            for library in [*root.glob("nvvm/lib64/libnvvm.so"), *root.glob("lib/libnvvm.so*")][:1]:
                Path(scratch, "lib64/libnvvm.so").symlink_to(library)
            options += ["-dlto", f"-nvvmpath={scratch}"]
        log = run_tool(what, nvlink, *options, *names, "-o", "linked.cubin", cwd=scratch)
        return Path(scratch, "linked.cubin").read_bytes(), log


def linked(builder: Builder, what: str, unit: bytes, architecture: str, definer: Definer) -> Path:
    """Adds what `definer` gives until all is defined. Raises CompileError and MachineError."""
    # Some units may use all features, and newer linkers take those only for such a target.
    units, options = [unit], [f"-arch={with_all_features(architecture)}"]
    while True:
        try:
            key = cache.digest("linked", *units, options, cache.stamp(find_tool("nvlink")))
            return builder.cached(key, lambda: _run_nvlink(what, units, options))[0]
        except CompileError as error:
            if not (missing := _UNDEFINED.findall(error.log)):
                raise
            if re.match("_*cuda", missing[0]) and "-lcudadevrt" not in options:
                options.append("-lcudadevrt")
            elif (more := definer(missing[0])) and more not in units:
                units.append(more)
            else:
                raise CompileError(
                    f"{what} needs {source_name(missing[0])} from another file, which was not "
                    "found; give the rebuilt program as the --variant, or use --compile-commands"
                ) from None
