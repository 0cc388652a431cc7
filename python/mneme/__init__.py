"""Record a GPU kernel launch, then replay, verify and time it alone.

Each name is imported on first use, so that the command line starts quickly. Importing never
touches the driver.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mneme.annotation import annotate
    from mneme.comparison import BufferReport, Comparison, compare
    from mneme.compilation.variant import Variant
    from mneme.errors import InputError, MachineError, MnemeError, RecordError, SnapshotError
    from mneme.metadata import DType, Metadata, Norm, ThresholdKind
    from mneme.records import Instance, Kernel, open_records
    from mneme.replay.config import Config
    from mneme.replay.replayer import Replayer
    from mneme.replay.result import ReplayResult, Status
    from mneme.replay.timing import Speedup
    from mneme.scope import record_scope
    from mneme.snapshot import Buffer, Snapshot, load_snapshot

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
    "annotation": ("annotate",),
    "comparison": ("BufferReport", "Comparison", "compare"),
    "compilation.variant": ("Variant",),
    "errors": ("InputError", "MachineError", "MnemeError", "RecordError", "SnapshotError"),
    "metadata": ("DType", "Metadata", "Norm", "ThresholdKind"),
    "records": ("Instance", "Kernel", "open_records"),
    "replay.config": ("Config",),
    "replay.replayer": ("Replayer",),
    "replay.result": ("ReplayResult", "Status"),
    "replay.timing": ("Speedup",),
    "scope": ("record_scope",),
    "snapshot": ("Buffer", "Snapshot", "load_snapshot"),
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
