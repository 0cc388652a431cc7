"""Replays one recorded launch and its variants, in a worker that stays warm."""

import threading
import weakref
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from mneme._support.defaults import DEFAULT_MAX_TIME, DEFAULT_TIMEOUT, L2, WARM_UPS
from mneme.arguments.arrays import Bounds, DTypes, Places
from mneme.building.builder import Builder
from mneme.errors import InputError
from mneme.judge.passes import run_with_options, with_passes
from mneme.judge.preparation import (
    as_l2,
    as_variant,
    check_llvm,
    check_saving,
    checked_output_ll,
    checked_record,
)
from mneme.judge.session import Session
from mneme.judge.supervisor import Supervisor, start_for
from mneme.model.checks import checks_of
from mneme.model.config import Config
from mneme.model.result import ReplayResult
from mneme.model.timing import Timing, check_seconds
from mneme.model.variant import AnyVariant
from mneme.planning.planner import Planner
from mneme.records.claims import reading
from mneme.records.model import Instance
from mneme.rules.policy import policy_of
from mneme.snapshots.snapshot import StrPath


def _close(supervisor: Supervisor, builder: Builder, claim: ExitStack, gently: bool) -> None:
    with claim:
        builder.close()
        supervisor.retire(gently=gently)


class Replayer:
    """Keeps one recorded launch on its device, to run it and its variants again and again."""

    def __init__(
        self,
        instance: Instance,
        *,
        compare_policy: StrPath | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        rtol: Bounds = None,
        atol: Bounds = None,
        dtype: DTypes = None,
        ignore: Places = (),
        unordered: Places = (),
        llvm: StrPath | None = None,
    ) -> None:
        """`timeout` is in seconds, for each launch. The others are as the command's options of the
        same names. Raises InputError.
        """
        record = checked_record(
            instance, policy_of(compare_policy, rtol, atol, dtype, ignore, unordered)
        )
        check_seconds("the timeout", timeout)
        check_llvm(llvm)
        supervisor, builder = Supervisor(start_for([record.launch])), Builder(llvm)
        candidates = Planner(record.launch, record.policy, builder)
        self._session = Session(supervisor, record, timeout, candidates)
        self._parts = supervisor, builder, reading(instance.kernel.path)
        self._instance, self._builder, self._lock = instance, builder, threading.Lock()
        self._finalizer = weakref.finalize(self, _close, *self._parts, gently=False)

    def run(
        self,
        variant: AnyVariant = None,
        config: Config | None = None,
        *,
        iterations: int | None = None,
        max_time: float = DEFAULT_MAX_TIME,
        warm_ups: int = WARM_UPS,
        l2: str = L2.WARM,
        skip_checks: str | Iterable[str] = (),
        sanitize: bool = False,
        save: StrPath | None = None,
        output_ll: StrPath | None = None,
        bisect: bool = False,
    ) -> ReplayResult:
        """Verifies and times one trial. With neither of the first two, it is the recorded launch.

        `variant` may also be what a Variant takes first: a path, or a Python function.

        Without `iterations`, it samples until the noise is under 0.5% or `max_time` seconds have
        passed. `skip_checks` names the checks to waive, and `sanitize` adds that check. If the
        trial is verified, it is saved for `mneme run` in the directory `save`.
        `output_ll` and `bisect` are as the command's options, and make it build from LLVM IR.

        Whatever is wrong with a variant is a result, whose `status` says what. Raises
        InputError for a file that cannot be read or a candidate that cannot be saved, and
        MachineError if this machine lacks a device or a compiler.
        """
        variant, timing = as_variant(variant), Timing(iterations, max_time, warm_ups, as_l2(l2))
        checks = checks_of(skip_checks, sanitize)
        output = checked_output_ll(output_ll, variant)
        launch, needs_ir = self._session.candidates.launch, bool(output or bisect)
        config, _ = with_passes(config or Config(), None, launch, variant, needs_ir=needs_ir)
        if save is not None:
            check_saving(Path(save), variant, [config])
        with self._lock:
            if not self._finalizer.alive:
                raise InputError("this replayer is closed")
            self._builder.look_again()
            result = run_with_options(
                self._session, variant, config, timing, checks, output_ll=output, bisect=bisect
            )
            if save is not None and result.verified:
                from mneme.judge.saving.drafts import Drafts

                drafts = Drafts()
                drafts.add(self._session, self._instance, variant, config)
                drafts.write(Path(save))
            return result

    def close(self) -> None:
        """Ends its processes, and so frees the device."""
        with self._lock:
            if self._finalizer.detach():
                _close(*self._parts, gently=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
