"""JSON that any parser reads."""

import json
import math
from collections.abc import Sequence
from pathlib import Path


def _plain(value: object) -> object:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Path) or (isinstance(value, float) and not math.isfinite(value)):
        return str(value)
    return value


def dumps(value: object, indent: int | None = 2) -> str:
    """JSON has no infinity or NaN, so they become the strings that `float` reads."""
    return json.dumps(_plain(value), indent=indent)


def dimensions_json(dimensions: Sequence[int]) -> dict[str, int]:
    return dict(zip("xyz", dimensions, strict=True))
