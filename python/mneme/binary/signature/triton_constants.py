"""Works out the values of a Triton kernel's `constexpr` parameters.

Triton stores none of them. They are read from the program's launch if that has literals, and else
from what each use of them became in the kernel's unoptimised IR, whose operations have source
lines. A wrong value cannot verify a wrong edit: the variant then does not match the record.
"""

import ast
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

#: The keywords of a launch that change the code, and that Triton's cache keeps.
OPTIONS = (
    *("num_warps", "num_stages", "num_ctas", "maxnreg", "debug"),
    *("enable_fp_fusion", "enable_reflect_ftz", "sanitize_overflow"),
)

_LOCATION = re.compile(r'^(#loc\d*) = loc\((?:"[^"]*":(\d+):|"[^"]*"\((#loc\d*)\))', re.M)
_NUMBER = r"-?\d+(?:\.\d+e[+-]\d+)?"
#: Where an operation shows a constant: as its value, in a callee's name, or in a tensor's shape.
_CONSTANTS = re.compile(
    rf"arith\.constant (?:dense<)?({_NUMBER})\b|cconstexpr_(-?\d+)_|tensor<((?:\d+x)+)"
)
#: Triton checks each integer operation against these.
_OVERFLOW_BOUNDS = {"2147483647", "-2147483648"}


def parameters_of(kernel: ast.FunctionDef) -> list[ast.arg]:
    return [*kernel.args.posonlyargs, *kernel.args.args, *kernel.args.kwonlyargs]


def is_constexpr(parameter: ast.arg) -> bool:
    return parameter.annotation is not None and "constexpr" in ast.unparse(parameter.annotation)


def literal_text(node: ast.expr) -> str | None:
    """The text of a number, a string, a truth value, None or a type such as `tl.float16`."""
    with suppress(ValueError, TypeError):
        return repr(ast.literal_eval(node))
    return text if re.fullmatch(r"tl\.\w+", text := ast.unparse(node)) else None


def _value_of(node: ast.expr, module: ast.Module) -> str | None:
    """A name counts as a literal if the file gives it one, and nothing else anywhere."""
    if not isinstance(node, ast.Name):
        return literal_text(node)
    bindings = [
        each
        for each in ast.walk(module)
        if (isinstance(each, ast.arg) and each.arg == node.id and not is_constexpr(each))
        or (isinstance(each, ast.Name) and each.id == node.id and isinstance(each.ctx, ast.Store))
    ]
    for each in ast.walk(module) if len(bindings) == 1 else ():
        if isinstance(each, ast.Assign) and bindings[0] in each.targets:
            return literal_text(each.value)
    return None


def constants_of_launches(module: ast.Module, kernel: ast.FunctionDef) -> dict[str, str]:
    """The constants and options to which all of the file's launches give the same literal."""
    parameters = parameters_of(kernel)
    wanted = {*OPTIONS, *(each.arg for each in parameters if is_constexpr(each))}
    launches = []
    for call in ast.walk(module):
        match call:
            case ast.Call(func=ast.Subscript(value=ast.Name(id=kernel.name))):
                is_plain = not any(isinstance(each, ast.Starred) for each in call.args)
                given = zip(
                    (each.arg for each in parameters), call.args if is_plain else [], strict=False
                )
                named = [*given, *((each.arg or "", each.value) for each in call.keywords)]
                launches.append({k: _value_of(v, module) for k, v in named if k in wanted})
    return {
        name: value
        for name, value in (launches[0] if launches else {}).items()
        if value and all(each.get(name) == value for each in launches)
    }


def _operations_by_line(ir: str) -> dict[int, list[str]]:
    """Those of the kernel itself, without the functions that it calls."""
    found = _LOCATION.findall(ir)
    lines = {name: int(line) for name, line, _ in found if line}
    lines |= {name: lines[inner] for name, _, inner in found if inner in lines}
    operations: dict[int, list[str]] = {}
    for text in ir.partition("tt.func public")[2].partition("tt.func ")[0].splitlines()[1:]:
        if (place := re.search(r"loc\((#loc\d*)\)$", text)) and place[1] in lines:
            operations.setdefault(lines[place[1]], []).append(text)
    return operations


def _lines_of(node: ast.stmt | ast.expr) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def _expressions(kernel: ast.FunctionDef) -> Iterator[ast.expr]:
    """The value of each statement, and the range of each loop."""
    for node in ast.walk(kernel):
        if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Expr) and node.value:
            yield node.value
        elif isinstance(node, ast.For):
            yield node.iter


class _Reading:
    """A kernel's source beside its IR. Each method adds what it learns to `known`."""

    def __init__(self, kernel: ast.FunctionDef, ir: str, known: dict[str, str]) -> None:
        self._kernel, self._operations, self._known = kernel, _operations_by_line(ir), known
        self._names = {each.arg for each in parameters_of(kernel) if is_constexpr(each)}

    def _ir_of(self, node: ast.stmt | ast.expr) -> str:
        return "\n".join(op for line in _lines_of(node) for op in self._operations.get(line, []))

    def _learn(self, node: ast.expr, value: str) -> None:
        if isinstance(node, ast.Name) and node.id in self._names:
            self._known.setdefault(node.id, value)

    def from_ranges(self) -> None:
        """`tl.arange(0, BLOCK)` becomes an operation that states its end."""
        for expression in _expressions(self._kernel):
            calls = [
                each
                for each in ast.walk(expression)
                if isinstance(each, ast.Call) and ast.unparse(each.func).endswith("arange")
            ]
            calls.sort(key=lambda each: (each.lineno, each.col_offset))
            ends = re.findall(r"tt\.make_range \{end = (\d+)", self._ir_of(expression))
            for call, end in zip(calls, ends, strict=False):
                for last in call.args[1:2]:
                    self._learn(last, end)

    def from_branches(self) -> None:
        """Of an `if` on a constant, only the branch that is taken has operations."""
        for node in ast.walk(self._kernel):
            if not isinstance(node, ast.If):
                continue
            is_taken = any(map(self._ir_of, node.body))
            if not is_taken and not self._is_reached(node):
                continue
            match node.test:
                case ast.UnaryOp(op=ast.Not(), operand=name):
                    self._learn(name, str(not is_taken))
                case ast.Compare(left=name, ops=[ast.Eq() | ast.Is()], comparators=[other]):
                    if is_taken and (value := literal_text(other)):
                        self._learn(name, value)
                case name:
                    self._learn(name, str(is_taken))

    def _is_reached(self, inner: ast.If) -> bool:
        branches = (
            branch
            for node in ast.walk(self._kernel)
            if isinstance(node, ast.If)
            for branch in (node.body, node.orelse)
        )
        return all(
            any(map(self._ir_of, branch))
            for branch in branches
            if any(inner in ast.walk(statement) for statement in branch)
        )

    def is_none(self, name: str) -> bool:
        """For an argument that is either 1 or None. No code that is compiled could use None."""
        branches = (node for node in ast.walk(self._kernel) if isinstance(node, ast.If))
        tests = [each.test for each in branches if self._is_reached(each)]
        compiled = [*filter(self._ir_of, _expressions(self._kernel)), *tests]
        is_used = any(re.search(rf"\b{name}\b", ast.unparse(each)) for each in compiled)
        return not is_used or bool(
            re.search(rf"\b{name} is (not )?None", ast.unparse(self._kernel))
        )

    def _numbers_in(self, expression: ast.expr) -> set[float]:
        found = _CONSTANTS.findall(self._ir_of(expression))
        texts = {each for parts in found for part in parts for each in part.split("x") if each}
        return set(map(ast.literal_eval, texts - _OVERFLOW_BOUNDS))

    def from_numbers(self) -> None:
        """A constant is the number that the IR of all its uses has, and nothing else explains."""
        for name in sorted(self._names - set(self._known)):
            common, explained = None, set()
            for expression in _expressions(self._kernel):
                parts = [ast.unparse(n) for n in ast.walk(expression) if isinstance(n, ast.expr)]
                if name in parts and (numbers := self._numbers_in(expression)):
                    common = numbers if common is None else common & numbers
                    texts = (self._known.get(each, each) for each in parts)
                    explained |= {float(t) for t in texts if re.fullmatch(r"-?\d+(\.\d*)?", t)}
            if common and len(left := common - explained or common) == 1:
                self._known[name] = repr(left.pop())


def recorded_constants(
    module: ast.Module, kernel: ast.FunctionDef, ir: str, passed: list[str]
) -> Mapping[str, str]:
    """`passed` names the parameters that the launch has arguments for, if the IR names them."""
    known: dict[str, str] = {}
    reading = _Reading(kernel, ir, known)
    reading.from_ranges()
    # The file's launches need not include the recorded one, so they yield to what is certain.
    literals = constants_of_launches(module, kernel)
    if all(literals.get(name, value) == value for name, value in known.items()):
        known |= literals
    reading.from_branches()
    reading.from_numbers()
    for name in (each.arg for each in parameters_of(kernel) if not is_constexpr(each)):
        if passed and name not in passed:  # Triton makes constants of the arguments 1 and None.
            known[name] = "None" if reading.is_none(name) else "1"
    return known
