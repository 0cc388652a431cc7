"""Keeps an export to the bytes that its launch reads and writes.

A record also holds neighbouring allocations and freed data, and an export is made to be sent away.
"""

from dataclasses import dataclass
from typing import NamedTuple

from mneme._support.extents import Ints
from mneme._support.text import format_size
from mneme.arguments.footprint import Footprint
from mneme.errors import MachineError
from mneme.judge.engine import Engine, Job
from mneme.model.finding import Failure, TrialError
from mneme.model.messages import Measure, Open
from mneme.model.request import Request
from mneme.records.knowledge import recall
from mneme.records.model import Instance
from mneme.report.sentences import describe
from mneme.snapshots.byte_set import PAGE_SIZE, ByteSet, Numbering
from mneme.snapshots.pieces import Bytes, Pieces
from mneme.snapshots.table import BufferTable


class _MaskedTable(BufferTable):
    """Reads as zeros outside a set of its bytes."""

    def __init__(self, table: BufferTable, kept: ByteSet, starts: Ints) -> None:
        """`starts` has the position of each row."""
        vars(self).update(vars(table))
        self._kept, self._starts = kept, starts

    def read_into(self, pieces: Pieces, places: Ints, block: Bytes) -> None:
        super().read_into(pieces, places, block)
        columns = pieces.addresses(self._starts).tolist(), pieces.sizes.tolist(), places.tolist()
        for start, size, place in zip(*columns, strict=True):
            for at in range(start - start % PAGE_SIZE, start + size, PAGE_SIZE):
                first, end = max(at, start), min(at + PAGE_SIZE, start + size)
                flags = self._kept.flags(at // PAGE_SIZE)[first - at : end - at]
                block[place + first - start : place + end - start] *= flags


class Tables(NamedTuple):
    before: BufferTable
    after: BufferTable
    #: The rows of `after` that may differ from their counterparts.
    changed: set[int]


@dataclass(frozen=True)
class Contents:
    """What of a record's memory goes into an export."""

    #: None if all of it does.
    footprint: Footprint | None = None
    #: Why that is so, unless the user has asked for it.
    why_whole: str = ""

    def tables(self, before: BufferTable, after: BufferTable) -> Tables:
        changed = set(after.changes_from(before).owners.tolist())
        if not (footprint := self.footprint):
            return Tables(before, after, changed)
        numbering = Numbering(after)
        outputs = numbering.extents[footprint.outputs.counts(numbering.extents) > 0]
        return Tables(
            _MaskedTable(before, footprint.read, numbering.starts[before.counterparts_in(after)]),
            _MaskedTable(after, footprint.read | footprint.written, numbering.starts),
            changed | set(numbering.pieces_of(outputs).owners.tolist()),
        )

    def describe(self) -> str:
        if not (footprint := self.footprint):
            text = "all the memory of the record, with whatever else the program had in it"
            return f"{text}, since {self.why_whole}" if self.why_whole else text
        size = format_size((footprint.read | footprint.written).size)
        if footprint.is_traced:
            return f"only the {size} of memory that the launch reads and writes"
        return (
            f"{size} of memory: what the launch writes, and each input from the first byte that it "
            "needs to the last"
        )


def _measure(instance: Instance, record: Open) -> Contents:
    """Raises MachineError and TrialError."""
    job = Job(instance, record, Request(keeps_outputs=False))
    with Engine(job.request, takes_any=False) as engine:
        engine.start([job])
        session = engine.first.session(job)
        if unverified := session.why_unverified():
            return Contents(why_whole=describe(*unverified))
        return Contents(session.experiment(Measure))


def needed_contents(instance: Instance, record: Open) -> Contents:
    """It runs the recorded kernel, unless its trace is known. Raises InputError."""
    launch = record.launch
    if not launch.code:
        return Contents(why_whole="a record of LLNL's Mneme has no kernel to run")
    if launch.incomplete:
        return Contents(why_whole=f"the record has no epilogue: {launch.incomplete}")
    known = recall(launch).footprint
    if known and known.is_traced:
        return Contents(known)
    try:
        return _measure(instance, record)
    except MachineError as error:
        return Contents(known, f"the launch cannot be run here: {error}")
    except TrialError as error:
        return Contents(known, describe(Failure.NO_FOOTPRINT(cause=[error.failure])))
