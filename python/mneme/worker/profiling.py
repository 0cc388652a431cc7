"""Measures a launch's time, its floor, and what its kernels' accesses cost."""

import statistics
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from mneme._support.defaults import L2
from mneme.arguments.footprint import Footprint
from mneme.devices.interface import Device, Profiler, TraceError
from mneme.devices.sequence import SequenceProgram
from mneme.errors import MachineError
from mneme.model.bottlenecks import chosen
from mneme.model.messages import Examine
from mneme.model.profile import Floor, KernelProfile, Memory, Operation, Profile
from mneme.model.timing import Timing
from mneme.snapshots.byte_set import ByteSet
from mneme.worker.measurement import step_times
from mneme.worker.reference import Reference
from mneme.worker.runnable import Runnable

#: The bandwidth is measured on so many times the cache's size, and on at least so many bytes.
_BEYOND_CACHE, _LEAST_STREAM = 8, 32 << 20
#: The cache helps little with more bytes than so many times its size.
_HELPED_BY_CACHE = 4
#: A launch is timed so often after one warm-up, or until that has taken so many nanoseconds.
_MOST_SAMPLES, _LONGEST_SAMPLING = 9, 100_000_000

#: A worker has one device, so each size is measured once.
_stream_times: dict[tuple[int, int], int] = {}


def _stream_time(device: Device, read: int, written: int) -> int:
    if (read, written) not in _stream_times:
        _stream_times[read, written] = device.time_stream(read, written)
    return _stream_times[read, written]


def _floor_of(device: Device, read: int, written: int, *, is_exact: bool, l2: L2) -> Floor | None:
    large = max(_BEYOND_CACHE * device.cache_size, _LEAST_STREAM)
    with suppress(MachineError, MemoryError):
        overhead = _stream_time(device, 0, 0)
        bandwidth = large / max(_stream_time(device, large // 2, large // 2) - overhead, 1)
        is_helped = read + written <= (_HELPED_BY_CACHE * device.cache_size or large // 2)
        cached = _stream_time(device, read, written) if is_helped else None
        figures = bandwidth, overhead, device.cache_size, cached
        return Floor(read, written, is_exact, *figures, is_warm=l2 is L2.WARM)
    return None


def _bytes_to_move(
    reference: Reference, footprint: Footprint | None, kernels: Sequence[KernelProfile]
) -> tuple[int, int] | None:
    """Those to read, and those to write. A lone kernel's counts spare it a further trace."""
    if footprint:
        # A kernel may use few of the constants, and a sequence need not write what it then frees.
        read = footprint.read - reference.constants() - reference.scratch()
        return read.size, (footprint.written - reference.ignored()).size
    if len(kernels) != 1 or kernels[0].traffic is None or kernels[0].has_bulk_copies:
        return None
    if reference.launch.context.textures:
        return None
    loads, stores, atomics = (
        sum(each.first_size for each in chosen(kernels[0], Memory.GLOBAL, operation))
        for operation in Operation
    )
    return loads + atomics, stores + atomics


def _time_of(subject: Runnable, l2: L2) -> float:
    times = [subject.launch(0, l2=l2) for _ in range(2)][1:]
    while len(times) < _MOST_SAMPLES and sum(times) < _LONGEST_SAMPLING:
        times.append(subject.launch(0, l2=l2))
    return statistics.median(times)


def _kernels_of(
    profiler: Profiler, reference: Reference, subject: Runnable, used: ByteSet, job: Examine
) -> tuple[tuple[KernelProfile, ...], str]:
    """Returns the kernels, and the first reason why some accesses could not be counted."""

    def launch() -> None:
        subject.launch(0, is_traced=True)

    try:
        kernels = profiler.kernels(subject.program, subject.shape, launch)
    except TraceError as error:
        return (), str(error)
    times = Counter[object]()
    if isinstance(subject.program, SequenceProgram):
        each_step = step_times(subject, Timing(l2=job.l2))
        for program, time in zip(subject.program.programs, each_step, strict=True):
            times[program] += time
    spans = np.column_stack(reference.numbering.with_aliases(subject.homes))
    is_counted = len(kernels) * (job.time or 0) <= job.most_counted_time
    kernels, reason = {k: replace(each, time=times.get(k)) for k, each in kernels.items()}, ""
    for kernel in kernels if is_counted else ():
        try:
            kernels[kernel] = profiler.count(kernel, kernels[kernel], spans, used.pages, launch)
        except TraceError as error:
            reason = reason or str(error)
    return tuple(kernels.values()), reason


def profile_of(
    device: Device, reference: Reference, subject: Runnable, changed: ByteSet, job: Examine
) -> Profile:
    """`changed` is where the record's epilogue differs from its prologue. Raises TrialError."""
    time, footprint = job.time or _time_of(subject, job.l2), job.footprint
    if not footprint and reference.launch.sequence and (traced := reference.accesses):
        footprint = Footprint(traced.read, traced.written | changed, True)
    profiler, everything = reference.space.profiler, reference.numbering.everything
    used = footprint.read | footprint.written if footprint else everything
    kernels, reason = _kernels_of(profiler, reference, subject, used, job) if profiler else ((), "")
    sizes = _bytes_to_move(reference, footprint, kernels)
    is_exact = footprint.is_traced if footprint else sizes is not None
    is_exact &= not reference.launch.context.textures  # All of a texture counts as read.
    read, written = sizes or (everything.size, changed.size)
    floor = _floor_of(device, read, written, is_exact=is_exact, l2=job.l2)
    return Profile(device.name, time, floor, kernels, profiler.clock if profiler else 0, reason)
