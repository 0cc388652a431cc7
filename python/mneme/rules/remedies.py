"""Finds the rules under which a result that is right but not identical would pass.

Each suggestion is tried on the result before it is made.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from mneme._support.dtypes import DType
from mneme.arguments.arrays import Array
from mneme.rules.case import Case
from mneme.rules.deviation import Deviation, least_rtol
from mneme.rules.mismatch import Cause, PolicyJson
from mneme.rules.policy import (
    AddressEntry,
    Fields,
    PlaceEntry,
    entry_json,
)
from mneme.rules.resolution import typing_under

#: A suggested tolerance is this many times as wide as one result needs; or, for a kernel whose
#: results vary, as a few launches have needed.
_MARGIN, _MARGIN_OF_NOISE = 2, 4
#: Variation of a larger share of the values than this is no rounding.
WIDEST_NOISE = 0.05


@dataclass(frozen=True)
class Remedy:
    deviation: Deviation
    cause: Cause
    #: What the array's entry in a policy must say.
    fields: Fields
    #: An absolute bound that would serve too. None unless the fields are a tolerance.
    threshold: float | None = None


def _rounded_up(value: float) -> float:
    """To one significant digit."""
    if not value:
        return 0.0
    exponent = math.floor(math.log10(value := max(value, 1e-300)))
    return float(f"{math.ceil(value / 10.0**exponent - 1e-9)}e{exponent}")


def _rejects_zeros(tolerance: Fields, typical: float) -> bool:
    """Whether an array of zeros would fail, in at least about half of its elements."""
    return bool(tolerance.get("atol", 0) + tolerance.get("rtol", 0) * typical < 0.75 * typical)


def _with_tolerance(found: Deviation, margin: int) -> Remedy | None:
    errors, least = found.errors, least_rtol(found.dtype) * margin / _MARGIN
    rtol, atol = max(margin * errors.of_large, least), margin * errors.of_small
    if errors.relative <= rtol:  # No result lies so near zero that it needs atol.
        rtol, atol = max(margin * errors.relative, least), 0
    fields: Fields = {"rtol": _rounded_up(rtol), "atol": _rounded_up(atol)}
    if errors.absolute and not _rejects_zeros(fields, found.typical):
        return None
    cause = Cause.ROUNDING if found.is_rounding else Cause.NOISE
    return Remedy(found, cause, fields, _rounded_up(margin * errors.absolute))


def _placed(remedy: Remedy) -> PlaceEntry:
    return PlaceEntry(remedy.deviation.array.place or "", remedy.fields)


def _typed(case: Case, remedy: Remedy) -> Remedy:
    """Adds the type if the rule would not apply without it."""
    found = remedy.deviation
    typing = typing_under(case.policy, case.memory, found.array)
    has_subnormals = typing.is_guessed and found.dtype is DType.F16
    if typing.is_sure and not has_subnormals:
        return remedy
    return replace(remedy, fields={"builtin": found.dtype} | remedy.fields)


def _remedy_for(
    case: Case, found: Deviation, *, is_noisy: bool, is_recorded: bool
) -> Remedy | None:
    is_small = found.errors.excess < math.inf and found.scaled_error <= WIDEST_NOISE
    if found.is_rounding or (is_noisy and is_recorded and is_small):
        remedy = _with_tolerance(found, _MARGIN_OF_NOISE if is_noisy else _MARGIN)
        return remedy and _typed(case, remedy)
    if found.array.place and not found.checksum and case.actual.is_complete:
        remedy = Remedy(found, Cause.ORDER, {"unordered": True})
        if case.passes(case.policy.with_places([_placed(remedy)]), found.array):
            return remedy
    return None


def find_remedies(
    case: Case,
    deviations: Sequence[Deviation],
    noisy: Collection[Array],
    is_scratch: Callable[[Array], bool],
    *,
    is_recorded: bool = False,
) -> list[Remedy]:
    """For those of the arrays that have one. `noisy` are those that vary from launch to launch.

    Only if the kernel `is_recorded` does its variation excuse more than rounding. In an edit, that
    is how a race looks.
    """
    found = {
        d.array: _remedy_for(case, d, is_noisy=d.array in noisy, is_recorded=is_recorded)
        for d in deviations
    }
    wrong = [each for each in deviations if not found[each.array]]
    # Scratch that is ignored must leave some result that shows the kernel to be right.
    has_right_result = any(found.get(array, True) for array in case.memory.written_arrays())
    if has_right_result and all(each.array.place and is_scratch(each.array) for each in wrong):
        found |= {each.array: Remedy(each, Cause.SCRATCH, {"ignored": True}) for each in wrong}
    return list(filter(None, found.values()))


def _option_words(remedies: Sequence[Remedy], tolerance: Fields) -> Iterator[str]:
    for name in ("rtol", "atol"):
        yield from (f"--{name}", f"{tolerance[name]:g}") if tolerance.get(name) else ()
    for entry in filter(lambda each: each.place, map(_placed, remedies)):
        if "builtin" in entry.fields:
            yield from ("--dtype", f"{entry.place}={entry.fields['builtin']}")
        for option, name in (("--unordered", "unordered"), ("--ignore", "ignored")):
            yield from (option, entry.place) if name in entry.fields else ()


def as_options(case: Case, remedies: Sequence[Remedy]) -> list[str]:
    """The words to add to the command. Empty if no options pass, or if zeros would pass too."""
    bounds = [each.fields for each in remedies if each.threshold is not None]
    tolerance = {
        name: max(each.get(name, 0) for each in (*bounds, case.policy.tolerance))
        for name in (("rtol", "atol") if bounds else ())
    }
    entries = [
        replace(entry, fields={k: v for k, v in entry.fields.items() if k not in tolerance})
        for entry in map(_placed, remedies)
    ]
    policy = case.policy.with_places(each for each in entries if each.fields)
    policy = replace(policy, tolerance=policy.tolerance | tolerance)
    # The tolerance applies to every float array that the launch writes.
    for array in case.memory.written_arrays() if tolerance else ():
        typing = typing_under(policy, case.memory, array)
        if typing.dtype.is_float and typing.is_sure:
            typical, _ = case.memory.magnitudes(array, typing.dtype)
            if typical and not _rejects_zeros(tolerance, typical):
                return []
    return list(_option_words(remedies, tolerance)) if case.passes(policy) else []


def as_policy(case: Case, remedies: Sequence[Remedy]) -> tuple[PolicyJson | None, bool]:
    """One entry for each array, by its place if it has one. Also says whether that passes."""
    places = [_placed(each) for each in remedies if each.deviation.array.place]
    addresses = {}
    for remedy in remedies:
        found, array = remedy.deviation, remedy.deviation.array
        is_usable = remedy.threshold and _rejects_zeros({"atol": remedy.threshold}, found.largest)
        if not array.place and is_usable:
            span = case.memory.written(array, found.dtype.size) or range(array.size)
            fields: Fields = {"builtin": found.dtype, "threshold": remedy.threshold}
            fields |= {"threshold_kind": "absolute", "norm": "linf"}
            entry = AddressEntry(array.address + span.start, len(span), fields)
            addresses[f"{entry.address:#x}+{entry.length}"] = entry
    if not places and not addresses:
        return None, False
    policy = replace(case.policy.with_places(places), addresses=case.policy.addresses | addresses)
    contents = {
        "Arguments": {entry.place: entry_json(entry.fields) for entry in places},
        "Addresses": {key: entry_json(entry.fields) for key, entry in addresses.items()},
    }
    return contents, case.passes(policy)
