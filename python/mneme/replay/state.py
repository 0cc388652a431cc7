"""A record's memory, laid out on a device: restores it before a launch, and judges it after."""

import bisect
from dataclasses import dataclass, field

import numpy as np

from mneme.compare_policy import ComparePolicy, Region
from mneme.comparison import Comparison, judge, read_region
from mneme.replay.device import Device, round_out
from mneme.replay.relocation import Move, Relocation
from mneme.snapshot import Bytes, Snapshot
from mneme.text import counted

#: Launches take turns, so that a stray write of either value is caught too.
_POISONS = (0xA5, 0x5A)


@dataclass
class _Image:
    """One run of device memory, and host copies of it."""

    address: int
    before: Bytes
    after: Bytes = field(init=False)

    def __post_init__(self) -> None:
        self.after = np.empty_like(self.before)

    def part(self, extent: range) -> slice:
        return slice(extent.start - self.address, extent.stop - self.address)


class ReplayState:
    def __init__(self, device: Device, prologue: Snapshot) -> None:
        """Maps the memory and loads the kernel. Raises AddressTakenError."""
        self._device = device
        buffers = [buffer for buffer in prologue.buffers if buffer.size]
        held = [range(buffer.address, buffer.address + buffer.size) for buffer in buffers]
        self._runs = device.map_memory(held)
        device.load_kernel()

        variables = {name: each for name, each in prologue.globals.items() if each.size}
        moves = {
            name: Move(each.address, each.size, device.find_global(name, each.size))
            for name, each in variables.items()
        }
        self._relocation = Relocation(list(moves.values()), {extent.start for extent in held})
        self.arguments = [
            self._relocated(np.frombuffer(argument, np.uint8).copy(), None)
            for argument in prologue.args
        ]
        self._globals = {
            name: _Image(moves[name].new_address, self._relocated(each.array(), None))
            for name, each in variables.items()
        }

        # Adjacent runs share an image, so that no buffer straddles two.
        spans = round_out(self._runs, 1)
        self._images = [_Image(span.start, np.empty(len(span), np.uint8)) for span in spans]
        for buffer, extent in zip(buffers, held, strict=True):
            image = self._image_at(buffer.address)
            buffer._native.read_into(0, image.before[image.part(extent)])
            self._relocation.apply(image.before[image.part(extent)], extent.start)
        self._gaps = _subtract(spans, held)
        self._expected: list[tuple[Region, Bytes]] = []
        self._restores = 0

    def _relocated(self, data: Bytes, address: int | None) -> Bytes:
        self._relocation.apply(data, address)
        return data

    def _image_at(self, address: int) -> _Image:
        above = bisect.bisect_right(self._images, address, key=lambda image: image.address)
        return self._images[above - 1]

    def expect(self, epilogue: Snapshot, policy: ComparePolicy) -> None:
        """The epilogue must have the prologue's buffers and globals."""
        for region in policy.regions(epilogue):
            if region.size:
                address = region.address if region.name is None else None
                self._expected.append(
                    (region, self._relocated(read_region(epilogue, region), address))
                )

    def noop_verifies(self) -> bool:
        return self._judge(after=False).passed

    def restore(self) -> None:
        """Mapped bytes that the record does not hold are poisoned, so that a stray write shows."""
        self._restores += 1
        for gap in self._gaps:
            image = self._image_at(gap.start)
            image.before[image.part(gap)] = _POISONS[self._restores % len(_POISONS)]
        for run in self._runs:
            image = self._image_at(run.start)
            self._device.write(run.start, image.before[image.part(run)])
        for image in self._globals.values():
            self._device.write(image.address, image.before)

    def verify(self) -> Comparison:
        for run in self._runs:
            image = self._image_at(run.start)
            self._device.read_into(run.start, image.after[image.part(run)])
        for image in self._globals.values():
            self._device.read_into(image.address, image.after)
        return Comparison(self._judge(after=True).buffers, self._stray_writes())

    def _judge(self, *, after: bool) -> Comparison:
        reports = []
        for region, expected in self._expected:
            if region.name is not None:
                image, part = self._globals[region.name], slice(None)
            else:
                image = self._image_at(region.address)
                part = image.part(range(region.address, region.address + region.size))
            reports.append(judge(region, expected, (image.after if after else image.before)[part]))
        return Comparison(reports, [])

    def _stray_writes(self) -> list[str]:
        problems = []
        for gap in self._gaps:
            image = self._image_at(gap.start)
            changed = np.flatnonzero(image.after[image.part(gap)] != image.before[image.part(gap)])
            if changed.size:
                problems.append(
                    f"the kernel wrote {counted(changed.size, 'byte')} outside the recorded "
                    f"buffers, the first at {gap.start + int(changed[0]):#x}"
                )
        return problems


def _subtract(spans: list[range], held: list[range]) -> list[range]:
    """Both are ascending, and each of `held` lies within a span."""
    starts = sorted([span.start for span in spans] + [extent.stop for extent in held])
    stops = sorted([span.stop for span in spans] + [extent.start for extent in held])
    return [range(start, stop) for start, stop in zip(starts, stops, strict=True) if start < stop]
