"""Replay on the host vendor, whose kernels run in the worker's own process."""

import ctypes
import itertools
import mmap
import os
import platform
import re
import sys
import time
import timeit
from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mneme import _core
from mneme._support.extents import (
    Extents,
    from_pairs,
    intersect,
    round_out,
    sizes_of,
    subtract,
)
from mneme._support.text import decode
from mneme.binary.elf import MachineCode, Variable, source_name
from mneme.devices.host_programs import DEVICE_NAME, HostKernel, HostLauncher, HostProgram, run_so
from mneme.devices.interface import Launch, Program, Tasks, TraceError, read_code
from mneme.devices.sequence import kernels_of
from mneme.errors import InputError, MachineError, RecordError
from mneme.model.finding import Failure, Finding, TrialError
from mneme.model.messages import AddressTakenError, Ready, StaleWorkerError, Start
from mneme.model.races import Access, Cause, Conflict, Order, Seen, Watch
from mneme.model.schedule import Code
from mneme.records.details import Details, HostDetails
from mneme.records.launch import RecordedLaunch
from mneme.records.sequence import StepKind
from mneme.records.shape import Shape
from mneme.snapshots.pieces import VECTOR_SIZE, Bytes
from mneme.snapshots.tiles import Summaries, screen_on_host

#: Linux allows a process about 65,000 mappings.
_MOST_MAPPINGS = 50_000
#: A larger gap between two variables may hold something that has no symbol.
_WIDEST_ALIGNMENT = 64
_MARGIN_POISON = 0x5A
_LIBC = ctypes.CDLL(None)
#: Stray accesses are looked for between no more buffers.
_MOST_GAPS = 256


def _process_settings() -> object:
    """What a kernel or its library may change for the whole process, and a later kernel may see.

    A library that was built with -ffast-math, for example, turns subnormal numbers into zeros.
    """
    environment = ctypes.POINTER(ctypes.c_char_p).in_dll(_LIBC, "environ")
    entries = (environment[at] for at in itertools.count())
    variables = list(itertools.takewhile(bool, entries)) if environment else []
    keeps_subnormals = sys.float_info.min / 2 > 0
    return variables, Path("/proc/self/cwd").readlink(), _LIBC.fegetround(), keeps_subnormals


class Libraries:
    """The libraries that a worker has loaded, none of which can be unloaded."""

    def __init__(self) -> None:
        self._loaded: dict[Path, _core.HostLibrary] = {}
        self._owners: dict[str, Path] = {}
        self._first_settings = _process_settings()

    def load(self, path: Path) -> _core.HostLibrary:
        """Raises OSError."""
        if path not in self._loaded:
            try:
                self._loaded[path] = _core.HostLibrary(os.fsencode(path))
            except ValueError as error:
                raise OSError(decode(error.args[0])) from None
        return self._loaded[path]

    def claim(self, path: Path, names: Sequence[str]) -> None:
        """Raises StaleWorkerError if another recorded library has a variable of such a name.

        The loader makes two libraries share an inline function's static variable.
        """
        if any(self._owners.setdefault(name, path) != path for name in names):
            raise StaleWorkerError

    def reset(self) -> None:
        """Raises StaleWorkerError if that does not undo all that the kernels may have changed."""
        loaded_others = any(library.loaded_others for library in self._loaded.values())
        if loaded_others or _process_settings() != self._first_settings:
            raise StaleWorkerError
        for library in self._loaded.values():
            library.reset()


def _clear(addresses: range) -> None:
    ctypes.memset(addresses.start, 0, len(addresses))


def _poisoned_margins(variables: Sequence[Variable], bias: int) -> dict[int, bytes]:
    """The bytes from the end of each variable to the next variable, or to the end of its page.

    Those that are zeros, and so only padding, are first overwritten. A kernel that reads past a
    table then gets a wrong result, and one that writes zeros past it leaves a trace.
    """
    taken = from_pairs((bias + each.offset, bias + each.offset + each.size) for each in variables)
    ends = from_pairs((stop, stop + -stop % mmap.PAGESIZE) for stop in taken[:, 1].tolist())
    margins = subtract(round_out(ends), round_out(taken)).tolist()
    for start, stop in margins:
        is_padding = stop - start < _WIDEST_ALIGNMENT or start == taken[:, 1].max()
        if is_padding and not any(ctypes.string_at(start, stop - start)):
            ctypes.memset(start, _MARGIN_POISON, stop - start)
    return {start: ctypes.string_at(start, stop - start) for start, stop in margins}


def _parts_of(program: Program) -> list[HostProgram]:
    return [each for each in kernels_of(program) if isinstance(each, HostProgram)]


class HostRaces:
    """Threads run one after another, so a race shows as a result that depends on their order."""

    def watch(
        self, program: Program, shape: Shape, watch: Watch, launch: Callable[[], object]
    ) -> Seen:
        """It sees the stray accesses of the first and the last threads, which make most of them."""
        found = []

        def watched(run: Launch) -> int:
            address, is_write = _core.host_first_access_in(watch.outside[:_MOST_GAPS], run)
            if address:
                access = Access("write" if is_write else "read")
                found.append(Conflict(Cause.OUTSIDE, address=address, accesses=(access,)))
            return 0

        for order in Order.RISING, Order.FALLING:
            run_so(_parts_of(program), launch, order, watched)
        return Seen(found, is_sample=len(watch.outside) > _MOST_GAPS)

    def single_launches(
        self, launcher: Program, launch: Callable[[], object]
    ) -> tuple[Sequence[object], bool]:
        raise TraceError(HostSpace.why_no_tracer)

    def orders_for(self, program: Program) -> Sequence[Order]:
        return Order.FALLING, Order.SHUFFLED

    def in_order(self, program: Program, order: Order, launch: Callable[[], object]) -> None:
        run_so(_parts_of(program), launch, order)

    def waits_for_producer(self, program: Program) -> bool:
        return False


class HostSpace:
    tracer, races, profiler, textures = None, HostRaces(), None, None
    guards_freely, has_parallel_threads = True, False
    why_no_tracer = "host threads run one after another, so repeated work shows in the result"

    def __init__(self, libraries: Libraries, details: HostDetails, buffers: Extents) -> None:
        self._libraries, self._details = libraries, details
        self._allocations: list[Bytes] = []
        self._has_launcher = False
        self.notes: list[Finding] = []
        # One more byte is mapped on each side of a buffer. A write just outside it must land where
        # it is noticed, and the next page might be the worker's own.
        self.mapped = round_out(np.add(buffers, [-1, 1]), alignment := mmap.PAGESIZE)
        while len(self.mapped) > _MOST_MAPPINGS:
            self.mapped = round_out(self.mapped, alignment := 2 * alignment)
        try:
            if (taken := _core.host_map(self.mapped)) is not None:
                raise AddressTakenError(f"{taken:#x}")
        except RuntimeError as error:
            raise MachineError(str(error)) from None

    def showing_to_profiler(self) -> AbstractContextManager[None]:
        return nullcontext()

    def expect_function(self) -> None:
        pass

    def load_recorded(self, code: Code, details: Details) -> HostKernel:
        assert isinstance(details, HostDetails)
        self._libraries.claim(code.path, list(details.global_offsets))
        try:
            library = self._libraries.load(code.path)
        except OSError as error:
            raise MachineError(
                f"the kernel's library cannot be loaded: {error}; the libraries that it needs "
                "must be on LD_LIBRARY_PATH"
            ) from None
        bias = library.bias
        addresses = {name: bias + offset for name, offset in details.global_offsets.items()}
        kernel, invoker = bias + details.kernel_offset, bias + details.invoker_offset
        return HostKernel(code.path, addresses, [], None, {}, library, kernel, invoker)

    def load_variant(self, code: Code, details: Details | None = None) -> HostKernel:
        """Without an invoker, its symbol is the array that building/host_source.py describes."""
        try:
            library = self._libraries.load(code.path)
        except OSError as error:
            message = f"the variant cannot be loaded: {error}"
            raise TrialError(Failure.UNFIT(reason=message)) from None
        bias, machine_code = library.bias, MachineCode(read_code(code.path))
        listed, sizes = machine_code.all_variables, None
        variables = {each.symbol: each for each in listed}
        if code.invoker:
            kernel, invoker = (
                bias + machine_code.functions[n] for n in (code.symbol, code.invoker)
            )
        elif array := variables.pop(code.symbol, None):
            words = np.frombuffer(ctypes.string_at(bias + array.offset, array.size), np.uintp)
            kernel, invoker, *sizes = words.tolist()
        else:
            message = "the variant was stripped of its symbols; change its flags"
            raise TrialError(Failure.UNFIT(reason=message))
        addresses = {symbol: bias + each.offset for symbol, each in variables.items()}
        margins = _poisoned_margins(listed, bias)
        own = list(variables.values())
        return HostKernel(code.path, addresses, own, sizes, margins, library, kernel, invoker)

    def transfer(self, kind: StepKind, target: int, source: int, size: int) -> int:
        raise RecordError(f"the record is damaged: a host program makes no {kind}")

    def time_together(self, kernels: Sequence[Program], launches: Sequence[Launch]) -> int:
        return sum(each() for each in launches)

    def load_launcher(self, code: Code) -> HostLauncher:
        self._has_launcher = True
        return HostLauncher(code, {*map(source_name, self._details.global_offsets)})

    def lend(self, variant: Program, addresses: Mapping[str, int]) -> Program:
        return variant

    def array_at(self, address: int, dtype: np.dtype[Any], size: int) -> NDArray[Any]:
        memory = (ctypes.c_char * (size * dtype.itemsize)).from_address(address)
        return np.frombuffer(memoryview(memory), dtype)

    def time_call(self, work: Callable[[], None]) -> int:
        started = time.perf_counter_ns()
        work()
        return time.perf_counter_ns() - started

    def clear(self, addresses: range) -> int:
        return self.time_call(lambda: _clear(addresses))

    def free_memory(self) -> int:
        found = re.search(r"MemAvailable: +(\d+) kB", Path("/proc/meminfo").read_text())
        # The mapped pages take memory only once they are written.
        return max(int(found[1]) * 1024 - int(sizes_of(self.mapped).sum()), 0) if found else 0

    def allocate(self, size: int) -> int:
        self._allocations.append(np.empty(size + VECTOR_SIZE, np.uint8))
        address = self._allocations[-1].ctypes.data
        return address + -address % VECTOR_SIZE

    def heap(self) -> range:
        return range(0)

    def written_pages(self, launch: Launch) -> Extents:
        return _core.host_used_pages(self.mapped, launch, with_reads=False)

    def touched_pages(self, launch: Launch) -> Extents:
        return _core.host_used_pages(self.mapped, launch, with_reads=True)

    def reads_back(self, addresses: range, launch: Launch) -> bool:
        return _core.host_reads_after_writing(addresses.start, len(addresses), launch)

    def read_in(self, program: Program, absent: Extents, launch: Launch) -> int:
        """It sees only whole pages."""
        inside = absent + np.stack(
            [-absent[:, 0] % mmap.PAGESIZE, -(absent[:, 1] % mmap.PAGESIZE)], axis=1
        )
        pages = round_out(inside[sizes_of(inside) > 0])
        added = from_pairs([])
        for extent in subtract(pages, self.mapped)[: _MOST_MAPPINGS // 10, None]:
            with suppress(RuntimeError):
                added = added if _core.host_map(extent) else np.concatenate([added, extent])
        try:
            watched = np.concatenate([added, intersect(pages, self.mapped)])
            return _core.host_first_read_in(watched, launch)
        finally:
            _core.host_unmap(added)

    def write_beside(
        self, variant: Program, variables: Extents, allowed: Extents, launch: Callable[[], object]
    ) -> int:
        """The launches so far have left their traces, so it needs none of its own."""
        for start, first in (pair for each in _parts_of(variant) for pair in each.margins.items()):
            if ctypes.string_at(start, len(first)) != first:
                return start
        return 0

    def guarded(
        self, program: Program, allowed: Extents, probes: Set[int], launch: Callable[[], object]
    ) -> Set[int]:
        parts = _parts_of(program)
        bias, run = parts[0].bias, partial(run_so, parts, launch)
        reached = _core.host_reached_among(sorted(bias + each for each in probes), run)
        return {each - bias for each in reached}

    def close(self) -> None:
        if self._has_launcher:  # It may have changed anything in the process.
            raise StaleWorkerError
        _core.host_unmap(self.mapped)
        self._allocations.clear()
        self._libraries.reset()


class HostDevice:
    name, cache_size = DEVICE_NAME, 0

    def __init__(self, start: Start) -> None:
        if start.architecture != platform.machine():
            raise MachineError(
                f"the kernel was recorded on {start.architecture}, and this CPU is "
                f"{platform.machine()}; replay it on the same architecture"
            )
        self.ready = Ready(start.architecture, len(os.sched_getaffinity(0)))
        self._libraries = Libraries()

    def open(self, launch: RecordedLaunch, buffers: Extents) -> HostSpace:
        assert isinstance(launch.details, HostDetails)
        return HostSpace(self._libraries, launch.details, buffers)

    def staging(self, size: int) -> Bytes:
        return np.empty(size, np.uint8)

    def write(self, address: int, data: Bytes) -> None:
        _core.host_write(address, data)

    def read_into(self, address: int, data: Bytes) -> None:
        _core.host_read(address, data)

    def copy(self, plan: _core.TilePlan) -> None:
        plan.copy_on_host()

    def screen(self, plan: _core.TilePlan) -> Summaries:
        return screen_on_host(plan)

    def alter(self, tasks: Tasks) -> None:
        _core.host_alter(tasks.view(np.uint8))

    def poison_private_memory(self, program: Program, pattern: int) -> None:
        for each in _parts_of(program):
            each.stack_pattern = pattern

    def time_stream(self, read: int, written: int) -> int:
        source, target = np.ones(read // 8 + 1, np.int64), np.ones(written // 8, np.int64)
        return round(
            1e9 * min(timeit.repeat(lambda: target.fill(source.max()), number=1, repeat=3))
        )

    def empty_cache(self) -> None:
        raise InputError("a cold L2 cache is only for GPUs, and this is a host kernel")
