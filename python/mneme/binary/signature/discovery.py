"""Works out a kernel's signature from all that this machine has, when the program has ended."""

import functools
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from mneme.binary.elf import MachineCode, demangle, has_lambda, source_name, unqualified_name
from mneme.binary.line_tables import CompiledFile, LineRange, LineTable
from mneme.binary.signature.declarations import SourceFile
from mneme.binary.signature.dwarf import Closure, DebugInfo
from mneme.binary.signature.lambdas import captures_in
from mneme.binary.signature.model import CType, Parameter, Signature, shallow
from mneme.binary.signature.spelling import parameter_spellings, signature_of_name, type_of
from mneme.binary.signature.triton import triton_constants, triton_parameters


@functools.lru_cache(maxsize=8)
def _source_file(path: str) -> SourceFile | None:
    with suppress(OSError):
        if not path.endswith(".py") and Path(path).is_file():
            return SourceFile(Path(path))
    return None


def parameters_in_source(
    source: SourceFile, symbol: str, line: int, hidden: int
) -> list[Parameter]:
    """Without the first `hidden`, for which the source may have a macro.

    The types come from the demangled name if it has them, since they are the compiler's.
    """
    declared = source.parameters(unqualified_name(symbol), line) or []
    spellings = parameter_spellings(demangle(symbol)) or [spelling for _, spelling in declared]
    spellings = spellings[hidden:]
    extra = len(declared) - len(spellings)
    names = [name for name, _ in declared[extra:]] if extra in (0, hidden) else []
    return [
        Parameter(name, type_of(spelling, source.lookup))
        for name, spelling in zip(names or [""] * len(spellings), spellings, strict=True)
    ]


class Module:
    """A cubin or a library. Raises whatever pyelftools does for DWARF that it cannot read."""

    def __init__(self, code: bytes) -> None:
        self._code = code
        self._globals: dict[SourceFile | None, dict[str, CType]] = {}

    @functools.cached_property
    def _debug(self) -> DebugInfo | None:
        return DebugInfo(self._code) if b".debug_info\0" in self._code else None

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

    @functools.cached_property
    def line_table(self) -> LineTable | None:
        return LineTable(self._code) if b".debug_line\0" in self._code else None

    def files_of(self, symbol: str) -> list[CompiledFile]:
        return self.line_table.files_of(symbol) if self.line_table else []

    def closures(self, symbol: str) -> list[Closure]:
        return self._debug.closures(symbol) if self._debug else []

    def lambdas(self, symbol: str, *, is_fresh: bool = False) -> tuple[tuple[str, ...], ...]:
        """As `Signature.lambdas`. The code `is_fresh` if it is known to be of today's sources."""
        if not has_lambda(symbol):
            return ()
        if closures := self.closures(symbol):
            return tuple(sorted(each.names for each in closures))
        files = self.files_of(symbol)
        return captures_in(each for each in files if is_fresh or each.is_unchanged is not False)

    def signature(
        self, symbol: str, address: int | None, lines: LineRange | None, hidden: int, count: int
    ) -> Signature:
        """The launch gives `count` arguments, and none to the first `hidden` parameters."""
        source = _source_file(lines.file) if lines else None
        path = Path(lines.file) if lines else None
        of_name = signature_of_name(demangle(symbol), hidden)
        best_first: tuple[Callable[[], list[Parameter]], ...] = (
            lambda: self._debug.parameters(symbol, address)[hidden:] if self._debug else [],
            lambda: triton_parameters(symbol, self._code, path, count),
            lambda: (
                parameters_in_source(source, symbol, lines.first, hidden)
                if source and lines
                else []
            ),
        )
        fitting = (tuple(found) for read in best_first if len(found := read()) == count)
        parameters = tuple(
            Parameter(each.name, each.type and shallow(each.type))
            for each in next(fitting, of_name.parameters)
        )
        variables = {name: shallow(each) for name, each in self._global_types(source).items()}
        lambdas = self.lambdas(symbol) if address is None else ()
        constants = triton_constants(symbol, self._code, path)
        return Signature(parameters, variables, of_name.mentions, lambdas, constants)
