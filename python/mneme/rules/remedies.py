"""Finds the rules under which a result that is right but not identical would pass.

Each suggestion is tried on the result before it is made.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from mneme._support.dtypes import DType
from mneme.arguments.arrays import Array
from mneme.arguments.memory import LaunchMemory, Typing
from mneme.rules.case import Case
from mneme.rules.deviation import Deviation
from mneme.rules.mismatch import WIDEST_NOISE, Cause, PolicyJson, Tolerances
from mneme.rules.noise import least_rtol, own_rounding
from mneme.rules.policy import (
    TOLERANCE_FIELDS,
    AddressEntry,
    ComparePolicy,
    Fields,
    PlaceEntry,
    entry_json,
)
from mneme.rules.resolution import typing_under

#: A suggested tolerance is this many times as wide as one result needs; or, for a kernel whose
#: results vary, as a few launches have needed. A lower precision is off by more on other inputs.
_MARGIN, _MARGIN_OF_NOISE = 2, 4
_COUNTER_SIZE = 4


@dataclass(frozen=True)
class Remedy:
    deviation: Deviation
    cause: Cause
    #: What the array's entry in a policy must say. Only `--rounding` serves if it has no bounds.
    fields: Fields
    #: An absolute bound that would serve too. None unless the fields are a tolerance.
    threshold: float | None = None
    #: `--rounding` would serve too.
    is_within_noise: bool = False


def rounded_up(value: float) -> float:
    """To one significant digit."""
    if not value:
        return 0.0
    exponent = math.floor(math.log10(value := max(value, 1e-300)))
    return float(f"{math.ceil(value / 10.0**exponent - 1e-9)}e{exponent}")


def _rejects_zeros(tolerance: Fields, typical: float) -> bool:
    """Whether an array of zeros would fail, in at least about half of its elements."""
    return bool(tolerance.get("atol", 0) + tolerance.get("rtol", 0) * typical < 0.75 * typical)


def _with_tolerance(
    case: Case, found: Deviation, cause: Cause, margin: int, *, is_own_noise: bool = False
) -> Remedy | None:
    """It `is_own_noise` if the recorded kernel differs from itself by as much."""
    errors, least = found.errors, least_rtol(found.dtype) * margin / _MARGIN
    rtol, atol = max(margin * errors.of_large, least), rounded_up(margin * errors.of_small)
    # No result may lie so near zero that it needs atol, or atol may excuse others.
    looseness = max(errors.excess, 1) if found.is_imprecise else 1
    if errors.relative <= rtol or not case.admits(found.array, found.dtype, atol / looseness):
        widest_rtol = WIDEST_NOISE / margin if is_own_noise else 0
        if errors.relative > max(rtol, looseness * own_rounding(found.dtype), widest_rtol):
            return None
        rtol, atol = max(margin * errors.relative, least), 0
    fields: Fields = {"rtol": rounded_up(rtol), "atol": atol}
    if errors.absolute and not _rejects_zeros(fields, found.typical):
        return None
    return Remedy(found, cause, fields, rounded_up(margin * errors.absolute))


def _placed(remedy: Remedy) -> PlaceEntry:
    return PlaceEntry(remedy.deviation.array.place or "", remedy.fields)


def _typed(case: Case, remedy: Remedy) -> Remedy:
    """Adds the type if the rule would not apply without it."""
    found = remedy.deviation
    typing = typing_under(case.policy, case.memory, found.array)
    has_subnormals = typing.is_guessed and found.dtype is DType.F16
    if typing.either_half or (typing.is_sure and not has_subnormals):
        return remedy
    return replace(remedy, fields={"builtin": found.dtype} | remedy.fields)


def _for_rounding(
    case: Case, found: Deviation, *, is_noisy: bool, is_recorded: bool
) -> Remedy | None:
    margin, is_own = _MARGIN_OF_NOISE if is_noisy else _MARGIN, is_noisy and is_recorded
    remedy = _with_tolerance(case, found, Cause.ROUNDING, margin, is_own_noise=is_own)
    size, written = found.dtype.size, case.memory.written(found.array, found.dtype.size)
    if found.is_measured and found.first * size in written and found.last * size in written:
        remedy = replace(remedy or Remedy(found, Cause.ROUNDING, {}), is_within_noise=True)
    return remedy and _typed(case, remedy)


def _is_unused_counter(case: Case, found: Deviation) -> bool:
    """One word of an undeclared array, which the recorded launch raises from zero and this not."""
    array, memory = found.array, case.memory
    if memory.before is None or memory.known_type(array) or found.count > _COUNTER_SIZE:
        return False
    changed = memory.changed(array)
    if not changed or changed.start // _COUNTER_SIZE != changed[-1] // _COUNTER_SIZE:
        return False
    where = array.row, array.start + changed.start - changed.start % _COUNTER_SIZE, _COUNTER_SIZE
    if where[1] + _COUNTER_SIZE > array.stop or memory.table.read(*where)[-1]:
        return False
    return not (memory.read_before(*where).any() or case.actual.read(memory.table, *where).any())


def _remedy_for(
    case: Case, found: Deviation, *, is_noisy: bool, is_recorded: bool
) -> Remedy | None:
    is_small = found.errors.excess < math.inf and found.scaled_error <= WIDEST_NOISE
    if found.is_rounding:
        return _for_rounding(case, found, is_noisy=is_noisy, is_recorded=is_recorded)
    if (is_noisy and is_small) if is_recorded else (found.is_imprecise and not is_noisy):
        cause = Cause.NOISE if is_noisy else Cause.PRECISION
        remedy = _with_tolerance(case, found, cause, _MARGIN_OF_NOISE, is_own_noise=is_noisy)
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
    counters = {each.array for each in deviations if _is_unused_counter(case, each)}
    found = {
        d.array: None
        if d.array in counters and not is_recorded
        else _remedy_for(case, d, is_noisy=d.array in noisy, is_recorded=is_recorded)
        for d in deviations
    }
    wrong = [each for each in deviations if not found[each.array]]
    # Scratch that is ignored must leave some result that shows the kernel to be right.
    has_right_result = any(found.get(array, True) for array in case.memory.written_arrays())
    causes = [Cause.COUNTER if e.array in counters else Cause.SCRATCH for e in wrong]
    pairs = list(zip(wrong, causes, strict=True))
    if has_right_result and all(
        each.array.place and (cause is Cause.COUNTER or is_scratch(each.array))
        for each, cause in pairs
    ):
        found |= {each.array: Remedy(each, cause, {"ignored": True}) for each, cause in pairs}
    return list(filter(None, found.values()))


def tolerance_words(needed: Tolerances, *, names_types: bool) -> Iterator[str]:
    """Unless it `names_types`, there must be only one."""
    for dtype, fields in sorted(needed.items()):
        prefix = f"{dtype}=" if names_types else ""
        for name in filter(fields.get, ("rtol", "atol")):
            yield from (f"--{name}", f"{prefix}{fields[name]:g}")


def _place_words(remedies: Sequence[Remedy]) -> Iterator[str]:
    for entry in filter(lambda each: each.place, map(_placed, remedies)):
        if "builtin" in entry.fields:
            yield from ("--dtype", f"{entry.place}={entry.fields['builtin']}")
        for option, name in (("--unordered", "unordered"), ("--ignore", "ignored")):
            yield from (option, entry.place) if name in entry.fields else ()


def widest(one: Fields, other: Fields) -> Fields:
    return {name: max(one.get(name, 0), other.get(name, 0)) for name in ("rtol", "atol")}


def written_floats(policy: ComparePolicy, memory: LaunchMemory) -> dict[Array, Typing]:
    """The arrays to which a tolerance applies."""
    typings = {each: typing_under(policy, memory, each) for each in memory.written_arrays()}
    return {each: own for each, own in typings.items() if own.dtype.is_float and own.is_sure}


def as_options(case: Case, remedies: Sequence[Remedy]) -> tuple[list[str], Tolerances]:
    """The words to add to the command, and the tolerance that they give each type.

    There are none if no options pass, or if they would excuse errors in other elements.
    """
    entries = (
        replace(each, fields={k: v for k, v in each.fields.items() if k not in TOLERANCE_FIELDS})
        for each in map(_placed, remedies)
    )
    policy = case.policy.with_places(each for each in entries if each.fields)
    floats, needed = written_floats(policy, case.memory), Tolerances()
    by_noise = [
        each for each in remedies if each.is_within_noise and each.deviation.array in floats
    ]
    others = [each for each in remedies if not any(each is own for own in by_noise)]
    for remedy in (each for each in others if each.threshold is not None):
        typing = floats.get(remedy.deviation.array)
        for dtype in typing.possible_types if typing else [remedy.deviation.dtype]:
            needed[dtype] = widest(needed.get(dtype, policy.tolerance_for(dtype)), remedy.fields)
    for array, typing in floats.items():
        if tolerance := needed.get(typing.dtype):
            typical, _ = case.memory.magnitudes(array, typing.dtype)
            ratios = (e.deviation.errors.excess for e in others if e.cause is Cause.PRECISION)
            atol = tolerance["atol"] / max(ratios, default=1)
            is_new = tolerance["atol"] > policy.tolerance_for(typing.dtype).get("atol", 0)
            if (typical and not _rejects_zeros(tolerance, typical)) or (
                is_new and not case.admits(array, typing.dtype, atol)
            ):
                return [], {}
    policy = replace(policy, by_type=policy.by_type | needed)
    judged = [each.deviation.array for each in others] if by_noise else [None]
    if not all(case.passes(policy, each) for each in judged):
        return [], {}
    types = {dtype for each in floats.values() for dtype in each.possible_types}
    words = tolerance_words(
        needed, names_types=bool(case.policy.by_type) or len({*types, *needed}) > 1
    )
    rounding = ["--rounding"] if by_noise and not policy.rounding else []
    return [*rounding, *words, *_place_words(remedies)], needed


def as_policy(case: Case, remedies: Sequence[Remedy]) -> tuple[PolicyJson | None, bool]:
    """One entry for each array, by its place if it has one. Also says whether that passes."""
    remedies = [
        each
        for each in remedies
        if each.cause is not Cause.ROUNDING or each.fields.keys() & TOLERANCE_FIELDS
    ]
    places = [_placed(each) for each in remedies if each.deviation.array.place]
    addresses = {}
    for remedy in remedies:
        found, array = remedy.deviation, remedy.deviation.array
        if not array.place and remedy.threshold:
            span = case.memory.written(array, found.dtype.size) or range(array.size)
            fields: Fields = {"builtin": found.dtype}
            is_usable = _rejects_zeros({"atol": remedy.threshold}, found.largest)
            if is_usable and case.admits(array, found.dtype, remedy.threshold):
                fields |= {"threshold": remedy.threshold}
                fields |= {"threshold_kind": "absolute", "norm": "linf"}
            else:
                fields |= remedy.fields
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
