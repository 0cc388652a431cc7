"""Counts what a kernel's accesses cost, with cpp/replay/CountPatches.cuh."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mneme._support.extents import Ints
from mneme.devices.cuda.driver import call, cu
from mneme.devices.cuda.instructions import INSTRUCTION_SIZE
from mneme.devices.cuda.loaded import LoadedKernel
from mneme.devices.cuda.patcher import Patcher, Question, read_back
from mneme.model.profile import KernelProfile, Memory, Operation, Traffic
from mneme.model.races import Line
from mneme.snapshots.byte_set import BITMAP_SIZE

#: In words: a CountJob, and Counts. The last two of those are maxima.
_JOB_WORDS, _COUNTS = 11, 11
#: The copies of the table take at most so many bytes, and are at most so many.
_TABLES_SIZE, _MOST_TABLES = 8 << 20, 32
_CONTENDED_COUNT, _CONTENDED_SIZE = 1 << 16, 16
_PLANES = 2


def _count(
    patcher: Patcher, kernel: LoadedKernel, spans: Ints, slots: Ints, launch: Callable[[], object]
) -> Ints:
    """Counts for each instruction and each memory. The last instruction stands for other code."""
    length = len(kernel.instructions)
    table_size = 8 * _COUNTS * len(Memory) * (length + 1)
    tables = min(1 << max((_TABLES_SIZE // table_size).bit_length() - 1, 0), _MOST_TABLES)
    own_slots = np.resize(slots, slots.size + slots.size % 2).astype(np.int32)
    header = np.concatenate(
        [np.zeros(_JOB_WORDS, np.int64), spans.ravel(), own_slots.view(np.int64)]
    )
    contended = header.nbytes + tables * table_size
    marks = contended + _CONTENDED_COUNT * _CONTENDED_SIZE
    size = marks + _PLANES * BITMAP_SIZE * int(slots.max(initial=-1) + 1)
    with patcher.scratch(size) as job, patcher.watching([kernel], Question.COUNT, job):
        header[:_JOB_WORDS] = (
            *(Question.COUNT, job + 8 * _JOB_WORDS, len(spans)),
            *(job + header.nbytes - own_slots.nbytes, job + marks),
            *(patcher.code_address(kernel), length, job + header.nbytes, tables),
            *(job + contended, _CONTENDED_COUNT),
        )
        call(cu.cuMemcpy, job, header.ctypes.data, header.nbytes)
        call(cu.cuMemsetD8Async, job + header.nbytes, 0, size - header.nbytes, 0)
        launch()
        found = read_back(job + header.nbytes, tables * table_size).view(np.int64)
    return _merged(found.reshape(tables, length + 1, len(Memory), _COUNTS))


def _merged(counts: Ints) -> Ints:
    """Along their first axis."""
    return np.concatenate([counts[..., :-2].sum(0), counts[..., -2:].max(0)], axis=-1)


def with_traffic(
    profile: KernelProfile,
    patcher: Patcher,
    kernel: LoadedKernel,
    spans: Ints,
    pages: Ints,
    launch: Callable[[], object],
) -> KernelProfile:
    """`spans` are as in a TraceJob. `pages` is above 0 for each page that is worth marking.

    Raises TraceError.
    """
    slots = np.where(pages > 0, np.cumsum(pages > 0) - 1, -1)
    counts, length = _count(patcher, kernel, spans, slots, launch), len(kernel.instructions)
    used = np.argwhere(counts[..., 0]).tolist()
    lines = kernel.lines_at({INSTRUCTION_SIZE * at for at, _ in used if at < length})
    groups = defaultdict[tuple[Line | None, Memory, Operation], list[Ints]](list)
    for at, memory in used:
        operation = [*Operation][counts[at, memory, -1] - 1]
        groups[lines.get(INSTRUCTION_SIZE * at), [*Memory][memory], operation].append(
            counts[at, memory]
        )
    traffic = (
        Traffic(*key, *_merged(np.array(rows))[:-1].tolist()) for key, rows in groups.items()
    )
    instructions, arithmetic = kernel.instructions.least_runs(counts[:length, :, 0].max(axis=1))
    return replace(
        profile,
        traffic=tuple(sorted(traffic, key=lambda each: each.line or ("", 0))),
        instructions=instructions,
        arithmetic=arithmetic,
        has_bulk_copies=kernel.instructions.has_bulk_copies,
        has_matrix_products=kernel.instructions.has_matrix_products,
    )
