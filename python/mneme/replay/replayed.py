"""One instance's outcome in a replay of many."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mneme.errors import InputError, MnemeError
from mneme.records.model import Instance, shape_of
from mneme.trial.config import Config, config_json
from mneme.trial.result import ReplayResult, Status, result_json
from mneme.variants.variant import Variant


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

    @property
    def exit_status(self) -> int:
        """What `mneme replay` would exit with for this instance alone."""
        if self.error:
            return self.error.exit_status
        if self.result.status in (Status.COMPILE_ERROR, Status.INVALID_CONFIG):
            return InputError.exit_status
        return int(not self.result.verified)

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
            "Result": result_json(self.result),
        }
