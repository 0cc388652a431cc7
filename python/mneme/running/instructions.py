"""What the recorder is told of the replacements. cpp/recorder/replace/Case.cpp reads it."""

import bisect
import itertools
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import astuple

from mneme._support.dtypes import DType
from mneme._support.text import counted, encode, printable
from mneme.binary.elf import function_name
from mneme.binary.names import short_name
from mneme.errors import InputError
from mneme.records.sequence import StepKind
from mneme.replacement.description import HANDLE_IN_ARRAY, describe_shape, saving_again
from mneme.replacement.formula import (
    COMPONENTS,
    OPERATIONS,
    Apply,
    Formula,
    OfLaunch,
    Read,
    Span,
    applied,
    components_of,
    is_constant,
    nodes_in,
)
from mneme.replacement.model import (
    MOST_SCRATCH,
    Aligned,
    Allocated,
    Apart,
    Between,
    Case,
    Condition,
    Copied,
    Equals,
    Fixed,
    Holds,
    MultipleOf,
    Number,
    Original,
    Piece,
    Pinned,
    Texels,
    Worked,
)
from mneme.replacement.store import Replacement
from mneme.replacement.variables import Linkage, link

#: As cpp/recorder/replace/Replacements.cpp says it.
_CANNOT_LOAD = "the replacement cannot be loaded"
#: The reason for a launch that more records might bring into the domain starts so.
OUTSIDE_DOMAIN = "it was verified only"
_STILL_IN_USE = (
    "the program was not seen to free an intermediate array that the replacement drops, as when "
    "autograd saves one"
)
_MOST_SHAPES = 3
#: The recorder works formulas out in doubles.
_EXACT_BITS = 53


@dataclass(frozen=True)
class Target:
    """The cases that one directory has for the kernels of one name."""

    replacement: Replacement
    cases: list[Case]

    @property
    def kernel(self) -> str:
        return self.cases[0].original.kernel

    @property
    def unit(self) -> str:
        """What it replaces."""
        return "chain" if self.cases[0].original.steps else "launch"

    @property
    def assumptions(self) -> list[str]:
        return list(
            dict.fromkeys(text for each in self.cases for text in each.original.assumptions)
        )

    @property
    def title(self) -> str:
        name = self.kernel if self.cases[0].original.steps else function_name(self.kernel)
        return printable(short_name(name))


def targets_of(replacements: Iterable[Replacement]) -> list[Target]:
    found: dict[tuple[Path, str, bool], Target] = {}
    for each in {each.directory.resolve(): each for each in replacements}.values():
        for case in each.manifest.cases:
            key = each.directory, case.original.kernel, bool(case.original.steps)
            found.setdefault(key, Target(each, [])).cases.append(case)
    return list(found.values())


def _formula(formula: Formula) -> list[Any]:
    """The first of it is the number of an operation of cpp/recorder/replace/Formula.hpp."""
    match formula:
        case Read(span, dtype):
            return [1, astuple(span), _number_type(dtype)]
        case OfLaunch(component):
            return [2, component]
        case Apply(operation, operands):
            return [3 + list(OPERATIONS).index(operation), list(map(_formula, operands))]
    return [0, float(formula)]


def _formulas_of(case: Case) -> list[Formula]:
    """Empty if the replacement's launch is always the same."""
    sizes = components_of(case.launch.shape)
    varying = {OfLaunch(at) for at in case.original.varying}
    formulas = [
        each if any(isinstance(node, Read) or node in varying for node in nodes_in(each)) else size
        for each, size in zip(case.formulas, sizes, strict=False)
    ]
    return [] if all(map(is_constant, formulas)) else formulas


def _launchable(case: Case) -> Iterator[Condition]:
    """The driver takes the verified launch, and so any that is no larger."""
    sizes = components_of(case.launch.shape)
    for name, formula, most in zip(COMPONENTS, _formulas_of(case), sizes, strict=False):
        if isinstance(formula, Read | Apply):
            least = int(name != COMPONENTS[-1])
            within = applied(
                "==",
                formula,
                applied("max", applied("min", applied("//", formula, 1), most), least),
            )
            yield Holds.of(f"the replacement's {name} is from {least} to {most}", within)


def _fitting(case: Case) -> Iterator[Condition]:
    """Each number that is worked out must fit its parameter, or be a size of scratch."""
    for piece in case.pieces:
        if isinstance(piece, Allocated):
            formula, least, most, what = piece.size, 0, MOST_SCRATCH, "scratch can be allocated"
        elif isinstance(piece, Worked) and not piece.wanted.is_float:
            formula, bits = piece.formula, min(8 * piece.wanted.size, _EXACT_BITS)
            least = -(2 ** (bits - 1)) if piece.wanted.startswith("i") else 0
            most, what = least + 2**bits - 1, f"expression fits {piece.wanted}"
        else:
            continue
        within = applied("if", applied("<=", least, formula), applied("<=", formula, most), 0)
        yield Holds.of(f"the replacement's {what}", within)


def _condition(condition: Condition) -> dict[str, Any]:
    reason = printable(f"{OUTSIDE_DOMAIN} where {condition.text}")
    common = {"part": astuple(condition.span), "reason": reason}
    match condition:
        case Holds(formula=formula):
            return common | {"test": 6, "formula": _formula(formula)}
        case Equals(value=value):
            return common | {"test": 0, "bytes": list(bytes.fromhex(value))}
        case Between(least=least, most=most):
            return common | {"test": 1, "least": least % 2**64, "span": most - least}
        case MultipleOf(divisor=divisor):
            return common | {"test": 2, "divisor": divisor}
        case Aligned(divisor=divisor, remainder=remainder):
            return common | {"test": 4, "divisor": divisor, "remainder": remainder}
        case Pinned():
            return common | {
                "test": 7,
                "reason": printable(f"it is right only if {condition.text}"),
            }
        case Apart(reaches=reaches):
            listed = [(astuple(each.pointer), each.start, _formula(each.stop)) for each in reaches]
            return common | {"test": 5, "reaches": listed}
    return common | {"test": 3, "other": astuple(condition.other), "distance": condition.distance}


def _number_type(dtype: DType) -> tuple[int, int]:
    return "iuf".index(dtype[0]), dtype.size


def _piece(piece: Piece, variables: list[str]) -> dict[str, Any]:
    match piece:
        case Copied(span):
            return {"source": 0, "part": astuple(span)}
        case Number(span, recorded, wanted):
            types = {"from": _number_type(recorded), "to": _number_type(wanted)}
            return {"source": 1, "part": astuple(span), **types}
        case Fixed(value):
            return {"source": 2, "bytes": list(bytes.fromhex(value))}
        case Worked(formula, wanted):
            return {"source": 4, "formula": _formula(formula), "to": _number_type(wanted)}
        case Texels(span):
            return {"source": 7, "part": astuple(span)}
        case Allocated(size, is_zeroed):
            return {"source": 5 + is_zeroed, "formula": _formula(size)}
    return {"source": 3, "variable": variables.index(piece.variable), "offset": piece.offset}


def _obstacle(target: Target, case: Case, linkage: Linkage | None) -> str | None:
    if case.code and not linkage:
        return _CANNOT_LOAD
    if not case.original.is_guarded:
        return printable(
            "it was saved without the scalars and pointers that it was verified for; record the "
            f"program, and save it again with `{saving_again(target.replacement, 'RECORDS')}`"
        )
    if any(each.has_handle_in_array for each in case.original.textures):
        return HANDLE_IN_ARRAY
    return None


def _step_for(condition: Condition, ends: Sequence[int]) -> int:
    """The first step of a chain at which the condition can be tested. `ends` are as below."""
    last = max(len(ends) - 1, 0)
    if isinstance(condition, Holds | Pinned):  # It may need the last shape, or have an effect.
        return last
    return min(bisect.bisect_right(ends, max(condition.arguments)), last)


def _chain(original: Original, ends: Sequence[int]) -> dict[str, Any]:
    """`ends` has the number of arguments up to the end of each step."""
    steps = [
        {
            "kind": list(StepKind).index(each.kind),
            "kernel": list(encode(each.kernel)),
            "digest": int(each.digest, 16),
            "cluster": each.cluster,
            "cooperative": each.cooperative,
            "arguments_so_far": end,
        }
        for each, end in zip(original.steps, ends, strict=True)
    ]
    dropped = [
        {"pointer": astuple(each.pointer), "last_step": each.last_step, "reason": _STILL_IN_USE}
        for each in original.dropped
    ]
    return {"steps": steps, "dropped": dropped, "nanoseconds": original.nanoseconds}


def _case(target: Target, case: Case, linkage: Linkage | None, file: str) -> dict[str, Any]:
    original, code, names = case.original, case.code, [each.name for each in case.variables]
    usual = tuple((Copied(Span(at, 0, size)),) for at, size in enumerate(original.argument_sizes))
    arguments = usual if case.arguments is None else case.arguments
    has_scratch = any(isinstance(each, Allocated) for each in case.pieces)
    ends = list(itertools.accumulate(each.argument_count for each in original.steps))
    conditions = *original.conditions, *_launchable(case), *_fitting(case)
    return _chain(original, ends) | {
        "recorded_digest": int(original.digest, 16),
        "recorded_shape": original.launch.shape,
        "cluster": original.cluster,
        "cooperative": original.cooperative,
        "argument_sizes": original.argument_sizes,
        "conditions": [_condition(each) | {"step": _step_for(each, ends)} for each in conditions],
        "varies": [at in original.varying for at in range(len(COMPONENTS))],
        "formulas": list(map(_formula, _formulas_of(case))),
        "watched": [
            (each.argument, list(encode(each.name)), each.size, each.is_constant)
            for each in original.watched
        ],
        "textures": [(each.argument, _formula(each.handle)) for each in original.textures],
        "free": [astuple(each.span) for each in original.free],
        "obstacle": _obstacle(target, case, linkage),
        "shape": case.launch.shape,
        "file": file if linkage else None,
        "symbol": list(encode(code.symbol if code else "")),
        "invoker": list(encode(code.invoker if code else "")),
        "has_state": bool(code and code.has_state),
        "is_launcher": bool(code and code.is_launcher),
        # The replacement of a chain takes over no clusters.
        "clusters": (code and code.clusters) or int(bool(original.steps)),
        "stands_in": bool(code and (code.is_launcher or code.clusters or has_scratch)),
        "keeps_arguments": arguments == usual,
        "operands": [[_piece(piece, names) for piece in each] for each in arguments],
        "variables": [
            {
                "name": list(encode(each.name)),
                "size": each.size,
                "copy": list(encode(each.symbol))
                if linkage and each.symbol in linkage.copies
                else [],
                "patches": linkage.patches.get(each.symbol, []) if linkage else [],
            }
            for each in case.variables
        ],
    }


def _linkage(target: Target, case: Case) -> Linkage | None:
    try:
        return link(target.replacement.code_of(case), case.variables, case.original.vendor)
    except InputError as error:
        warnings.warn(
            f"the replacement of {target.title} cannot be loaded, so the original runs: {error}",
            stacklevel=2,
        )
        return None


def instructions_for(target: Target, number: int, run_directory: Path) -> dict[str, Any]:
    """Copies the code into the run's directory, where nothing changes it. Raises OSError."""
    cases, files = [], dict[bytes, str]()
    for case in target.cases:
        linkage, file = _linkage(target, case) if case.code else None, ""
        if linkage:
            file = files.setdefault(linkage.image, f"{number}.{len(files)}.code")
            (run_directory / file).write_bytes(linkage.image)
        cases.append(_case(target, case, linkage, file))
    *smaller, largest = dict.fromkeys(describe_shape(each.original) for each in target.cases)
    shapes = "; ".join([*smaller, largest])
    if smaller[_MOST_SHAPES - 1 :]:
        shapes = f"{largest} and {counted(len(smaller), 'smaller launch')}"
    architectures = " or ".join(sorted({each.original.architecture for each in target.cases}))
    return {
        "kernel": list(encode(target.kernel)),
        "title": target.title,
        "other_code": printable(
            "the program has other code for it than was recorded, as after a rebuild or on another "
            f"architecture than {architectures}"
        ),
        "other_shape": f"{OUTSIDE_DOMAIN} for {shapes}",
        "cases": cases,
    }
