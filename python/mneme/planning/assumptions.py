"""Reads what `--assume` says of a launch's scalars, pointers and arrays."""

import ast
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from mneme._support.text import listed, shorten
from mneme.arguments.arrays import normal_place
from mneme.errors import InputError, UnfitError
from mneme.model.domain import Claim, Promise
from mneme.model.operands import Part
from mneme.planning.expressions import Names, UnknownNameError, formula_of, naming_faults
from mneme.planning.values import RecordedValues, span_of
from mneme.replacement.formula import AS_LAUNCHED, COMPONENTS, value_of
from mneme.replacement.model import Aligned, Condition, Holds

_CLAIMS = {"finite": Claim.FINITE, "unique": Claim.UNIQUE, "fixed": Claim.FIXED}
#: Each relation, and what it becomes if its sides are swapped.
_RELATIONS: dict[type[ast.cmpop], tuple[str, str]] = {
    ast.Lt: ("<", ">"),
    ast.LtE: ("<=", ">="),
    ast.Gt: (">", "<"),
    ast.GtE: (">=", "<="),
    ast.Eq: ("==", "=="),
    ast.NotEq: ("!=", "!="),
}
_FORMS = "x >= 0, abs(x) < 100, finite(x), unique(x), fixed(x) or aligned(x, 16)"


def clauses_of(text: str) -> list[ast.expr]:
    """The parts that `and` joins. Raises InputError."""
    try:
        parsed = ast.parse(text.strip().replace("&&", " and ").replace("||", " or "), "", "eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError(
            f"--assume {shorten(text)!r}: must be a condition, such as 'n % 4 == 0' or 'x >= 0'"
        ) from None
    match parsed.body:
        case ast.BoolOp(ast.And(), clauses):
            return clauses
    return [parsed.body]


class Assumptions:
    """Reads them for one record."""

    def __init__(self, recorded: RecordedValues, names: Names, places: Mapping[str, str]) -> None:
        """`places` are the record's names of arrays that the variant names otherwise."""
        self._recorded, self._places = recorded, places
        self._names = {**names, **dict(zip(COMPONENTS[:-1], AS_LAUNCHED, strict=False))}

    def _place(self, node: ast.expr) -> str | None:
        name = ast.unparse(node)
        place = normal_place(self._places.get(name, name))
        return place if self._recorded.memory.arrays.find(place) else None

    def _known_place(self, node: ast.expr) -> str:
        if not (place := self._place(node)):
            known = shorten(", ".join(self._recorded.memory.arrays.places), 400) or "none"
            raise UnknownNameError(f"no array is named {ast.unparse(node)}; the arrays are {known}")
        return place

    def _number(self, node: ast.expr) -> float:
        return value_of(formula_of(node, self._names), *self._recorded.launched)

    def _comparison(self, side: ast.expr, relation: str, other: ast.expr) -> Iterator[Promise]:
        match side:
            case ast.Call(ast.Name("abs"), [inner]) if place := self._place(inner):
                subject, claim = f"abs({place})", Claim.MAGNITUDES
            case _ if place := self._place(side):
                subject, claim = place, Claim.VALUES
            case _:
                return
        bound = self._number(other)
        yield Promise(f"{subject} {relation} {bound}", place, claim, relation, bound)

    def _aligned(self, node: ast.expr, divisor: float) -> Aligned:
        pointer = self._recorded.find(self._known_place(node))
        if not pointer or not isinstance(pointer.operand, Part):
            raise ValueError(f"{ast.unparse(node)} is no argument")
        if not isinstance(divisor, int) or not 0 < divisor < 2**32:
            raise ValueError("an alignment must be a whole number of bytes")
        text = f"{pointer.name} is aligned to {divisor} bytes"
        return Aligned(span_of(pointer.part), text, pointer.name, divisor)

    def _read(self, clause: ast.expr) -> Sequence[Condition | Promise]:
        match clause:
            case ast.Call(ast.Name(name), [array]) if name in _CLAIMS:
                place = self._known_place(array)
                return [Promise(f"{name}({place})", place, _CLAIMS[name])]
            case ast.Call(ast.Name("aligned"), [pointer, divisor]):
                return [self._aligned(pointer, self._number(divisor))]
            case ast.Compare(first, operators, others) if {*map(type, operators)} <= {*_RELATIONS}:
                pairs = zip(operators, itertools.pairwise([first, *others]), strict=True)
                if promises := [
                    promise
                    for operator, sides in pairs
                    for relation, step in zip(_RELATIONS[type(operator)], (1, -1), strict=True)
                    for promise in self._comparison(sides[::step][0], relation, sides[::step][1])
                ]:
                    return promises
        if any(isinstance(each, ast.Name) and self._place(each) for each in ast.walk(clause)):
            with suppress(UnknownNameError):  # A structure's scalar starts with such a name too.
                return [Holds.of(ast.unparse(clause), formula_of(clause, self._names))]
            raise ValueError(f"one on an array must be like {_FORMS}")
        return [Holds.of(ast.unparse(clause), formula_of(clause, self._names))]

    def read(self, text: str, *, may_be_foreign: bool = False) -> list[Condition | Promise]:
        """Raises UnfitError, also for a condition that the record breaks.

        One that `may_be_foreign` is taken to be for another kernel if it has an unknown name.
        """
        found = list[Condition | Promise]()
        with (
            naming_faults("--assume", text),
            suppress(*[UnknownNameError] if may_be_foreign else []),
        ):
            found = [each for clause in clauses_of(text) for each in self._read(clause)]
        for each in found:
            if not isinstance(each, Promise) and not each.holds(*self._recorded.launched):
                values = (v for v in self._recorded.fields if span_of(v.part) in each.spans)
                known = [
                    f"{v.name} is {hex(v.address) if v.is_pointer else v.number}" for v in values
                ]
                where = f", in which {listed(known)}" if known else ""
                raise UnfitError(f"--assume {text!r}: is false of the record{where}")
        return found


def names_argument(text: str, recorded: RecordedValues) -> bool:
    """Whether an assumption names any of that record's. Raises InputError."""
    nodes = (node for clause in clauses_of(text) for node in ast.walk(clause))
    return any(recorded.find(ast.unparse(each)) for each in nodes if isinstance(each, ast.expr))


def check_named(text: str, records: Iterable[RecordedValues]) -> None:
    """For an assumption on several kernels, which must be about one. Raises InputError."""
    if not any(names_argument(text, each) for each in records):
        raise InputError(f"--assume {text!r}: none of the kernels has an argument that it names")
