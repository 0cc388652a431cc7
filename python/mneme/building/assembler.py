"""Turns PTX into a cubin, with ptxas."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mneme._support import cache
from mneme._support.files import scratch_directory
from mneme._support.text import decode, encode
from mneme.building.builder import Build, Builder, Target, Times
from mneme.building.device_link import Definer, defines_nothing, linked, with_all_features
from mneme.building.kernel_choice import choose_kernel, name_of
from mneme.building.ptx import kernels_in, rewritten, without_comments
from mneme.building.tools import CompileError, find_tool, find_tools, run_tool
from mneme.building.variant_file import VariantFile

_TOO_NEW = re.compile(r"Unsupported \.version ([\d.]+); current version is '([\d.]+)'")


def unpacked(fatbin: bytes, what: str) -> bytes:
    """The only entry of a fatbin, which is "ptx" or "elf". Raises CompileError and MachineError."""
    with scratch_directory() as scratch:
        (packed := Path(scratch, "code.fatbin")).write_bytes(fatbin)
        # It needs no driver, and the newest reads every fatbin.
        command = (find_tool("cuobjdump", 13), f"-x{what}", "all", packed.name)
        log = run_tool("a fatbin", *command, cwd=scratch)
        for extracted in set(scratch.iterdir()) - {packed}:
            return extracted.read_bytes()
    raise CompileError("a fatbin is damaged", log)


def _run(what: str, ptxas: Path, ptx: str, options: Sequence[str]) -> tuple[bytes, str]:
    with scratch_directory() as scratch:
        Path(scratch, "kernel.ptx").write_bytes(encode(ptx))
        command = [ptxas, *options, "kernel.ptx", "-o", "kernel.cubin"]
        report = run_tool(what, *command, cwd=scratch)
        return Path(scratch, "kernel.cubin").read_bytes(), report


def _run_fitting_ptxas(what: str, ptx: str, options: Sequence[str]) -> tuple[bytes, str]:
    """Takes the first ptxas that knows the PTX's version.

    A compiler states its own version, whether or not the code uses anything new. So if none knows
    it, the newest gets the same PTX with the version that it does know.
    """
    versions = {}
    for ptxas in find_tools("ptxas"):
        try:
            return _run(what, ptxas, ptx, options)
        except CompileError as error:
            if not (found := _TOO_NEW.search(error.log)):
                raise
            stated, versions[ptxas] = found.groups()
    ptxas = max(versions, key=lambda each: list(map(int, versions[each].split("."))))
    try:
        lowered = re.sub(r"\.version\s+[\d.]+", f".version {versions[ptxas]}", ptx, count=1)
        return _run(what, ptxas, lowered, options)
    except CompileError as error:
        raise CompileError(
            f"{error.message}; it is PTX {stated}, and the newest ptxas here knows "
            f"{versions[ptxas]}; set CUDA_HOME to the toolkit that made it",
            error.log,
        ) from None


def run_ptxas(
    builder: Builder, what: str, ptx: str, options: Sequence[str]
) -> tuple[Path, str, float]:
    """The cubin, what ptxas printed, and its seconds. Raises CompileError and MachineError."""
    key = cache.digest(encode(ptx), list(options), cache.stamp(find_tool("ptxas")))
    return builder.timed(key, lambda: _run_fitting_ptxas(what, ptx, options))


@dataclass(frozen=True)
class Assembly:
    """PTX, with all that assembling it needs."""

    builder: Builder
    text: bytes
    #: None for the record's PTX.
    file: VariantFile | None = None
    flags: Sequence[str] = ()
    #: From compiling to this PTX.
    log: str = ""
    #: For functions that it calls and does not define.
    definer: Definer = defines_nothing

    def build(self, target: Target) -> Build:
        """Raises CompileError, UnfitError and MachineError."""
        ptx, what = without_comments(decode(self.text)), name_of(self.file)
        architecture = with_all_features(target.architecture)
        options = [f"-arch={architecture}", "--verbose", *self.flags]
        options += [] if target.level is None else [f"-O{target.level}"]
        if not (kernels := kernels_in(ptx)):
            run_ptxas(self.builder, what, ptx, options)  # It says best what is wrong.
        symbol = choose_kernel(kernels, target.kernel, self.file)
        ptx = rewritten(ptx, symbol, target.rewrite)
        try:
            path, report, seconds = run_ptxas(
                self.builder, what, ptx, [*options, "--entry", symbol]
            )
        except CompileError as error:
            if "Unresolved extern" not in error.log:
                raise
            unit, report, seconds = run_ptxas(self.builder, what, ptx, [*options, "--compile-only"])
            path = linked(self.builder, what, unit.read_bytes(), architecture, self.definer)
        spills = sum(map(int, re.findall(r"(\d+) bytes spill stores", report)))
        if not {"-v", "--verbose"} & {*self.flags}:
            report = "".join(re.findall(r"^ptxas.*warning.*\n", report, re.M))
        return Build(
            path,
            symbol,
            self.log + report,
            spills,
            reassemble=self.build,
            times=Times(ptxas=seconds),
        )
