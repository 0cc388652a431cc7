"""Finds and reads a compile_commands.json."""

import functools
import itertools
import json
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec

from mneme._support import cache
from mneme._support.compiler_flags import include_directories, take
from mneme._support.files import read_bounded
from mneme._support.text import decode
from mneme.building.includes import headers_of
from mneme.errors import InputError

NAME = "compile_commands.json"
_LARGEST = 512 << 20
_OPTION_FILES = ("--options-file", "-optf")
#: A file of options may name another, up to this depth.
_DEEPEST = 8
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")


class _Entry(msgspec.Struct):
    directory: str
    file: str
    command: str = ""
    arguments: list[str] = []


@dataclass(frozen=True)
class Command:
    """How the program compiles one source file."""

    directory: Path
    source: Path
    #: As the database has it: the words, or one line for a shell.
    stated: tuple[str, ...] | str

    def _expanded(self, words: list[str], depth: int = 0) -> Iterator[str]:
        rest = iter(words)
        for word in rest:
            option, _, value = word.partition("=")
            if option not in _OPTION_FILES and not word.startswith("@"):
                yield word
                continue
            if depth == _DEEPEST:
                raise ValueError("its files of options name each other")
            for name in (
                [word[1:]] if word.startswith("@") else (value or next(rest, "")).split(",")
            ):
                text = decode(read_bounded(self.directory / name, _LARGEST))
                yield from self._expanded(shlex.split(text), depth + 1)

    def _parts(self) -> tuple[list[str], list[str]]:
        """The assignments before the compiler, and the other words. Raises InputError.

        It is not cached, since a file of options may change while a replayer lives.
        """
        try:
            listed = shlex.split(self.stated) if isinstance(self.stated, str) else [*self.stated]
            listed = listed[1:] if listed and Path(listed[0]).name == "env" else listed
            assignments = list(itertools.takewhile(_ASSIGNMENT.match, listed))
            words = list(self._expanded(listed[len(assignments) :]))
            if not words or "\0" in "".join([*assignments, *words]):
                raise ValueError("it is empty, or not text")
            return assignments, words
        except ValueError as error:
            cause = str(error).lower()
            raise InputError(f"the command for {self.source} cannot be read: {cause}") from None

    @property
    def words(self) -> list[str]:
        """From the compiler on, with the contents of any files of options. Raises InputError."""
        return self._parts()[1]

    @property
    def variables(self) -> dict[str, str]:
        """What it adds to the environment, as in `TMPDIR=/fast nvcc ...`. Raises InputError."""
        return dict(each.split("=", 1) for each in self._parts()[0])

    @cached_property
    def output(self) -> Path | None:
        """The object file that the program's own build makes."""
        with suppress(InputError):
            return next((self.directory / name for name in take(self.words, ["-o"])[0]), None)
        return None

    def includes(self, header: Path) -> bool:
        """Whether `#include` lines lead from its source to that file."""
        with suppress(OSError, InputError):
            directories = [self.directory / each for each in include_directories(self.words)]
            found = headers_of(self.source.read_bytes(), self.source.parent, directories)
            return any(each and each[0].resolve() == header for each in found)
        return False


def find_database(source: Path) -> Path | None:
    """The nearest one beside or above the source, or in `build` there.

    Its commands are run, so it must belong to the user, to root or to the source's owner.
    """
    with suppress(OSError):
        trusted = {os.getuid(), 0, source.stat().st_uid}
        for directory in Path(os.path.abspath(source)).parents:  # noqa: PTH100
            for path in (directory / NAME, directory / "build" / NAME):
                if os.path.isfile(path) and path.stat().st_uid in trusted:  # noqa: PTH113
                    return path
    return None


def parse_database(text: bytes, path: Path) -> list[Command]:
    """Raises InputError."""
    try:
        entries = msgspec.convert(json.loads(text), list[_Entry])
        commands = []
        for each in entries:
            directory = path.absolute().parent / each.directory
            source = Path(os.path.realpath(directory / each.file))
            commands.append(Command(directory, source, tuple(each.arguments) or each.command))
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise InputError(f"{path}: is not a compile database: {error}") from None
    return [each for each in commands if each.stated]


@functools.lru_cache(maxsize=4)
def _read(path: Path, _stamp: object) -> list[Command]:
    return parse_database(read_bounded(path, _LARGEST), path)


def read_database(path: Path) -> list[Command]:
    """`path` may also be its directory. Raises InputError."""
    path = path / NAME if path.is_dir() else path
    return _read(path, cache.stamp(path) if path.exists() else None)
