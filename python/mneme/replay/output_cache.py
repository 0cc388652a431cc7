"""Keeps what a search for outputs has found, so that the next command need not search again."""

import json
from contextlib import suppress
from pathlib import Path

from mneme._support import cache
from mneme.trial.messages import Findings, ReplayRequest


def _key(request: ReplayRequest) -> str:
    search = Path(__file__).parent.parent / "worker" / "checks" / "outputs.py"
    files = [request.code, request.prologue, request.epilogue, search]
    stamps = [cache.stamp(path) for path in files if path]
    return cache.digest(stamps, request.kernel_name, request.shape, request.details, request.policy)


def recall(request: ReplayRequest) -> Findings:
    with suppress(AttributeError, OSError, TypeError, ValueError):  # Damage costs a search.
        if path := cache.find(_key(request)):
            return {
                step: mask and {int(tile): int(bits, 16) for tile, bits in mask.items()}
                for step, mask in json.loads(path.read_bytes()).items()
            }
    return {}


def remember(request: ReplayRequest, findings: Findings) -> None:
    text = json.dumps(
        {
            step: mask and {tile: hex(bits) for tile, bits in mask.items()}
            for step, mask in findings.items()
        }
    )
    with suppress(OSError):
        cache.store(_key(request), text.encode())
