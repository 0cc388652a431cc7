"""Puts together what was measured of a mismatch, and the remedies that were found for it."""

from collections.abc import Sequence

from mneme.rules.case import Case
from mneme.rules.deviation import Deviation
from mneme.rules.mismatch import ArrayMismatch, Mismatch
from mneme.rules.noise import noise_factor
from mneme.rules.remedies import Remedy, as_options, as_policy
from mneme.snapshots.regions import Regions
from mneme.snapshots.rule import as_rule


def _remark(case: Case, regions: Regions, found: Deviation, *, has_remedy: bool) -> str:
    array, size = found.array, found.dtype.size
    offset = array.start + found.worst * size
    rule = as_rule(regions.rules_within(array.row, offset, offset + size)[0])
    if case.typing(array, regions).either_half:
        return "its values fit both f16 and bf16, so it must pass as both; see --dtype"
    if (found.is_rounding or found.is_imprecise) and not (has_remedy or case.other_result):
        return "any tolerance that admits it would excuse errors in smaller elements too"
    if found.is_biased:
        return "all that differ are off by nearly the same factor"
    if rule.threshold or rule.unordered:
        return f"the rule is {rule.describe()}"
    written = case.memory.written(array, size)
    if case.memory.before is not None and found.worst * size not in written:
        return "the recorded launch leaves that element as it was"
    if not case.policy.has_tolerance and not case.policy.places:
        return ""
    if not case.typing(array, regions).is_sure:
        return "it is compared exactly, since its type is not certain; see --dtype"
    return "" if found.dtype.is_float else "integers are compared exactly"


def mismatch_of(
    case: Case,
    regions: Regions,
    deviations: Sequence[Deviation],
    remedies: Sequence[Remedy],
    *,
    may_pass: bool = True,
) -> Mismatch:
    """`may_pass` is false if something that no rule covers is wrong too, such as a stray write."""
    causes = {each.deviation.array: each.cause for each in remedies}
    arrays = [
        ArrayMismatch(
            name=found.array.label,
            dtype=found.dtype,
            guessed=case.typing(found.array, regions).is_guessed,
            written=found.written,
            differing=found.count,
            sampled=not case.actual.is_complete,
            first=found.first,
            worst=found.worst,
            expected=found.expected,
            actual=found.actual,
            max_absolute_error=found.errors.absolute,
            max_relative_error=found.errors.relative,
            max_ulp_error=found.errors.ulp if found.dtype.is_float else None,
            cause=causes.get(found.array),
            is_rounding=found.is_rounding,
            remark=_remark(case, regions, found, has_remedy=found.array in causes),
            is_doubtful=found.may_be_rounding,
            is_imprecise=found.is_imprecise,
            noise_ratio=found.errors.excess * noise_factor(found.dtype)
            if found.is_measured and found.dtype.is_float
            else None,
        )
        for found in sorted(deviations, key=lambda each: each.array in causes)
    ]
    if not may_pass or not all(each.cause for each in arrays):
        return Mismatch(arrays)
    policy, passes = as_policy(case, remedies)
    options, tolerances = as_options(case, remedies)
    return Mismatch(arrays, options, policy if passes else None, tolerances)
