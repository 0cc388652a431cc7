"""The lines on a race, or on an access that a kernel must not make."""

from collections.abc import Iterator, Mapping
from typing import Any

from mneme._support.text import shorten
from mneme.model.races import Cause, Order

ORDERS = {
    Order.RISING: "the first threads run ahead of the others",
    Order.FALLING: "the last threads run ahead of the others",
    Order.SHUFFLED: "the threads run in a shuffled order",
    Order.CALLER_LATE: "the caller's stream is still at work on the inputs",
}
#: For a result that changes under each.
ADVICE_ON_ORDERS = {
    **dict.fromkeys(Order, "so it has a race; look for a missing barrier, wait or atomic"),
    Order.CALLER_LATE: "make the function's other streams wait for the caller's",
}
#: What is wrong, and what to do.
_TEXTS = {
    Cause.LANES: (
        "a race on {place}, between two lanes of a warp",
        "nothing orders the two; look for a missing __syncwarp(), __syncthreads() or atomic",
    ),
    Cause.WARPS: (
        "a race on {place}, between two warps of a block",
        "nothing orders the two; look for a missing __syncthreads() or atomic",
    ),
    Cause.BLOCKS: (
        "a race on {place}, between two blocks",
        "nothing orders the two; look for a missing atomic, or a block that signals too early",
    ),
    Cause.FENCE: (
        "a race on {place}, which is handed over without a fence",
        "put a __threadfence() between the first access and the signal that follows it",
    ),
    Cause.SCOPE: (
        "a race on {place}, between two blocks",
        "an atomic that is for one block, such as atomicAdd_block, is none for other blocks",
    ),
    Cause.OUTSIDE: (
        "a stray {deed} {place}",
        "that may fault in the program, or hit other data; guard the access too",
    ),
    Cause.EARLY: (
        "it uses {place} before it has waited for its producer, and the recorded kernel waits",
        "call cudaGridDependencySynchronize() first",
    ),
    Cause.STREAM: (
        "the caller's stream does not wait for its work on another stream",
        "make that stream wait before returning, as with `cudaStreamWaitEvent` or `wait_stream`",
    ),
}
_VERBS = {"read": "reads it", "write": "writes it", "update": "updates it atomically"}


def _point(coordinates: list[int]) -> str:
    return str(tuple(coordinates) if coordinates[1:] else coordinates[0])


def _place(data: Mapping[str, Any]) -> str:
    if data["cause"] is not Cause.OUTSIDE:
        return str(data["element"] or f"byte {data['offset']:,} of shared memory")
    if data["is_shared"]:
        return f"at byte {data['offset']:,} of shared memory, which is outside the block's"
    side = "before" if data["offset"] < 0 else "past the end of"
    distance = -data["offset"] if data["offset"] < 0 else data["offset"] + 1
    return f"at byte {distance:,} {side} the allocation of {data['element']}"


def conflict_lines(data: Mapping[str, Any]) -> Iterator[str]:
    """What is wrong, and where."""
    accesses = data["accesses"]
    deed = "read" if accesses and accesses[0]["deed"] == "read" else "write"
    yield _TEXTS[data["cause"]][0].format(place=_place(data), deed=deed)
    if data["kernel"]:
        yield f"that is in the kernel {shorten(data['kernel'], 200)}"
    for each in (each for each in accesses if each["block"]):
        who = f"thread {_point(each['thread'])} of block {_point(each['block'])}"
        where = each["line"] or f"instruction {each['instruction']:#x}"
        yield f"{who} {_VERBS[each['deed']]} at {where}"
    if any(each["block"] and not each["line"] for each in accesses):
        yield "a build with -lineinfo would show the source lines"


def advice_on_conflict(data: Mapping[str, Any]) -> str:
    return _TEXTS[data["cause"]][1]
