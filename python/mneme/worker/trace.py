"""What a kernel does with memory while it runs."""

from collections.abc import Sequence
from functools import cached_property, partial

from mneme._support.extents import Extents, from_pairs
from mneme.devices.interface import Accesses, AddressSpace, Stores, TraceError, Tracer
from mneme.devices.sequence import SequenceProgram, kernels_of
from mneme.model.problem import AS_RECORDED, Problem
from mneme.model.races import Seen, Watch
from mneme.snapshots.byte_set import ByteSet, Numbering
from mneme.worker.runnable import Runnable


class Trace:
    """Of one kernel on one problem. Each question launches the kernel under the device's watch.

    Its members raise TraceError and TrialError.
    """

    def __init__(
        self,
        space: AddressSpace,
        numbering: Numbering,
        kernel: Runnable,
        problem: Problem = AS_RECORDED,
    ) -> None:
        self._space, self._numbering = space, numbering
        self._kernel, self._problem = kernel, problem

    @property
    def _tracer(self) -> Tracer:
        if not self._space.tracer:
            raise TraceError(self._space.why_no_tracer)
        return self._space.tracer

    def _launch(self) -> None:
        self._kernel.launch(0, self._problem, is_traced=True)

    def _accesses_of_kernels(self) -> Accesses:
        kernel = self._kernel
        return self._tracer.accesses(kernel.program, self._numbering, kernel.homes, self._launch)

    def _bytes_at(self, addresses: range) -> ByteSet:
        extents = from_pairs([(addresses.start, addresses.stop)] if addresses else [])
        return self._numbering.set_of(self._numbering.at_addresses(self._kernel.homes, extents))

    @cached_property
    def accesses(self) -> Accesses:
        """The tracer sees no copy or fill. So a sequence is traced up to each, and to its end."""
        program = self._kernel.program
        if not isinstance(program, SequenceProgram):
            return self._accesses_of_kernels()
        read = read_back = transferred = self._numbering.nothing
        steps = program.sequence.all
        for at in [*(at for at, each in enumerate(steps) if each.target), len(steps)]:
            with program.ending_before(at):
                found = self._accesses_of_kernels()
            read |= found.read - transferred
            read_back |= found.read_back | (found.read & transferred)
            for step in steps[at : at + 1]:
                source, written = self._bytes_at(step.source), found.written | transferred
                read, read_back = read | (source - written), read_back | (source & written)
                transferred |= self._bytes_at(step.target)
        return Accesses(read, found.written | transferred, read_back)

    def single_launches(self) -> tuple[Sequence[object], bool]:
        """For a launcher, as `RaceWatcher.single_launches`."""
        return self._space.races.single_launches(self._kernel.program, self._launch)

    def stores(self, within: ByteSet, only: object = None) -> Stores:
        """`only` is one of `single_launches`. A sequence's kernels are each watched alone."""
        shared, size, homes = self._numbering.nothing, 0, self._kernel.homes
        for each in [only] if only else kernels_of(self._kernel.program):
            found = self._tracer.stores(each, self._numbering, homes, self._launch, within)
            shared, size = shared | found.shared, max(size, found.size)
        return Stores(shared, size)

    def seen(self, watch: Watch) -> Seen:
        """Its conflicts."""
        program, shape = self._kernel.program, self._kernel.shape_on(self._problem)
        return self._space.races.watch(program, shape, watch, self._launch)

    def touched_pages(self) -> ByteSet | None:
        """For a device without a tracer. None if it cannot show these either."""
        pages = self._kernel.launch_inside(self._space.touched_pages, self._problem)
        if pages is None:
            return None
        return self._numbering.set_of(self._numbering.at_addresses(self._kernel.homes, pages))

    def write_beside(self, variables: Extents, allowed: Extents) -> int:
        """An address near those variables that it writes, and that is not allowed; or 0."""
        return self._space.write_beside(self._kernel.program, variables, allowed, self._launch)

    def read_in(self, absent: Extents) -> int:
        """An address in these extents, which need not be mapped, that it reads; or 0."""
        watch = partial(self._space.read_in, self._kernel.program, absent)
        return self._kernel.launch_inside(watch, self._problem)
