"""The words for each cause of a kernel's time: what was counted, and what to try."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from mneme._support.text import counted, format_size, listed
from mneme.binary.elf import function_name
from mneme.binary.names import short_name
from mneme.model.bottlenecks import Bottleneck, Cause, chosen, distinct_bytes
from mneme.model.profile import WARP_SIZE, KernelProfile, Limit, Memory, Operation, Profile, Traffic

_MOST_LINES = 3
_WIDEST_LOAD = 16

#: Each cause as a noun, and what to try against it.
_WORDS = {
    Cause.AT_FLOOR: (
        "the bytes that it must move",
        "moving fewer bytes: use smaller types, or fuse it with the kernels before and after it",
    ),
    Cause.FEW_BLOCKS: ("too few blocks", "more blocks, with less work for each"),
    Cause.TAIL: (
        "the last wave of blocks",
        "smaller blocks, or a number of blocks that fills the last wave",
    ),
    Cause.OCCUPANCY: ("low occupancy", ""),
    Cause.UNCOALESCED: (
        "uncoalesced accesses",
        "giving neighbouring threads in x neighbouring addresses, or going through shared memory",
    ),
    Cause.READ_AGAIN: (
        "loading the same bytes again",
        "loading each tile once, into shared memory or registers",
    ),
    Cause.BANK_CONFLICTS: (
        "bank conflicts",
        "padding the rows of the shared array, or giving neighbouring threads neighbouring words",
    ),
    Cause.SHARED_READ_AGAIN: (
        "reading shared memory again",
        "more results for each thread, so that a value is used several times from a register",
    ),
    Cause.CONTENDED_ATOMICS: (
        "contended atomics",
        "combining values within each warp or block first, or several copies of the target",
    ),
    Cause.IDLE_LANES: (
        "idle lanes",
        "giving the work to neighbouring threads, so that whole warps work or rest",
    ),
    Cause.LOCAL_MEMORY: (
        "spills or local arrays",
        "allowing more registers, or unrolling the loops that index a thread's own arrays",
    ),
    Cause.ARITHMETIC: ("arithmetic", "less arithmetic, narrower types, or tensor cores"),
    Cause.OTHER_INSTRUCTIONS: (
        "instructions other than arithmetic",
        "wider loads and stores, constant loop bounds, and no division in an index",
    ),
    Cause.SEPARATE_KERNELS: (
        "separate launches",
        "fusing them into one kernel; --ignore takes an array that only they use out of the floor",
    ),
    Cause.UNEXPLAINED: ("waits, or work that is not counted", ""),
}
_AGAINST_LIMIT = {
    Limit.THREADS: "a block size that divides a multiprocessor's threads",
    Limit.BLOCKS: "larger blocks",
    Limit.REGISTERS: "fewer registers, with __launch_bounds__ or --max-registers",
    Limit.SHARED_MEMORY: "less shared memory for each block",
}


@dataclass(frozen=True)
class Diagnosis:
    """One finding of `mneme explain`."""

    cause: Cause
    #: What was counted. It starts with the source lines, where they are known.
    message: str
    #: What to try.
    advice: str
    #: Each is "FILE:LINE", and the costliest comes first.
    lines: list[str]
    #: In nanoseconds. It comes from a model of the GPU, and is no measurement.
    estimated_cost: int


def noun_for(cause: Cause) -> str:
    return _WORDS[cause][0]


def kernel_name(kernel: KernelProfile) -> str:
    return short_name(function_name(kernel.symbol), 60)


def describe_limit(kernel: KernelProfile) -> str:
    fill = kernel.fill
    return {
        Limit.THREADS: "its number of threads",
        Limit.BLOCKS: "its number of blocks",
        Limit.REGISTERS: f"the kernel's {counted(fill.registers, 'register')}",
        Limit.SHARED_MEMORY: f"the kernel's {format_size(fill.shared_mem)} of shared memory",
    }[fill.limit]


def _ratio(
    traffic: Sequence[Traffic], above: Callable[[Traffic], int], below: Callable[[Traffic], int]
) -> float:
    return sum(map(above, traffic)) / max(sum(map(below, traffic)), 1)


def _each_request(traffic: Sequence[Traffic], figure: Callable[[Traffic], int]) -> str:
    return f"{_ratio(traffic, figure, lambda each: each.requests):.1f}".removesuffix(".0")


def _accesses(traffic: Sequence[Traffic]) -> str:
    return listed([*dict.fromkeys(f"{each.operation}s" for each in traffic)])


def _of_traffic(cause: Cause, kernel: KernelProfile, traffic: Sequence[Traffic]) -> str:
    accesses, size = _accesses(traffic), sum(each.size for each in traffic)
    transfers = _each_request(traffic, lambda each: each.transfers)
    fewest = _each_request(traffic, lambda each: each.fewest_transfers)
    match cause:
        case Cause.UNCOALESCED:
            return f"{accesses} take {transfers} sectors for each request, where {fewest} would do"
        case Cause.READ_AGAIN:
            new = size - sum(each.size_again for each in traffic)
            return f"it loads {format_size(size)}, of which only {format_size(new)} is new"
        case Cause.SHARED_READ_AGAIN:
            stored = sum(each.size for each in chosen(kernel, Memory.SHARED, Operation.STORE))
            return (
                f"it loads {format_size(size)} from shared memory, and stores {format_size(stored)}"
            )
        case Cause.CONTENDED_ATOMICS if traffic[0].memory is Memory.GLOBAL:
            return f"atomics update one address {traffic[0].hottest:,} times, one after the other"
        case Cause.IDLE_LANES:
            lanes = _each_request(traffic, lambda each: each.lanes)
            return f"{accesses} have {lanes} of a warp's {WARP_SIZE} lanes active"
        case Cause.LOCAL_MEMORY:
            return f"spills or local arrays move {format_size(size)} through local memory"
    return f"shared {accesses} take {transfers} passes through the banks, where {fewest} would do"


def _of_kernel(cause: Cause, kernel: KernelProfile) -> str:
    fill = kernel.fill
    blocks = f"{counted(fill.blocks, 'block')} on {fill.multiprocessors} multiprocessors"
    match cause:
        case Cause.FEW_BLOCKS if fill.busy_share < 1:
            return f"it runs only {blocks}"
        case Cause.FEW_BLOCKS:
            return f"it runs only {blocks}, which could hold {fill.resident} each"
        case Cause.TAIL:
            return f"it runs {blocks}, so that some have none left to run at the end"
        case Cause.OCCUPANCY:
            return f"its occupancy is {fill.occupancy:.0%}, limited by {describe_limit(kernel)}"
        case Cause.ARITHMETIC:
            return f"its warps run at least {kernel.arithmetic:,} floating-point instructions"
        case Cause.OTHER_INSTRUCTIONS:
            others = kernel.instructions - kernel.arithmetic
            return f"its warps run at least {others:,} instructions that are not floating-point"
    if kernel.traffic is None:
        return "its accesses were not counted"
    if kernel.has_matrix_products:
        return "no count explains much of its time, which may be that of its tensor cores"
    return "no count explains much of its time, so its warps may be waiting, or computing in loops"


def _of_whole(cause: Cause, profile: Profile) -> str:
    if cause is Cause.AT_FLOOR and profile.floor and 2 * profile.floor.overhead > profile.time:
        return "it is at its floor, and most of its time is that of any launch"
    if cause is Cause.AT_FLOOR:
        return "it is at its floor, so no edit that moves the same bytes can gain much"
    launches = counted(sum(each.launches for each in profile.kernels), "launch")
    moved = sum(map(distinct_bytes, profile.kernels))
    if profile.floor and moved > profile.floor.size:
        sizes = f"{format_size(moved)}, and one kernel would move {format_size(profile.floor.size)}"
        return f"its {launches} move {sizes}"
    return f"it makes {launches}, each of which waits for the one before"


def _advice(found: Bottleneck) -> str:
    if found.kernel and found.cause is Cause.OCCUPANCY:
        return _AGAINST_LIMIT[found.kernel.fill.limit]
    if found.kernel and found.cause is Cause.UNEXPLAINED and not found.kernel.is_fully_counted:
        return "Nsight Compute, which sees the work that Mneme does not count"
    if found.kernel and found.cause is Cause.UNEXPLAINED:
        loads = chosen(found.kernel, Memory.GLOBAL, Operation.LOAD)
        is_narrow = loads and _ratio(loads, lambda e: e.size, lambda e: e.lanes) < _WIDEST_LOAD / 2
        wider = f"loads of {_WIDEST_LOAD} bytes, " if is_narrow else ""
        return (
            f"{wider}more work for each thread, or fewer barriers; Nsight Compute shows the waits"
        )
    return _WORDS[found.cause][1]


def _briefly(lines: Sequence[str]) -> Iterator[str]:
    """A file is named once for neighbours in the list."""
    for before, line in itertools.pairwise(["", *lines]):
        yield line.removeprefix(before.rpartition(":")[0] + ":")


def diagnosis_of(found: Bottleneck, profile: Profile) -> Diagnosis:
    kernel, cause = found.kernel, found.cause
    lines = [*dict.fromkeys(str(each.line) for each in found.traffic if each.line)]
    if not kernel:
        text = _of_whole(cause, profile)
    else:
        text = (
            _of_traffic(cause, kernel, found.traffic)
            if found.traffic
            else _of_kernel(cause, kernel)
        )
    more = [counted(len(lines) - _MOST_LINES, "more line")] if lines[_MOST_LINES:] else []
    place = [f"in {kernel_name(kernel)}"] if kernel and profile.kernels[1:] else []
    place += [f"at {listed([*_briefly(lines[:_MOST_LINES]), *more])}"] if lines else []
    message = ", ".join([*place, text])
    return Diagnosis(cause, message, _advice(found), lines, round(found.cost))
