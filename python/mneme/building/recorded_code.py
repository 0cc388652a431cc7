"""Compiles the recorded kernel again, from the record's LLVM IR or its PTX."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from mneme.binary.fatbins import FATBIN_MAGIC
from mneme.building.assembler import Assembly, unpacked
from mneme.building.builder import NO_LLVM, Build, Builder, Pipeline, Target
from mneme.building.llvm.lowering import Lowering
from mneme.building.ptx import best_for
from mneme.building.tools import NO_IR, CompileError
from mneme.errors import InputError, MachineError, RecordError, UnfitError
from mneme.model.finding import Note
from mneme.records.launch import RecordedLaunch
from mneme.records.model import Kernel
from mneme.records.portable import portable_code
from mneme.snapshots.snapshot import StrPath


def recorded_ptx(path: Path) -> bytes:
    """The PTX that the program carried, as text.

    Raises RecordError, and MachineError if cuobjdump is needed and missing.
    """
    try:
        data = path.read_bytes()
        return unpacked(data, "ptx").rstrip(b"\0") if data.startswith(FATBIN_MAGIC) else data
    except OSError as error:
        raise RecordError(f"{path}: cannot be read: {error.strerror}") from None
    except CompileError:
        raise RecordError(f"{path}: is damaged; cuobjdump finds no PTX in it") from None


class RecordedCode:
    """Any thread may use it. Its builds raise as those of a variant do."""

    def __init__(self, launch: RecordedLaunch, builder: Builder) -> None:
        self._launch, self._builder = launch, builder
        self._lowering = Lowering(builder, launch.portable.bitcode)

    @cached_property
    def _ptx_texts(self) -> list[bytes]:
        """What the program carried, and what the cubin holds."""
        path, own = self._launch.ptx, self._launch.portable.debug_ptx
        return ([recorded_ptx(path)] if path else []) + ([own] if own else [])

    def _from_ptx(self, target: Target) -> Build:
        ptx = best_for(self._ptx_texts, target.architecture)
        return Assembly(self._builder, ptx).build(target)

    @property
    def sources(self) -> dict[str, Callable[[Target], Build]]:
        """How it can be built, by the name of the form that it is built from. The best is first."""
        found: dict[str, Callable[[Target], Build]] = {}
        if self._lowering.modules and not (self._builder.llvm == NO_LLVM and self._launch.has_ptx):
            found["IR"] = self._lowering.build
        if self._launch.has_ptx:
            found["PTX"] = self._from_ptx
        return found

    def build(self, target: Target) -> Build:
        """Settings need no pipeline. So if none is named and the IR is unusable, the PTX serves."""
        if target.pipeline:
            return self._lowering.build(target)
        best, *others = self.sources.values()
        try:
            return best(target)
        except (CompileError, MachineError, UnfitError) as error:
            if not others:
                raise
            reason = error.message if isinstance(error, CompileError) else str(error)
        return replace(others[0](target), notes=(Note.FROM_PTX(reason=reason),))


def ir_text(kernel: Kernel, *, llvm: StrPath | None = None) -> str:
    """The LLVM IR of a recorded kernel and of all that it calls, before any optimisation.

    `llvm` is as the option --llvm. It needs no GPU. Raises InputError if the record has no usable
    IR, and MachineError if this machine has no LLVM that can read it.
    """
    if not (bitcode := portable_code(kernel.modules, kernel.name).bitcode):
        raise InputError(f"{kernel.path}: {NO_IR}")
    target = Target(kernel.name, "", recorded_code=kernel.modules[0] if kernel.vendor else None)
    with closing(Builder(llvm)) as builder:
        lowering = Lowering(builder, bitcode)
        try:
            return lowering.kernel_text(lowering.llvm_for("", Pipeline()), target)[0]
        except CompileError as error:
            raise RecordError(f"{kernel.path}: {error.message}: {error.log}") from None
