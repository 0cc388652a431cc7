"""`mneme record --on`: what to look for, and what to say of the launch that is found."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from mneme._support.text import counted
from mneme.binary.names import short_name
from mneme.errors import InputError
from mneme.recording.reports import Report

_FLOATS = ("f16", "bf16", "f32", "f64")


@dataclass(frozen=True)
class Hunt:
    """A launch that faults always counts, since no launch can follow it."""

    for_nan: bool
    #: Empty for all.
    types: tuple[str, ...]


def parse_hunt(given: Sequence[str]) -> Hunt | None:
    """Each is a value of `--on`. Raises InputError."""
    types = []
    for text in given:
        kind, colon, name = (part.strip() for part in text.lower().partition(":"))
        if kind == "nan" and (name in _FLOATS or not colon):
            types.append(name)
        elif kind != "fault" or colon:
            raise InputError(
                f"--on must be fault, nan or nan:TYPE with one of {', '.join(_FLOATS)} "
                f"(got {text!r})"
            )
    return Hunt(bool(types), tuple(types) if all(types) else ()) if given else None


def _offenders(paths: Sequence[Path], run_id: str) -> Iterator[str]:
    from mneme.records.model import Kernel, json_of, non_finite_of  # It is slow to import.

    for kernel in map(Kernel, paths):
        stored = json_of(kernel)["instances"]
        for each in (each for each in kernel.instances if stored[each.id].get("RunId") == run_id):
            name = short_name(kernel.demangled_name)
            why = non_finite_of(each) or each.incomplete
            yield f"kept launch {each.launch_number} of {name}: {why}"
            yield from (f"  {fact.lower()}: {text}" for fact, text in each.origin.facts().items())


def describe_hunt(
    hunt: Hunt, reports: Sequence[Report], paths: Sequence[Path], run_id: str
) -> list[str]:
    """`paths` are the kernels' JSON files to which the run has added."""
    try:
        lines = list(_offenders(paths, run_id))
    except InputError as error:
        lines = [f"the launch that was kept cannot be read: {error}"]
    innocent = counted(sum(each["passed_over"]["innocent"] for each in reports), "launch")
    harm = "faulted" + (" or made a NaN or an infinity" if hunt.for_nan else "")
    examined = f"{innocent} before it" if paths else innocent
    lines.append(f"examined {examined}, of which none {harm}")
    return lines + [
        f"{short_name(name)} was the first to write a NaN, but its inputs held one already; that "
        "came from the host, or from a kernel that was not examined"
        for name in sorted({each["passed_nan_on"] for each in reports} - {""})
    ]
