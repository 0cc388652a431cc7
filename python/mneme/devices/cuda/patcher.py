"""Has NVIDIA's Sanitizer API patch a loaded module, so that it calls cpp/replay/TracePatches.cu.

That makes a kernel tens of times slower, and is undone before its next plain launch.
"""

import ctypes
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from enum import IntEnum
from functools import partial
from pathlib import Path

import numpy as np

from mneme import _core
from mneme._support import cache
from mneme._support.files import scratch_directory
from mneme._support.installation import cuda_major
from mneme._support.text import encode
from mneme.building.tools import CompileError, find_tool, run_tool
from mneme.devices.cuda.driver import call, cu
from mneme.devices.cuda.loaded import LoadedKernel, Module
from mneme.devices.cuda.memory import OwnMemory
from mneme.devices.interface import TraceError
from mneme.errors import MachineError
from mneme.model.messages import StaleWorkerError
from mneme.snapshots.pieces import Bytes


class Question(IntEnum):
    """As cpp/replay/Patches.cuh describes them."""

    PAGES = 0
    BYTES = 1
    WRITERS = 2
    FENCE = 3
    LOG = 4
    ORDER = 5
    COUNT = 6


#: Each is by Sanitizer_InstructionId.
_OF_ACCESSES = {
    3: b"mnemeOnAccess",
    14: b"mnemeOnAsyncCopy",
    30: b"mnemeOnBulkLoad",
    35: b"mnemeOnBulkStore",
    37: b"mnemeOnBulkReduction",
}
#: The API also has an id for a store through a tensor map, but as of 13.5 never calls its patch.
_OF_MARKS = _OF_ACCESSES | {43: b"mnemeOnTensorLoad"}
_OF_FENCES = _OF_ACCESSES | {39: b"mnemeOnWaitAttempt"}
_OF_WAITS = {13: b"mnemeOnMbarrier", 22: b"mnemeOnClusterWait"}
_OF_LOGS = {
    **_OF_ACCESSES,
    **_OF_WAITS,
    4: b"mnemeOnShared",
    6: b"mnemeOnBarrier",
    7: b"mnemeOnWarpBarrier",
    8: b"mnemeOnWarpBarrier",
    19: b"mnemeOnMatrix",
    21: b"mnemeOnArrive",
    31: b"mnemeOnArrive",
    34: b"mnemeOnArrive",
}
_OF_ORDERS = {1: b"mnemeOnBlockEnter", 29: b"mnemeOnBarrierRelease", **_OF_WAITS}
_OF_COUNTS = {
    3: b"mnemeCountGlobal",
    4: b"mnemeCountShared",
    5: b"mnemeCountLocal",
    14: b"mnemeCountAsyncCopy",
    19: b"mnemeCountMatrix",
}
_PATCHES = {
    Question.FENCE: _OF_FENCES,
    Question.LOG: _OF_LOGS,
    Question.ORDER: _OF_ORDERS,
    Question.COUNT: _OF_COUNTS,
}
#: An older API may lack the ids from this one on. If those of copies are missing, the footprint's
#: proof fails for a kernel that makes them.
_FIRST_NEWER = 29
#: More scratch memory than this is freed after each trace.
_KEPT_SCRATCH = 256 << 20
#: A worker is replaced once its unused modules take this much. Each counts as at least the second.
_MOST_ABANDONED, _LEAST_MODULE_SIZE = 512 << 20, 2 << 20


def read_back(address: int, size: int) -> Bytes:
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


class Patcher:
    """Its methods raise TraceError."""

    def __init__(self, library: ctypes.CDLL, memory: OwnMemory, architecture: str) -> None:
        """`library` was subscribed to before the driver started."""
        self._library, self._memory = library, memory
        self._scratch = range(0)
        #: The bytes of the modules that it has patched, and that are no longer used.
        self._abandoned = 0
        if library.sanitizerAddPatches(_patches(architecture), None):
            raise TraceError(
                f"the Sanitizer API cannot trace kernels on {architecture}; unless another tool "
                "watches the process, install one that is as new as the GPU and its driver"
            )

    def _call(self, name: str, *arguments: object) -> None:
        if getattr(self._library, name)(*arguments):
            raise TraceError("NVIDIA's Sanitizer API cannot trace this kernel's machine code")

    def abandon(self, module: Module) -> None:
        """Takes the place of unloading one that was patched. Raises StaleWorkerError.

        Since CUDA 13.1, unloading it would make the next module that is patched fault.
        """
        self._abandoned += max(module.size, _LEAST_MODULE_SIZE)
        if self._abandoned > _MOST_ABANDONED:
            raise StaleWorkerError

    def _free_scratch(self) -> None:
        if self._scratch:
            self._memory.free(self._scratch)
        self._scratch = range(0)

    @contextmanager
    def scratch(self, size: int) -> Iterator[int]:
        """The address of memory for one job."""
        if size > len(self._scratch):
            self._free_scratch()
            try:
                self._scratch = self._memory.allocate(size)
            except MachineError:
                raise TraceError("the GPU has no room for a trace") from None
        yield self._scratch.start
        if len(self._scratch) > _KEPT_SCRATCH:
            self._free_scratch()

    def _patch(self, module: Module, patches: Mapping[int, bytes]) -> None:
        if module.patches is patches:
            return
        module.drop_patches()
        handle = ctypes.c_void_p(module.handle)
        for instruction, name in patches.items():
            with suppress(*[TraceError] if instruction >= _FIRST_NEWER else []):
                self._call("sanitizerPatchInstructions", instruction, handle, name)
        module.was_patched = True
        self._call("sanitizerPatchModule", handle)
        module.patches = patches
        module.unpatch = partial(self._library.sanitizerUnpatchModule, handle)

    def code_address(self, kernel: LoadedKernel) -> int:
        start, size = ctypes.c_uint64(), ctypes.c_uint64()
        module, found = ctypes.c_void_p(kernel.module.handle), map(ctypes.byref, (start, size))
        self._call("sanitizerGetFunctionPcAndSize", module, encode(kernel.symbol), *found)
        return start.value

    def _give(self, kernels: Sequence[LoadedKernel], job: int) -> None:
        for each in kernels:
            each.module.is_watched = bool(job)
            handles = map(ctypes.c_void_p, (each.function, job))
            self._call("sanitizerSetCallbackData", *handles)

    @contextmanager
    def watching(
        self, kernels: Sequence[LoadedKernel], question: Question, job: int
    ) -> Iterator[None]:
        """Meanwhile, launches of these kernels work on the job at that address."""
        for each in kernels:
            self._patch(each.module, _PATCHES.get(question, _OF_MARKS))
        self._give(kernels, job)
        try:
            yield
        finally:
            with suppress(TraceError):  # After a fault, the device no longer answers.
                self._give(kernels, 0)
