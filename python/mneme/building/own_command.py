"""Runs one of the program's own compile commands, with its output sent elsewhere."""

import functools
import os
import re
import shutil
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mneme._support import cache
from mneme._support.compiler_flags import include_directories, take
from mneme._support.files import scratch_directory
from mneme._support.text import decode
from mneme.building.builder import Builder, keep, recall, stored
from mneme.building.compile_database import Command
from mneme.building.includes import COMPILER_VARIABLES
from mneme.building.tools import CompileError, find_tool, run_tool
from mneme.errors import InputError

_LAUNCHERS = ("ccache", "sccache", "distcc")
_OUTPUT_OPTIONS = (
    *("-o", "--output-file", "--keep-dir", "-keep-dir"),
    *("-MF", "-MT", "-MQ", "-MJ", "--dependency-output", "--dependency-target-name"),
)
_OUTPUT_FLAGS = re.compile(
    r"-c|-MM?D|-MP|-M[FTQJ].+|-Wp,-M.*|--?(keep|save-temps|ptx|cubin|fatbin|dlto)"
    r"|--generate-(nonsystem-)?dependenc(ies-with-compile|y-targets)|-foffload-lto(=\w+)?"
)
_FOR_HOST_COMPILER = ("-Xcompiler", "--compiler-options")
#: A header that is only asked for is in no list of dependencies.
_ASKED_FOR = re.compile(rb'__has_include\s*\(\s*["<]([^">\n\0]+)')
_ENVIRONMENT = (*COMPILER_VARIABLES, "PATH")
#: Flags that only nvcc takes.
_OF_NVCC = re.compile(r"-arch=sm_\d+|--?(expt-)?extended-lambda")


@dataclass(frozen=True)
class Compiled:
    path: Path
    log: str
    #: Every file that the compiler read.
    inputs: frozenset[Path]


def _for_nvcc(host_compiler: str, flags: Sequence[str]) -> list[str]:
    """Kokkos sends a host compiler's command on to nvcc, which the database does not show."""
    flags = [re.sub(r"^-std=gnu", "-std=c", flag) for flag in flags if not flag.startswith("-W")]
    nvcc = shutil.which("nvcc") or str(find_tool("nvcc"))
    return [nvcc, "-forward-unknown-to-host-compiler", "-ccbin", host_compiler, "-x", "cu", *flags]


def _without_outputs(words: Sequence[str]) -> list[str]:
    return [each for each in take(words, _OUTPUT_OPTIONS)[1] if not _OUTPUT_FLAGS.fullmatch(each)]


def _without_hosts_outputs(words: list[str]) -> list[str]:
    """nvcc passes lists of options on to the host compiler, and those may name outputs too."""
    listed, others = take(words, _FOR_HOST_COMPILER)
    passed = [word for each in listed for word in re.split(r"[ ,]+", each)]
    if (kept := _without_outputs(passed)) == passed:
        return words
    return others + [f"-Xcompiler={word}" for word in kept]


def bare_words(command: Command) -> list[str]:
    """The compiler and its flags, without the source and without what names an output.

    Device code for link-time optimisation is compiled to machine code. Raises InputError.
    """
    words = command.words
    words = _without_outputs(_without_hosts_outputs(words[Path(words[0]).name in _LAUNCHERS :]))
    kept = [
        re.sub(r"\blto_(?=\d)", "sm_", word) if "code" in word else word
        for word in words
        if os.path.realpath(command.directory / word) != str(command.source)
    ]
    if not kept:
        raise InputError(f"the command for {command.source} names no compiler")
    compiler, *flags = kept
    if "nvcc" not in Path(compiler).name and any(map(_OF_NVCC.fullmatch, flags)):
        return _for_nvcc(compiler, flags)
    return [compiler, *flags]


def compiler_of(command: Command) -> str | None:
    """Its path. None if this machine does not have it. Raises InputError."""
    name = bare_words(command)[0]
    return shutil.which(
        command.directory / name if "/" in name else name, path=command.variables.get("PATH")
    )


def inputs_in(dependencies: str) -> list[str]:
    """The files that the first rule of a dependency file lists."""
    rule = dependencies.replace("\\\n", " ").lstrip().partition("\n")[0]
    names = re.findall(r"(?:\\[ #]|\S)+", re.split(r":(?:\s|$)", rule, maxsplit=1)[-1])
    return [re.sub(r"\\([ #])|\$(\$)", r"\1\2", name) for name in names]


@functools.lru_cache(maxsize=1 << 14)
def _look_at(stamp: tuple[str, int, int]) -> tuple[str, list[str]]:
    """The file's digest, and the headers that it asks for with `__has_include`."""
    contents = Path(stamp[0]).read_bytes()
    return cache.digest(contents), list(map(decode, _ASKED_FOR.findall(contents)))


def _key_with(key: str, inputs: Sequence[str], directories: Sequence[Path]) -> str:
    """Raises OSError."""
    parts: list[object] = [inputs]
    for name in inputs:
        status = os.stat(name)  # noqa: PTH116
        digest, asked_for = _look_at((name, status.st_size, status.st_ctime_ns))
        places = (Path(name).parent, *directories) if asked_for else ()
        parts += [digest, [os.path.exists(at / each) for each in asked_for for at in places]]  # noqa: PTH110
    return cache.digest(key, parts)


class _Compilation:
    """One command, in a scratch directory. Its methods raise CompileError and MachineError."""

    def __init__(
        self, what: str, command: Command, words: Sequence[str], source: Path | bytes, scratch: Path
    ) -> None:
        self._what, self._command, self._words, self._scratch = what, command, words, scratch
        self.source = source if isinstance(source, Path) else scratch / command.source.name
        if isinstance(source, bytes):
            self.source.write_bytes(source)
        self._rule = scratch / "unit.d"
        self._rule.touch()
        self.started = self._rule.stat().st_ctime_ns

    def run(self, *words: object) -> tuple[str, list[str]]:
        """Returns the log, and the files that the compiler has read."""
        command, scratch = self._command, os.path.realpath(self._scratch)
        log = run_tool(
            self._what,
            *(*self._words, "-MF", self._rule, *words),
            cwd=command.directory,
            variables=command.variables,
        )
        names = inputs_in(decode(self._rule.read_bytes()))
        paths = (os.path.realpath(command.directory / name) for name in names)
        return log, sorted({each for each in paths if not each.startswith(scratch)})


def _linked_files(command: Command, words: Sequence[str]) -> list[object]:
    """What stands for the libraries, plugins and profiles that the words name."""
    if any(word.startswith("-l") and word != "-lineinfo" for word in words):
        return [uuid.uuid4()]  # Only the linker knows where it finds those.
    paths = (command.directory / name for word in words[1:] for name in re.split("[=,]", word))
    return [cache.stamp(path) for path in paths if os.path.isfile(path)]  # noqa: PTH113


def compile_with(
    builder: Builder,
    what: str,
    command: Command,
    words: Sequence[str],
    source: Path | bytes,
    last_words: Callable[[Path], Sequence[object]],
) -> Compiled:
    """It compiles only if the words, the compiler or a file that it reads have changed.

    A new header or a changed link can make it read other files. So each builder first has the
    preprocessor list them. `source` is a file, or the text for a scratch one. `last_words` gets
    that file's path. Raises CompileError and MachineError.
    """
    compiler = compiler_of(command)
    environment = [os.environ.get(name) for name in _ENVIRONMENT], command.variables
    setting = command.directory, [*words, *last_words(Path())], source, environment
    tools = compiler and builder.identity(compiler), _linked_files(command, words)
    key = cache.digest("command", setting, tools)
    directories = [command.directory / each for each in include_directories(words)]
    with builder.lock(key), scratch_directory() as scratch:
        compilation, output = (
            _Compilation(what, command, words, source, scratch),
            scratch / "unit.o",
        )
        with suppress(OSError, CompileError):  # The compiler then says best what is wrong.
            if key not in builder.inputs and cache.find(key):
                builder.inputs[key] = compilation.run("-M", compilation.source)[1]
            if (inputs := builder.inputs.get(key)) and (
                found := recall(_key_with(key, inputs, directories))
            ):
                return Compiled(*found, frozenset(map(Path, inputs)))
        log, inputs = compilation.run("-MD", "-o", output, *last_words(compilation.source))
        data, read = output.read_bytes(), frozenset(map(Path, inputs))
        with suppress(OSError):
            # A file that was saved during the compilation may not be what was compiled.
            if read and all(each.stat().st_ctime_ns < compilation.started for each in read):
                builder.inputs[key] = inputs
                cache.store(key, b"")  # It says that listing the inputs may pay off.
                return Compiled(*keep(_key_with(key, inputs, directories), data, log), read)
        return Compiled(stored(data), log, read)
