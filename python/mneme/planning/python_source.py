"""Finds a variant in a Python file, without running the file."""

import ast
import copy
import importlib.util
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from mneme._support.text import nearest_first, shorten
from mneme.building.kernel_choice import missing_kernel
from mneme.building.tools import CompileError
from mneme.building.variant_file import VariantFile
from mneme.errors import UnfitError

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass(frozen=True)
class PythonSource:
    #: The file's text or, for a kernel that torch.compile keeps in a string, that string's.
    text: str
    module: ast.Module
    name: str
    #: None if the file imports or assigns the name.
    definition: ast.FunctionDef | None

    @property
    def is_triton(self) -> bool:
        return bool(self.definition and _is_triton(self.definition, self.module))


def _origin(decorator: ast.expr, module: ast.Module) -> str:
    """Its dotted name, as the file's imports resolve it."""
    called = decorator.func if isinstance(decorator, ast.Call) else decorator
    first, dot, rest = ast.unparse(called).partition(".")
    for node in ast.walk(module):
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            if (alias.asname or alias.name) == first:
                package = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                return package + alias.name + dot + rest
    return first + dot + rest


def _is_triton(function: ast.FunctionDef, module: ast.Module) -> bool:
    origins = (_origin(each, module) for each in function.decorator_list)
    return any(re.search(r"\btriton\.(\w+\.)*jit$", each) for each in origins)


def _parse(text: str, path: str) -> ast.Module:
    try:
        return ast.parse(text, path)
    except (SyntaxError, ValueError) as error:
        log = f"{path}:{getattr(error, 'lineno', 1)}: {getattr(error, 'msg', error)}"
        raise CompileError(f"{path} is not valid Python", log) from None


def _texts(text: str, path: str) -> Iterator[tuple[str, ast.Module]]:
    """Each kernel in a string, as torch.compile saves them, and then the file. Lines keep their
    numbers.
    """
    module = _parse(text, path)
    for node in ast.walk(module) if "async_compile" in text else ():
        match node:
            case ast.Call(ast.Attribute(attr="triton"), [_, ast.Constant(str(inner)) as literal]):
                yield (own := "\n" * (literal.lineno - 1) + inner), _parse(own, path)
    yield text, module


def _bound_by(node: ast.AST) -> Iterator[str]:
    """The names that a statement gives values in its own scope."""
    if isinstance(node, _SCOPES):
        yield node.name
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    else:
        yield from (name for child in ast.iter_child_nodes(node) for name in _bound_by(child))


def find_source(file: VariantFile, recorded: str) -> PythonSource:
    """Without a name from the user, it takes the `recorded` one, or else the only choice.

    Raises CompileError and UnfitError.
    """
    try:
        texts = list(_texts(importlib.util.decode_source(file.contents), file.path))
    except (SyntaxError, UnicodeError) as error:
        raise CompileError(f"{file.path} is not valid Python", str(error)) from None
    found: dict[str, PythonSource] = {}
    for text, module in texts:
        functions = [each for each in ast.walk(module) if isinstance(each, ast.FunctionDef)]
        usable = {f.name: f for f in functions if f in module.body or _is_triton(f, module)}
        found = {k: PythonSource(text, module, k, f) for k, f in usable.items()} | found
    choices = [name for name, each in found.items() if each.is_triton] or list(found)
    name = file.kernel or (
        choices[0] if len(choices) == 1 and not file.needs_namesake else recorded
    )
    if name in found:
        return found[name]
    if file.needs_namesake:
        raise missing_kernel(file, recorded)
    if file.kernel and {name, "*"} & {*_bound_by(texts[-1][1])}:
        return PythonSource(*texts[-1], name, None)
    listed = (
        f"it defines {shorten(', '.join(nearest_first(name, found)), 400)}"
        if found
        else "it defines none"
    )
    raise UnfitError(
        f"{file.path} has no function named {shorten(name)}; name one as {file.path}:NAME; {listed}"
    )


def _used_by(node: ast.AST) -> set[str]:
    """The names that it takes from the module."""
    inner = {name for child in ast.iter_child_nodes(node) for name in _used_by(child)}
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Load) else set()
    if not isinstance(node, ast.FunctionDef):
        return inner
    own = {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
    own |= {name for each in node.body for name in _bound_by(each)}
    outside = (name for each in (node.args, *node.decorator_list) for name in _used_by(each))
    return (inner - own) | {*outside}


def _affects_imports(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.ImportFrom):
        return statement.module == "__future__" or statement.names[0].name == "*"
    is_simple = isinstance(statement, ast.Expr | ast.Assign | ast.AugAssign)
    return is_simple and ast.unparse(statement).startswith(("sys.path", "os.environ"))


def _with_needs(source: PythonSource, kernel: ast.FunctionDef) -> ast.Module:
    """A function, after the part of the file that it needs. A script's own work is left out."""
    others = [
        each
        for each in source.module.body
        if each is not source.definition
        and not (isinstance(each, ast.If) and "__main__" in ast.unparse(each.test))
    ]
    kept = set(filter(_affects_imports, others))
    needed, waiting = set[str](), [kernel, *kept]
    while waiting:
        needed |= _used_by(waiting.pop()) - {kernel.name}
        more = [each for each in others if each not in kept and needed & {*_bound_by(each)}]
        kept.update(more)
        waiting += more

    def trimmed(statement: ast.stmt) -> ast.stmt:
        if isinstance(statement, ast.Import | ast.ImportFrom) and not _affects_imports(statement):
            statement = copy.copy(statement)
            statement.names = [each for each in statement.names if needed & {*_bound_by(each)}]
        return statement

    return ast.Module([*(trimmed(each) for each in others if each in kept), kernel], [])


def only_kernel(source: PythonSource) -> ast.Module:
    """The Triton kernel, without the decorators that would choose its constants by timing it."""
    assert source.definition
    kernel = copy.copy(source.definition)
    kernel.decorator_list = [
        each
        for each in kernel.decorator_list
        if re.search(r"\btriton\.(\w+\.)*(jit|heuristics)$", _origin(each, source.module))
    ]
    return _with_needs(source, kernel)


def only_configs(source: PythonSource) -> ast.Module | None:
    """A function of the kernel's name that returns the list of its `@triton.autotune`, if any."""
    for each in source.definition.decorator_list if source.definition else ():
        is_autotune = re.search(r"\btriton\.(\w+\.)*autotune$", _origin(each, source.module))
        if is_autotune and isinstance(each, ast.Call):
            named = (keyword.value for keyword in each.keywords if keyword.arg == "configs")
            for listed in [*each.args, *named][:1]:
                (function,) = ast.parse(f"def {source.name}(): return {ast.unparse(listed)}").body
                assert isinstance(function, ast.FunctionDef)
                return _with_needs(source, function)
    return None


def inductors_metadata(kernel: ast.FunctionDef) -> dict[str, Any]:
    """The literal entries of the `triton_meta` in a decorator that torch.compile wrote."""
    found = {}
    for node in (each for decorator in kernel.decorator_list for each in ast.walk(decorator)):
        match node:
            case ast.keyword("triton_meta", ast.Dict(keys, values)):
                for key, value in zip(keys, values, strict=True):
                    try:
                        found[ast.literal_eval(key or "")] = ast.literal_eval(value)
                    except (SyntaxError, TypeError, ValueError):
                        continue
    return found
