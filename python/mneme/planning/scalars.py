"""Which arguments of a launch may become constants."""

from dataclasses import dataclass

import numpy as np

from mneme._support.extents import extents_of
from mneme.arguments.pointers import parameters_of
from mneme.model.finding import Finding, Note
from mneme.records.launch import RecordedLaunch, load_snapshots
from mneme.snapshots.pieces import WORD

#: A word this near to a buffer or a global may be a pointer into it.
_POINTER_REACH = 4096


@dataclass(frozen=True)
class Scalars:
    """Pointers and handles are not among them: they change, and gain nothing as constants."""

    #: The values of those that are not known to change between the kernel's launches, by position.
    steady: dict[int, bytes]
    #: The names of those, and of the others.
    steady_names: list[str]
    changing_names: list[str]
    #: False if the record does not say which change.
    is_certain: bool

    @property
    def doubt(self) -> Finding | None:
        is_sure = self.is_certain or not self.steady
        return None if is_sure else Note.MAY_CHANGE(names=self.steady_names)

    @property
    def left_out(self) -> Finding | None:
        return Note.NOT_SPECIALISED(names=self.changing_names) if self.changing_names else None

    @property
    def remarks(self) -> list[Finding]:
        return list(filter(None, [self.left_out, self.doubt]))


def scalars_of(launch: RecordedLaunch) -> Scalars:
    """Raises InputError."""
    prologue, _ = load_snapshots(launch)
    starts, stops = extents_of(prologue.addresses, prologue.sizes).T

    def is_pointer(value: bytes) -> bool:
        word = int.from_bytes(value, "little", signed=True)
        if any(each.handle == word for each in launch.context.textures):
            return True
        return bool(np.any((starts - _POINTER_REACH <= word) & (word < stops + _POINTER_REACH)))

    values = {
        at: value
        for at, value in enumerate(prologue.arguments)
        if len(value) < WORD or (len(value) == WORD and not is_pointer(value))
    }
    names = [each.name for each in parameters_of(launch.signature, prologue.arguments)]
    steady = {at: value for at, value in values.items() if at not in launch.changes.arguments}
    return Scalars(
        steady,
        [names[at] for at in steady],
        [names[at] for at in values if at not in steady],
        launch.changes.is_complete,
    )
