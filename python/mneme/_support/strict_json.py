"""JSON that any parser reads."""

import json
import math
import os
from collections.abc import Sequence

import msgspec


def number(value: float) -> float | str:
    """JSON has no infinity or NaN, so they become the strings that `float` reads."""
    return value if math.isfinite(value) else str(value)


def _with_strict_numbers(value: object) -> object:
    if isinstance(value, dict):
        return {key: _with_strict_numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_strict_numbers(item) for item in value]
    return number(value) if isinstance(value, float) else value


def dumps(value: object, indent: int | None = 2) -> str:
    """Paths become strings, and so do numbers that are not finite."""
    try:
        text = json.dumps(value, allow_nan=False, default=os.fspath)
        # Python's own indenting takes seconds for a report on many buffers.
        return msgspec.json.format(text, indent=indent) if indent else text
    except ValueError:  # A number that is not finite, or a name that is not UTF-8.
        return json.dumps(_with_strict_numbers(value), indent=indent, default=os.fspath)


def dumps_in_outline(value: object, depth: int, margin: str = "") -> str:
    """A line for each key of the outer `depth` levels. Deeper values have no spaces."""
    if not depth or not isinstance(value, dict):
        return json.dumps(_with_strict_numbers(value), separators=(",", ":"), default=os.fspath)
    lines = (
        f"{margin}{json.dumps(key)}: {dumps_in_outline(each, depth - 1, f'{margin} ')}"
        for key, each in value.items()
    )
    return "{\n" + ",\n".join(lines) + f"\n{margin[1:]}}}"


def dimensions_json(dimensions: Sequence[int]) -> dict[str, int]:
    return dict(zip("xyz", dimensions, strict=True))
