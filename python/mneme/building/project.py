"""Builds an edited source or header as the program itself would, through its compile database."""

import itertools
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from mneme._support.compiler_flags import for_ptxas
from mneme._support.installation import EMBED_IR
from mneme._support.text import shorten
from mneme.binary.elf import function_name, unqualified_name
from mneme.building import host_source
from mneme.building.builder import Build, Builder, Target
from mneme.building.compile_database import Command, read_database
from mneme.building.host_programs import described
from mneme.building.kernel_choice import namesakes
from mneme.building.own_command import Compiled, bare_words, compile_with, compiler_of
from mneme.building.programs import Unit, build_of_units, mentions, units_in
from mneme.building.templates import lacks_only_kernel
from mneme.building.tools import CompileError
from mneme.building.variant_file import VariantFile
from mneme.errors import InputError, MissingKernelError, UnfitError
from mneme.model.finding import Finding, Note

_SOURCE_SUFFIXES = (".cu", ".hip", ".cpp", ".cc", ".cxx", ".c")
#: So many files are compiled in the search for one symbol.
_MOST_TRIES = 6


def _is_nvcc(command: Command) -> bool:
    return "nvcc" in Path(bare_words(command)[0]).name


class Project:
    """The commands that bear on one variant. Its methods raise as a kind's `build` does."""

    def __init__(
        self, builder: Builder, file: VariantFile, target: Target, commands: list[Command]
    ) -> None:
        self._builder, self._file, self._target, self._commands = builder, file, target, commands
        self._path = Path(file.path).resolve()
        self._own = [each for each in commands if each.source == self._path]
        is_source = self._path.suffix.lower() in _SOURCE_SUFFIXES
        #: The variant is a source that the program does not have. It replaces the kernel's.
        self._is_copy = is_source and not self._own and not any(self._including(self._with_kernel))
        #: All that the compilers have read for the kernel.
        self._inputs: set[Path] = set()

    def _including(self, commands: Sequence[Command]) -> Iterator[Command]:
        return (each for each in commands if each.includes(self._path))

    def _with_symbol(self, symbol: str) -> list[Command]:
        """Those whose objects, from the program's last build, name it."""
        return [each for each in self._commands if each.output and mentions(each.output, symbol)]

    @cached_property
    def _with_kernel(self) -> list[Command]:
        return self._with_symbol(self._target.kernel)

    def _with_name(self, symbol: str) -> Iterator[Command]:
        """Those whose sources have its name."""
        return (each for each in self._commands if mentions(each.source, unqualified_name(symbol)))

    def _likeliest(self) -> Iterator[Command]:
        """The commands that may compile the kernel. Each search costs more than the one before."""
        if len(self._own) > 1:
            yield from (each for each in self._own if each in self._with_kernel)
        yield from self._own
        yield from self._including(self._with_kernel)
        yield from self._with_kernel
        yield from () if self._own or self._is_copy else self._including(self._commands)
        yield from self._with_name(self._target.kernel)

    @property
    def has_file(self) -> bool:
        """Whether the program is built from the variant's file.

        Raises InputError if that is so, and this machine cannot run the command.
        """
        found = self._own or itertools.chain(
            self._including(self._with_kernel), self._including(self._commands)
        )
        first = next(iter(found), None)
        if first and not (compiler_of(first) and first.directory.is_dir()):
            missing = first.directory if compiler_of(first) else bare_words(first)[0]
            raise InputError(f"{self._file.database}: needs {missing}, which is not here")
        return first is not None

    def _words(self, command: Command, flags: Sequence[str]) -> list[str]:
        # A scratch copy must find the headers beside the file that it stands for.
        is_moved = self._is_copy or not self._file.is_on_disk
        beside = [f"-I{each.parent}" for each in (self._path, command.source) if is_moved]
        return [*bare_words(command), *beside, *self._file.given_options, *flags]

    def _compile(
        self, command: Command, flags: Sequence[str], *, is_kernels: bool
    ) -> tuple[Compiled, list[Unit]]:
        source: Path | bytes = command.source
        if command.source == self._path or (self._is_copy and is_kernels):
            source = self._path if self._file.is_on_disk else self._file.with_line_marker()
        words = self._words(command, flags)
        compiled = compile_with(
            self._builder, self._file.path, command, words, source, lambda path: ["-c", path]
        )
        return compiled, units_in(compiled.path, self._target.architecture)

    def _definition(self, symbol: str, flags: Sequence[str]) -> bytes | None:
        likeliest = itertools.chain(self._own, self._with_symbol(symbol), self._with_name(symbol))
        for command in _first_few(likeliest):
            compiled, units = self._compile(command, flags, is_kernels=False)
            for unit in units:
                if unit.defines(symbol):
                    self._inputs |= compiled.inputs
                    what = str(command.source)
                    return unit.relocatable(self._builder, what, self._target.architecture)
        return None

    def _no_kernel(self, tried: list[Command]) -> UnfitError:
        name = shorten(self._file.kernel or function_name(self._target.kernel), 200)
        where = ", ".join(str(each.source) for each in tried) or "any file"
        kind = MissingKernelError if self._file.needs_namesake else UnfitError
        return kind(f"{self._file.database}: the kernel {name} is not compiled from {where}")

    def _check_used(self) -> None:
        """An edit that the kernel does not depend on would verify, however wrong it is."""
        if self._file.is_on_disk and self._inputs and self._path not in self._inputs:
            raise (MissingKernelError if self._file.needs_namesake else UnfitError)(
                f"{self._file.path}: the recorded kernel is not built from this file, according to "
                f"{self._file.database}; edit the program's own file"
            )
        if not self._file.is_on_disk and not (self._own or self._is_copy):
            raise UnfitError(f"{self._file.path}: a header must be on the disk to be included")

    def _cuda_command(self) -> Command:
        tried = []
        for command in _first_few(self._likeliest()):
            _, units = self._compile(command, (), is_kernels=True)
            kernels = [kernel for each in units for kernel in each.kernels]
            if namesakes(kernels, self._target.kernel, self._file):
                return command
            if kernels and (self._is_copy or command in self._with_kernel):  # It has a new name.
                return command
            tried.append(command)
        raise self._no_kernel(tried)

    def _build_cuda(self, command: Command, *flags: str) -> Build:
        compiled, units = self._compile(command, flags, is_kernels=True)
        self._inputs |= compiled.inputs
        build = build_of_units(
            self._builder,
            self._file,
            self._target,
            units,
            lambda symbol: self._definition(symbol, flags),
            for_ptxas(self._words(command, flags)),
        )
        return replace(build, log=compiled.log + build.log)

    def note(self, command: Command) -> tuple[Finding, ...]:
        return (Note.OWN_COMMAND(source=command.source.name, database=str(self._file.database)),)

    def build_for_cuda(self) -> Build:
        command = self._cuda_command()
        is_nvcc = _is_nvcc(command)
        if self._target.pipeline and is_nvcc:
            raise UnfitError(
                f"{self._file.database} compiles {command.source.name} with nvcc, which makes no "
                "LLVM IR; add --compile-commands none, with the -I and -D that the file needs, "
                "for Clang to compile it"
            )
        build = self._build_cuda(command, *(EMBED_IR if self._target.pipeline else ()))
        self._check_used()
        virtual = self._target.architecture.replace("sm_", "compute_")
        with_ptx = (
            f"-gencode=arch={virtual},code={virtual}" if is_nvcc else "--cuda-include-ptx=all"
        )

        def reassemble(settings: Target) -> Build:
            again = build.reassemble or self._build_cuda(command, with_ptx).reassemble
            if not again:
                raise UnfitError(f"the command for {command.source} makes no PTX")
            return again(settings)

        return replace(
            build,
            notes=(*self.note(command), *build.notes),
            reassemble=reassemble,
            with_debug_info=(lambda: self._build_cuda(command, "-G")) if is_nvcc else None,
        )

    def compile_launcher(self, trailer: bytes, flags: Sequence[str]) -> tuple[Compiled, Command]:
        """An object of the variant and the trailer. `flags` are for the host's compiler."""
        if not (command := next(self._likeliest(), None)):
            raise self._no_kernel([])
        file, is_nvcc = self._file, _is_nvcc(command)
        text = host_source.including(self._path) if file.is_on_disk else file.with_line_marker()
        own = [f"-I{command.source.parent}", *(f"-Xcompiler={e}" if is_nvcc else e for e in flags)]
        words = self._words(command, own)
        compiled = compile_with(
            self._builder, file.path, command, words, text + trailer, lambda path: ["-c", path]
        )
        return compiled, command

    def build_for_host(self) -> Build:
        name, tried = self._file.kernel or function_name(self._target.kernel), []
        for command in _first_few(self._likeliest()):
            is_own = command.source == self._path or self._is_copy
            main = self._path if is_own else command.source
            text = (
                host_source.including(main)
                if self._file.is_on_disk
                else self._file.with_line_marker()
            )
            try:
                compiled = compile_with(
                    self._builder,
                    self._file.path,
                    command,
                    self._words(command, host_source.LIBRARY_FLAGS),
                    host_source.with_description(text, name),
                    lambda path: [path, *host_source.link_flags()],
                )
            except CompileError as error:
                if not lacks_only_kernel(error.log):
                    raise
                tried.append(command)
                continue
            self._inputs |= compiled.inputs
            self._check_used()
            build = described(compiled.path, compiled.log, self._file, self._target)
            return replace(build, notes=self.note(command))
        raise self._no_kernel(tried)


def _first_few(commands: Iterator[Command]) -> Iterator[Command]:
    seen: set[Command] = set()
    fresh = (each for each in commands if each not in seen)
    for command in itertools.islice(fresh, _MOST_TRIES):
        seen.add(command)
        yield command


def project_of(builder: Builder, file: VariantFile, target: Target) -> Project | None:
    """None unless a compile database applies. One that was only found must have the file."""
    if not file.database:
        return None
    try:
        project = Project(builder, file, target, read_database(file.database))
        return project if file.is_database_named or project.has_file else None
    except InputError as error:
        if file.is_database_named:
            raise
        warnings.warn(f"{error}; it is not used", stacklevel=2)
        return None
