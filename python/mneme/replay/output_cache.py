"""Keeps what a search for outputs has found, so that the next command need not search again."""

import json
from contextlib import suppress
from pathlib import Path

from mneme import _core
from mneme._support import cache
from mneme.trial.messages import Findings, Open


def _key(record: Open) -> str:
    launch = record.launch
    # The extension's file stands for this installation, since another may search differently.
    files = [launch.code, launch.prologue, launch.epilogue, Path(_core.__file__)]
    stamps = [cache.stamp(path) for path in files if path]
    # The findings count tiles of regions, and these decide where the regions are cut.
    rules = (
        record.policy,
        launch.signature,
        [each.tolist() for each in vars(record.outputs).values()],
    )
    return cache.digest(stamps, launch.kernel_name, launch.shape, launch.details, *rules)


def recall(record: Open) -> Findings:
    with suppress(AttributeError, OSError, TypeError, ValueError):  # If damaged, search again.
        if path := cache.find(_key(record)):
            return {
                step: mask and {int(tile): int(bits, 16) for tile, bits in mask.items()}
                for step, mask in json.loads(path.read_bytes()).items()
            }
    return {}


def remember(record: Open, findings: Findings) -> None:
    text = json.dumps(
        {
            step: mask and {tile: hex(bits) for tile, bits in mask.items()}
            for step, mask in findings.items()
        }
    )
    with suppress(OSError):
        cache.store(_key(record), text.encode())
