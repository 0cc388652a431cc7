"""Builds a *launcher*: a host function that is given in place of a kernel."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from mneme._support.compiler_flags import for_front_end, for_linker, for_ptxas
from mneme._support.files import read_file, scratch_directory
from mneme._support.installation import PREFIX
from mneme._support.text import encode
from mneme.binary.elf import MachineCode, is_compilers_own, unqualified_name
from mneme.building import host_source
from mneme.building.builder import Build, Builder, Target, stored
from mneme.building.definitions import definitions_of
from mneme.building.device_link import with_all_features
from mneme.building.gpu_source import ALLOW_MINOR_VERSIONS, FOR_NVCC
from mneme.building.host_programs import takes_index, whole_functions
from mneme.building.kernel_choice import choose_kernel, namesakes
from mneme.building.launcher_link import link_for_cuda, link_for_host
from mneme.building.own_command import bare_words
from mneme.building.programs import mentions, units_in
from mneme.building.project import project_of
from mneme.building.templates import SEARCH, guesses_for, lacks_only_kernel
from mneme.building.tools import CompileError, find_tool, run_tool, usable_toolkits
from mneme.building.variant_file import VariantFile
from mneme.model.finding import Finding

#: The function that Mneme adds to a launcher's source, and calls.
ENTRY = "mnemeLaunch"

_TRAILER = """
#line 1 "{search}"
#include "{header}"
extern "C" __attribute__((visibility("default"))) const char *
{entry}(const void *const *arguments, void *stream) {{
  return mneme::launcher::enter(&{name}, arguments, stream);
}}
"""
_FOR_HOST_COMPILER = "-fPIC", "-fvisibility=hidden", "-ffunction-sections", "-fdata-sections"


def _trailers(file: VariantFile, target: Target) -> Iterator[bytes]:
    """One for each instance to try, if it is a template."""
    assert file.kernel
    names, header = [file.kernel], PREFIX / "include/mneme/MnemeLauncher.hpp"
    if "<" not in file.kernel and all(each.template for each in definitions_of(file, file.kernel)):
        names = guesses_for(file.kernel, target.kernel)
    for name in names:
        yield encode(_TRAILER.format(search=SEARCH, header=header, entry=ENTRY, name=name))


def _own_commands(file: VariantFile, architecture: str) -> Iterator[list[str]]:
    """Those to try in turn. Without an architecture, they are for the host vendor."""
    flags = for_linker(file.options)[1]
    if not architecture:
        yield [*host_source.command(), *_FOR_HOST_COMPILER, "-g1", *flags]
        return
    virtual = architecture.replace("sm_", "compute_")
    words = [str(find_tool("nvcc")), *FOR_NVCC, ALLOW_MINOR_VERSIONS, "-x", "cu"]
    words += [f"-gencode=arch={virtual},code={architecture}"]
    words += [f"-Xcompiler={each}" for each in _FOR_HOST_COMPILER]
    # The headers of cuBLAS and its like may be in another installation than nvcc is.
    words += [f"-Xcompiler=-idirafter{each}/include" for each in usable_toolkits()]
    words += [] if any(each.startswith("-O") for each in flags) else ["-O3"]
    words += [] if {"-G", "-lineinfo"} & {*flags} else ["-lineinfo"]
    words += [*for_front_end(flags), *(f"-Xptxas={e}" for e in for_ptxas(flags))]
    if not any(re.match("--?std", each) for each in flags):
        yield [*words, "-std=c++20"]
    yield words


def _compile(
    builder: Builder, file: VariantFile, words: list[str], trailer: bytes
) -> tuple[Path, str]:
    def make() -> tuple[bytes, str]:
        with scratch_directory() as scratch:
            source, output = scratch / "launcher.cpp", scratch / "launcher.o"
            source.write_bytes(file.with_line_marker() + trailer)
            log = run_tool(file.path, *words, "-c", source, "-o", output)
            return output.read_bytes(), log

    return builder.compiled(file, (file.path, words, trailer, builder.identity(words[0])), make)


def _object_of(
    builder: Builder, file: VariantFile, target: Target, architecture: str
) -> tuple[Path, str, Sequence[str], tuple[Finding, ...]]:
    """With the compiler's log, its words, and notes."""
    unlinked = replace(file, given_options=for_linker(file.given_options)[1])
    project, failures = project_of(builder, unlinked, target), list[CompileError]()
    for trailer in _trailers(file, target):
        if project:
            try:
                compiled, command = project.compile_launcher(trailer, _FOR_HOST_COMPILER)
                return compiled.path, compiled.log, bare_words(command), project.note(command)
            except CompileError as error:
                failures.append(error)
        else:
            for words in _own_commands(file, architecture):
                try:
                    return *_compile(builder, file, words, trailer), words, ()
                except CompileError as error:
                    failures.append(error)
    raise min(failures, key=lambda each: (lacks_only_kernel(each.log), each.log.count("error")))


def _link(
    builder: Builder, file: VariantFile, code: Path, architecture: str, words: Sequence[str] = ()
) -> Path:
    if architecture:
        return link_for_cuda(builder, file, code, architecture, words)
    return link_for_host(builder, file, code)


def launcher_from_source(
    builder: Builder, file: VariantFile, target: Target, *, is_cuda: bool
) -> Build:
    """Raises as `build_kind` does."""
    architecture = with_all_features(target.architecture) if is_cuda else ""
    code, log, words, notes = _object_of(builder, file, target, architecture)
    library = _link(builder, file, code, architecture, words)
    return Build(library, ENTRY, log, notes=notes, is_launcher=True)


def launcher_in_binary(
    builder: Builder, file: VariantFile, target: Target, *, is_cuda: bool
) -> Build | None:
    """From a library, an object or an archive. None unless the user has named a host function.

    Raises as `build_kind` does.
    """
    path, architecture = Path(file.path), with_all_features(target.architecture) if is_cuda else ""
    if not file.kernel or not mentions(path, unqualified_name(file.kernel)):
        return None
    units = units_in(path, target.architecture) if is_cuda else []
    if namesakes([kernel for each in units for kernel in each.kernels], target.kernel, file):
        return None
    image = read_file(path)
    if image.startswith(b"!<arch>") or MachineCode(image).is_relocatable:
        if not file.is_named_in_path:
            return None
        image = _link(builder, file, path, architecture).read_bytes()
    found = namesakes(whole_functions(MachineCode(image)), target.kernel, file)
    # A host kernel that is `extern "C"` looks like any function.
    is_doubtful = (
        not is_cuda and not file.is_named_in_path and not all(e.startswith("_Z") for e in found)
    )
    if not found or is_doubtful or any(map(takes_index, found)):
        return None
    return Build(stored(image), choose_kernel(found, target.kernel, file), is_launcher=True)


def device_variables(library: Path, architecture: str) -> list[str]:
    """The symbols of those that a launcher's own kernels have on a GPU. Raises InputError."""
    units = units_in(library, architecture) if architecture.startswith("sm_") else []
    symbols = (each.symbol for unit in units for each in unit.code.variables)
    return [each for each in symbols if not is_compilers_own(each)]
