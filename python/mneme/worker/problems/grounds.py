"""The problems with other values that the oracle admits.

Each starts from a *ground*: the recorded arrays with other values of about their kind, so that
zeros, ones and repeated values hide nothing.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

from mneme._support import progress
from mneme._support.extents import from_pairs
from mneme.model.domain import Promise
from mneme.model.finding import Check
from mneme.model.problem import How, Problem
from mneme.worker.oracle import Oracle
from mneme.worker.problems import recipes
from mneme.worker.problems.arrays import Input
from mneme.worker.problems.recipes import Edit
from mneme.worker.problems.values import ValueProblems
from mneme.worker.reference import Reference

Edits: TypeAlias = dict[Input, list[Edit]]

#: If the oracle is not well behaved on one kind of value in all arrays, they are tried in halves,
#: up to this many times.
_MOST_ATTEMPTS = 24


class Harder(NamedTuple):
    """One kind of value in some arrays."""

    how: How
    edits: Edits


class Ground:
    """For one set of promises. Its methods raise TrialError and NoRoomError."""

    def __init__(
        self,
        reference: Reference,
        values: ValueProblems,
        oracle: Oracle,
        promises: Sequence[Promise],
    ) -> None:
        self._reference, self._values, self._oracle = reference, values, oracle
        self._promises = {
            each: values.inputs.promises_on(each, promises) for each in values.inputs.all
        }
        self._harder: dict[tuple[How, bool, str], list[Harder]] = {}
        self._problems: dict[object, Problem] = {}
        #: The recorded kernel has run out of time on it.
        self.is_lost = False
        #: Some arrays could have been changed, whether or not the oracle has admitted that.
        self.has_any = False
        self.varied = Harder(How.SCALED, self._varied())

    def _only_adds_to(self, own: Input, edits: list[Edit]) -> bool:
        """A count that hands out work or places changes other results too, and is left alone."""
        reference, problem = self._reference, self._values.problem(How.SCALED, {own: edits})
        if not self._oracle.admits(problem) or self._oracle.launch(problem):
            return False
        numbering = reference.numbering
        others = numbering.everything - numbering.set_of(
            from_pairs([(own.extent.start, own.extent.stop)])
        )
        return not reference.some_failures(reference.state.verify(), others)

    def _parts(
        self, whole: Harder, make: Callable[[Harder], Problem]
    ) -> Iterator[tuple[Harder, bool]]:
        """Those that the oracle admits, each with whether it leaves enough to compare."""
        pending, had_time = [whole.edits] if whole.edits else [], len(self._oracle.guard.lost)
        for edits in itertools.islice(pending, _MOST_ATTEMPTS):
            answer = self._oracle.answer(make(part := Harder(whole.how, edits)))
            answer = None if answer and answer.is_arbitrary else answer
            if answer:
                yield part, not answer.loses_results
            has_hung = (
                Check.INPUTS in self._oracle.timed_out and len(self._oracle.guard.lost) > had_time
            )
            if (not answer or answer.loses_results) and len(edits) > 1 and not has_hung:
                items = list(edits.items())
                pending += [dict(items[: len(items) // 2]), dict(items[len(items) // 2 :])]

    def _varied(self) -> Edits:
        wanted = {
            own: edits
            for own, promises in self._promises.items()
            if (edits := recipes.varying(own, self._values.seed_for(own), promises))
            and (own.dtype.is_float or self._only_adds_to(own, edits))
        }
        self.has_any = bool(wanted)
        parts = self._parts(Harder(How.SCALED, wanted), lambda part: self._values.problem(*part))
        found = [part.edits for part, is_telling in parts if is_telling]
        self.is_lost = bool(wanted) and not found and Check.INPUTS in self._oracle.timed_out
        union = {own: edits for each in found for own, edits in each.items()}
        answer = self._oracle.answer(self._values.problem(How.SCALED, union)) if found else None
        return union if answer and not answer.loses_results else next(iter(found), {})

    @cached_property
    def problem(self) -> Problem:
        return self._values.problem(*self.varied)

    def problem_of(self, harder: Harder, poison: Problem) -> Problem:
        if harder is self.varied:
            return self.problem
        if harder.how is How.SCALED:
            return self._values.problem(*harder)
        if (key := (harder.how, *harder.edits, poison.name)) not in self._problems:
            problem = self.problem + self._values.problem(*harder) + poison
            if not all(each.dtype.is_float for each in harder.edits):
                problem += Problem(scrutiny=self._values.beyond_arrays)
            self._problems[key] = problem
        return self._problems[key]

    def _may_change(self, own: Input) -> bool:
        """Integers that are updated are counters or state, unless they are the only result."""
        if own.dtype.is_float:
            return own in self.varied.edits
        is_unknown = own.dtype.size == 1 and not own.is_sure
        return not is_unknown and (not own.is_updated or self._values.is_only_result(own))

    def _of_kind(self, how: How, inputs: Iterable[Input], poison: Problem) -> list[Harder]:
        edits = {
            own: found
            for own in inputs
            if (
                found := recipes.harder(
                    own, how, self.varied.edits.get(own, []), self._promises[own]
                )
            )
        }
        self.has_any |= bool(edits)
        parts = self._parts(Harder(how, edits), lambda part: self.problem_of(part, poison))
        return [part for part, _ in parts]

    def harder(self, poison: Problem) -> Iterator[Harder]:
        """`poison` is added to each. It finds them out only as they are asked for."""
        masks = [e for e in self._promises if not e.dtype.is_float and e.holds_flags]
        masks = list(filter(self._may_change, masks))
        for are_floats, kinds in ((True, recipes.OF_FLOATS), (False, recipes.OF_INTEGERS)):
            inputs = [
                e for e in self._promises if e.dtype.is_float == are_floats and self._may_change(e)
            ]
            for how in progress.each("trying other values", kinds if inputs else ()):
                if (key := (how, are_floats, poison.name)) not in self._harder:
                    chosen = [*inputs, *masks] if how is How.INFINITE else inputs
                    self._harder[key] = self._of_kind(how, chosen, poison)
                yield from self._harder[key]
                if how is How.MINUS_ONE:  # Where -1 is no legal value, the array holds indices.
                    legal = {own for each in self._harder[key] for own in each.edits}
                    legal |= {
                        e for e in inputs if e.is_sorted or e.holds_flags or self._promises[e]
                    }
                    inputs = [each for each in inputs if each in legal]

    def pairs(self, poison: Problem) -> Iterator[Problem]:
        """Those in which one array of floats has one kind of value, and the others another."""
        kinds = [
            Harder(how, floats)
            for how, edits in self.harder(poison)
            if (floats := {own: each for own, each in edits.items() if own.dtype.is_float})
        ]
        for own, (one, other) in itertools.product(
            self._promises, itertools.permutations(kinds, 2)
        ):
            others = {each: edits for each, edits in other.edits.items() if each is not own}
            if own in one.edits and others:
                parts = (one.how, {own: one.edits[own]}), (other.how, others)
                yield sum((self._values.problem(*each) for each in parts), self.problem) + poison
