"""How names, sizes and times are written for people."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence

#: Starts a further line of a message, as for a table. No other line break is printed as one.
CONTINUATION = "\n    "


def decode(raw: bytes) -> str:
    """Text for a name or tag that need not be UTF-8. `encode` gives the bytes back."""
    return raw.decode(errors="surrogateescape")


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def printable(text: str) -> str:
    """Spells out whatever a terminal would act on, since records may come from anyone."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def safe_name(text: str) -> str:
    """For part of a file's name, from a record that may come from anyone."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", text)[:100]


def shorten(text: str, width: int = 100) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def counted(number: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith(("ch", "ss")) else "s")
    return f"{number:,} {noun if number == 1 else plural}"


def listed(words: Sequence[str]) -> str:
    """Such as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def format_size(size: int) -> str:
    for power, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size >= 1 << power:
            return f"{size / (1 << power):.1f} {unit}"
    return f"{size} B"


def format_time(nanoseconds: float) -> str:
    for scale, unit in ((1e9, "s"), (1e6, "ms")):
        if nanoseconds >= scale:
            return f"{nanoseconds / scale:.2f} {unit}"
    return f"{nanoseconds / 1e3:.2f} us"


def format_dimensions(dimensions: Sequence[int]) -> str:
    return "x".join(map(str, dimensions)).removesuffix("x1").removesuffix("x1")


_LARGEST_COUNT = 2**63 - 1


def parse_count(text: str, least: int = 0) -> int:
    """A decimal whole number. Raises ValueError with the rule that `text` breaks."""
    if not re.fullmatch(r"[+-]?[0-9]{1,30}", text.strip()):
        raise ValueError(f"must be a whole number (got {text!r})")
    if not least <= int(text) <= _LARGEST_COUNT:
        bound = f"at least {least}" if int(text) < least else f"at most {_LARGEST_COUNT}"
        raise ValueError(f"must be {bound} (got {text})")
    return int(text)


def split_outside_brackets(text: str) -> list[str]:
    """Splits it at the commas that are in no round bracket."""
    depths = itertools.accumulate((each == "(") - (each == ")") for each in text)
    commas = [at for at, depth in enumerate(depths) if not depth and text[at] == ","]
    return [text[start + 1 : stop] for start, stop in itertools.pairwise([-1, *commas, len(text)])]


def likeness(one: str, other: str) -> float:
    """From 0 to 1. Case does not count."""
    import difflib

    return difflib.SequenceMatcher(None, one.lower()[:200], other.lower()[:200]).ratio()


def nearest_first(wanted: str, names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: (-likeness(wanted, name), name))
