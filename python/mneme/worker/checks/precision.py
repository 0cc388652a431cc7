"""Notices a candidate that passes only because its tolerance is far wider than rounding needs."""

from mneme.rules.deviation import Deviation

#: How many times the error of rounding, and that of the recorded kernel, a candidate may have.
_MOST_EXCESS, _MOST_BESIDE_RECORDED = 2, 4


def precision_warnings(candidate: list[Deviation], recorded: list[Deviation]) -> list[str]:
    """Both are the deviations of a launch that passed."""
    noise = {each.array: each.errors.excess for each in recorded}
    return [
        f"{each.array.label} passes, but is off by up to {each.scaled_error:.2g} of its values; "
        f"that is far more than {each.dtype} rounding explains, so check whether the edit computes "
        "in a lower precision"
        for each in candidate
        if each.dtype.is_float
        and each.errors.excess > max(_MOST_EXCESS, _MOST_BESIDE_RECORDED * noise.get(each.array, 0))
    ]
