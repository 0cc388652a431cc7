"""Replays one recorded launch and its variants, in a worker that stays warm."""

import weakref
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from typing import Self, Unpack

from mneme._support.defaults import DEFAULT_TIMEOUT
from mneme.errors import InputError
from mneme.judge.engine import Engine, Job
from mneme.judge.requests import (
    check_is_candidate,
    check_keywords,
    checked_record,
    request_of,
    with_passes,
)
from mneme.judge.trials import judge
from mneme.model.config import Config
from mneme.model.request import ReplayRules, RunOptions
from mneme.model.result import ReplayResult
from mneme.model.variant import AnyVariant
from mneme.records.claims import reading
from mneme.records.model import Instance
from mneme.snapshots.snapshot import StrPath


def _close(engine: Engine, claim: ExitStack, *, gently: bool) -> None:
    with claim:
        engine.close(gently=gently)


class Replayer:
    """Keeps one recorded launch on its device, to run it and its variants again and again."""

    def __init__(
        self,
        instance: Instance,
        *,
        timeout: float = DEFAULT_TIMEOUT,
        llvm: StrPath | None = None,
        assume: str | Iterable[str] = (),
        **rules: Unpack[ReplayRules],
    ) -> None:
        """`timeout` is in seconds, for each launch. The others are as the command's options of the
        same names. Raises InputError.
        """
        check_keywords(rules, ReplayRules.__annotations__)
        request = request_of(timeout=timeout, llvm=llvm, assume=assume, **rules)
        self._job = Job(instance, checked_record(instance, request.policy), request)
        self._engine = Engine(request, keeps_open=True)
        self._engine.start([self._job])
        self._engine.first.session(self._job)
        self._claim = reading(instance.kernel.path)
        self._finalizer = weakref.finalize(self, _close, self._engine, self._claim, gently=False)

    def run(
        self,
        variant: AnyVariant = None,
        config: Config | None = None,
        **options: Unpack[RunOptions],
    ) -> ReplayResult:
        """Verifies and times one trial. With neither of the first two, it is the recorded launch.

        `variant` may also be what a Variant takes first: a path, or a Python function.

        Without `iterations`, it samples until the times are steady or `max_time` seconds have
        passed. `skip_checks` names the checks to waive, and `sanitize` adds that check. `assume`
        adds to the replayer's own assumptions. If the trial is verified, it is saved for
        `mneme run` in the directory `save`.
        `output_ll` and `bisect` are as the command's options, and make it build from LLVM IR.

        Whatever is wrong with a variant is a result, whose `status` says what. Raises
        InputError for a file that cannot be read or a candidate that cannot be saved, and
        MachineError if this machine lacks a device or a compiler.
        """
        check_keywords(options, RunOptions.__annotations__)
        job = self._job
        request = with_passes(request_of(variant, config, **options), job.record.launch)
        assumptions = job.request.checks.assumptions + request.checks.assumptions
        request = replace(request, checks=replace(request.checks, assumptions=assumptions))
        check_is_candidate(request)
        with self._engine.station() as station:
            if not self._finalizer.alive:
                raise InputError("this replayer is closed")
            self._engine.builder.look_again()
            judged = judge(session := station.session(job), request)
            if request.save and judged.result.verified:
                from mneme.judge.saving.drafts import Drafts

                drafts = Drafts(takes_slower=request.saves_slower)
                drafts.add(session, job.instance, judged)
                drafts.write(request.save)
            return judged.result

    def close(self) -> None:
        """Ends its processes, and so frees the device."""
        with self._engine.station():
            if self._finalizer.detach():
                _close(self._engine, self._claim, gently=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
