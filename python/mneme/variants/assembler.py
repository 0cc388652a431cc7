"""Turns PTX into a cubin, with ptxas."""

import re
import shutil
import tempfile
from pathlib import Path

from mneme._support import cache
from mneme._support.text import decode, encode
from mneme.errors import RecordError
from mneme.variants.builder import Build, Builder, Target
from mneme.variants.kernel_choice import choose_kernel, name_of
from mneme.variants.ptx import kernels_in, rewritten, without_comments
from mneme.variants.tools import CompileError, find_tool, run_tool
from mneme.variants.variant_file import VariantFile

_FATBIN_MAGIC = b"\x50\xed\x55\xba"


def with_all_features(architecture: str) -> str:
    """The code runs on exactly this architecture, so it may use what only that one has."""
    return f"{architecture}a" if re.fullmatch(r"sm_(9\d|\d{3})", architecture) else architecture


def recorded_ptx(path: Path) -> bytes:
    """The record's PTX as text.

    Raises RecordError, and MachineError if cuobjdump is needed and missing.
    """
    try:
        data = path.read_bytes()
        if not data.startswith(_FATBIN_MAGIC):
            return data
        with tempfile.TemporaryDirectory(prefix="mneme-") as scratch:
            shutil.copyfile(path, Path(scratch, "code.fatbin"))
            # It needs no driver, and the newest reads every fatbin.
            command = (find_tool("cuobjdump", 13), "-xptx", "all", "code.fatbin")
            run_tool("it", *command, cwd=Path(scratch))
            (text,) = Path(scratch).glob("*.ptx")
            return text.read_bytes().rstrip(b"\0")
    except OSError as error:
        raise RecordError(f"{path}: cannot be read: {error.strerror}") from None
    except (CompileError, ValueError):
        raise RecordError(f"{path}: is damaged; cuobjdump finds no PTX in it") from None


def assemble(
    builder: Builder, text: bytes, file: VariantFile | None, target: Target, log: str = ""
) -> Build:
    """`text` is the PTX of `file`, or else the record's. `log` is from compiling to that PTX."""
    ptx = without_comments(decode(text))
    ptxas = [
        str(find_tool("ptxas")),
        f"-arch={with_all_features(target.architecture)}",
        "--verbose",
    ]
    ptxas += [] if target.level is None else [f"-O{target.level}"]
    kernels = kernels_in(ptx)
    # If no kernel is found, ptxas runs all the same, since it says best what is wrong.
    symbol = choose_kernel(kernels, target.kernel, file) if kernels else None

    def run_ptxas() -> tuple[bytes, str]:
        with tempfile.TemporaryDirectory(prefix="mneme-") as scratch:
            source = rewritten(ptx, symbol, target.rewrite) if symbol else ptx
            Path(scratch, "kernel.ptx").write_bytes(encode(source))
            only = ["--entry", symbol] if symbol else []
            command = [*ptxas, *only, "kernel.ptx", "-o", "kernel.cubin"]
            report = run_tool(name_of(file), *command, cwd=Path(scratch))
            return Path(scratch, "kernel.cubin").read_bytes(), report

    key = cache.digest(text, symbol, target.rewrite, ptxas, cache.stamp(Path(ptxas[0])))
    path, report = builder.cached(key, run_ptxas)
    spills = sum(map(int, re.findall(r"(\d+) bytes spill stores", report)))
    log += "".join(re.findall(r"^ptxas.*warning.*\n", report, re.M))
    return Build(path, symbol or choose_kernel([], target.kernel, file), log, spills)
