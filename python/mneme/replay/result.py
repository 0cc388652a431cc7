"""The outcome of a replay."""

import statistics
from dataclasses import dataclass, field

from mneme.comparison import BufferReport
from mneme.replay.defaults import WARM_UPS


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

    @property
    def median_time(self) -> float | None:
        """In nanoseconds, without the warm-ups. None if only they ran."""
        timed = self.exec_time[WARM_UPS:]
        return statistics.median(timed) if timed else None
