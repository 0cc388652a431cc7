"""Runs a user's Python file as a module, in a process that may run many versions of it."""

import ast
import importlib
import linecache
import sys
import time
import traceback
import types
from pathlib import Path

MODULE_NAME = "mneme_variant"
#: A file's time of change may lag the clock by a tick.
_TICK = 20_000_000
#: Since when the modules that user code has imported have been in memory.
_imported_since = time.time_ns()


def _forget_edited_modules(root: Path) -> None:
    """If one of the user's modules was edited, all that may have imported it are dropped too."""
    global _imported_since
    files = {
        name: Path(file)
        for name, module in list(sys.modules.items())
        if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str)
        and "-packages/" not in file
        and not file.startswith(f"{sys.base_prefix}/lib")
        and name.partition(".")[0] not in ("mneme", "__main__", MODULE_NAME)
    }
    edited = {
        name.partition(".")[0]
        for name, file in files.items()
        if file.is_file() and file.stat().st_ctime_ns > _imported_since - _TICK
    }
    if edited:
        _imported_since = time.time_ns()
        for name, file in files.items():
            if name.partition(".")[0] in edited or file.is_relative_to(root):
                del sys.modules[name]
    importlib.invalidate_caches()


def prepare_imports(directories: list[str]) -> None:
    """Makes imports find what they would from there, and as it is on the disk now."""
    # Python would reuse its compiled copy of a file that is edited twice within a second.
    sys.dont_write_bytecode = True
    sys.path[:] = dict.fromkeys([*directories, *sys.path])
    _forget_edited_modules(Path(directories[0]))


def run_as_module(path: str, text: str, part: ast.Module | None = None) -> types.ModuleType:
    """`path` is absolute, and `text` stands for its contents. Only `part` runs, if it is given."""
    root, packages = Path(path).parent, list[str]()
    while (root / "__init__.py").is_file() and root != root.parent:
        packages.insert(0, root.name)
        root = root.parent
    prepare_imports([str(root)])
    module = sys.modules[MODULE_NAME] = types.ModuleType(MODULE_NAME)
    module.__file__, module.__package__ = path, ".".join(packages)
    # Triton and tracebacks read the source from here. Without a time, the entry is never renewed.
    linecache.cache[path] = (len(text), None, text.splitlines(keepends=True), path)
    exec(compile(part or text, path, "exec", dont_inherit=True), vars(module))
    return module


def python_value(text: str) -> object:
    """The literal that the text spells, or else the text itself."""
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (SyntaxError, TypeError, ValueError, RecursionError, MemoryError):
        return text


def users_traceback(error: BaseException) -> str:
    """Without the frames of Mneme's own code."""
    report = traceback.TracebackException.from_exception(error)
    own = str(Path(__file__).parent.parent)
    report.stack[:] = [each for each in report.stack if not each.filename.startswith(own)]
    return "".join(report.format())


def summary_of(error: BaseException) -> str:
    """Its type, and the first line of its message."""
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}".removesuffix(": ")
