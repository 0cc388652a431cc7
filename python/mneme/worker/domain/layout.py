"""The conditions on a launch's pointers: their alignment, and which of their arrays overlap.

The footprint does not say through which pointer a byte was reached. So pointers into one buffer
must keep their distances, unless both kernels are still right with one's array moved elsewhere.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from mneme._support.text import listed, shorten
from mneme.planning.values import Value, span_of
from mneme.replacement.formula import Formula
from mneme.replacement.model import Aligned, Apart, Condition, Reach, SameAs
from mneme.worker.problems.pointers import WIDEST_ALIGNMENT, Pointers

#: An edit may step over the first elements of a less aligned array, to load the rest as vectors.
VECTOR_ALIGNMENT = 16


@dataclass
class Group:
    """Pointers that must keep their distances, and the addresses that are reached through them."""

    pointers: list[Value]
    start: int
    stop: int
    #: The position of the byte at `stop`, if the addresses are those of one array.
    end: int | None = None


def aligned(pointer: Value, least: int | None = None) -> Aligned:
    """`least` is the least alignment that was seen to serve, if any other than the recorded one."""
    least = 1 if pointer.texture else least  # The driver sees to its alignment.
    divisor = least or min(
        max(pointer.address & -pointer.address, VECTOR_ALIGNMENT), WIDEST_ALIGNMENT
    )
    text = f"{pointer.name} is not null and is aligned to {divisor} bytes"
    if remainder := pointer.address % divisor:
        text = f"{pointer.name} lies {remainder} bytes after a multiple of {divisor}"
    return Aligned(span_of(pointer.part), text, pointer.name, divisor, remainder)


def distance_between(pointer: Value, other: Value) -> SameAs:
    text = f"{pointer.name} is {other.name}"
    if distance := pointer.address - other.address:
        side = "after" if distance > 0 else "before"
        text = f"{pointer.name} lies {abs(distance):,} bytes {side} {other.name}"
    return SameAs(span_of(pointer.part), text, span_of(other.part), distance)


def _is_ambiguous(pointers: Pointers, address: int, row: int) -> bool:
    """Whether pointers with this address might serve to reach, or to end, another's array."""
    return any(
        each.address != address and (own == row or pointers.ends[own] == address)
        for each, own in pointers.rows.items()
    )


def _group(pointers: Pointers, address: int, can_move: Callable[[int], bool]) -> Group:
    own = pointers.by_address[address]
    if all(textures := [each.texture for each in own]):
        return Group([*own], address, address + max(each.size for each in textures if each))
    row, array = pointers.rows[own[0]], own[0].array
    touched, before = pointers.touched_of(row), []
    if _is_ambiguous(pointers, address, row):
        if array and address in pointers.movable and can_move(address):
            touched = pointers.touched_in(row, array.start, array.stop)
        else:
            before = [each for each in pointers.rows.values() if pointers.ends[each] == address]
            before = [pointers.address_of(each) for each in before] or [address]
    if not touched:
        return Group([*own], min([address, *before]), address + 1)
    start, stop = (pointers.address_of(row, each) for each in (touched.start, touched.stop))
    return Group([*own], min([start, *before]), stop, None if before else touched.stop)


def groups_of(pointers: Pointers, can_move: Callable[[int], bool]) -> list[Group]:
    """In the order of the arguments, as the pointers of each are."""
    merged: list[Group] = []
    groups = [_group(pointers, address, can_move) for address in pointers.by_address]
    for group in sorted(groups, key=lambda each: each.start):
        if merged and group.start < merged[-1].stop:
            last = merged.pop()
            group = Group(last.pointers + group.pointers, last.start, max(last.stop, group.stop))
        merged.append(group)
    position = {pointer: at for at, pointer in enumerate(pointers.rows)}.__getitem__
    for group in merged:
        group.pointers.sort(key=position)
    return sorted(merged, key=lambda each: position(each.pointers[0]))


def apart(groups: Sequence[Group], stop_of: Callable[[Group], Formula]) -> Iterator[Apart]:
    """Nothing for a single group. `stop_of` gives the end of a reach, from its first pointer."""
    if groups[1:]:
        firsts = [each.pointers[0] for each in groups]
        reaches = (
            Reach(span_of(first.part), group.start - first.address, stop_of(group))
            for first, group in zip(firsts, groups, strict=True)
        )
        text = f"{shorten(listed([each.name for each in firsts]), 200)} do not overlap"
        yield Apart(span_of(firsts[0].part), text, tuple(reaches))


def layout_conditions(
    groups: Sequence[Group], alignments: Mapping[int, int], stop_of: Callable[[Group], Formula]
) -> Iterator[Condition]:
    """`alignments` are by address."""
    for group in groups:
        first, *others = group.pointers
        yield aligned(first, alignments.get(first.address))
        yield from (distance_between(each, first) for each in others)
    yield from apart(groups, stop_of)
