"""All that is asked of a replay. judge/requests.py validates what users give, and makes one."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict

from mneme._support.defaults import DEFAULT_TIMEOUT
from mneme.arguments.arrays import Bounds, DTypes, Places
from mneme.model.checks import Checks
from mneme.model.config import Config
from mneme.model.timing import Timing
from mneme.model.variant import Variant
from mneme.rules.policy import ComparePolicy
from mneme.snapshots.snapshot import StrPath


class Rules(TypedDict, total=False):
    """The keyword arguments that say how results are compared."""

    compare_policy: StrPath | ComparePolicy | None
    rtol: Bounds
    atol: Bounds
    dtype: DTypes
    ignore: Places
    unordered: Places


class ReplayRules(Rules, total=False):
    """Those, and the one that needs the recorded kernel to run."""

    rounding: bool


class Sampling(TypedDict, total=False):
    """Those that say how a candidate is checked and timed."""

    iterations: int | None
    max_time: float | None
    warm_ups: int
    l2: str
    skip_checks: str | Iterable[str]
    assume: str | Iterable[str]
    sanitize: bool


class RunOptions(Sampling, total=False):
    """Those of `Replayer.run`."""

    save: StrPath | None
    save_slower: bool
    output_ll: StrPath | None
    bisect: bool


class ExplainOptions(ReplayRules, Sampling, total=False):
    """Those of `explain`."""

    timeout: float
    llvm: StrPath | None


class Options(ReplayRules, RunOptions, total=False):
    """All of them. Each is as the option of `mneme replay` with that name."""

    timeout: float
    workers: int | None
    llvm: StrPath | None
    passes: str | None
    fail_slower: float | None


@dataclass(frozen=True, kw_only=True)
class Request:
    """The default one asks for the recorded launch as it was."""

    variant: Variant | None = None
    config: Config = field(default_factory=Config)
    policy: ComparePolicy = field(default_factory=ComparePolicy)
    timing: Timing = field(default_factory=Timing)
    checks: Checks = field(default_factory=Checks)
    #: Seconds for one launch.
    timeout: float = DEFAULT_TIMEOUT
    workers: int | None = None
    llvm: str | None = None
    #: The command's PASSES. `with_passes` turns it into a pipeline, or into `level`.
    passes: str | None = None
    #: A level of ptxas, which applies only if it can.
    level: int | None = None
    output_ll: Path | None = None
    bisect: bool = False
    #: Where a verified candidate is saved.
    save: Path | None = None
    #: It is saved even if it is surely slower than the recorded kernel.
    saves_slower: bool = False
    #: The percentage by which a variant may be slower. None if any time will do.
    fail_slower: float | None = None
    #: The variant is given for several kernels, so only one of the recorded name will do.
    needs_namesake: bool = False
    #: A variant with the recorded machine code is not timed.
    spares_unchanged: bool = False
    #: After a mismatch, all that the launch left is examined and kept, and not a sample.
    keeps_outputs: bool = True
    #: A verified candidate's accesses are counted however long that takes.
    explains_in_full: bool = False

    @property
    def is_candidate(self) -> bool:
        return bool(self.variant) or self.config != Config()
