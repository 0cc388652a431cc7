"""Finds the outputs: the bytes that the recorded kernel writes without reading them.

In a time loop, the outputs often hold the right answer before the launch. They must be poisoned, or
a candidate that skips them would pass.

The search scrambles one part of the memory at a time, runs the recorded kernel, and sees which
bytes it writes. Such a byte counts as an output only if the kernel still verifies when that byte is
poisoned.
"""

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from mneme import _core
from mneme._support import progress
from mneme._support.dtypes import values_of
from mneme.devices.interface import AddressSpace, Device, Launch
from mneme.snapshots.pieces import WORD, Pieces
from mneme.snapshots.rule import as_rule
from mneme.trial.messages import Finding, Findings, Mask
from mneme.worker.checks.poison import (
    WHOLE,
    Poisoner,
    Tile,
    gentle_patterns,
    harsh_patterns,
    probing_patterns,
    tiles_of,
    to_bits,
)
from mneme.worker.memory.state import TURNS, ReplayState
from mneme.worker.memory.verdict import Verdict

_MOST_PARTS = 64
_MOST_NARROWINGS = 4
#: Pointers are spared when a part is scrambled. Finding them means reading the part, so a part of
#: more tiles than this is searched for them only after it has made the kernel fault.
_SMALL_PART = 256
#: This many tiles of a large part are examined first. Reading back all of an array that is updated
#: in place would take a minute for each GiB, and find nothing.
_SAMPLE = 32
#: If the sample has fewer bytes of output than this, they may have come back right by chance.
_LEAST_FINDING = 64


def _without_empty(mask: Mask) -> Mask:
    return {number: bits for number, bits in mask.items() if bits}


def _union(*masks: Mask) -> Mask:
    union: Mask = {}
    for number, bits in (item for mask in masks for item in mask.items()):
        union[number] = union.get(number, 0) | bits
    return union


def _right_bytes(tile: Tile) -> int:
    """The bytes of a tile that look right.

    Under a summed norm no single element is wrong, so this is only a guess. A mask is accepted only
    after the kernel has verified with it.
    """
    expected, actual, rule = tile.expected(), tile.actual(), as_rule(tile.contents.region.rule)
    right = expected == actual
    if rule.threshold:
        size = rule.builtin.size
        whole = tile.size - tile.size % size
        with np.errstate(all="ignore"):
            wanted, found = (values_of(each[:whole], rule.builtin) for each in (expected, actual))
            scale = abs(wanted) if rule.threshold_kind == "relative" else 1
            if rule.rtol is not None and rule.atol is not None:
                scale = rule.atol + rule.rtol * abs(wanted)
            right[:whole] |= np.repeat(abs(found - wanted) <= rule.threshold * scale, size)
    return to_bits(right)


class OutputSearch:
    def __init__(
        self,
        device: Device,
        space: AddressSpace,
        state: ReplayState,
        launch: Launch,
        known: Findings,
        tell: Callable[[Finding], None],
    ) -> None:
        """`launch` runs the recorded kernel, which must be known to verify."""
        self._device, self._space, self._state, self._launch = device, space, state, launch
        self._known, self._tell = known, tell
        self._tiles = tiles_of(state)
        self._harsh = Poisoner(device, space, self._tiles, harsh_patterns())
        #: The labels of regions whose scrambling made the kernel fault or hang, even gently.
        self.unexamined: set[str] = set()

    @cached_property
    def _probing(self) -> Poisoner:
        return Poisoner(self._device, self._space, self._tiles, probing_patterns())

    @cached_property
    def _gentle(self) -> Poisoner:
        return Poisoner(self._device, self._space, self._tiles, gentle_patterns())

    @cached_property
    def _sorted_extents(self) -> NDArray[np.uint64]:
        """The starts of the buffers and globals, and their ends."""
        extents = self._state.extents
        return np.ascontiguousarray(extents[np.argsort(extents[:, 0])].T, np.uint64)

    def _step(self, name: str, work: Callable[[], Mask]) -> Mask | None:
        """Returns None if this step has ended an earlier worker."""
        if name not in self._known:
            self._tell(Finding(name, None))  # It is overwritten below, unless the worker dies.
            self._known[name] = work()
            self._tell(Finding(name, self._known[name]))
        return self._known[name]

    def _run(self, poison: _core.TilePlan, turn: int) -> Verdict:
        self._state.restore(turn)
        self._device.copy(poison)
        self._launch()
        return self._state.verify()

    def _argument_words(self) -> Iterator[int]:
        for argument in self._state.arguments:
            yield from argument[: argument.size - argument.size % WORD].view(np.uint64).tolist()

    def _parts(self, constants: Sequence[int]) -> list[Mask]:
        """The regions, cut where an argument points, since an allocator packs arrays together."""
        pointers = sorted(set(self._argument_words()))
        parts: list[Mask] = []
        for number, tile in enumerate(self._tiles):
            if tile.contents.address in constants:
                continue
            first = bisect.bisect_left(pointers, tile.address)
            inside = pointers[first : bisect.bisect_left(pointers, tile.address + tile.size)]
            cuts = sorted({0, tile.size, *(pointer - tile.address for pointer in inside)})
            for start, stop in itertools.pairwise(cuts):
                if tile.offset + start == 0 or tile.address + start in inside:
                    parts.append({})
                parts[-1][number] = WHOLE if len(cuts) == 2 else (1 << stop) - (1 << start)
        step = -(-len(parts) // _MOST_PARTS) or 1
        return [_union(*parts[at : at + step]) for at in range(0, len(parts), step)]

    def _without_pointers(self, part: Mask) -> Mask:
        starts, stops = self._sorted_extents
        spared = {}
        for number, bits in part.items():
            tile = self._tiles[number]
            skip = min(-tile.address % WORD, tile.size)
            end = tile.size - (tile.size - skip) % WORD
            words = tile.before()[skip:end].view(np.uint64)
            owner = np.searchsorted(starts, words, side="right") - 1
            plain = np.ones(tile.size, bool)
            plain[skip:end] = np.repeat((owner < 0) | (words > stops[owner]), WORD)
            spared[number] = bits & to_bits(plain)
        return _without_empty(spared)

    def _written(self, part: Mask, *, gently: bool, by_tile: bool) -> Mask:
        """Scrambles a part, and returns the bytes or tiles that the kernel then writes."""
        poisoner = self._gentle if gently else self._probing
        if gently or len(part) <= _SMALL_PART:
            part = self._without_pointers(part)
        plans = poisoner.plans(part)
        numbers = np.array(list(part), np.intp)
        right = np.ones(numbers.size, bool)
        changes: list[Mask] = []
        for turn in TURNS:
            right &= self._run(plans[turn], turn).within_rules()[numbers]
            changed = self._device.screen(plans[turn]).any(axis=1)
            changes.append(dict.fromkeys(numbers[changed & ~right].tolist(), WHOLE))
            for number in () if by_tile else changes[-1]:
                differs = self._tiles[number].actual() != poisoner.pattern(number, turn)
                changes[-1][number] = to_bits(_whole_words(differs) if gently else differs)
        found = _union(*changes, dict.fromkeys(numbers[right].tolist(), WHOLE))
        return _without_empty({number: bits & part[number] for number, bits in found.items()})

    def _in_place(self, mask: Mask) -> Mask:
        """The bytes of the mask that held their final values before the recorded launch."""
        return _without_empty(
            {
                number: bits
                & to_bits(self._tiles[number].before() == self._tiles[number].expected())
                for number, bits in mask.items()
            }
        )

    def _settled(self, mask: Mask) -> Mask:
        """Drops the bytes that come back wrong, until the kernel passes with the rest poisoned."""
        for _ in range(_MOST_NARROWINGS):
            plans = self._harsh.plans(mask)
            narrowed, passed = dict(mask), True
            for turn in TURNS if mask else ():
                verdict = self._run(plans[turn], turn)
                passed &= verdict.passed
                within = verdict.within_rules()
                for number in mask:
                    if not verdict.passed and not within[number]:
                        narrowed[number] &= _right_bytes(self._tiles[number])
            if passed:
                return mask
            if narrowed == mask:
                break
            mask = _without_empty(narrowed)
        return {}

    def _written_in(self, name: str, part: Mask, *, by_tile: bool = False) -> Mask:
        for gently in (False, True):
            work = partial(self._written, part, gently=gently, by_tile=by_tile)
            if (written := self._step(f"{name} written {'gently' * gently}", work)) is not None:
                return written
        self.unexamined.add(self._tiles[next(iter(part))].contents.region.label)
        return {}

    def _outputs_of(self, name: str, part: Mask) -> list[Mask]:
        """A large part is examined in full only if a sample of what is written has outputs."""
        if len(part) > _SAMPLE:
            part = self._written_in(f"{name} tiles", part, by_tile=True)
        if len(part) > _SAMPLE:
            numbers = np.array(sorted(part))[np.linspace(0, len(part) - 1, _SAMPLE).astype(int)]
            found = list(self._examine(f"{name} sample", {n: part[n] for n in numbers.tolist()}))
            if self.size_of(_union(*found)) < _LEAST_FINDING:
                return found
        return list(self._examine(name, part)) if part else []

    def _examine(self, name: str, part: Mask) -> Iterator[Mask]:
        written = self._written_in(name, part)
        if not written:
            return
        settled = self._step(f"{name} settled", partial(self._settled, written))
        yield settled or {}
        if settled != written:
            # The kernel read some poisoned bytes, which may have spoilt true outputs. Bytes that it
            # updates usually change, so the ones that did not change get a second try.
            yield (
                self._step(f"{name} in place", lambda: self._settled(self._in_place(written))) or {}
            )

    def find(self, constants: Sequence[int]) -> Mask:
        """`constants` are the addresses of globals that no kernel can write."""
        masks = [
            mask
            for index, part in enumerate(progress.each("finding outputs", self._parts(constants)))
            for mask in self._outputs_of(str(index), part)
            if mask
        ]
        union = _union(*masks)
        if len(masks) < 2 or self._step("all", partial(self._settled, union)) == union:
            return union
        kept = masks[0]
        for index, mask in enumerate(masks[1:]):
            more = _union(kept, mask)
            if self._step(f"all up to {index}", partial(self._settled, more)) == more:
                kept = more
        return kept

    def plans(self, mask: Mask) -> list[_core.TilePlan]:
        return self._harsh.plans(mask)

    def zeros_pass(self, mask: Mask) -> bool:
        """Whether outputs of zeros would pass, and only because of a tolerance."""
        if not mask or not any(rule.threshold for rule in self._state.regions.rules):
            return False
        self._state.restore(0)
        self._device.copy(self._gentle.plans(mask)[0])
        verdict = self._state.verify()
        return verdict.passed and bool(verdict.differences["error"].any())

    def pieces_of(self, mask: Mask) -> Pieces:
        """For each tile, from the mask's first byte in it to its last. The owners are rows."""
        tiles = self._state.tiles[np.array(list(mask), np.int64)]
        firsts = np.array([(bits & -bits).bit_length() - 1 for bits in mask.values()], np.int64)
        ends = np.array([bits.bit_length() * (bits != WHOLE) for bits in mask.values()], np.int64)
        sizes = np.where(ends, ends, tiles.sizes) - firsts
        return self._state.regions.pieces.part(Pieces(tiles.owners, tiles.offsets + firsts, sizes))

    def size_of(self, mask: Mask) -> int:
        return sum(
            self._tiles[number].size if bits == WHOLE else bits.bit_count()
            for number, bits in mask.items()
        )


def _whole_words(chosen: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Widens chosen bytes to words, since a written zero does not show in a gentle pattern."""
    padded = np.concatenate([chosen, np.zeros(-chosen.size % WORD, bool)])
    return np.repeat(padded.reshape(-1, WORD).any(axis=1), WORD)[: chosen.size]
