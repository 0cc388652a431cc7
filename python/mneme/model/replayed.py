"""One instance's outcome in a replay of many."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from mneme.errors import InputError, MissingKernelError, MnemeError
from mneme.model.config import Config, config_json
from mneme.model.result import ReplayResult, Status, is_wrong, result_json
from mneme.model.variant import Variant
from mneme.records.model import Instance, shape_of


class Change(StrEnum):
    """What a variant is to a recorded kernel."""

    #: It is verified, and has the same machine code and launch.
    UNCHANGED = "unchanged"
    FASTER = "faster"
    #: It is verified, and its time cannot be told from the recorded kernel's.
    TIE = "tie"
    SLOWER = "slower"
    WRONG = "wrong"
    #: The variant is given for several kernels, and lacks this one.
    MISSING = "missing"
    #: The result's status says why.
    UNJUDGED = "unjudged"


@dataclass(frozen=True, kw_only=True)
class Replayed:
    #: Its place among the chosen instances, from 0. Several workers finish them out of order.
    number: int
    #: The kernel's JSON.
    record: Path
    #: None if that JSON cannot be read.
    instance: Instance | None
    variant: Variant | None
    config: Config
    result: ReplayResult
    #: What a replay of this instance alone would have raised. The result's status says its kind.
    error: MnemeError | None = None
    #: Why `passes` was not applied, if it was not.
    note: str = ""
    #: The variant has the recorded machine code and launch.
    is_unchanged: bool = False
    #: The percentage by which the variant may be slower. None if any time will do.
    fail_slower: float | None = None
    #: The file that was judged, if that is a library which the variant loads.
    library: Path | None = None

    @property
    def change(self) -> Change | None:
        """None without a variant."""
        result = self.result
        if not self.variant:
            return None
        if isinstance(self.error, MissingKernelError):
            return Change.MISSING
        if not result.verified:
            return Change.WRONG if is_wrong(result) else Change.UNJUDGED
        if self.is_unchanged:
            return Change.UNCHANGED
        return Change((result.speedup and result.speedup.verdict) or Change.TIE)

    @property
    def too_slow(self) -> str:
        """Says by how much, if the whole confidence interval lies beyond `fail_slower`."""
        speedup = self.result.speedup
        if (
            self.fail_slower is None
            or not speedup
            or not speedup.high
            or speedup.verdict != "slower"
        ):
            return ""
        least = 100 * (1 / speedup.high - 1)
        text = f"it is at least {least:.1f}% slower, and --fail-slower allows {self.fail_slower:g}%"
        return text if least > self.fail_slower else ""

    @property
    def exit_status(self) -> int:
        """What `mneme replay` would exit with for this instance alone."""
        if self.change is Change.MISSING:
            return 1
        if self.error:
            return self.error.exit_status
        if self.result.status in (Status.COMPILE_ERROR, Status.INVALID_CONFIG):
            return InputError.exit_status
        return int(not self.result.verified or bool(self.too_slow))

    def to_json(self) -> dict[str, Any]:
        """What `mneme replay` prints for it."""
        instance = self.instance
        config = vars(self.config)
        if instance:
            config = config_json(self.config, shape_of(instance), self.result.shape)
        chosen = {
            "record": str(self.record),
            "record_id": instance and instance.id,
            "variant": self.variant and self.variant.name,
        }
        return {
            "Replay-config": config | chosen,
            "Kernel": instance and instance.kernel.demangled_name,
            "Change": self.change,
            "Too-slow": bool(self.too_slow),
            "Result": result_json(self.result),
        }
