"""A profile in words: its floor, its fill, its findings, and how it differs from another."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from mneme._support.text import counted, format_size, format_time
from mneme.model.bottlenecks import (
    MOST_FINDINGS,
    Cause,
    arithmetic_time,
    bottlenecks_of,
    chosen,
    cycles_of,
    is_at_floor,
)
from mneme.model.profile import Floor, KernelProfile, Memory, Operation, Profile, Traffic
from mneme.model.result import ReplayResult, result_json
from mneme.report.bottlenecks import Diagnosis, describe_limit, diagnosis_of, kernel_name, noun_for

CAVEAT = "Counts and times are measured. Costs are estimates, and overlap."
TRAFFIC_HEADINGS = "Access", "Requests", "Lanes", "Sectors", "Bank passes", "Read again", "Hottest"
#: Figures that differ by less than this share count as the same.
_LEAST_CHANGE = 0.05
_MOST_KERNELS = 6


@dataclass(frozen=True)
class Account:
    """Why the recorded launch, or a candidate, takes its time."""

    profile: Profile
    #: Sentences on its floor, and on how it fills the GPU.
    summary: list[str]
    #: At most five, the costliest first.
    findings: list[Diagnosis]
    #: The lines of those source files that are known to be the compiled ones, by their paths.
    sources: Mapping[str, Sequence[str]] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Explanation:
    """What `mneme explain` says of one instance."""

    kernel: str
    record_id: str
    #: None if the recorded kernel cannot run on this GPU.
    recorded: Account | None
    #: None without a candidate, and for one that did not run.
    candidate: Account | None = None
    #: The candidate's verdict.
    result: ReplayResult | None = None
    #: Sentences on what the candidate has changed, the likely reason for its speed first.
    changes: list[str] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        """What `mneme explain` prints for it."""
        accounts = {"recorded": self.recorded, "candidate": self.candidate}
        return (
            vars(self)
            | {key: each and _account_json(each) for key, each in accounts.items()}
            | {"result": self.result and result_json(self.result)}
        )


def _account_json(account: Account) -> dict[str, Any]:
    floor = account.profile.floor
    parts = {"summary": account.summary, "findings": account.findings, "profile": account.profile}
    return {"floor_time": floor and round(floor.time), **msgspec.to_builtins(parts)}


def _against_floor(profile: Profile, floor: Floor) -> str:
    ratio = profile.time / floor.time
    times = f"{ratio:,.0f}" if ratio >= 100 else f"{ratio:.1f}"
    least = "" if floor.is_exact else "at least "
    return f"it takes {least}{times} times its floor of {format_time(floor.time)}"


def _cache_sentence(floor: Floor) -> str:
    cache = f"the L2 cache of {format_size(floor.cache_size)}" if floor.cache_size else "the cache"
    if floor.cached_time is None:
        return f"that is too much for {cache} to help"
    if floor.cached_time >= floor.memory_time:
        return f"{cache} does not make that faster"
    state = "as it is here" if floor.is_warm else "which it is not here"
    return f"if {cache} is warm, {state}, that falls to {format_time(floor.cached_time)}"


def _floor_sentences(profile: Profile) -> Iterator[str]:
    if not (floor := profile.floor):
        yield "its floor is not known, since there is too little free memory to measure a copy"
        return
    read = ("" if floor.is_exact else "at most ") + format_size(floor.read)
    written = format_size(floor.written)
    yield f"{_against_floor(profile, floor)}: it must read {read}, and write {written}"
    yield (
        f"at the measured {floor.bandwidth:,.0f} GB/s, those bytes take "
        f"{format_time(floor.memory_time)} with the launch; {_cache_sentence(floor)}"
    )
    arithmetic = sum(arithmetic_time(each, profile.clock) for each in profile.kernels)
    if any(each.has_matrix_products for each in profile.kernels):
        yield "it uses tensor cores, whose own time may keep it above that floor"
    elif arithmetic > 2 * floor.time:
        yield (
            "its arithmetic keeps it above that floor: those instructions alone take an estimated "
            f"{format_time(arithmetic)} or more"
        )


def _fill_sentence(kernel: KernelProfile) -> str:
    fill = kernel.fill
    last = fill.waves % 1 or 1
    waves = f"{fill.waves:,.1f} waves, the last {last:.0%} full" if fill.waves > 1 else ""
    return (
        f"{counted(fill.blocks, 'block')} of {counted(kernel.shape.threads, 'thread')} on "
        f"{fill.multiprocessors} multiprocessors: {waves or f'one wave, {last:.0%} full'}; "
        f"a multiprocessor holds {counted(fill.resident, 'block')}, an occupancy of "
        f"{fill.occupancy:.0%}, limited by {describe_limit(kernel)}"
    )


def _summary(profile: Profile) -> Iterator[str]:
    yield from _floor_sentences(profile)
    kernels = profile.kernels
    for each in sorted(kernels, key=lambda each: -(each.time or 0))[:_MOST_KERNELS]:
        alone = f", {format_time(each.time)} alone" if each.time else ""
        launches = f", {each.launches} times" if each.launches > 1 else ""
        name = f"{kernel_name(each)}{launches}{alone}: " if kernels[1:] or launches else ""
        yield name + _fill_sentence(each)
    if kernels[_MOST_KERNELS:]:
        yield f"it has {counted(len(kernels) - _MOST_KERNELS, 'more kernel')}"
    if profile.why_uncounted or not kernels:
        reason = profile.why_uncounted or "only those of a GPU's kernels can be"
        yield f"its accesses are not counted: {reason}"
    if any(each.has_bulk_copies for each in kernels):
        yield "its bulk copies, such as those through tensor maps, are not counted"
    if any(each.traffic and not any(own.line for own in each.traffic) for each in kernels):
        yield "a build with -lineinfo would show the source lines"


def account_of(profile: Profile, sources: Mapping[str, Sequence[str]]) -> Account:
    findings = [diagnosis_of(each, profile) for each in bottlenecks_of(profile)[:MOST_FINDINGS]]
    return Account(profile, list(_summary(profile)), findings, sources)


def in_one_line(profile: Profile) -> str:
    """For a verdict."""
    if profile.floor and is_at_floor(profile):
        return f"it is at its floor of {format_time(profile.floor.time)}"
    floor = _against_floor(profile, profile.floor) if profile.floor else ""
    first = (diagnosis_of(each, profile).message for each in bottlenecks_of(profile)[:1])
    return "; ".join(filter(None, (floor, *first)))


def describe_finding(finding: Diagnosis) -> str:
    cost = f" (estimated cost {format_time(finding.estimated_cost)})"
    return finding.message + (cost if finding.estimated_cost else "")


def traffic_cells(traffic: Traffic) -> tuple[str, ...]:
    """Under TRAFFIC_HEADINGS. Lanes, sectors and passes are for each request."""
    requests, is_global = traffic.requests, traffic.memory is Memory.GLOBAL
    transfers = f"{traffic.transfers / requests:.1f} for {traffic.fewest_transfers / requests:.1f}"
    is_loaded = is_global and traffic.operation is Operation.LOAD
    return (
        f"{traffic.memory} {traffic.operation}",
        f"{requests:,}",
        f"{traffic.lanes / requests:.1f}",
        transfers if is_global else "",
        transfers if traffic.memory is Memory.SHARED else "",
        f"{traffic.size_again / max(traffic.size, 1):.0%}" if is_loaded else "",
        f"{traffic.hottest:,}" if traffic.hottest else "",
    )


def busiest_traffic(profile: Profile, count: int) -> list[tuple[str, Traffic]]:
    """In the order of the source. Each comes with its line, or else with its kernel's name."""
    found = [(kernel, each) for kernel in profile.kernels for each in kernel.traffic or ()]
    kept = sorted(range(len(found)), key=lambda at: -cycles_of(found[at][1]))[:count]
    return [(str(e.line or kernel_name(k)), e) for k, e in map(found.__getitem__, sorted(kept))]


def _totals(profile: Profile) -> dict[str, int]:
    kernels = profile.kernels
    if not kernels:
        return {}
    totals = {"launches": sum(each.launches for each in kernels)}
    if not kernels[1:]:
        fill = kernels[0].fill
        totals |= {"blocks": fill.blocks, "registers": fill.registers}
        totals["occupancy in percent"] = round(100 * fill.occupancy)
    if any(each.traffic is None for each in kernels):
        return totals
    of_global, shared, local = ([t for k in kernels for t in chosen(k, each)] for each in Memory)
    return totals | {
        "global requests": sum(each.requests for each in of_global),
        "sectors": sum(each.transfers for each in of_global),
        "bytes loaded again": sum(e.size_again for e in of_global if e.operation is Operation.LOAD),
        "shared requests": sum(each.requests for each in shared),
        "bank conflicts": sum(each.transfers - each.fewest_transfers for each in shared),
        "updates of the hottest address": max((each.hottest for each in of_global), default=0),
        "local requests": sum(each.requests for each in local),
    }


def _reason(before: Profile, after: Profile, speed: str) -> str:
    """It names the cause whose cost has changed most in the direction of the time."""
    if speed == "tie":
        return "its time cannot be told from the recorded kernel's"
    slower, faster = (before, after) if speed == "faster" else (after, before)
    rises = defaultdict[Cause, float](float)
    for sign, profile in (1, slower), (-1, faster):
        for each in bottlenecks_of(profile):
            rises[each.cause] += sign * each.cost
    rises.pop(Cause.UNEXPLAINED, None)
    cause = max(rises, key=rises.__getitem__, default=None)
    if not cause or 4 * rises[cause] < slower.time - faster.time or rises[cause] <= 0:
        return f"it is {speed}, for no reason that these counts show"
    how = "less" if speed == "faster" else "more"
    return f"it is {speed}, probably since it loses {how} time to {noun_for(cause)}"


def changes_between(before: Profile, after: Profile, speed: str | None) -> list[str]:
    """`speed` is the verdict of the candidate's speed-up, if it has one."""
    old, new = _totals(before), _totals(after)
    figures = [
        f"{name}: from {old[name]:,} to {new[name]:,}"
        for name in old
        if name in new and abs(new[name] - old[name]) > _LEAST_CHANGE * old[name]
    ]
    return [*([_reason(before, after, speed)] if speed else []), *figures]
