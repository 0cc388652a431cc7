"""The conditions on a launch's textures and surfaces.

`mneme run` looks up the object behind each handle. It must have the recorded format, sizes and
sampling, since an edit may rely on any of them. Its texels count as an array with a pointer, so the
conditions on overlaps cover them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from mneme._support.dtypes import DType
from mneme.arguments.memory import LaunchMemory
from mneme.arguments.pointers import Pointer
from mneme.binary.signature.model import POINTER_SIZE
from mneme.model.finding import Check
from mneme.model.operands import Part
from mneme.model.problem import Problem
from mneme.planning.values import Value, span_of
from mneme.replacement.formula import Read, Span
from mneme.replacement.model import Equals, SameAs, WatchedTexture
from mneme.snapshots.pieces import Bytes
from mneme.snapshots.textures import Texture
from mneme.worker.domain.assembly import Evidence
from mneme.worker.domain.watched_globals import Global
from mneme.worker.reference import Reference


def handles_in(found: Mapping[int, Global], memory: LaunchMemory) -> list[Value]:
    """The words of those globals that are handles. `found` is as for Handles."""
    return [
        Value(each.places[0], Part(at, each.offset, POINTER_SIZE), b"", texture=each.texture)
        for at, own in found.items()
        for each in memory.arrays.handles
        if each.holder == own.symbol and each.offset in own.inputs
    ]


class Handles:
    def __init__(self, reference: Reference, found: Mapping[int, Global]) -> None:
        """The globals are by the argument numbers that conditions know them by."""
        self._reference, self._globals = reference, found
        in_arguments = (each for each in reference.values.fields if each.texture)
        self._holders = [*in_arguments, *handles_in(found, reference.memory)]
        self._targets = reference.memory.arrays.first_handles

    def _with_twin(self, texture: Texture, holders: Sequence[Value]) -> Problem:
        """The holders have another handle of the same texture, and the recorded one is void."""
        assert self._reference.space.textures
        twin = self._reference.space.textures.twin_of(texture.handle)
        flips: dict[int, Bytes] = {}
        arguments = {}
        for part in (each.part for each in holders):
            if own := self._globals.get(part.argument):
                bits = flips.setdefault(own.row, np.zeros(own.data.size, np.uint8))
                bits[part.offset :][:POINTER_SIZE].view(np.uint64)[0] = twin ^ texture.handle
            else:
                arguments[part] = twin.to_bytes(POINTER_SIZE, "little")
        return Problem(
            Check.SIZES,
            arguments=arguments,
            flips=flips,
            name=f"a twin of {texture.handle}",
            displaced=frozenset([texture.handle]),
        )

    def _used(self, agrees: Callable[[Problem], bool]) -> Iterator[tuple[Texture, Pointer]]:
        """Each texture that the launch uses, with one of its handles.

        A number in an array may only look like a handle. So textures that no argument or global
        holds are left out, if taking them away changes no result.
        """
        held = {each.texture for each in self._holders}
        others = frozenset(each.handle for each in self._targets if each not in held)
        are_idle = bool(others) and agrees(
            Problem(Check.SIZES, name="no textures from memory", displaced=others)
        )
        ordered = sorted(self._targets.items(), key=lambda each: each[0].handle)
        return (each for each in ordered if each[0] in held or not are_idle)

    def add_to(self, evidence: Evidence, agrees: Callable[[Problem], bool]) -> list[Value]:
        """Adds the conditions on each texture, and returns a pointer to the texels of each.

        `agrees` says whether a problem leaves the results of both kernels as they were.
        """
        pointers, arrays = [], self._reference.memory.arrays
        first_number = len(self._reference.values.sizes) + len(self._globals)
        for number, (texture, target) in enumerate(self._used(agrees), first_number):
            holders = [each for each in self._holders if each.texture == texture]
            name = holders[0].name if holders else target.places[-1]
            spans = [span_of(each.part) for each in holders]
            handle = Read(spans[0], DType.U64) if spans else texture.handle
            evidence.textures.append(WatchedTexture(number, handle))
            text = f"{name} is a {texture.noun} as recorded: {texture.describe()}"
            evidence.of_textures.append(Equals(Span(number, 8, 8), text, texture.digest))
            evidence.of_textures += [
                SameAs(span, f"{each.name} is {name}", spans[0])
                for each, span in zip(holders[1:], spans[1:], strict=True)
            ]
            if holders and not agrees(self._with_twin(texture, holders)):
                value = texture.handle.to_bytes(POINTER_SIZE, "little").hex()
                evidence.of_textures.append(Equals(spans[0], f"{name} is {texture.handle}", value))
            address, array = texture.as_watched[:8], arrays.at(target.row, target.start)
            part = Part(number, 0, POINTER_SIZE)
            name += "" if texture.is_in_array else ".data"
            pointers.append(
                Value(name, part, address, is_pointer=True, array=array, texture=texture)
            )
        return pointers
