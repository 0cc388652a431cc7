"""What a worker keeps of an NVIDIA GPU from one record to the next."""

from collections.abc import Mapping
from functools import cached_property, partial

import numpy as np

from mneme import _core
from mneme._support.extents import Extents, from_pairs
from mneme.devices.cuda.driver import (
    architecture_of,
    attribute_of,
    call,
    cu,
    device_count,
    member,
    name_of,
)
from mneme.devices.cuda.function_kernels import FunctionKernels
from mneme.devices.cuda.kernel import cuda_kernels_of
from mneme.devices.cuda.launcher import CudaLauncher
from mneme.devices.cuda.memory import OwnMemory, Pages, RecordedMemory, pinned_memory
from mneme.devices.cuda.patcher import Patcher
from mneme.devices.cuda.sanitizer_api import sanitizer_api
from mneme.devices.cuda.space import CudaSpace
from mneme.devices.cuda.stopwatch import Stopwatch, green_stream
from mneme.devices.cuda.textures import CudaTextures
from mneme.devices.cuda.tiles import CudaTiles, load_replay_kernels
from mneme.devices.cuda.tracer import CudaTracer
from mneme.devices.interface import Program, Tasks, TraceError
from mneme.errors import MachineError
from mneme.model.finding import Finding, Note
from mneme.model.messages import Ready, Start
from mneme.records.details import CudaDetails
from mneme.records.launch import RecordedLaunch
from mneme.snapshots.pieces import VECTOR_SIZE, Bytes
from mneme.snapshots.tiles import Summaries

_HOST_KINDS = ("pinned", "registered")
_ARENA_SIZE = 4 << 20
_STREAM_RUNS = 5


def suitable_devices(recorded: str, preferred: int, *, takes_any: bool = False) -> list[int]:
    """The preferred one comes first. The arguments are as in Start."""
    present = [architecture_of(device) for device in range(device_count())]
    wanted = recorded if recorded in present or not takes_any else next(iter(present), "")
    suitable = [device for device, each in enumerate(present) if each == wanted]
    if not suitable:
        raise MachineError(
            f"the kernel was recorded on {recorded}, and this machine has "
            f"{', '.join(present) or 'no GPU'}; replay it on a GPU of the same architecture"
        )
    return sorted(suitable, key=lambda device: device != preferred)


class CudaDevice:
    def __init__(self, start: Start) -> None:
        self._sanitizer_api = sanitizer_api()
        suitable = suitable_devices(start.architecture, start.preferred, takes_any=start.takes_any)
        self._device = suitable[start.rank]
        self.ready = Ready(architecture_of(self._device), len(suitable))
        self.name = name_of(self._device)
        self.cache_size = attribute_of(self._device, "L2_CACHE_SIZE")
        self._context = call(cu.cuDevicePrimaryCtxRetain, self._device)
        call(cu.cuCtxSetCurrent, self._context)
        pages = Pages(self._device)
        self._recorded = RecordedMemory(pages)
        # This comes before any allocation, which might take one of these addresses.
        self._recorded.reserve(start.expected)
        self._own = OwnMemory(pages)
        self._first_limits: dict[str, int] = {}
        #: By the number of multiprocessors. None where the GPU has no share of that size.
        self._green_stopwatches: dict[int, Stopwatch | None] = {}

    # The next four are made on first use, so that they cannot take the first record's addresses.
    @cached_property
    def _module(self) -> object:
        return load_replay_kernels()

    @cached_property
    def _tiles(self) -> CudaTiles:
        return CudaTiles(self._module, self._own)

    @cached_property
    def _stopwatch(self) -> Stopwatch:
        return Stopwatch(self._module, self.staging(8))

    @cached_property
    def _arena(self) -> range:
        return self._own.allocate(_ARENA_SIZE)

    @cached_property
    def _tracer(self) -> CudaTracer | str:
        """Or else why there is none."""
        api = self._sanitizer_api
        try:
            if isinstance(api, str):
                return api
            return CudaTracer(Patcher(api, self._own, self.ready.architecture))
        except TraceError as error:
            return str(error)

    @cached_property
    def _functions(self) -> FunctionKernels:
        return FunctionKernels(self._device)

    def _set_limits(self, recorded: Mapping[str, int]) -> None:
        """Each limit becomes what it would be in a fresh worker: the default, or more."""
        for name in dict.fromkeys([*recorded, *self._first_limits]):
            limit = member(cu.CUlimit, name)
            current = call(cu.cuCtxGetLimit, limit)
            wanted = max(self._first_limits.setdefault(name, current), recorded.get(name, 0))
            if current != wanted:
                call(cu.cuCtxSetLimit, limit, wanted)

    def _stopwatch_on(self, recorded: int | None) -> tuple[Stopwatch, list[Finding]]:
        """One for that many multiprocessors; or else one for all, and a note that says so."""
        present = attribute_of(self._device, "MULTIPROCESSOR_COUNT")
        if recorded is None or recorded == present:
            return self._stopwatch, []
        if recorded < present and recorded not in self._green_stopwatches:
            stream = green_stream(self._device, recorded)
            self._green_stopwatches[recorded] = (
                None
                if stream is None
                else Stopwatch(self._module, self.staging(8), stream, recorded)
            )
        if stopwatch := self._green_stopwatches.get(recorded):
            return stopwatch, []
        return self._stopwatch, [Note.OTHER_MULTIPROCESSORS(recorded=recorded, here=present)]

    def open(self, launch: RecordedLaunch, buffers: Extents) -> CudaSpace:
        assert isinstance(launch.details, CudaDetails)
        pinned = [launch.allocations.get(kind, from_pairs([])) for kind in _HOST_KINDS]
        mapped = self._recorded.map(buffers, np.concatenate(pinned), launch.aliases)
        textures = CudaTextures(launch.context.textures) if launch.context.textures else None
        self._set_limits(launch.details.limits)
        self._tiles.forget_plans()
        # The driver gives no way to choose the address of managed memory.
        substituted = ["managed"] if "managed" in launch.allocations else []
        if self._recorded.lacks_pinned_memory:
            substituted += ["pinned"]
        stopwatch, differences = self._stopwatch_on(launch.details.multiprocessors)
        return CudaSpace(
            launch.details,
            mapped,
            [Note.AS_DEVICE_MEMORY(kind=kind) for kind in substituted] + differences,
            device=self._device,
            stopwatch=stopwatch,
            memory=self._own,
            arena=self._arena,
            tracer=lambda: self._tracer,
            functions=lambda: self._functions,
            textures=textures,
            is_rebuilt=launch.is_rebuilt,
        )

    def staging(self, size: int) -> Bytes:
        call(cu.cuCtxSetCurrent, self._context)
        return pinned_memory(size)

    def write(self, address: int, data: Bytes) -> None:
        call(cu.cuCtxSetCurrent, self._context)
        call(cu.cuMemcpy, address, data.ctypes.data, data.size)

    def read_into(self, address: int, data: Bytes) -> None:
        for start, stop in self._recorded.split(address, address + data.size):
            call(cu.cuMemcpy, data.ctypes.data + start - address, start, stop - start)

    def copy(self, plan: _core.TilePlan) -> None:
        self._tiles.copy(plan)

    def screen(self, plan: _core.TilePlan) -> Summaries:
        return self._tiles.screen(plan)

    def alter(self, tasks: Tasks) -> None:
        self._tiles.alter(tasks)

    def poison_private_memory(self, program: Program, pattern: int) -> None:
        multiprocessors = attribute_of(self._device, "MULTIPROCESSOR_COUNT")
        if isinstance(program, CudaLauncher):
            program.poison = pattern % 256
        if local_size := max((each.local_size for each in cuda_kernels_of(program)), default=0):
            threads = multiprocessors * attribute_of(self._device, "MAX_THREADS_PER_MULTIPROCESSOR")
            self._tiles.fill_local(threads, local_size, pattern)
        size = attribute_of(self._device, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        self._tiles.fill_shared(multiprocessors, size, pattern)

    @cached_property
    def _filler(self) -> range:
        """Twice the cache's size, since the cache does not simply evict what is oldest."""
        return self._own.allocate(2 * self.cache_size)

    def time_stream(self, read: int, written: int) -> int:
        block, times = self._own.allocate(read + written + VECTOR_SIZE), []
        stream = partial(self._tiles.stream, block.start, read, written)
        try:
            for _ in range(_STREAM_RUNS):  # The fill warms the cache, as a record's restore does.
                call(cu.cuMemsetD8Async, block.start, 0, read + written + VECTOR_SIZE, 0)
                times.append(self._stopwatch.time(stream))
        finally:
            self._own.free(block)
        return min(times)

    def empty_cache(self) -> None:
        call(cu.cuMemsetD8Async, self._filler.start, 0, len(self._filler), 0)
