"""The conditions under which a chain in the program does what a recorded sequence did.

Its steps must pass the same arrays to each other. Which addresses those have is the allocator's
business: two arrays may share memory if the sequence never needs both at once, unless the candidate
gets both.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from mneme._support.extents import Extents, from_pairs
from mneme.arguments.footprint import Footprint
from mneme.binary.signature.model import POINTER_SIZE
from mneme.devices.interface import read_from
from mneme.model.finding import Check
from mneme.model.operands import Part
from mneme.model.problem import Problem
from mneme.planning.values import Value, span_of
from mneme.records.sequence import SHAPE_ARGUMENT, Steps
from mneme.replacement.formula import COMPONENTS, Formula, Span, components_of
from mneme.replacement.model import Between, Condition, Dropped, Equals, SameAs
from mneme.worker.domain.assembly import Evidence
from mneme.worker.domain.layout import Group, aligned, apart, distance_between
from mneme.worker.memory.alterations import Pattern, fill
from mneme.worker.memory.other_result import Room
from mneme.worker.oracle import Oracle
from mneme.worker.problems.pointers import WIDEST_ALIGNMENT, Pointers
from mneme.worker.reference import Reference
from mneme.worker.runnable import Runnable

#: A pointer that is tried elsewhere has this much room beyond its buffer's size on each side.
_MARGIN = 64 << 10


class StalePointers:
    """Tells the pointers that a step uses from old ones, which the padding of a structure holds.

    Its methods raise TrialError and NoRoomError.
    """

    def __init__(self, reference: Reference, oracle: Oracle, pointers: Pointers) -> None:
        self._reference, self._oracle, self._pointers = reference, oracle, pointers
        self._room = Room(reference.space)
        self._is_stale: dict[Value, bool] = {}

    def _is_unused(self, ground: Problem, pointer: Value, byte: int) -> bool:
        """The answer alone would not show a result that nothing reads, such as a saved mean."""
        reference, row = self._reference, self._pointers.rows[pointer]
        size = int(reference.memory.table.sizes[row]) + 2 * _MARGIN + WIDEST_ALIGNMENT
        room = range(start := self._room.take(size), start + size)
        home = start + _MARGIN + (self._pointers.address_of(row) - start) % WIDEST_ALIGNMENT
        address = home + pointer.address - self._pointers.address_of(row)
        moved = Problem(
            Check.SIZES,
            arguments={pointer.part: address.to_bytes(POINTER_SIZE, "little")},
            name=f"{pointer.part} at bytes of {byte}",
            room=room,
        )
        fill(reference.device, room, Pattern(byte * 0x0101_0101_0101_0101))
        if not self._oracle.gives_same(ground, ground + moved, is_exact=True):
            return False
        return bool((read_from(reference.device, start, size) == byte).all())

    def is_stale(self, ground: Problem, pointer: Value) -> bool:
        sizes = self._reference.values.sizes
        if pointer.spelling != "void*" or sizes[pointer.part.argument] == POINTER_SIZE:
            return False
        if pointer not in self._is_stale:
            self._is_stale[pointer] = all(self._is_unused(ground, pointer, e) for e in (0, 0xFF))
        return self._is_stale[pointer]

    def without_stale(
        self, ground: Problem, candidate: Runnable, evidence: Evidence
    ) -> list[Value]:
        """The fields of the arguments. A stale pointer that the candidate takes gets a twin."""
        pointers = self._pointers
        stale = [each for each in pointers.rows if self.is_stale(ground, each)]
        for each in [each for each in stale if candidate.sees(each.part)]:
            twins = (other for other in pointers.by_address[each.address] if other not in stale)
            if each.part in (candidate.step.operands or ()) and (twin := next(twins, None)):
                evidence.twins[each.part] = twin.part
            else:
                stale.remove(each)
        return [each for each in self._reference.values.fields if each not in stale]


def _of_steps(sequence: Steps) -> Iterator[Condition]:
    """On the arguments that no check changes by itself."""
    names = [each.name for each in sequence.signature.parameters]

    def whole(at: int) -> Span:
        return Span(at, 0, len(sequence.values[at]))

    for at, leader in sequence.leaders.items():
        yield SameAs(whole(at), f"{names[at]} is {names[leader]}", whole(leader))
    for at in sequence.fixed:
        yield Equals(whole(at), f"{names[at]} is as recorded", sequence.values[at].hex())
    *others, last = sequence.launches
    for step in others:
        at, width = step.arguments.stop, SHAPE_ARGUMENT.size // len(COMPONENTS)
        text = f"{step.label} has its recorded launch"
        if not step.shape or not sequence.follows_last(step):
            yield Equals(whole(at), text, sequence.values[at].hex())
            continue
        for number, size in enumerate(components_of(step.shape)):
            own, lasts = (Span(each, width * number, width) for each in (at, last.arguments.stop))
            yield Between(own, f"{text}, or a smaller one", min(size, 1), size)
            yield SameAs(own, f"{step.label} has the launch of {last.label}", lasts)


class ChainLayout:
    def __init__(self, reference: Reference, footprint: Footprint, pointers: Pointers) -> None:
        assert reference.launch.sequence
        self._reference, self._footprint, self._pointers = reference, footprint, pointers
        self._sequence = reference.launch.sequence
        self._judged = footprint.written - reference.ignored()

    def _extent_of(self, group: Group) -> Extents:
        numbering, addresses = self._reference.numbering, self._reference.memory.table.addresses
        return numbering.at_addresses(addresses, from_pairs([(group.start, group.stop)]))

    def _steps_of(self, group: Group) -> list[int]:
        return [self._sequence.step_of(each.part.argument) for each in group.pointers]

    def _lifetime(self, group: Group) -> range:
        """An input is needed from the start, and an output to the end."""
        extent, steps = self._extent_of(group), self._steps_of(group)
        is_input, is_output = (e.counts(extent).any() for e in (self._footprint.read, self._judged))
        return range(
            0 if is_input else min(steps), len(self._sequence.all) if is_output else max(steps) + 1
        )

    def _dropped(self, groups: Sequence[Group], taken: Sequence[Group]) -> Iterator[Dropped]:
        for group in groups:
            first = group.pointers[0]
            is_changed = (
                group in taken or self._footprint.written.counts(self._extent_of(group)).any()
            )
            row = self._pointers.rows[self._pointers.by_address[first.address][0]]
            if is_changed and row in self._reference.freed_rows:
                yield Dropped(span_of(first.part), first.name, max(self._steps_of(group)))

    def _obstacle(self) -> str:
        """A freed array to which only memory points cannot be found in the program."""
        arrays, known = self._reference.arrays, {*self._pointers.rows.values()}
        written = {*arrays.rows[self._footprint.written.counts(arrays.extents) > 0].tolist()}
        for row in sorted(written.intersection(self._reference.freed_rows) - known):
            label = self._reference.memory.arrays.at(row, 0).label
            return f"no argument points to {label}, so nothing can show that the program frees it"
        return ""

    def add_to(
        self,
        evidence: Evidence,
        groups: Sequence[Group],
        candidate: Runnable,
        alignments: Mapping[int, int],
        stop_of: Callable[[Group], Formula],
    ) -> None:
        """The domain for people has only the arrays that the candidate gets."""
        seen: set[Part] = {*evidence.twins.values()}
        taken = [
            g for g in groups if any(candidate.sees(e.part) or e.part in seen for e in g.pointers)
        ]
        for group in groups:
            first, *others = group.pointers
            if first.array and first.array.place:
                first = group.pointers[0] = replace(first, name=first.array.place)
            own = evidence.of_pointers if group in taken else evidence.of_chain
            own.append(aligned(first, alignments.get(first.address)))
            for each in others:
                is_shown = each.address != first.address and candidate.sees(each.part)
                own = evidence.of_pointers if is_shown else evidence.of_chain
                own.append(distance_between(each, first))

        stops = functools.cache(lambda at: stop_of(groups[at]))
        lifetimes = list(map(self._lifetime, groups))
        needed = {
            frozenset(at for at, own in enumerate(lifetimes) if step in own)
            for step in range(len(self._sequence.all))
        }

        def apart_in(own: Sequence[Group]) -> Iterator[Condition]:
            return apart(own, lambda each: stops(groups.index(each)))

        evidence.of_pointers += apart_in(taken)
        for together in sorted(
            sorted(each) for each in needed if not any(each < e for e in needed)
        ):
            evidence.of_chain += apart_in([groups[at] for at in together])
        evidence.of_chain += _of_steps(self._sequence)
        evidence.dropped, evidence.obstacle = list(self._dropped(groups, taken)), self._obstacle()
