"""Puts together a candidate's domain, for people and for `mneme run`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from mneme._support.extents import from_pairs, round_out, subtract
from mneme.binary.signature.triton import HIDDEN_PARAMETERS
from mneme.model.domain import Admission, Domain, Interval, Premises
from mneme.model.finding import Finding, Note
from mneme.model.operands import Part
from mneme.planning.values import RecordedValues, Value, span_of
from mneme.replacement.formula import Apply, Read, Span
from mneme.replacement.model import (
    Aligned,
    Apart,
    Condition,
    Dropped,
    FreeScalar,
    Holds,
    Pinned,
    Watched,
    WatchedTexture,
)
from mneme.worker.domain.limits import conditions_of, is_fixed
from mneme.worker.problems.scalars import Scalar


@dataclass
class Evidence:
    """What the experiments have shown. The scalars and pointers that it lacks stay as recorded."""

    intervals: dict[Scalar, Interval] = field(default_factory=dict)
    #: Opaque words that may hold anything.
    ignored: list[Scalar] = field(default_factory=list)
    equalities: list[Holds] = field(default_factory=list)
    #: By the components of the program's launch that may differ.
    launch: dict[int, Holds] = field(default_factory=dict)
    of_pointers: list[Condition] = field(default_factory=list)
    #: What only `mneme run` needs to know of a sequence.
    of_chain: list[Condition] = field(default_factory=list)
    dropped: list[Dropped] = field(default_factory=list)
    twins: dict[Part, Part] = field(default_factory=dict)
    obstacle: str = ""
    of_globals: list[Condition] = field(default_factory=list)
    watched: list[Watched] = field(default_factory=list)
    of_textures: list[Condition] = field(default_factory=list)
    textures: list[WatchedTexture] = field(default_factory=list)
    #: The launch reads globals or textures that were not tried.
    has_untried: bool = False
    pins: list[Pinned] = field(default_factory=list)
    #: On what narrows a launcher's domain.
    notes: list[Finding] = field(default_factory=list)

    def pin(self, found: Iterable[Pinned]) -> None:
        self.pins = list(found)
        if self.pins:
            self.notes.append(Note.KEEPS_POINTERS(names=[each.name for each in self.pins]))

    @property
    def varied(self) -> dict[Scalar, Interval]:
        return {scalar: each for scalar, each in self.intervals.items() if not is_fixed(each)}


def _left_out(part: Part, taken: Sequence[Part]) -> list[Part]:
    inside = from_pairs((p.offset, p.offset + p.size) for p in taken if p.overlaps(part))
    if not inside.size:
        return [part]
    rest = subtract(from_pairs([(part.offset, part.offset + part.size)]), round_out(inside))
    return [Part(part.argument, start, stop - start) for start, stop in rest.tolist()]


def _live(premises: Premises, evidence: Evidence) -> Iterator[Condition]:
    """Those that say more than the other conditions do."""
    spans = {span_of(each.part) for each in evidence.varied}
    for each in premises.conditions:
        if (isinstance(each, Holds) and not each.spans) or spans.intersection(each.spans):
            yield each


def admission_of(
    evidence: Evidence, premises: Premises, recorded: RecordedValues, others: Sequence[Value]
) -> Admission:
    """`others` are the arguments' fields, without handles and pointers into the record."""
    varied = evidence.varied
    loose = [each.part for each in (*varied, *evidence.ignored)]
    conditions: list[Condition] = [
        *(each for scalar, interval in varied.items() for each in conditions_of(scalar, interval)),
        *(recorded.as_recorded(part) for each in others for part in _left_out(each.part, loose)),
        *evidence.of_textures,
        *evidence.equalities,
        *_live(premises, evidence),
        *evidence.launch.values(),
        *evidence.of_pointers,
        *evidence.of_chain,
        *evidence.of_globals,
        *evidence.pins,
    ]
    free = tuple(FreeScalar(span_of(each.part), each.name) for each in varied)
    return Admission(
        tuple(dict.fromkeys(conditions)),
        free,
        tuple(evidence.watched),
        tuple(evidence.launch),
        tuple(evidence.dropped),
        evidence.twins,
        evidence.obstacle,
        tuple(evidence.textures),
    )


def _is_named(name: str) -> bool:
    """Otherwise it goes by its position in a structure, which would tell a user little."""
    return not re.search(r"\+|\.map\d+\.base", name)


def _is_in_interval(condition: Holds, evidence: Evidence) -> bool:
    """Whether it is a bound that an interval with two ends states already."""
    match condition.formula:
        case Apply("<" | "<=", (Read(span), int() | float()) | (int() | float(), Read(span))):
            ends = (own.least for each, own in evidence.varied.items() if each.read.span == span)
            return next(ends, None) is not None
    return False


def domain_of(evidence: Evidence, premises: Premises, others: Sequence[Value]) -> Domain:
    scalars = {s.name: each for s, each in evidence.intervals.items() if not s.is_opaque}
    conditions = *evidence.equalities, *_live(premises, evidence)
    relations = [
        e.text for e in conditions if isinstance(e, Holds) and not _is_in_interval(e, evidence)
    ]
    alignments, apart, names = {}, list[str](), dict[Span, str]()
    has_untried = evidence.has_untried or bool(evidence.of_globals or evidence.of_textures)
    has_untried |= any(e.name not in scalars and e.name not in HIDDEN_PARAMETERS for e in others)
    for each in evidence.of_pointers:
        if isinstance(each, Apart):
            apart = [names[e.pointer] for e in each.reaches if e.pointer in names]
        elif not _is_named(each.text):
            has_untried = True
        elif isinstance(each, Aligned) and not each.remainder:
            alignments[each.name], names[each.span] = each.divisor, each.name
        else:
            relations.append(each.text)
            names |= {each.span: each.name} if isinstance(each, Aligned) else {}
    return Domain(
        scalars=scalars,
        relations=[*relations, *(each.text for each in evidence.pins)],
        alignments=alignments,
        apart=apart if apart[1:] else [],
        launch=[each.text for each in evidence.launch.values()],
        assumptions=[each.text for each in premises.promises],
        has_untried=has_untried,
    )
