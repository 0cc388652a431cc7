"""Finds one set of options with which all instances of a directory would pass."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mneme._support.dtypes import values_of
from mneme.arguments.memory import LaunchMemory
from mneme.records.model import Instance, memory_of
from mneme.rules.mismatch import Mismatch, Tolerances
from mneme.rules.noise import harmless_share
from mneme.rules.policy import ComparePolicy
from mneme.rules.remedies import tolerance_words, widest, written_floats

#: Any data that has both signs has a few elements near zero, and so many percent are let be.
_NEGLIGIBLE = 1
_ROUNDING = "--rounding"


class Need(NamedTuple):
    instance: Instance
    #: None if it is verified.
    mismatch: Mismatch | None


def _for_places(need: Need) -> list[tuple[str, str]]:
    """Each option of its own that names a place, with its value."""
    words = [each for each in need.mismatch.options if each != _ROUNDING] if need.mismatch else []
    pairs = zip(words[::2], words[1::2], strict=True)
    return [(option, value) for option, value in pairs if option not in ("--rtol", "--atol")]


def _suffers(need: Need, memory: LaunchMemory, common: Tolerances) -> bool:
    """Whether another instance's absolute tolerance would excuse errors in this one's elements."""
    own = need.mismatch.tolerances if need.mismatch else {}
    for array, typing in written_floats(ComparePolicy(), memory).items():
        dtype = typing.dtype
        if (atol := common.get(dtype, {}).get("atol", 0)) > own.get(dtype, {}).get("atol", 0):
            sizes = abs(values_of(memory.sample(array), dtype))
            sizes = sizes[sizes > 0]
            if sizes.size and atol > harmless_share(dtype) * np.percentile(sizes, _NEGLIGIBLE):
                return True
    return False


def common_options(needs: Sequence[Need]) -> list[str]:
    """Each mismatch must have options. Empty if those of one would excuse errors in another.

    Raises InputError.
    """
    common, types = Tolerances(), set()
    for mismatch in filter(None, (each.mismatch for each in needs)):
        for dtype, fields in mismatch.tolerances.items():
            common[dtype] = widest(common.get(dtype, {}), fields)
    pairs = list(dict.fromkeys(pair for each in needs for pair in _for_places(each)))
    for need in needs:
        memory = memory_of(need.instance)
        others = (value.partition("=")[0] for _, value in {*pairs} - {*_for_places(need)})
        if _suffers(need, memory, common) or any(map(memory.arrays.find, others)):
            return []
        types |= {each.dtype for each in written_floats(ComparePolicy(), memory).values()}
    words = tolerance_words(common, names_types=len({*types, *common}) > 1)
    rounding = {_ROUNDING} & {e for each in needs if each.mismatch for e in each.mismatch.options}
    return [*rounding, *words, *itertools.chain.from_iterable(pairs)]
