"""What a kernel does with memory while it runs."""

from collections.abc import Sequence
from functools import cached_property, partial

from mneme._support.extents import Extents
from mneme.devices.interface import Accesses, AddressSpace, Stores, TraceError, Tracer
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

    @cached_property
    def accesses(self) -> Accesses:
        kernel = self._kernel
        return self._tracer.accesses(kernel.program, self._numbering, kernel.homes, self._launch)

    def single_launches(self) -> tuple[Sequence[object], bool]:
        """For a launcher, as `RaceWatcher.single_launches`."""
        return self._space.races.single_launches(self._kernel.program, self._launch)

    def stores(self, within: ByteSet, only: object = None) -> Stores:
        """`only` is one of `single_launches`."""
        program, homes = only or self._kernel.program, self._kernel.homes
        return self._tracer.stores(program, self._numbering, homes, self._launch, within)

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
