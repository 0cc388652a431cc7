"""Takes a kernel out of an executable, a library, an object, an archive or a fatbin."""

import mmap
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path

from mneme._support import cache
from mneme._support.text import decode, encode
from mneme.binary.elf import MachineCode, source_name, unqualified_name
from mneme.binary.fatbins import ELF_MAGIC, Entry, Form, best_of, fatbins_in
from mneme.binary.offload import BITCODE, offloaded_in
from mneme.building.assembler import Assembly, run_ptxas, unpacked
from mneme.building.builder import Build, Builder, Target, stored
from mneme.building.device_link import Definer, linked, with_all_features
from mneme.building.kernel_choice import choose_kernel, namesakes
from mneme.building.libraries import libraries_of, notes_on_library
from mneme.building.llvm.lowering import Lowering
from mneme.building.ptx import kernels_in
from mneme.building.tools import NO_IR
from mneme.building.variant_file import VariantFile
from mneme.errors import InputError, UnfitError
from mneme.records.portable import with_kernel


@contextmanager
def mapped(path: Path) -> Iterator[bytes | mmap.mmap]:
    """The contents of a file that may be of many GiB. Raises OSError."""
    with path.open("rb") as file:
        if not path.stat().st_size:
            yield b""
            return
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
            yield contents


def mentions(path: Path, text: str) -> bool:
    with suppress(OSError, ValueError), mapped(path) as contents:
        return contents.find(encode(text)) >= 0
    return False


@dataclass(frozen=True)
class Unit:
    """The device code of one source file, or of a whole program that was linked with -rdc."""

    #: Each of its forms that can run on the GPU, as a fatbin that holds nothing else.
    forms: dict[Form, bytes]
    #: Where the cubin starts in its fatbin.
    cubin_offset: int

    @cached_property
    def cubin(self) -> bytes:
        """Empty if it has none. Raises CompileError and MachineError."""
        fatbin = self.forms.get(Form.CUBIN, b"")
        is_plain = not fatbin or fatbin.startswith(ELF_MAGIC, self.cubin_offset)
        return fatbin[self.cubin_offset :] if is_plain else unpacked(fatbin, "elf")

    @cached_property
    def ptx(self) -> bytes:
        """As `cubin`."""
        if Form.PTX in self.forms:
            return unpacked(self.forms[Form.PTX], "ptx").rstrip(b"\0")
        return self.code.debug_ptx

    @cached_property
    def code(self) -> MachineCode:
        return MachineCode(self.cubin)

    @cached_property
    def kernels(self) -> list[str]:
        return self.code.kernels if self.cubin else kernels_in(decode(self.ptx))

    @property
    def is_complete(self) -> bool:
        return bool(self.cubin) and not self.code.is_relocatable

    def defines(self, symbol: str) -> bool:
        if self.cubin:
            return symbol in [*self.code.functions, *(v.symbol for v in self.code.all_variables)]
        definition = rf"^\.(?:visible|weak) .*\b{re.escape(symbol)}\b"
        return bool(re.search(definition, decode(self.ptx), re.M))

    def relocatable(self, builder: Builder, what: str, architecture: str) -> bytes:
        """Code for the linker. Raises CompileError and MachineError."""
        if self.cubin or not self.ptx:
            return self.cubin or self.forms[Form.LTO_IR]
        options = [f"-arch={with_all_features(architecture)}", "--compile-only"]
        return run_ptxas(builder, what, decode(self.ptx), options)[0].read_bytes()


def _unit_of(contents: bytes | mmap.mmap, entries: list[Entry], architecture: int) -> Unit:
    best = {form: found for form in Form if (found := best_of(entries, form, architecture))}
    forms = {form: entry.alone(contents) for form, entry in best.items()}
    cubin = best.get(Form.CUBIN)
    return Unit(forms, len(forms[Form.CUBIN]) - (cubin.stop - cubin.payload) if cubin else 0)


@lru_cache(maxsize=4)
def _read_units(stamp: tuple[str, int, int], number: int) -> tuple[list[list[Entry]], list[Unit]]:
    """A program may be asked for each of its kernels in turn, and its units are slow to unpack."""
    with mapped(Path(stamp[0])) as contents:
        fatbins = [*fatbins_in(contents), *offloaded_in(contents)]
        return fatbins, [_unit_of(contents, entries, number) for entries in fatbins]


def units_in(path: Path, architecture: str) -> list[Unit]:
    """Those with code that the GPU can run. Raises InputError, and UnfitError if that is none."""
    try:
        fatbins, units = _read_units(cache.stamp(path), int(re.sub(r"\D", "", architecture) or 0))
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read: {getattr(error, 'strerror', error)}") from None
    built_for = sorted({each.architecture for entries in fatbins for each in entries})
    if built_for and not any(each.forms for each in units):
        if all(each.form == BITCODE for entries in fatbins for each in entries):
            raise UnfitError(f"{path}: is built with -foffload-lto; give the linked program")
        listed = ", ".join(f"sm_{each}" for each in built_for)
        raise UnfitError(f"{path}: was built for {listed}, and it is to run on {architecture}")
    return [each for each in units if each.forms]


def _names_in(code: MachineCode) -> set[str]:
    return set(map(source_name, [*code.kernels, *(each.symbol for each in code.variables)]))


def _most_like_recorded(units: list[Unit], symbol: str, target: Target, what: str) -> Unit:
    """Several files may each have a static kernel of one name, or an instance of one template."""
    units = [each for each in units if each.is_complete] or units
    if len(units) > 1 and target.recorded_code:
        recorded = _names_in(MachineCode(target.recorded_code.read_bytes()))
        distances = [len(_names_in(each.code) ^ recorded) for each in units]
        units = [each for each, d in zip(units, distances, strict=True) if d == min(distances)]
    if len({each.code.instructions(symbol) for each in units}) > 1:
        raise UnfitError(
            f"{what} has {len(units)} different kernels named {source_name(symbol)}; give the "
            "object file of the one that you mean"
        )
    return units[0]


def embedded_ir(code: MachineCode, symbol: str, file: VariantFile) -> tuple[bytes, ...]:
    """Raises UnfitError."""
    if not (bitcode := with_kernel(code.bitcode, symbol)):
        raise UnfitError(f"{file.path} {NO_IR}")
    return bitcode


def build_of_units(
    builder: Builder,
    file: VariantFile,
    target: Target,
    units: list[Unit],
    definer: Definer,
    ptxas_flags: list[str],
) -> Build:
    """The kernel's machine code as it is. Only other settings make it go back to PTX or IR."""
    kernels = list(dict.fromkeys(kernel for each in units for kernel in each.kernels))
    symbol = choose_kernel(kernels, target.kernel, file)
    unit = _most_like_recorded([u for u in units if symbol in u.kernels], symbol, target, file.path)

    def reassemble(settings: Target) -> Build:
        return Assembly(builder, unit.ptx, file, ptxas_flags, definer=definer).build(settings)

    def lower(settings: Target) -> Build:
        bitcode = embedded_ir(unit.code, symbol, file)
        return Lowering(builder, bitcode, file, ptxas_flags, definer=definer).build(settings)

    if target.pipeline:
        return lower(target)
    if not unit.cubin:
        return reassemble(target)
    if unit.is_complete:
        path = stored(unit.cubin)
    else:
        path = linked(builder, file.path, unit.cubin, target.architecture, definer)
    if Form.PTX in unit.forms or unit.code.debug_ptx:
        return Build(path, symbol, reassemble=reassemble)
    return Build(path, symbol, reassemble=lower if unit.code.bitcode else None)


def _units_with_kernel(
    builder: Builder, file: VariantFile, target: Target
) -> tuple[list[Unit], Path | None]:
    """The file's own, unless only a library that it loads has a kernel of the right name.

    It also returns that library.
    """
    path = Path(file.path)
    units = units_in(path, target.architecture)
    if units and not any(each.kernels for each in units) and Form.LTO_IR in units[0].forms:
        left = [each.relocatable(builder, file.path, target.architecture) for each in units]
        cubin = linked(
            builder,
            file.path,
            left.pop(0),
            target.architecture,
            lambda _: left.pop() if left else None,
        )
        return [Unit({Form.CUBIN: cubin.read_bytes()}, 0)], None

    def has_kernel(found: list[Unit]) -> bool:
        return bool(namesakes([k for each in found for k in each.kernels], target.kernel, file))

    name = unqualified_name(file.kernel or target.kernel)
    for library in [] if has_kernel(units) else libraries_of(path, lambda at: mentions(at, name)):
        with suppress(UnfitError):
            if has_kernel(found := units_in(library, target.architecture)):
                return found, library
    return units, None


def build_from_program(builder: Builder, file: VariantFile, target: Target) -> Build:
    units, library = _units_with_kernel(builder, file, target)
    if not units:
        raise UnfitError(f"{file.path}: holds no CUDA code, and loads no library with the kernel")

    def definer(symbol: str) -> bytes | None:
        found = (each for each in units if not each.is_complete and each.defines(symbol))
        return next((u.relocatable(builder, file.path, target.architecture) for u in found), None)

    build = build_of_units(builder, file, target, units, definer, [])
    return replace(build, notes=(*build.notes, *notes_on_library(library)))
