"""The options of `mneme record`, as the user gave them."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

#: Seconds.
DEFAULT_CAPTURE_TIMEOUT = 30.0


class FilterMode(StrEnum):
    DEFAULT = "default"
    SCOPED = "scoped"
    CONFIG = "config"


class EpilogueFormat(StrEnum):
    DIFF = "diff"
    BYTES = "bytes"
    BEST = "best"


class SnapshotStore(StrEnum):
    SHARED = "shared"
    INLINE = "inline"


class CaptureMode(StrEnum):
    REACHABLE = "reachable"
    FULL = "full"


class Grouping(StrEnum):
    """What a survey's table has a row for."""

    KERNEL = "kernel"
    RANGE = "range"
    LABEL = "label"
    VIEW = "view"
    OPERATOR = "operator"
    LINE = "line"
    MODULE = "module"


@dataclass(frozen=True)
class RecordOptions:
    """Counts and ranks are still text, since a mode that ignores them accepts malformed ones."""

    directory: Path | None = None
    filter_mode: FilterMode | None = None
    filter_config: Path | None = None
    skip: str | None = None
    max_records: str | None = None
    ranks: str | None = None
    keep_repeats: bool = False
    epilogue_format: EpilogueFormat = EpilogueFormat.DIFF
    snapshot_store: SnapshotStore = SnapshotStore.SHARED
    capture_mode: CaptureMode = CaptureMode.REACHABLE
    copy_source: bool = False
    capture_timeout: float = DEFAULT_CAPTURE_TIMEOUT
    keep_free: str | None = None
    survey: bool = False
    group_by: Grouping | None = None
    kernel: str | None = None
    range: str | None = None
    #: At most one of these two is given.
    sequence: str | None = None
    through: str | None = None
    distinct_args: bool = False
    #: Each as `--on` takes it.
    on: tuple[str, ...] = ()
    operators: bool = False
    #: Whether NVTX, Kokkos and Python are asked where a launch comes from.
    hooks: bool = True
    #: What the recorder prints: 0 nothing, 1 warnings, 2 also each record, 3 also the cost of each
    #: snapshot.
    verbosity: int = 1
