"""The check `sizes`: a candidate must agree with the oracle on other scalars and alignments.

The problems on which it does are the evidence for its domain.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple, TypeAlias

from mneme.arguments.footprint import Footprint
from mneme.model.checks import Outcome, not_run, passed
from mneme.model.domain import Admission, Domain, Interval, Stance
from mneme.model.finding import Check, Finding, Gap, Note
from mneme.model.problem import How, InputChange, Problem
from mneme.model.schedule import Function
from mneme.replacement.formula import Formula
from mneme.replacement.model import Watched
from mneme.snapshots.byte_set import ByteSet
from mneme.worker.contest import Agreement, Contest
from mneme.worker.domain.alignment import Alignments
from mneme.worker.domain.assembly import Evidence, admission_of, domain_of
from mneme.worker.domain.chain import ChainLayout, StalePointers
from mneme.worker.domain.first_call import is_sized_by_first_call, pins
from mneme.worker.domain.freedom import Freedom
from mneme.worker.domain.layout import VECTOR_ALIGNMENT, Group, groups_of, layout_conditions
from mneme.worker.domain.limits import equalities, interval_of, launch_conditions
from mneme.worker.domain.modes import Modes
from mneme.worker.domain.reaches import Reaches
from mneme.worker.domain.scalar_search import Need, ScalarSearch
from mneme.worker.domain.textures import Handles, handles_in
from mneme.worker.domain.watched_globals import Global, Words, read_globals, used_pointers
from mneme.worker.problems.pointers import Pointers
from mneme.worker.problems.scalars import Scalar, scalars_in
from mneme.worker.problems.settings import ScalarProblems
from mneme.worker.problems.values import ValueProblems
from mneme.worker.reference import Reference
from mneme.worker.runnable import Runnable

#: Of more scalars, those that the program changes are tried first. The rest keep their values.
_MOST_SCALARS = 24
_MOST_NOTES = 2

#: By the numbers that conditions know them by.
_Globals: TypeAlias = dict[int, Global]


class Found(NamedTuple):
    outcome: Outcome
    domain: Domain
    #: Only for a candidate that is to be saved.
    admission: Admission | None
    notes: tuple[Finding, ...] = ()
    #: The problems in the domain that have a smaller size.
    smaller: Sequence[Problem] = ()


def _changes_in(problem: Problem) -> list[InputChange]:
    return [each for each in problem.changes if each.how in (How.SET, How.MISALIGNED)]


def _recorded_stop(group: Group) -> int:
    return group.stop - group.pointers[0].address


def _agrees(
    contest: Contest, ground: Problem | None, change: Problem, like: Problem | None = None
) -> bool:
    """Whether the candidate agrees with the oracle after the change. `like` is as for a Contest."""
    found = ground and contest.on(ground + change, like=like, may_blame=False)
    return found is Agreement.AGREES


class Sizes:
    """Its methods raise TrialError and NoRoomError."""

    def __init__(
        self, reference: Reference, footprint: Footprint, values: ValueProblems, pointers: Pointers
    ) -> None:
        self._reference, self._footprint = reference, footprint
        self._values, self._pointers = values, pointers
        fields = reference.values.fields
        self._others = [each for each in fields if each not in pointers.rows and not each.texture]
        self._has_textures = bool(reference.launch.context.textures)
        self._problems: dict[tuple[object, ...], ScalarProblems | None] = {}
        self._stale: StalePointers | None = None

    @cached_property
    def _scalars(self) -> list[Scalar]:
        """Words of zeros come last, since they may be null pointers and cause faults."""
        sizes, changing = self._reference.values.sizes, self._reference.launch.changes.arguments
        narrow = self._reference.kernel.program.narrow_members
        scalars = [each for value in self._others for each in scalars_in(value, sizes, narrow)]
        declared = [each for each in scalars if not each.is_opaque]
        chosen = sorted(declared, key=lambda each: each.part.argument not in changing)[
            :_MOST_SCALARS
        ]
        words = [each for each in scalars if each.is_opaque]
        words.sort(key=lambda each: (not each.number, each.part.argument not in changing))
        return [each for each in declared if each in chosen] + words

    def _scalars_for(self, candidate: Runnable) -> list[Scalar]:
        """What a fused candidate does not get could only make it differ, unless no step uses it."""
        if not self._reference.launch.sequence:
            return self._scalars
        seen = {
            each.number
            for each in self._scalars
            if not each.is_opaque and candidate.sees(each.part)
        }
        return [
            each if each.is_opaque or each.number in seen else replace(each, is_opaque=True)
            for each in self._scalars
        ]

    def _globals_in(self, read: ByteSet) -> _Globals:
        reference = self._reference
        found = read_globals(reference.memory, read - self._footprint.written)
        return dict(enumerate(found, len(reference.values.sizes)))

    @cached_property
    def _globals(self) -> _Globals:
        """All of them, since another flag may make the kernel read one that the launch did not."""
        return self._globals_in(self._reference.numbering.everything)

    def _problems_on(self, contest: Contest, grounds: Iterable[Problem]) -> ScalarProblems | None:
        """On the first of them that serves. Other data may lead the oracle beyond the spans."""
        declared = [each for each in self._scalars_for(contest.candidate) if not each.is_opaque]
        for each in grounds:
            if (key := (each.name, *declared)) not in self._problems:
                ground = each + Problem(
                    Check.SIZES, name="sizes", scrutiny=self._values.beyond_spans
                )
                problems = ScalarProblems(self._reference, contest.oracle, ground, declared)
                self._problems[key] = problems if contest.oracle.admits(ground) else None
            if known := self._problems[key]:
                return known
        return None

    def _lessen(self, alignments: Alignments, groups: Sequence[Group], least: int) -> None:
        """No alignment below `least` is tried, as each fault of a launcher costs a worker."""
        pointers = self._pointers
        for first, *others in (each.pointers for each in groups):
            is_alone = all(each.address == first.address for each in others)
            if (
                is_alone
                and first.address in pointers.movable
                and pointers.is_declared(first.address)
            ):
                assert first.array
                declared = first.array.element.size if first.array.element else 0
                size = declared or self._reference.values.element_type(first.array).size
                alignments.lessen(first.address, max(size, least))

    def _with_globals(
        self, contest: Contest, found: _Globals, ground: Problem | None, evidence: Evidence
    ) -> Pointers:
        """The pointers in use, also those in globals and those that textures stand for."""
        reference = self._reference
        is_idle = partial(_agrees, contest, ground, like=ground)
        fields = reference.values.fields
        held = [
            pointer
            for at, each in found.items()
            for pointer in used_pointers(each, at, reference.memory, is_idle)
        ]
        held += Handles(reference, found).add_to(evidence, is_idle)
        if reference.launch.sequence and ground:
            self._stale = self._stale or StalePointers(reference, contest.oracle, self._pointers)
            fields = self._stale.without_stale(ground, contest.candidate, evidence)
        if (fields := [*fields, *held]) == reference.values.fields:
            return self._pointers
        return Pointers(reference, self._footprint, fields)

    def _watch_globals(
        self,
        contest: Contest,
        found: _Globals,
        grounds: Sequence[Problem],
        evidence: Evidence,
        pointers: Pointers,
    ) -> None:
        """Adds the conditions on their words. Without grounds, each keeps its recorded value."""
        taken = *pointers.rows, *handles_in(found, self._reference.memory)
        held = {at: [e for e in taken if e.part.argument == at] for at in found}
        words = Words(found, held)
        tests = [partial(_agrees, contest, each) for each in grounds]
        data = words.data(tests[0], tests[1:]) if tests else []
        constants = {e.symbol for e in self._reference.kernel.program.variables if e.is_constant}
        for at, each in found.items():
            fixed = list(words.conditions(at, data))
            evidence.of_globals += fixed
            if held[at] or fixed:
                is_constant = each.symbol in constants
                evidence.watched.append(Watched(at, each.symbol, each.data.size, is_constant))

    def _lay_out(
        self,
        contest: Contest,
        evidence: Evidence,
        pointers: Pointers,
        groups: Sequence[Group],
        alignments: Mapping[int, int],
        stop_of: Callable[[Group], Formula],
    ) -> None:
        if self._reference.launch.sequence:
            layout = ChainLayout(self._reference, self._footprint, pointers)
            layout.add_to(evidence, groups, contest.candidate, alignments, stop_of)
        else:
            evidence.of_pointers = list(layout_conditions(groups, alignments, stop_of))

    def _experiment(
        self, contest: Contest, problems: ScalarProblems, stance: Stance
    ) -> tuple[Evidence, list[Need], list[Problem]]:
        is_thorough, evidence = contest.trial.checks.is_for_saving, Evidence()
        search = ScalarSearch(problems, contest, stance)
        alignments, freedom = (
            Alignments(search, contest, self._pointers, stance),
            Freedom(search, contest, stance),
        )

        def can_move(address: int) -> bool:
            return (is_thorough or self._pointers.is_declared(address)) and alignments.can_move(
                address
            )

        # This comes first, since a launcher that faults at other sizes soon gets no more problems.
        is_launcher = contest.candidate.step.is_launcher
        followed = [*filter(alignments.can_move, self._pointers.movable)] if is_launcher else []
        search.run()
        if is_launcher and is_sized_by_first_call(contest, search):
            search.fix_sizes()
            evidence.notes.append(Note.SIZED_BY_FIRST_CALL())
        pointers = self._pointers
        evidence.has_untried = bool(self._globals or self._has_textures) and not is_thorough
        if is_thorough:
            pointers = self._with_globals(contest, self._globals, problems.ground, evidence)
        groups = groups_of(pointers, can_move)
        if not isinstance(contest.candidate.step.code, Function):
            self._lessen(alignments, groups, VECTOR_ALIGNMENT if is_launcher else 0)
        freedom.widen(problems.scalars)
        if is_thorough:
            freedom.try_words([e for e in self._scalars_for(contest.candidate) if e.is_opaque])
        modes = Modes(search, freedom)
        modes.narrow()
        if is_thorough and self._globals:
            grounds = [problems.ground, *modes.problems()]
            self._watch_globals(contest, self._globals, grounds, evidence, pointers)
        tried = dict.fromkeys([*problems.scalars, *freedom.tiers])
        evidence.intervals = {each: interval_of(each, search, freedom) for each in tried}
        sizes = [each for each in evidence.varied if each.may_be_size and each not in freedom.tiers]
        stop_of = Reaches(search, self._values, sizes).stop_of if is_thorough else _recorded_stop
        self._lay_out(contest, evidence, pointers, groups, alignments.least, stop_of)
        if is_launcher:
            evidence.pin(pins(groups, followed))
        evidence.ignored, evidence.equalities = freedom.ignored, list(equalities(search, sizes))
        evidence.launch = launch_conditions(search, sizes)
        smaller = [
            problem
            for setting, problem in search.agreed
            if any(each.may_be_size and value < each.number for each, value in setting.items())
        ]
        return evidence, [*search.needs, *alignments.needs, *freedom.needs], smaller

    def _untried(self, contest: Contest) -> Evidence:
        """All is as recorded."""
        declared = (each for each in self._scalars_for(contest.candidate) if not each.is_opaque)
        evidence = Evidence({each: Interval(each.number, each.number) for each in declared})
        read = self._globals_in(self._footprint.read)
        pointers, evidence.has_untried = self._pointers, bool(read) or self._has_textures
        if contest.trial.checks.is_for_saving:
            pointers = self._with_globals(contest, read, None, evidence)
            self._watch_globals(contest, read, (), evidence, pointers)
        groups = groups_of(pointers, lambda _: False)
        self._lay_out(contest, evidence, pointers, groups, {}, _recorded_stop)
        if contest.candidate.step.is_launcher:
            evidence.pin(pins(groups, ()))
        return evidence

    def run(self, contest: Contest, grounds: Iterable[Problem]) -> Found:
        """Without grounds, it tries nothing. Raises CounterexampleError too.

        If the check is waived, a difference only narrows the domain.
        """
        trial, needs, smaller = contest.trial, list[Need](), list[Problem]()
        stance = Stance.NARROWS if Check.SIZES in trial.checks.waived else trial.premises.stance
        tried_before, problems = len(contest.agreed), self._problems_on(contest, grounds)
        if problems:
            evidence, needs, smaller = self._experiment(contest, problems, stance)
        else:
            evidence = self._untried(contest)
        if refused := [each for each in needs if each.is_refused]:
            first, assumptions = refused[0], list(dict.fromkeys(each.text for each in refused))
            raise contest.refusal(
                first.problem, _changes_in(first.problem), assumptions, first.like
            )
        gaps = contest.oracle.gaps_of(Check.SIZES)
        outcome = passed(*gaps)
        if len(contest.agreed) == tried_before and not (evidence.varied or needs):
            outcome = not_run(Gap.NO_SIZES() if problems else Gap.ILL_BEHAVED())
        narrowing = list({each.problem.name: each.problem for each in needs}.values())[:_MOST_NOTES]
        notes = tuple(
            Note.NARROWED(when=_changes_in(each), faults=contest.has_faulted_on(each))
            for each in narrowing
        )
        notes += tuple(evidence.notes)
        admission = None
        if trial.checks.is_for_saving:
            admission = admission_of(evidence, trial.premises, self._reference.values, self._others)
        domain = domain_of(evidence, trial.premises, self._others)
        return Found(outcome, domain, admission, notes, smaller)
