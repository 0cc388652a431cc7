"""The text of an LLVM pass pipeline, as `opt -passes` takes it."""

import itertools
import math
import random
import re
from collections.abc import Iterator

from mneme._support.text import split_outside_brackets

#: What IR goes through if no pipeline is named.
DEFAULT_PIPELINE = "default<O3>"

#: A pass with its parameters, or the name before a bracket.
_NAME = re.compile(r"[^,()]+")
_BARE_INSTCOMBINE = re.compile(r"(?<![^,(])instcombine(?![^,)])")


def standard_level(passes: str) -> int | None:
    """For default<O0> to default<O3>."""
    return int(passes[-2]) if re.fullmatch(r"default<O[0-3]>", passes) else None


def without_fixpoint_check(passes: str) -> str:
    """From LLVM 18 on, a bare `instcombine` aborts unless one round reaches a fixed point.

    That check is for LLVM's own tests, and libdevice fails it.
    """
    return _BARE_INSTCOMBINE.sub("instcombine<no-verify-fixpoint>", passes)


def prefixes(passes: str) -> Iterator[tuple[str, str]]:
    """Each pass that the text names, with the pipeline that ends after it."""
    for name in _NAME.finditer(passes):
        if not passes.startswith("(", name.end()):
            text = passes[: name.end()]
            yield name[0], text + ")" * (text.count("(") - text.count(")"))


def _permutations(count: int, most: int) -> Iterator[tuple[int, ...]]:
    """All but the first; or else a sample that is the same on every machine."""
    if math.factorial(count) <= most:
        return itertools.islice(itertools.permutations(range(count)), 1, None)
    generator = random.Random(0)
    return (tuple(sorted(range(count), key=lambda _: generator.random())) for _ in range(most))


def other_orders(passes: str, most: int) -> list[str]:
    """Pipelines with the same passes. A bracket moves as a whole, unless it holds all of them."""
    elements = split_outside_brackets(passes)
    if len(elements) == 1:
        whole = re.fullmatch(r"([^(]+\()(.*)\)", passes)
        return [f"{whole[1]}{each})" for each in _shuffled(whole[2], most)] if whole else []
    # The first pass tells opt what the others run on, unless the pipeline says that itself.
    own = (f"function({each})" if re.match(r"loop(-mssa)?\(", each) else each for each in elements)
    return [f"module({each})" for each in _shuffled(",".join(own), most)]


def _shuffled(passes: str, most: int) -> list[str]:
    elements = split_outside_brackets(passes)
    orders = (",".join(elements[at] for at in each) for each in _permutations(len(elements), most))
    return [each for each in dict.fromkeys(orders) if each != passes]
