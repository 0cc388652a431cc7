"""The lines that say how memory differs from what was expected."""

import math
from collections.abc import Iterator, Sequence

from mneme._support.dtypes import DType, format_value
from mneme._support.text import counted, listed, shorten
from mneme.model.problem import How, InputChange
from mneme.model.races import Order
from mneme.model.result import NoisyRange
from mneme.report.races import ADVICE_ON_ORDERS, ORDERS
from mneme.rules.mismatch import WIDEST_NOISE, ArrayMismatch, Cause
from mneme.snapshots.reports import BufferReport

_LOOKS = {
    Cause.ROUNDING: "that looks like rounding",
    Cause.PRECISION: "that looks like a drop in precision, as with TF32 or a 16-bit accumulator",
    Cause.NOISE: "that is more than rounding usually explains, but the launches vary by as much",
    Cause.ORDER: "these are the recorded elements in another order",
    Cause.COUNTER: "that looks like a library's counter of its work, which the edit leaves alone",
    Cause.SCRATCH: "that looks like scratch, since the recorded kernel writes it and then reads it",
}
#: What an array is like. `{value}` is that of the change.
_KINDS = {
    How.SCALED: "has other values",
    How.VARIED: "has varied values",
    How.SEEDED: "starts from other values than zero",
    How.NEGATIVE: "is negative",
    How.MIXED: "has mixed signs",
    How.LARGE: "is large",
    How.TINY: "is tiny",
    How.OFFSET: "has a large common offset",
    How.FAR_NEGATIVE: "is far below zero",
    How.TIES: "has ties",
    How.SOME_ZEROS: "has zeros",
    How.ZEROS: "is all zeros",
    How.INFINITE: "has some -inf",
    How.REPEATED: "has repeated values",
    How.SMALLER: "has smaller values",
    How.LARGER: "has larger values",
    How.MINUS_ONE: "has some -1",
    How.SET: "= {value}",
    How.MISALIGNED: "is aligned to only {value} bytes",
}


def format_count(count: float) -> str:
    return f"{count:,.0f}" if count < 1e9 else f"{count:.3g}"


def _more(count: int, noun: str) -> str:
    return f" (and {counted(count, f'more {noun}')})" if count else ""


def _extent(array: ArrayMismatch) -> str:
    """Such as "3 of 8 f32 elements"."""
    is_bytes = array.dtype is DType.U8 and array.guessed
    unit = "byte" if is_bytes else f"{array.dtype} element"
    text = counted(array.differing, unit)
    if array.sampled:
        text = f"at least {text}"
    elif array.differing <= array.written:
        text = f"{array.differing:,} of {counted(array.written, unit)}"
    if array.guessed and not is_bytes:
        text += " (the type is a guess)"
    return text if array.first == array.worst else f"{text}, from index {array.first} on"


def _looks(array: ArrayMismatch) -> str:
    if array.cause:
        return _LOOKS[array.cause]
    if array.is_imprecise:
        return _LOOKS[Cause.PRECISION]
    if array.is_doubtful:
        return "that is rounding only if the small elements are differences of larger terms"
    return _LOOKS[Cause.ROUNDING] if array.is_rounding else "that is not rounding"


def array_lines(array: ArrayMismatch, more_arrays: int, more_faults: int) -> Iterator[str]:
    """`more_faults` are those that are in no array."""
    others = _more(more_arrays + more_faults, "fault" if more_faults else "array")
    yield f"{array.name} differs in {_extent(array)}{others}"
    name = f"({array.name})" if " " in array.name else array.name
    expected, actual = (format_value(each, array.dtype) for each in (array.expected, array.actual))
    yield f"{name}[{array.worst}] is {actual} where {expected} was expected"
    if array.max_ulp_error is None:
        if array.differing > 1:
            yield f"the largest error is {array.max_absolute_error:,}"
    elif math.isfinite(array.max_absolute_error):
        yield (
            f"the largest errors are {array.max_absolute_error:.3g} absolute, "
            f"{array.max_relative_error:.3g} relative and {format_count(array.max_ulp_error)} ULP"
        )
    yield "; ".join(filter(None, [array.remark, _looks(array)]))


def buffer_lines(report: BufferReport, more_faults: int) -> Iterator[str]:
    unit = "byte" if report.rule.builtin.size == 1 else "element"
    yield (
        f"{report.label} has {counted(report.bad_count, f'bad {unit}')}, "
        f"the first at offset {report.first_bad_offset}{_more(more_faults, 'fault')}"
    )
    if not report.rule.is_exact:
        yield f"the error is {report.error:g}, against {report.rule.describe()}"
    if worst := report.worst:
        yield (
            f"the worst, at offset {worst.offset}, is {worst.actual!r} where {worst.expected!r} "
            "was expected"
        )


def noise_lines(
    launches: int, arrays: int, widest: NoisyRange, is_covered: bool, has_policy: bool
) -> Iterator[str]:
    """It `is_covered` if the result's policy, or else --rounding, would let each launch pass."""
    yield (
        f"nondeterministic: {launches} launches from the same inputs differ in "
        f"{counted(arrays, 'array')}"
    )
    spread = (
        f"they have a spread of {widest.spread:.3g} among {widest.dtype} values of up to "
        f"{widest.largest_value:.3g} in {widest.label}"
    )
    if is_covered and not has_policy:
        yield f"{spread}, which is rounding"
    elif is_covered:
        yield f"{spread}; the result's compare policy would cover that"
    elif not widest.dtype.is_float or not widest.spread <= WIDEST_NOISE * widest.largest_value:
        yield f"{spread}, which is not rounding, so look for a race"
    else:
        yield f"{spread}; but the record differs by more than that explains"


def _describe_change(change: InputChange) -> str:
    if change.how is How.ORDERED:
        return ORDERS[Order(change.value)]
    return f"{change.name} {_KINDS[change.how].format(value=change.value)}"


def describe_changes(changes: Sequence[InputChange]) -> str:
    """Such as "x is negative", or "n = 16381"."""
    return shorten(listed(list(map(_describe_change, changes))), 200)


def input_lines(changes: Sequence[InputChange]) -> Iterator[str]:
    """Why the recorded inputs can hide a mistake that those changes show."""
    kinds = {each.how for each in changes}
    if alike := [f"every element of {e.name} is {e.value}" for e in changes if e.how is How.VARIED]:
        text = shorten(listed(alike), 200)
        yield f"in the recording {text}, which hides a wrong index or a dropped term"
    yield from (ADVICE_ON_ORDERS[Order(e.value)] for e in changes if e.how is How.ORDERED)
    if How.SEEDED in kinds:
        yield "in the recording the kernel updates zeros there, which hides `=` in place of `+=`"
    if kinds == {How.SCALED}:
        yield "the recorded values can hide a remembered answer, a built-in one or a skipped update"
