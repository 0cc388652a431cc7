"""Takes a host kernel out of a library, an object, or the libraries of an executable."""

import re
from pathlib import Path

from mneme._support.files import read_file, scratch_directory
from mneme._support.text import shorten
from mneme.binary.elf import MachineCode, demangle, source_name, unqualified_name
from mneme.binary.signature.spelling import parameter_spellings, split_list
from mneme.building import host_source
from mneme.building.builder import Build, Builder, Target, stored
from mneme.building.kernel_choice import choose_kernel, namesakes
from mneme.building.libraries import libraries_of, notes_on_library
from mneme.building.programs import mentions
from mneme.building.tools import run_tool
from mneme.building.variant_file import VariantFile
from mneme.errors import UnfitError

_INVOKER = re.compile(r"mneme::host::detail::Signature<(.*)>::invoke\(")


def whole_functions(code: MachineCode) -> list[str]:
    """Without the parts and copies that an optimiser makes, such as `f.cold`."""
    return [each for each in code.functions if "." not in each]


def takes_index(symbol: str) -> bool:
    """Whether its first parameter shows it to be a host kernel."""
    return (
        "5Index" in symbol  # This spares demangling most symbols.
        and "mneme::host::Index" in (parameter_spellings(demangle(symbol)) or [""])[0]
    )


def host_kernels(code: MachineCode) -> list[str]:
    """The functions that may be kernels. One that is `extern "C"` does not show its parameters."""
    return [each for each in whole_functions(code) if not each.startswith("_") or takes_index(each)]


def _invokers(code: MachineCode) -> dict[str, list[str]]:
    """The types of the arguments that each passes on."""
    symbols = (each for each in whole_functions(code) if "6invoke" in each)
    found = ((each, _INVOKER.match(demangle(each))) for each in symbols)
    return {symbol: split_list(match[1]) for symbol, match in found if match}


def _as_library(file: VariantFile) -> bytes:
    image = read_file(file.path)
    if not (MachineCode(image).is_relocatable or image.startswith(b"!<arch>")):
        return image
    with scratch_directory() as scratch:
        library = Path(scratch, "variant.so")
        whole = "-Wl,--whole-archive", Path(file.path).absolute(), "-Wl,--no-whole-archive"
        run_tool(
            file.path, *host_source.command(), *whole, "-o", library, *host_source.link_flags()
        )
        return library.read_bytes()


def described(library: Path, log: str, file: VariantFile, target: Target) -> Build:
    """For a library that was compiled with `host_source.with_description`."""
    found = namesakes(host_kernels(MachineCode(library.read_bytes())), target.kernel, file)
    return Build(library, host_source.DESCRIPTION, log, kernel=found[0] if len(found) == 1 else "")


def build_from_host_program(builder: Builder, file: VariantFile, target: Target) -> Build:
    def has_kernel(image: bytes) -> bool:
        return bool(namesakes(host_kernels(MachineCode(image)), target.kernel, file))

    image, library = _as_library(file), None
    if not has_kernel(image):
        name = unqualified_name(file.kernel or target.kernel)
        libraries = libraries_of(Path(file.path), lambda path: mentions(path, name))
        library = next((each for each in libraries if has_kernel(read_file(each))), None)
        image = read_file(library) if library else image
    code = MachineCode(image)
    kernels = host_kernels(code)
    if not has_kernel(image):
        kernels = [each for each in kernels if each.startswith("_Z")]
    symbol, invokers = choose_kernel(kernels, target.kernel, file), _invokers(code)
    spellings = parameter_spellings(demangle(symbol))
    fitting = [k for k, types in invokers.items() if spellings is None or types == spellings[1:]]
    if len(fitting) != 1:
        raise UnfitError(
            f"{file.path}: does not show how {shorten(source_name(symbol))} is launched; it must "
            "have its symbols and a launch of that kernel, or give the source as the --variant"
        )
    return Build(stored(image), symbol, invoker=fitting[0], notes=notes_on_library(library))
