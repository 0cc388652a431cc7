"""Judges the candidates for one kernel on all of its instances, and keeps those that pass."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from mneme.errors import InputError
from mneme.judge.engine import Engine
from mneme.judge.explaining import explained, longest_of
from mneme.judge.saving.drafts import Drafts
from mneme.judge.session import Session
from mneme.judge.trials import Judged, judge
from mneme.model.config import Config
from mneme.model.request import Request
from mneme.model.result import ReplayResult
from mneme.model.schedule import Function
from mneme.model.timing import Speedup
from mneme.model.variant import Variant
from mneme.records.model import Instance
from mneme.replacement.store import copy_replacement
from mneme.report.explanations import Explanation
from mneme.tune.ranking import SearchResult
from mneme.tune.search import Search
from mneme.tune.workload import MOST_INSTANCES, Member, overall_speedup, workload_of

#: A search starts no trial after so many seconds, since a client waits for its answer.
SEARCH_SECONDS = 30


@dataclass(frozen=True)
class Candidate:
    """An edit or a search's winner that is verified, and may be saved."""

    number: int
    speedup: Speedup | None
    variant: Variant | None
    config: Config
    #: Where a search has saved it. None if it is not a search's winner.
    replacement: Path | None = None


@dataclass(frozen=True)
class Verdict:
    #: Each instance's, up to the first that is not verified.
    results: dict[str, ReplayResult]
    is_verified: bool = False
    #: Over all instances, weighted by their launches. None if the recorded kernel cannot run here.
    speedup: Speedup | None = None
    #: It is a Python function, which cannot run inside another program.
    is_function: bool = False


class Bench:
    """It serves one thread at a time. Its methods raise MnemeError."""

    def __init__(self, instances: Sequence[Instance], request: Request) -> None:
        self.instances, self._request = instances, request
        self._members = workload_of(instances, request, most=len(instances))
        self._engine: Engine | None = None
        self._candidates, self._numbers = dict[int, Candidate](), itertools.count(1)

    @property
    def best(self) -> Candidate | None:
        candidates = self._candidates.values()
        return max(candidates, key=lambda e: e.speedup.ratio if e.speedup else 0, default=None)

    def _warm_engine(self) -> Engine:
        if not self._engine:
            self._engine = Engine(self._request, keeps_open=len(self._members) <= MOST_INSTANCES)
            self._engine.start(self._members)
        return self._engine

    def release(self) -> None:
        """Frees the device, until the next candidate comes."""
        if engine := self._engine:
            self._engine = None
            engine.close()

    def _verdict(self, request: Request, drafts: Drafts | None = None) -> Verdict:
        def judged_on(member: Member, session: Session) -> Judged:
            judged = judge(session, request)
            if drafts and judged.result.verified:
                drafts.add(session, member.instance, judged)
            return judged

        engine, results = self._warm_engine(), {}
        engine.builder.look_again()
        for member in self._members:
            judged = engine.first.serve(member, partial(judged_on, member))
            results[member.name] = judged.result
            if not judged.result.verified:
                return Verdict(results)
        is_function = bool(judged.plan and isinstance(judged.plan.schedule.step.code, Function))
        return Verdict(results, True, self._speedup([*results.values()]), is_function)

    def _keep(
        self,
        speedup: Speedup | None,
        variant: Variant | None,
        config: Config,
        saved: Path | None = None,
    ) -> Candidate:
        candidate = Candidate(next(self._numbers), speedup, variant, config, saved)
        self._candidates[candidate.number] = candidate
        return candidate

    def _speedup(self, results: Sequence[ReplayResult]) -> Speedup | None:
        speedups = [each.speedup for each in results if each.speedup]
        if len(speedups) < len(results):
            return None
        times = [each.baseline_median or 0 for each in results]
        return overall_speedup(self._members, times, speedups)

    def judge(self, variant: Variant, config: Config) -> tuple[Verdict, Candidate | None]:
        verdict = self._verdict(replace(self._request, variant=variant, config=config))
        if not verdict.is_verified or verdict.is_function:
            return verdict, None
        return verdict, self._keep(verdict.speedup, variant, config)

    def explain(self, candidate: Candidate | None) -> Explanation:
        """On the longest instance. Without a candidate, it explains the recorded kernel."""
        request, instance = self._request, longest_of(each.instance for each in self._members)
        if candidate and candidate.replacement:
            request = replace(request, variant=Variant(candidate.replacement))
        elif candidate:
            request = replace(request, variant=candidate.variant, config=candidate.config)
        member = next(each for each in self._members if each.instance is instance)
        return self._warm_engine().first.serve(member, lambda e: explained(e, instance, request))

    def tune(
        self,
        variant: Variant | None,
        config: Config,
        params: Mapping[str, Sequence[object]],
        trials: int,
        results_dir: Path,
    ) -> tuple[SearchResult, Candidate | None]:
        """There is a candidate if the winner can replace the kernel."""
        self.release()
        found = Search(
            self.instances,
            variant,
            config=config,
            params=params,
            trials=trials,
            timeout=SEARCH_SECONDS,
            launch_timeout=self._request.timeout,
            results_dir=results_dir,
            save_slower=self._request.saves_slower,
            compare_policy=self._request.policy,
            assume=self._request.checks.assumptions,
        ).run()
        if not (found.winner and found.replacement):
            return found, None
        measured = found.winner.result["speedup"]
        return found, self._keep(
            measured and Speedup(**measured), variant, config, found.replacement
        )

    def candidate(self, number: int | None) -> Candidate:
        """Without a number, the fastest."""
        if not self.best:
            raise InputError("no candidate for this kernel has been verified yet")
        if number is not None and number not in self._candidates:
            numbers = ", ".join(map(str, self._candidates))
            raise InputError(f"this kernel has no candidate {number}; it has {numbers}")
        return self.best if number is None else self._candidates[number]

    def save(self, candidate: Candidate, directory: Path) -> Verdict:
        """A candidate that no search has saved is judged again, and dropped if it then fails.

        Only a trial for saving works out the conditions that `mneme run` needs.
        """
        if candidate.replacement:
            copy_replacement(candidate.replacement, directory)
            return Verdict({}, is_verified=True)
        checks = replace(self._request.checks, is_for_saving=True)
        request = replace(self._request, variant=candidate.variant, config=candidate.config)
        drafts = Drafts(takes_slower=self._request.saves_slower)
        verdict = self._verdict(replace(request, checks=checks), drafts)
        if verdict.is_verified:
            drafts.write(directory)
        else:
            del self._candidates[candidate.number]
        return verdict
