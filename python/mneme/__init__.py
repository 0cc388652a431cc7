"""Record a GPU kernel launch, then replay, verify and time it alone.

Each name is imported on first use, so that the command line starts quickly. Importing never
touches the driver.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mneme.errors import InputError, MachineError, MnemeError, RecordError, SnapshotError
    from mneme.recording.annotation import annotate
    from mneme.recording.scope import record_scope
    from mneme.records.model import Instance, Kernel, open_records
    from mneme.replay.replayer import Replayer
    from mneme.snapshots.comparison import BufferReport, Comparison, compare
    from mneme.snapshots.metadata import DType, Metadata, Norm, ThresholdKind
    from mneme.snapshots.snapshot import Buffer, Snapshot, load_snapshot
    from mneme.trial.config import Config
    from mneme.trial.result import ReplayResult, Status
    from mneme.trial.timing import Speedup
    from mneme.variants.variant import Variant

    __version__: str

__all__ = [
    "Buffer",
    "BufferReport",
    "Comparison",
    "Config",
    "DType",
    "InputError",
    "Instance",
    "Kernel",
    "MachineError",
    "Metadata",
    "MnemeError",
    "Norm",
    "RecordError",
    "ReplayResult",
    "Replayer",
    "Snapshot",
    "SnapshotError",
    "Speedup",
    "Status",
    "ThresholdKind",
    "Variant",
    "annotate",
    "compare",
    "load_snapshot",
    "open_records",
    "record_scope",
]

_EXPORTS = {
    "recording.annotation": ("annotate",),
    "snapshots.comparison": ("BufferReport", "Comparison", "compare"),
    "variants.variant": ("Variant",),
    "errors": ("InputError", "MachineError", "MnemeError", "RecordError", "SnapshotError"),
    "snapshots.metadata": ("DType", "Metadata", "Norm", "ThresholdKind"),
    "records.model": ("Instance", "Kernel", "open_records"),
    "trial.config": ("Config",),
    "replay.replayer": ("Replayer",),
    "trial.result": ("ReplayResult", "Status"),
    "trial.timing": ("Speedup",),
    "recording.scope": ("record_scope",),
    "snapshots.snapshot": ("Buffer", "Snapshot", "load_snapshot"),
}


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not TYPE_CHECKING:  # A type checker would otherwise accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version("mneme-gpu")
        for module, names in _EXPORTS.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"mneme.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'mneme' has no attribute {name!r}")
