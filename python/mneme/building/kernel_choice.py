"""Finds the kernel in a variant that stands for the recorded one."""

from collections.abc import Sequence

from mneme._support.text import shorten
from mneme.binary.elf import function_name, source_name
from mneme.binary.names import short_name
from mneme.building.variant_file import VariantFile
from mneme.errors import MissingKernelError, UnfitError


def name_of(file: VariantFile | None) -> str:
    """For messages. Without a variant, it is the record's PTX that is built."""
    return file.path if file else "the record's PTX"


def namesakes(kernels: Sequence[str], recorded: str, file: VariantFile | None) -> list[str]:
    """Those with the name that the user gives, or else those most like the recorded one's."""
    if file and file.kernel:
        spelling = file.kernel.replace(" ", "")
        return [k for k in kernels if spelling in (k, function_name(k).replace(" ", ""))]
    for name in (str, source_name, function_name):
        if same := [k for k in kernels if name(k) == name(recorded)]:
            return same
    return []


def missing_kernel(file: VariantFile, recorded: str) -> MissingKernelError:
    return MissingKernelError(
        f"{file.path} has no kernel named {short_name(function_name(recorded))}"
    )


def choose_kernel(kernels: Sequence[str], recorded: str, file: VariantFile | None) -> str:
    """`kernels`, `recorded` and the result are symbols. Raises UnfitError."""
    wanted = file.kernel if file else None
    found = namesakes(kernels, recorded, file)
    if not found and file and file.needs_namesake:
        raise missing_kernel(file, recorded)
    found = found or (list(kernels) if file and not wanted else [])
    if len(found) == 1:
        return found[0]
    if not kernels:
        raise UnfitError(f"{name_of(file)} defines no kernel")
    names = sorted(map(function_name, found or kernels))
    names = names if len(set(names)) == len(names) else sorted(found or kernels)
    name = shorten(wanted or function_name(recorded), 200)
    raise UnfitError(
        f"{name_of(file)} has no single kernel named {name}; choose one with --variant-kernel: "
        + shorten(", ".join(names), 400)
    )
