"""Tells whether a stored trial ran the code that its point stands for today.

A search's fingerprint covers only the variant's own text. The code also depends on headers, on
libraries, on imported Python modules and on the compiler.
"""

import ast
import functools
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from mneme._support import cache
from mneme._support.files import read_file
from mneme.binary.elf import MachineCode
from mneme.binary.fatbins import fatbins_in
from mneme.building.programs import units_in
from mneme.model.result import ReplayResult
from mneme.model.schedule import Code, Function
from mneme.planning.plan import Plan

#: nvcc puts this into the names of static kernels and variables, which host code holds as strings.
_HASH_OF_PATH = re.compile(rb"(_INTERNAL_|_GLOBAL__N__)[0-9a-f]{8}")


@functools.lru_cache(maxsize=1024)
def _digest_of_code(code: Code) -> str:
    """Its file is named after its contents. Paths and debug information in it do not count."""
    image = read_file(code.path)
    if not code.is_launcher:
        return MachineCode(image).digest_of_code(code.symbol)
    built_for = [each.architecture for fatbin in fatbins_in(image) for each in fatbin]
    cubins = [each.code for each in units_in(code.path, f"sm_{max(built_for, default=0)}")]
    host = MachineCode(_HASH_OF_PATH.sub(rb"\g<1>00000000", image))
    return cache.digest(*(each.digest_of_code(code.symbol) for each in (host, *cubins)))


def _imported_by(text: str | bytes, beside: Path, roots: Sequence[Path]) -> Iterator[Path]:
    """The files that the text's imports may mean, with their packages."""
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(text)):
            if not isinstance(node, ast.Import | ast.ImportFrom):
                continue
            package, level = getattr(node, "module", None) or "", getattr(node, "level", 0)
            for root in [beside, *beside.parents][level - 1 : level] if level else roots:
                for alias in node.names:
                    path = root
                    for part in filter(None, f"{package}.{alias.name}".split(".")):
                        path /= part
                        yield from (path.with_name(f"{part}.py"), path / "__init__.py")


def _digest_of_function(function: Function) -> str:
    """With the user's own modules that it imports. Installed packages do not count."""
    if isinstance(function.origin, bytes):
        return ""  # A pickle differs from process to process.
    path, text, _ = function.origin
    roots = [Path(path).parent, *map(Path, function.import_path)]
    roots = [each for each in roots if "/lib/python" not in str(each)]
    found, waiting = dict[Path, bytes](), list(_imported_by(text, Path(path).parent, roots))
    while waiting:
        if (module := waiting.pop()) not in found and module.is_file():
            found[module] = read_file(module)
            waiting += _imported_by(found[module], module.parent, roots)
    return cache.digest(text, *sorted(found.values()))


def code_key(plan: Plan | ReplayResult) -> str:
    """For what `Trials.plan` gives. Raises InputError."""
    if isinstance(plan, ReplayResult):
        return str(plan.status)
    if isinstance(code := plan.schedule.step.code, Function):
        return _digest_of_function(code)
    return _digest_of_code(code) if code else "recorded"
