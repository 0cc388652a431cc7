"""One instance's outcome in a replay of many."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from mneme.errors import MnemeError
from mneme.model.config import Config, config_json
from mneme.model.result import ReplayResult, result_json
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
    #: None without a variant.
    change: Change | None = None
    #: Says by how much, if it is surely slower than `fail_slower` allows.
    too_slow: str = ""
    #: What `mneme replay` would exit with for this instance alone.
    exit_status: int = 0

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
