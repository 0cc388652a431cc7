"""Marks the bytes of global memory that a kernel uses, with cpp/replay/MarkPatches.cuh."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from mneme._support.extents import Extents, Ints
from mneme.devices.cuda.driver import call, cu
from mneme.devices.cuda.instructions import INSTRUCTION_SIZE
from mneme.devices.cuda.kernel import cuda_kernels_of
from mneme.devices.cuda.loaded import LoadedKernel
from mneme.devices.cuda.patcher import Patcher, Question, read_back
from mneme.devices.interface import Accesses, Program, Stores
from mneme.model.finding import Failure, StoppedError
from mneme.snapshots.byte_set import BITMAP_SIZE, ByteSet, Numbering

#: How many bitmaps' worth of marks a page has for each question.
_PLANES = {Question.PAGES: 0, Question.BYTES: 3, Question.WRITERS: 9, Question.FENCE: 0}
#: TraceJob's size in words, and which of them are results.
_JOB_WORDS, _STRAY_ADDRESS, _HAS_SHARED_BYTES, _STORED_BYTES = 10, 5, 6, 7
#: A fence reports this in place of a stray address.
_MISALIGNED = 2
#: What a span may have in place of a position.
UNWRITABLE, UNREADABLE = -1, -2
#: Marks are read back for this many pages at a time.
_BATCH = 1024


class CudaTracer:
    def __init__(self, patcher: Patcher) -> None:
        self.patcher = patcher
        #: Where the last trace left its pages' slots, and its marks.
        self._slots = self._marks = 0

    @contextmanager
    def _tracing(
        self,
        program: object,
        launch: Callable[[], object],
        question: Question,
        spans: Ints,
        page_count: int,
        pages: Ints,
    ) -> Iterator[Ints]:
        """Yields the job as the launch left it. `pages` are those that get a slot for marks."""
        alone = program if isinstance(program, LoadedKernel) else None
        kernels: Sequence[LoadedKernel] = [alone] if alone else cuda_kernels_of(program)
        slots = np.full(page_count + page_count % 2, -1, np.int32)
        slots[pages] = np.arange(pages.size)
        marks_size = pages.size * _PLANES[question] * BITMAP_SIZE
        if question == Question.FENCE and alone:
            marks_size = len(alone.instructions)
        header = np.concatenate(
            [np.zeros(_JOB_WORDS, np.int64), spans.ravel(), slots.view(np.int64)]
        )
        with self.patcher.scratch(header.nbytes + marks_size) as job:
            self._marks = job + header.nbytes
            self._slots = self._marks - slots.nbytes
            header[:5] = question, self._slots - spans.nbytes, len(spans), self._slots, self._marks
            with self.patcher.watching(kernels, question, job):
                if question == Question.FENCE and alone:
                    code = self.patcher.code_address(alone), INSTRUCTION_SIZE * marks_size
                    header[_JOB_WORDS - 2 : _JOB_WORDS] = code
                call(cu.cuMemcpy, job, header.ctypes.data, header.nbytes)
                call(cu.cuMemsetD8Async, self._marks, 0, marks_size, 0)
                launch()
            yield read_back(job, _JOB_WORDS * 8).view(np.int64)

    def _planes(
        self, question: Question, page_count: int, pages: Ints, count: int
    ) -> list[ByteSet]:
        """The first `count` planes of the marks."""
        slot_size = _PLANES[question] * BITMAP_SIZE
        sets = [ByteSet.of_bitmaps(page_count, ())] * count
        for first in range(0, pages.size, _BATCH):
            own = pages[first : first + _BATCH].tolist()
            data = read_back(self._marks + first * slot_size, len(own) * slot_size)
            planes = data.reshape(len(own), -1, BITMAP_SIZE)
            sets = [
                each | ByteSet.of_bitmaps(page_count, zip(own, planes[:, number], strict=True))
                for number, each in enumerate(sets)
            ]
        return sets

    def accesses(
        self, program: Program, numbering: Numbering, homes: Ints, launch: Callable[[], object]
    ) -> Accesses:
        # A first launch finds the pages, so that a pool of many GiB needs marks only for those.
        spans, count = np.column_stack(numbering.with_aliases(homes)), numbering.page_count
        with self._tracing(program, launch, Question.PAGES, spans, count, np.zeros(0, np.int64)):
            pages = np.flatnonzero(read_back(self._slots, 4 * count).view(np.int32) >= 0)
        with self._tracing(program, launch, Question.BYTES, spans, count, pages):
            return Accesses(*self._planes(Question.BYTES, count, pages, 3))

    def stores(
        self,
        program: object,
        numbering: Numbering,
        homes: Ints,
        launch: Callable[[], object],
        within: ByteSet,
    ) -> Stores:
        spans, count = np.column_stack(numbering.with_aliases(homes)), numbering.page_count
        pages = np.flatnonzero(within.pages)
        with self._tracing(program, launch, Question.WRITERS, spans, count, pages) as job:
            shared = numbering.nothing
            if job[_HAS_SHARED_BYTES]:
                shared = self._planes(Question.WRITERS, count, pages, 1)[0] & within
            return Stores(shared, int(job[_STORED_BYTES]))

    def access_in(
        self, program: Program, forbidden: Extents, launch: Callable[[], object], ban: int
    ) -> int:
        """An address in these extents, which ascend, at which the kernel breaks the ban; or 0."""
        spans = np.column_stack([forbidden, np.full(len(forbidden), ban)])
        with self._tracing(program, launch, Question.PAGES, spans, 0, np.zeros(0, np.int64)) as job:
            return int(job[_STRAY_ADDRESS])

    def fenced(self, program: Program, allowed: Extents, launch: Callable[[], object]) -> Ints:
        """As `AddressSpace.guarded`. For one kernel, it returns the offsets of its accesses."""
        spans = np.column_stack([allowed, np.zeros(len(allowed), np.int64)])
        with self._tracing(program, launch, Question.FENCE, spans, 0, np.zeros(0, np.int64)) as job:
            if stray := job[_STRAY_ADDRESS]:
                cause = "a misaligned address" if stray == _MISALIGNED else "an illegal address"
                raise StoppedError(Failure.FAULT(cause=cause))
            if not isinstance(program, LoadedKernel):
                return np.zeros(0, np.int64)
            marks = read_back(self._marks, len(program.instructions))
            return INSTRUCTION_SIZE * np.flatnonzero(marks)
