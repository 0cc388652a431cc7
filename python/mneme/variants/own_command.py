"""Runs one of the program's own compile commands, with its output sent elsewhere."""

import functools
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mneme._support import cache
from mneme._support.text import decode
from mneme.errors import InputError
from mneme.variants.builder import Builder, keep, recall, stored
from mneme.variants.compile_database import Command
from mneme.variants.flags import take
from mneme.variants.tools import find_tool, run_tool

_LAUNCHERS = ("ccache", "sccache", "distcc")
_OUTPUT_OPTIONS = ("-o", "--output-file", "-MF", "-MT", "-MQ", "-MJ", "--keep-dir", "-keep-dir")
_OUTPUT_FLAGS = re.compile(
    r"-c|-MM?D|-MP|-Wp,-M.*|--?(keep|save-temps|ptx|cubin|fatbin|dlto)|-foffload-lto(=\w+)?"
)
_ENVIRONMENT = ("CPATH", "CPLUS_INCLUDE_PATH", "NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS", "PATH")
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


def bare_words(command: Command) -> list[str]:
    """The compiler and its flags, without the source and without what names an output.

    Device code for link-time optimisation is compiled to machine code. Raises InputError.
    """
    words = command.words
    words = take(words[Path(words[0]).name in _LAUNCHERS :], _OUTPUT_OPTIONS)[1]
    kept = [
        re.sub(r"\blto_(?=\d)", "sm_", word) if "code" in word else word
        for word in words
        if not _OUTPUT_FLAGS.fullmatch(word)
        and os.path.realpath(command.directory / word) != str(command.source)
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
    return shutil.which(command.directory / name if "/" in name else name)


def inputs_in(dependencies: str) -> list[str]:
    """The files that the first rule of a dependency file lists."""
    rule = dependencies.replace("\\\n", " ").lstrip().partition("\n")[0]
    names = re.findall(r"(?:\\[ #]|\S)+", re.split(r":(?:\s|$)", rule, maxsplit=1)[-1])
    return [re.sub(r"\\([ #])|\$(\$)", r"\1\2", name) for name in names]


@functools.lru_cache(maxsize=1 << 14)
def _digest_of_file(stamp: tuple[str, int, int]) -> str:
    return cache.digest(Path(stamp[0]).read_bytes())


def _key_with(key: str, inputs: Sequence[str]) -> str:
    """Raises OSError."""
    states = ((name, (status := os.stat(name)).st_size, status.st_ctime_ns) for name in inputs)  # noqa: PTH116
    return cache.digest(key, list(map(_digest_of_file, states)))


def compile_with(
    builder: Builder,
    what: str,
    command: Command,
    words: Sequence[str],
    source: Path | bytes,
    last_words: Callable[[Path], Sequence[object]],
) -> Compiled:
    """It runs only if the words, or a file that it read the last time, have changed.

    `source` is a file, or the text for a scratch one. `last_words` gets that file's path.
    Raises CompileError and MachineError.
    """
    compiler = compiler_of(command)
    environment = [os.environ.get(name) for name in _ENVIRONMENT]
    setting = command.directory, [*words, *last_words(Path())], source, environment
    key = cache.digest("command", setting, compiler and cache.stamp(Path(compiler)))
    with builder.lock(key):
        with suppress(OSError, TypeError, ValueError):
            if listed := cache.find(key):
                inputs = json.loads(listed.read_bytes())
                if found := recall(_key_with(key, inputs)):
                    return Compiled(*found, frozenset(map(Path, inputs)))
        with tempfile.TemporaryDirectory(prefix="mneme-") as scratch:
            path = source if isinstance(source, Path) else Path(scratch, command.source.name)
            if isinstance(source, bytes):
                path.write_bytes(source)
            output, rule = Path(scratch, "unit.o"), Path(scratch, "unit.d")
            rule.touch()
            started = rule.stat().st_ctime_ns
            outputs = "-MD", "-MF", rule, "-o", output
            log = run_tool(what, *words, *outputs, *last_words(path), cwd=command.directory)
            data, names = output.read_bytes(), inputs_in(decode(rule.read_bytes()))
            paths = (os.path.realpath(command.directory / name) for name in names)
            inputs = sorted(
                {each for each in paths if not each.startswith(os.path.realpath(scratch))}
            )
        with suppress(OSError):
            # A file that was saved during the compilation may not be what was compiled.
            if inputs and all(Path(each).stat().st_ctime_ns < started for each in inputs):
                cache.store(key, json.dumps(inputs).encode())
                return Compiled(
                    *keep(_key_with(key, inputs), data, log), frozenset(map(Path, inputs))
                )
        return Compiled(stored(data), log, frozenset(map(Path, inputs)))
