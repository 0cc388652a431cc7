"""The public face of a replay."""

import threading
import weakref
from typing import Protocol, Self

from mneme.errors import InputError
from mneme.replay.session import Session
from mneme.snapshots.policy import ComparePolicy
from mneme.snapshots.snapshot import StrPath
from mneme.trial.config import Config
from mneme.trial.defaults import DEFAULT_MAX_TIME, DEFAULT_TIMEOUT, L2, WARM_UPS
from mneme.trial.messages import ReplayRequest
from mneme.trial.result import ReplayResult
from mneme.trial.timing import Timing
from mneme.variants.candidates import Candidates
from mneme.variants.variant import Variant


class Recorded(Protocol):
    """A `mneme.Instance`."""

    def _request(self, policy: ComparePolicy | StrPath | None) -> ReplayRequest: ...


def _close(session: Session, candidates: Candidates, gently: bool) -> None:
    candidates.close()
    session.close(gently=gently)


class Replayer:
    """Keeps one recorded launch on its device, to run it and its variants again and again."""

    def __init__(
        self,
        instance: Recorded,
        *,
        compare_policy: ComparePolicy | StrPath | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        """`timeout` is in seconds, for each launch. Raises InputError."""
        request = instance._request(compare_policy)
        candidates = Candidates(request)
        self._session = Session(request, timeout, candidates)
        self._parts = self._session, candidates
        self._lock = threading.Lock()
        self._finalizer = weakref.finalize(self, _close, *self._parts, gently=False)

    def run(
        self,
        variant: Variant | StrPath | None = None,
        config: Config | None = None,
        *,
        iterations: int | None = None,
        max_time: float = DEFAULT_MAX_TIME,
        warm_ups: int = WARM_UPS,
        l2: str = L2.WARM,
    ) -> ReplayResult:
        """Verifies and times one trial. With neither of the first two, it is the recorded launch.

        Without `iterations`, it samples until the noise is under 0.5% or `max_time` seconds have
        passed. Whatever is wrong with a variant is a result, whose `status` says what. Raises
        InputError for a file that cannot be read, and MachineError if this machine lacks a device
        or a compiler.
        """
        if not isinstance(variant, Variant | None):
            variant = Variant(variant)
        if l2 not in list(L2):
            raise InputError(f"l2 must be warm or cold (got {l2!r})")
        timing = Timing(iterations, max_time, warm_ups, L2(l2))
        with self._lock:
            if not self._finalizer.alive:
                raise InputError("this replayer is closed")
            return self._session.run(variant, config or Config(), timing)

    def close(self) -> None:
        """Ends its processes, and so frees the device."""
        with self._lock:
            if self._finalizer.detach():
                _close(*self._parts, gently=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
