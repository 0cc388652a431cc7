"""LLVM through llvmlite, for a machine without `opt`. It runs only the standard levels."""

import importlib.util
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mneme._support import cache
from mneme.building.builder import Pipeline
from mneme.building.llvm.ir_text import Processor
from mneme.building.tools import CompileError, Helpers
from mneme.model.pipeline import standard_level

PRUNING = "globaldce"
#: llvmlite cannot list its targets. These are those of LLVM 22, which is the oldest that is used.
_LEAST_VERSION = 22
_PROCESSORS = "70 72 75 80 86 87 89 90 90a 100 100a 103 103a 110 110a 120 120a 121 121a"
_TARGETS = frozenset([*(f"sm_{each}" for each in _PROCESSORS.split()), "ptx90"])


def can_run(pipeline: Pipeline) -> bool:
    is_plain = not pipeline.plugins and pipeline.limit is None
    return is_plain and standard_level(pipeline.passes) is not None


@dataclass(frozen=True)
class Lite:
    """Implements Llvm. Each method of the same name in lite_helper.py does the work."""

    helpers: Helpers
    stamp: object
    version: int
    targets: frozenset[str]

    @property
    def name(self) -> str:
        return f"LLVM {self.version} of llvmlite"

    def _ask(self, what: str, *job: object) -> Any:
        answer, error = self.helpers.ask(what, job)
        if error:
            raise CompileError(f"{what} does not compile with llvmlite", error)
        return answer

    def linked(self, what: str, modules: Sequence[bytes]) -> str:
        return str(self._ask(what, "linked", modules))

    def optimised(
        self, what: str, text: str, processor: Processor, pipeline: Pipeline
    ) -> tuple[str, str]:
        level = None if pipeline.passes == PRUNING else standard_level(pipeline.passes)
        return self._ask(what, "optimised", text, *processor, level), ""

    def ptx(
        self, what: str, text: str, processor: Processor, level: int, *, fuses_floats: bool
    ) -> str:
        return str(self._ask(what, "ptx", text, *processor, level, fuses_floats))


def installed_lite(helpers: Helpers) -> Lite | None:
    if not (found := importlib.util.find_spec("llvmlite")) or not found.origin:
        return None
    with suppress(CompileError):
        version, error = helpers.ask("its version", ("version",))
        if not error:
            targets = _TARGETS if version >= _LEAST_VERSION else frozenset()
            return Lite(helpers, cache.stamp(Path(found.origin)), version, targets)
    return None
