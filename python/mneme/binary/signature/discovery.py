"""Works out a kernel's signature from all that this machine has, when the program has ended."""

import functools
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from mneme.binary.elf import MachineCode, demangle, function_name, source_name
from mneme.binary.line_tables import LineRange
from mneme.binary.signature.declarations import SourceFile
from mneme.binary.signature.dwarf import DebugInfo
from mneme.binary.signature.model import CType, Parameter, Signature, shallow
from mneme.binary.signature.spelling import parameter_spellings, signature_of_name, type_of
from mneme.binary.signature.triton import triton_parameters


@functools.lru_cache(maxsize=8)
def _source_file(path: str) -> SourceFile | None:
    with suppress(OSError):
        if not path.endswith(".py") and Path(path).is_file():
            return SourceFile(Path(path))
    return None


def _from_source(source: SourceFile, symbol: str, line: int) -> list[Parameter]:
    """The types come from the demangled name if it has them, since they are the compiler's."""
    function = function_name(symbol).partition("<")[0].rpartition("::")[2]
    declared = source.parameters(function, line) or []
    spellings = parameter_spellings(demangle(symbol)) or [spelling for _, spelling in declared]
    names = [name for name, _ in declared] if len(declared) == len(spellings) else []
    return [
        Parameter(name, type_of(spelling, source.lookup))
        for name, spelling in zip(names or [""] * len(spellings), spellings, strict=True)
    ]


class Module:
    """A cubin or a library. Raises whatever pyelftools does for DWARF that it cannot read."""

    def __init__(self, code: bytes) -> None:
        self._code = code
        self._debug = DebugInfo(code) if b".debug_info\0" in code else None
        self._globals: dict[SourceFile | None, dict[str, CType]] = {}

    def _global_types(self, source: SourceFile | None) -> dict[str, CType]:
        if source not in self._globals:
            self._globals[source] = types = {}
            for variable in MachineCode(self._code).variables if source or self._debug else []:
                found = self._debug.global_type(variable.symbol) if self._debug else None
                if found is None and source:
                    found = source.global_type(source_name(variable.symbol).rpartition("::")[2])
                if found and found.size and variable.size % found.size == 0:
                    types[variable.symbol] = found
        return self._globals[source]

    def signature(
        self, symbol: str, address: int | None, lines: LineRange | None, hidden: int, count: int
    ) -> Signature:
        """The launch gives `count` arguments, and none to the first `hidden` parameters."""
        source = _source_file(lines.file) if lines else None
        of_name = signature_of_name(demangle(symbol), hidden)
        best_first: tuple[Callable[[], list[Parameter]], ...] = (
            lambda: self._debug.parameters(symbol, address)[hidden:] if self._debug else [],
            lambda: triton_parameters(
                symbol, self._code, Path(lines.file) if lines else None, count
            ),
            lambda: _from_source(source, symbol, lines.first)[hidden:] if source and lines else [],
        )
        fitting = (tuple(found) for read in best_first if len(found := read()) == count)
        parameters = tuple(
            Parameter(each.name, each.type and shallow(each.type))
            for each in next(fitting, of_name.parameters)
        )
        variables = {name: shallow(each) for name, each in self._global_types(source).items()}
        return Signature(parameters, variables, of_name.mentions)
