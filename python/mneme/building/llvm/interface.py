"""What Mneme asks of an installation of LLVM."""

from collections.abc import Collection, Sequence
from typing import Protocol

from mneme.building.builder import Pipeline
from mneme.building.llvm.ir_text import Processor
from mneme.errors import MachineError


class NoLlvmError(MachineError):
    """This machine has no LLVM that can do the work."""


class Llvm(Protocol):
    """`what` names the IR in messages. The steps raise CompileError and MachineError."""

    @property
    def name(self) -> str:
        """For messages, such as "LLVM 22 of /usr/bin/opt-22"."""

    @property
    def stamp(self) -> object:
        """A value that changes whenever the installation does."""

    @property
    def version(self) -> int: ...

    @property
    def targets(self) -> Collection[str]:
        """The processors and the PTX versions that it knows, as in Processor."""

    def linked(self, what: str, modules: Sequence[bytes]) -> str:
        """The text of one module that holds them all. Each is bitcode or text."""

    def optimised(
        self, what: str, text: str, processor: Processor, pipeline: Pipeline
    ) -> tuple[str, str]:
        """The new text, and what the passes printed."""

    def ptx(
        self, what: str, text: str, processor: Processor, level: int, *, fuses_floats: bool
    ) -> str: ...
