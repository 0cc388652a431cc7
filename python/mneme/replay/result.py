"""The outcome of a replay."""

import statistics
from dataclasses import dataclass, field

from mneme.comparison import BufferReport
from mneme.metadata import DType
from mneme.replay.defaults import WARM_UPS


@dataclass(frozen=True)
class NoisyRange:
    """Bytes in which launches from the same inputs differ."""

    label: str
    address: int
    size: int
    #: The annotated type, or else a guess from the values.
    dtype: DType
    #: The largest difference of one element between two launches.
    spread: float
    #: The largest magnitude of an element, to weigh the spread against.
    largest_value: float
    #: An absolute bound that covers it, with a margin. None where no policy can.
    threshold: float | None


@dataclass(frozen=True)
class Nondeterminism:
    #: How many were compared with each other.
    launches: int
    ranges: list[NoisyRange]
    #: Whether the policy would have let each of them pass.
    explains_mismatch: bool

    @property
    def policy(self) -> dict[str, dict[str, dict[str, str | float]]] | None:
        """The contents of a file for `--compare-policy`."""
        entries: dict[str, dict[str, str | float]] = {
            f"{each.address:#x}+{each.size}": {
                "DType": str(each.dtype),
                "Threshold": each.threshold,
                "ThresholdKind": "absolute",
                "Norm": "linf",
            }
            for each in self.ranges
            if each.threshold is not None
        }
        return {"Addresses": entries} if entries else None


@dataclass
class ReplayResult:
    #: Every launch ran and matched the recorded result.
    verified: bool = False
    #: The kernel ran to its end.
    executed: bool = False
    #: It could not be launched, faulted or hung. A mismatch alone is no such failure.
    failed: bool = False
    #: Doing nothing would have passed too, so the verdict says little.
    noop_verifies: bool = False
    #: Nanoseconds on the device for each launch, the two warm-ups first.
    exec_time: list[int] = field(default_factory=list)
    #: Registers and local bytes per thread, and constant bytes. None on the host vendor.
    reg_usage: int | None = None
    local_mem_usage: int | None = None
    const_mem_usage: int | None = None
    #: Why it is not verified. Empty if it is.
    error: str = ""
    device: str = ""
    #: How the replay differs from the recorded launch, in ways that may change its timing.
    notes: list[str] = field(default_factory=list)
    #: From the launch that did not match, or else each buffer's with the largest error.
    buffers: list[BufferReport] = field(default_factory=list)
    #: Set if a mismatch was followed by launches that disagreed with each other.
    nondeterminism: Nondeterminism | None = None

    @property
    def median_time(self) -> float | None:
        """In nanoseconds, without the warm-ups. None if only they ran."""
        timed = self.exec_time[WARM_UPS:]
        return statistics.median(timed) if timed else None
