"""The user's LLVM, as its programs `opt`, `llc` and `llvm-link`."""

import functools
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mneme._support import cache
from mneme._support.files import scratch_directory
from mneme._support.text import decode, encode, shorten
from mneme.building.builder import Pipeline
from mneme.building.llvm.ir_text import Processor
from mneme.building.tools import CompileError, run_tool
from mneme.errors import MachineError, UnfitError
from mneme.model.pipeline import without_fixpoint_check

#: A pass may never end. The limit is this many seconds, and one more for so many bytes of IR.
_LEAST_TIME, _BYTES_A_SECOND = 30, 10_000
#: The first LLVM whose `instcombine` has that check.
_HAS_FIXPOINT_CHECK = 18
_PLUGIN_ERROR = re.compile(r"Could not load library|Plugin entry point|Wrong API version")
_CRASHING_PASS = re.compile(r'.*Running pass ["\']([^"\'\n]+)["\'] on ', re.S)


def sibling(opt: Path, name: str) -> Path:
    """Another program of the same LLVM. Distributions add a version, as in `llc-22`."""
    beside = opt.with_name(opt.name.replace("opt", name, 1))
    return beside if beside.exists() else opt.resolve().with_name(name)


def _run(
    what: str, command: Sequence[object], inputs: Sequence[bytes], passes: str = ""
) -> tuple[str, str]:
    """Returns its output and its log. The log calls each input by `what`."""
    with scratch_directory() as scratch:
        paths = [Path(scratch, f"input{number}") for number in range(len(inputs))]
        for path, data in zip(paths, inputs, strict=True):
            path.write_bytes(data)
        output, seconds = Path(scratch, "output"), sum(map(len, inputs)) // _BYTES_A_SECOND

        def readable(log: str) -> str:
            return re.sub(re.escape(str(scratch)) + r"/input\d+", lambda _: what, log)

        try:
            log = run_tool(
                what + (f" through {shorten(passes, 200)}" if passes else ""),
                *command,
                "-disable-symbolication",
                *paths,
                "-o",
                output,
                time_limit=_LEAST_TIME + seconds,
            )
        except CompileError as error:
            crash = _CRASHING_PASS.match(error.log)
            message = error.message + (f", in the pass {crash[1]}" if crash else "")
            raise CompileError(message, readable(error.log)) from None
        # The scratch file's name would make equal IR differ.
        return readable(decode(output.read_bytes())), readable(log)


@dataclass(frozen=True)
class Programs:
    """Implements Llvm."""

    opt: Path
    version: int
    targets: frozenset[str]

    @property
    def name(self) -> str:
        return f"LLVM {self.version} of {self.opt}"

    @property
    def stamp(self) -> object:
        return cache.stamp(self.opt), cache.stamp(sibling(self.opt, "llc"))

    def linked(self, what: str, modules: Sequence[bytes]) -> str:
        if len(modules) == 1:
            return _run(what, [self.opt, "-S"], modules)[0]
        return _run(what, [sibling(self.opt, "llvm-link"), "-S", "--suppress-warnings"], modules)[0]

    def optimised(
        self, what: str, text: str, processor: Processor, pipeline: Pipeline
    ) -> tuple[str, str]:
        passes = pipeline.passes
        passes = without_fixpoint_check(passes) if self.version >= _HAS_FIXPOINT_CHECK else passes
        command = [self.opt, *(f"-load-pass-plugin={each}" for each in pipeline.plugins), "-S"]
        command += [f"-passes={passes}", f"-mcpu={processor.name}", f"-mattr=+{processor.ptx}"]
        command += [] if pipeline.limit is None else [f"-opt-bisect-limit={pipeline.limit}"]
        try:
            return _run(what, command, [encode(text)], pipeline.passes)
        except CompileError as error:
            if line := next(filter(_PLUGIN_ERROR.search, error.log.splitlines()), None):
                raise UnfitError(
                    f"{self.name} cannot load a --pass-plugin; build it against that LLVM, or "
                    f"choose its own with --llvm ({line.strip()})"
                ) from None
            raise

    def ptx(
        self, what: str, text: str, processor: Processor, level: int, *, fuses_floats: bool
    ) -> str:
        command = [
            sibling(self.opt, "llc"),
            f"-O{level}",
            *(["-fp-contract=fast"] if fuses_floats else []),
        ]
        command += [f"-mcpu={processor.name}", f"-mattr=+{processor.ptx}"]
        return _run(what, command, [encode(text)])[0]


@functools.cache
def _examined(opt: Path, stamp: object) -> Programs | None:
    with suppress(CompileError, MachineError):
        llc, targets = sibling(opt, "llc"), ""
        version = re.search(r"LLVM version (\d+)", run_tool("its version", opt, "--version"))
        with suppress(CompileError):  # It may be built without NVPTX.
            targets = run_tool("its targets", llc, "-mtriple=nvptx64", "-mcpu=help")
        known = frozenset(re.findall(r"^\s+(sm_\d+a?|ptx\d+)\s", targets, re.M))
        return Programs(opt, int(version[1]), known) if version else None
    return None


def programs_at(opt: Path) -> Programs | None:
    """None unless that `opt` runs, and has an `llc` beside it."""
    return _examined(opt, cache.stamp(opt)) if opt.is_file() else None
