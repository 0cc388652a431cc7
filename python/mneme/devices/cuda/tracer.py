"""Traces a kernel's accesses to global memory, with NVIDIA's Sanitizer API.

The API patches a loaded module, so that each access first calls cpp/replay/TracePatches.cu. That
makes a kernel tens of times slower, and is undone before its next plain launch.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np

from mneme import _core
from mneme._support import cache
from mneme._support.extents import Extents, Ints
from mneme._support.files import scratch_directory
from mneme._support.installation import cuda_major
from mneme._support.text import encode
from mneme.building.tools import CompileError, find_tool, run_tool
from mneme.devices.cuda.driver import call, cu
from mneme.devices.cuda.kernel import INSTRUCTION_SIZE, CudaKernel
from mneme.devices.cuda.memory import OwnMemory
from mneme.devices.interface import Accesses, Program, Stores, TraceError
from mneme.errors import MachineError
from mneme.model.finding import Failure, StoppedError
from mneme.model.messages import StaleWorkerError
from mneme.snapshots.byte_set import BITMAP_SIZE, ByteSet, Numbering
from mneme.snapshots.pieces import Bytes

#: By Sanitizer_InstructionId.
_PATCHES = {
    3: b"mnemeOnAccess",
    14: b"mnemeOnAsyncCopy",
}
#: An older API lacks these. The footprint's proof then fails for a kernel that makes such copies.
_NEWER_PATCHES = {
    30: b"mnemeOnBulkLoad",
    35: b"mnemeOnBulkStore",
    37: b"mnemeOnBulkReduction",
}
#: TraceJob's questions, and how many bitmaps' worth of marks a page has for each.
_PAGES, _BYTES, _WRITERS, _FENCE = range(4)
_PLANES = {_PAGES: 0, _BYTES: 3, _WRITERS: 9, _FENCE: 0}
#: TraceJob's size in words, and which of them are results.
_JOB_WORDS, _STRAY_ADDRESS, _HAS_SHARED_BYTES, _STORED_BYTES = 10, 5, 6, 7
#: A fence reports this in place of a stray address.
_MISALIGNED = 2
#: What a span may have in place of a position.
UNWRITABLE, UNREADABLE = -1, -2
#: Marks are read back for this many pages at a time.
_BATCH = 1024
#: More scratch memory than this is freed after each trace.
_KEPT_SCRATCH = 256 << 20
#: A worker is replaced once its unused modules take this much. Each counts as at least the second.
_MOST_ABANDONED, _LEAST_MODULE_SIZE = 512 << 20, 2 << 20


def _read(address: int, size: int) -> Bytes:
    data = np.empty(size, np.uint8)
    call(cu.cuMemcpy, data.ctypes.data, address, size)
    return data


def _patches(architecture: str) -> bytes:
    """The embedded machine code is for CUDA 13, and the API takes no PTX. Raises TraceError."""
    if cuda_major() >= 13:
        return _core.trace_patches()
    try:
        ptxas, ptx = find_tool("ptxas"), _core.trace_patches_ptx()
        if cached := cache.find(key := cache.digest(ptx, architecture, cache.stamp(ptxas))):
            return cached.read_bytes()
        with scratch_directory() as scratch:
            source, code = Path(scratch, "patches.ptx"), Path(scratch, "patches.cubin")
            source.write_bytes(ptx)
            options = f"-arch={architecture}", "--compile-as-tools-patch", "-o", code
            run_tool("the tracer", ptxas, *options, source)
            return cache.store(key, code.read_bytes()).read_bytes()
    except (CompileError, MachineError) as error:
        raise TraceError(f"tracing needs ptxas: {error.args[0]}") from None


class CudaTracer:
    def __init__(self, library: ctypes.CDLL, memory: OwnMemory, architecture: str) -> None:
        """`library` was subscribed to before the driver started. Raises TraceError."""
        self._library, self._memory = library, memory
        self._scratch = range(0)
        #: Where the last trace left its pages' slots, and its marks.
        self._slots = self._marks = 0
        #: The bytes of the modules that it has patched, and that are no longer used.
        self._abandoned = 0
        if library.sanitizerAddPatches(_patches(architecture), None):
            raise TraceError(
                f"the installed Sanitizer API cannot trace kernels on {architecture}; install one "
                "that is as new as the GPU and its driver"
            )

    def _call(self, name: str, *arguments: object) -> None:
        if getattr(self._library, name)(*arguments):
            raise TraceError("NVIDIA's Sanitizer API cannot trace this kernel's machine code")

    def abandon(self, kernel: CudaKernel) -> None:
        """Takes the place of unloading one that was patched. Raises StaleWorkerError.

        Since CUDA 13.1, unloading it would make the next module that is patched fault.
        """
        self._abandoned += max(kernel.size, _LEAST_MODULE_SIZE)
        if self._abandoned > _MOST_ABANDONED:
            raise StaleWorkerError

    def _free_scratch(self) -> None:
        if self._scratch:
            self._memory.free(self._scratch)
        self._scratch = range(0)

    def _patch(self, program: CudaKernel, module: ctypes.c_void_p) -> None:
        for instruction, name in _PATCHES.items():
            self._call("sanitizerPatchInstructions", instruction, module, name)
        for instruction, name in _NEWER_PATCHES.items():
            with suppress(TraceError):
                self._call("sanitizerPatchInstructions", instruction, module, name)
        program.was_patched = True
        self._call("sanitizerPatchModule", module)

    @contextmanager
    def _tracing(
        self,
        program: Program,
        launch: Callable[[], object],
        question: int,
        spans: Ints,
        page_count: int,
        pages: Ints,
    ) -> Iterator[Ints]:
        """Yields the job as the launch left it. `pages` are those that get a slot for marks."""
        assert isinstance(program, CudaKernel)
        slots = np.full(page_count + page_count % 2, -1, np.int32)
        slots[pages] = np.arange(pages.size)
        marks_size = pages.size * _PLANES[question] * BITMAP_SIZE
        if question == _FENCE:
            marks_size = program.code_size // INSTRUCTION_SIZE
        header = np.concatenate(
            [np.zeros(_JOB_WORDS, np.int64), spans.ravel(), slots.view(np.int64)]
        )
        if header.nbytes + marks_size > len(self._scratch):
            self._free_scratch()
            try:
                self._scratch = self._memory.allocate(header.nbytes + marks_size)
            except MachineError:
                raise TraceError("the GPU has no room for a trace") from None
        job = self._scratch.start
        self._marks = job + header.nbytes
        self._slots = self._marks - slots.nbytes
        header[:5] = question, self._slots - spans.nbytes, len(spans), self._slots, self._marks
        module, function = (ctypes.c_void_p(int(each)) for each in program.handles)
        if not program.unpatch:
            self._patch(program, module)
        program.unpatch = None
        try:
            start, size = ctypes.c_uint64(), ctypes.c_uint64()
            if question == _FENCE:
                found = map(ctypes.byref, (start, size))
                name = encode(program.code.symbol)
                self._call("sanitizerGetFunctionPcAndSize", module, name, *found)
                header[_JOB_WORDS - 2 : _JOB_WORDS] = start.value, program.code_size
            call(cu.cuMemcpy, job, header.ctypes.data, header.nbytes)
            call(cu.cuMemsetD8Async, self._marks, 0, marks_size, 0)
            self._call("sanitizerSetCallbackData", function, ctypes.c_void_p(job))
            launch()
        finally:
            program.unpatch = partial(self._library.sanitizerUnpatchModule, module)
        yield _read(job, _JOB_WORDS * 8).view(np.int64)
        if len(self._scratch) > _KEPT_SCRATCH:
            self._free_scratch()

    def _planes(self, question: int, page_count: int, pages: Ints, count: int) -> list[ByteSet]:
        """The first `count` planes of the marks."""
        slot_size = _PLANES[question] * BITMAP_SIZE
        sets = [ByteSet.of_bitmaps(page_count, ())] * count
        for first in range(0, pages.size, _BATCH):
            own = pages[first : first + _BATCH].tolist()
            data = _read(self._marks + first * slot_size, len(own) * slot_size)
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
        with self._tracing(program, launch, _PAGES, spans, count, np.zeros(0, np.int64)):
            pages = np.flatnonzero(_read(self._slots, 4 * count).view(np.int32) >= 0)
        with self._tracing(program, launch, _BYTES, spans, count, pages):
            return Accesses(*self._planes(_BYTES, count, pages, 3))

    def stores(
        self,
        program: Program,
        numbering: Numbering,
        homes: Ints,
        launch: Callable[[], object],
        within: ByteSet,
    ) -> Stores:
        spans, count = np.column_stack(numbering.with_aliases(homes)), numbering.page_count
        pages = np.flatnonzero(within.pages)
        with self._tracing(program, launch, _WRITERS, spans, count, pages) as job:
            shared = numbering.nothing
            if job[_HAS_SHARED_BYTES]:
                shared = self._planes(_WRITERS, count, pages, 1)[0] & within
            return Stores(shared, int(job[_STORED_BYTES]))

    def access_in(
        self, program: Program, forbidden: Extents, launch: Callable[[], object], ban: int
    ) -> int:
        """An address in these extents, which ascend, at which the kernel breaks the ban; or 0."""
        spans = np.column_stack([forbidden, np.full(len(forbidden), ban)])
        with self._tracing(program, launch, _PAGES, spans, 0, np.zeros(0, np.int64)) as job:
            return int(job[_STRAY_ADDRESS])

    def fenced(self, program: CudaKernel, allowed: Extents, launch: Callable[[], object]) -> Ints:
        """As `AddressSpace.guarded`. The extents ascend."""
        spans = np.column_stack([allowed, np.zeros(len(allowed), np.int64)])
        with self._tracing(program, launch, _FENCE, spans, 0, np.zeros(0, np.int64)) as job:
            if stray := job[_STRAY_ADDRESS]:
                cause = "a misaligned address" if stray == _MISALIGNED else "an illegal address"
                raise StoppedError(Failure.FAULT(cause=cause))
            marks = _read(self._marks, program.code_size // INSTRUCTION_SIZE)
            return INSTRUCTION_SIZE * np.flatnonzero(marks)
