"""Settles options, environment variables and the filter file into what the recorder is told."""

import shutil
import warnings
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from mneme._support.dtypes import DType
from mneme._support.installation import cupti_libraries
from mneme._support.text import parse_count
from mneme.binary.names import check_pattern
from mneme.errors import InputError
from mneme.recording.filter_file import Counts, Filter, Ranks, parse_ranks, read_filter_file
from mneme.recording.hunt import Hunt, parse_hunt
from mneme.recording.options import FilterMode, Grouping, RecordOptions, SnapshotStore
from mneme.recording.superseding import Run
from mneme.snapshots.metadata import native_dtype

_T = TypeVar("_T")
#: The ways to give one setting, the strongest first: each one's name and text.
_Sources = dict[str, str | None]
#: Seconds. Longer waits overflow the system's clock.
_LONGEST_WAIT = 2e6
#: Recording leaves this many bytes free, or a quarter of the disk if that is less.
_USUAL_RESERVE = 1 << 30
#: A number of records that no run reaches.
NO_LIMIT = 2**31
_INSIDE_PYTHON = Path(__file__).with_name("inside_python.py")


@dataclass(frozen=True)
class Settings:
    options: RecordOptions
    directory: Path
    mode: FilterMode
    filter: Filter
    ranks: Ranks
    only_kernels: str | None
    #: In MiB. None for the usual amount.
    keep_free: int | None
    range: str | None
    hunt: Hunt | None
    #: The pattern of `--sequence` or of `--through`.
    sequence: str | None = None

    @property
    def patterns(self) -> list[str]:
        given = [override.pattern for override in self.filter.overrides] + [self.only_kernels]
        return [pattern for pattern in given if pattern is not None]

    @property
    def follows_operators(self) -> bool:
        options = self.options
        has_pattern = self.range is not None or options.sequence is not None
        return options.operators or has_pattern or options.group_by is Grouping.OPERATOR

    @property
    def followed_modules(self) -> str:
        """A pattern for their classes. Empty for none."""
        is_all = self.options.group_by is Grouping.MODULE or self.options.sequence == ""
        return "." if is_all else self.options.sequence or ""

    @property
    def follows_lines(self) -> bool:
        """Looking up a Python line takes far longer than a launch, so it is done only on demand."""
        return ".py" in (self.range or "") or self.options.group_by is Grouping.LINE

    def _for_hunt(self) -> dict[str, Any]:
        if not self.hunt:
            return {"hunts": False, "hunts_nan": False, "nan_types": []}
        types = [native_dtype(DType(each)) for each in self.hunt.types]
        return {"hunts": True, "hunts_nan": self.hunt.for_nan, "nan_types": types}

    def for_recorder(self, run: Run) -> dict[str, Any]:
        """What cpp/recorder/Config.cpp reads. The directory must exist."""
        usual = min(_USUAL_RESERVE, shutil.disk_usage(self.directory).total // 4)
        return {
            "run_id": run.id,
            "run_started": run.started,
            "keep_free": usual if self.keep_free is None else min(self.keep_free << 20, 1 << 62),
            "ranks": self.ranks,
            "survey": self.options.survey,
            "scoped": self.mode is FilterMode.SCOPED,
            "keep_repeats": self.options.keep_repeats or bool(self.hunt),
            "defaults": asdict(self.filter.defaults),
            "overrides": [asdict(override) for override in self.filter.overrides],
            "only_kernels": self.only_kernels,
            "range": self.range,
            "sequence": self.sequence,
            "is_through": self.options.through is not None,
            "followed_modules": self.followed_modules,
            "distinct_args": self.options.distinct_args,
            **self._for_hunt(),
            "python_source": _INSIDE_PYTHON.read_text() if self.options.hooks else "",
            "follows_operators": self.follows_operators,
            "follows_lines": self.follows_lines,
            "capture_timeout_ms": round(min(self.options.capture_timeout, _LONGEST_WAIT) * 1000),
            "capture_mode": self.options.capture_mode,
            "snapshot_store": self.options.snapshot_store,
            "epilogue_format": self.options.epilogue_format,
            "verbosity": self.options.verbosity,
            "cupti_libraries": cupti_libraries(),
        }


def _strongest(sources: _Sources, parse: Callable[[str], _T], fallback: _T) -> _T:
    for name, text in sources.items():
        if text is not None:
            try:
                return parse(text)
            except ValueError as error:
                raise InputError(f"{name} {error}") from None
    return fallback


def _mode(options: RecordOptions) -> FilterMode:
    if options.filter_config is None and options.filter_mode is FilterMode.CONFIG:
        raise InputError("--filter-mode config needs a file; add --filter-config FILE")
    if options.filter_config is None:
        return options.filter_mode or FilterMode.DEFAULT
    if options.filter_mode not in (None, FilterMode.CONFIG):
        raise InputError(
            f"--filter-config cannot be used with --filter-mode {options.filter_mode}; "
            "leave one of them out"
        )
    return FilterMode.CONFIG


def _check_combination(options: RecordOptions) -> None:
    needs_hooks = options.range is not None or options.operators or options.group_by
    sequences = {"--sequence": options.sequence, "--through": options.through}
    given = [name for name, pattern in sequences.items() if pattern is not None]
    others = {
        "--through": given[1:],
        "--survey": options.survey,
        "--on": options.on,
        "--snapshot-store inline": options.snapshot_store is SnapshotStore.INLINE,
        "--no-hooks": options.sequence is not None and not options.hooks,
    }
    for other in filter(others.get, others) if given else ():
        raise InputError(f"{given[0]} cannot be used with {other}")
    for is_wrong, problem in (
        (options.on and options.survey, "--on cannot be used with --survey"),
        (
            options.on and options.snapshot_store is SnapshotStore.INLINE,
            "--on cannot be used with --snapshot-store inline",
        ),
        (options.group_by and not options.survey, "--group-by needs --survey"),
        (
            needs_hooks and not options.hooks,
            "--no-hooks cannot be used with --range, --operators or --group-by",
        ),
    ):
        if is_wrong:
            raise InputError(problem)


def _without_limits(chosen: Filter) -> Filter:
    """A hunt examines any number of launches. A kernel that gets no records stays left out."""

    def unlimited(counts: Counts) -> Counts:
        return replace(counts, max_records=counts.max_records and NO_LIMIT)

    overrides = [replace(each, counts=unlimited(each.counts)) for each in chosen.overrides]
    return replace(chosen, defaults=unlimited(chosen.defaults), overrides=overrides)


def settle(options: RecordOptions, environment: Mapping[str, str]) -> Settings:
    """Raises InputError. An empty variable counts as unset."""

    def variable(name: str) -> _Sources:
        return {name: environment.get(name) or None}

    if not options.capture_timeout > 0:
        raise InputError(f"--capture-timeout must be above 0 (got {options.capture_timeout:g})")
    _check_combination(options)
    mode, hunt = _mode(options), parse_hunt(options.on)
    skip = {"-sr/--per-kernel-skip-recordings": options.skip} | variable("MNEME_SKIP_RECORDINGS")
    most = {"-mr/--per-kernel-max-recordings": options.max_records} | variable(
        "MNEME_MAX_RECORDINGS"
    )
    kernels = {"-k/--kernel": options.kernel} | variable("MNEME_RR_KERNELS")
    chosen = read_filter_file(options.filter_config) if options.filter_config else Filter()
    only_kernels = None

    if mode is FilterMode.DEFAULT:
        counts = replace(
            chosen.defaults,
            skip=_strongest(skip, parse_count, chosen.defaults.skip),
            max_records=_strongest(most, parse_count, chosen.defaults.max_records),
        )
        chosen = replace(chosen, defaults=counts)
        only_kernels = _strongest(kernels, check_pattern, None)
    elif ignored := [name for name, text in (skip | most | kernels).items() if text is not None]:
        warnings.warn(f"ignored in {mode} mode: {', '.join(ignored)}", stacklevel=2)

    filters = mode is not FilterMode.DEFAULT or any((skip | most | kernels).values())
    if options.survey and filters:
        warnings.warn(
            "--survey counts every launch; only ranks and --range filter it", stacklevel=2
        )

    ranks = _strongest(
        {"-rr/--record-ranks": options.ranks} | variable("MNEME_RECORD_RANKS"),
        parse_ranks,
        [0] if chosen.ranks is None else chosen.ranks,
    )
    directory = options.directory or Path(environment.get("MNEME_DATA_DIR") or ".")
    keep_free = _strongest({"--keep-free": options.keep_free}, parse_count, None)
    only_range = _strongest({"--range": options.range}, check_pattern, None)
    chosen = _without_limits(chosen) if hunt else chosen
    patterns = {"--sequence": options.sequence, "--through": options.through}
    sequence = _strongest(patterns, check_pattern, None)
    if options.through is not None and only_kernels is None:
        raise InputError("--through needs the first kernel too: -k FIRST --through LAST")
    if options.sequence is not None and only_kernels is not None:
        raise InputError("--sequence records all that a call launches, so it takes no -k")
    return Settings(
        options, directory, mode, chosen, ranks, only_kernels, keep_free, only_range, hunt, sequence
    )
