"""A whole search, from its settings to its files."""

import time
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mneme._support import cache
from mneme._support.text import counted
from mneme.errors import InputError
from mneme.trial.defaults import DEFAULT_TIMEOUT
from mneme.trial.json_forms import result_json
from mneme.trial.messages import ReplayRequest
from mneme.trial.timing import Timing
from mneme.tune.advice import advice
from mneme.tune.choices import DEFAULT_TRIALS, SamplerName
from mneme.tune.ranking import Conclusion
from mneme.tune.report import report_html
from mneme.tune.results import open_results
from mneme.tune.samplers import InOrder, Sampler, shuffled, spread
from mneme.tune.search import confirm_winner, search
from mneme.tune.space import Space
from mneme.tune.trials import Trials
from mneme.variants.variant import Variant


def _digest_of(variant: Variant | None) -> str:
    return variant._digest(variant._read())[0] if variant else ""


@dataclass(frozen=True, kw_only=True)
class Job:
    request: ReplayRequest
    #: The demangled name.
    kernel: str
    record_id: str
    space: Space
    timing: Timing
    sampler: SamplerName
    trials: int | None
    seed: int
    #: For the whole search, and for one launch.
    seconds: float | None
    launch_seconds: float | None
    workers: int | None
    directory: Path
    resume: bool
    study_name: str | None
    storage: str | None

    @property
    def count(self) -> int:
        if self.sampler is SamplerName.EXHAUSTIVE:
            return self.space.size
        usual = self.space.size if self.sampler is SamplerName.GRID else DEFAULT_TRIALS
        return min(self.trials or usual, self.space.size)

    def _fingerprint(self) -> dict[str, str]:
        """What trials must share to be ranked together. It is the same on every machine."""
        request, space = self.request, self.space
        # A snapshot's last bytes are its checksum or, in an inline one, its arguments.
        ends = []
        for path in filter(None, (request.prologue, request.epilogue)):
            with path.open("rb") as snapshot:
                snapshot.seek(max(path.stat().st_size - 4096, 0))
                ends.append(snapshot.read())
        return {
            "record": cache.digest(request.record.name, request.shape, *ends),
            "variant": _digest_of(space.variant),
            "space": cache.digest(space.axes, space.keep),
            "compare policy": cache.digest(replace(request.policy, path=None)),
            "L2 state": self.timing.l2,
        }

    def settings(self) -> dict[str, Any]:
        """For config.json. The storage is left out, since its URL may hold a password."""
        variant = self.space.variant
        return {
            "record": self.request.record,
            "record_id": self.record_id,
            "kernel": self.kernel,
            "variant": variant and variant.path,
            "defines": variant and dict(variant.defines),
            "space": self.space.axes,
            "space_size": self.space.size,
            "keep": self.space.keep,
            "sampler": self.sampler,
            "trials": self.count,
            "seed": self.seed,
            "timeout": self.seconds,
            "iterations": self.timing.iterations,
            "warmup": self.timing.warm_ups,
            "max_time": self.timing.max_time,
            "l2": self.timing.l2,
            "results_dir": self.directory,
            "study_name": self.study_name,
            "fingerprint": self._fingerprint(),
        }

    def _sampler(self, fingerprint: str) -> Sampler:
        size, tpe = self.space.size, self.sampler is SamplerName.TPE
        at_random = tpe or self.sampler is SamplerName.RANDOM
        order = shuffled(size, self.seed) if at_random else spread(size, self.count)
        if not tpe and not self.storage:
            return InOrder(order)
        from mneme.tune.study import Study

        return Study(
            self.space,
            order,
            tpe=tpe,
            storage=self.storage,
            name=self.study_name or f"mneme-{fingerprint[:12]}",
            seed=self.seed,
            fingerprint=fingerprint,
        )

    def run(self) -> tuple[Conclusion, dict[str, Any]]:
        """Also returns summary.json. Raises InconclusiveError, InputError and MachineError."""
        started, space, settings = time.monotonic(), self.space, self.settings()
        sampler = self._sampler(cache.digest(settings["fingerprint"]))
        with (
            open_results(self.directory, settings, space, resume=self.resume) as results,
            Trials(self.request, space, self.launch_seconds or DEFAULT_TIMEOUT) as trials,
        ):
            baseline = result_json(trials.start(self.timing, self.workers, self.launch_seconds))
            results.write("baseline.json", baseline)
            if len(trials.sessions) < (self.workers or 0):
                devices = counted(len(trials.sessions), "device")
                warnings.warn(f"--workers is more than this machine's {devices}", stacklevel=2)
            learns = self.sampler is SamplerName.TPE
            limits = self.count, self.seconds
            search(trials, space, sampler, results, self.timing, *limits, learns=learns)
            found = sampler.found_elsewhere()
            found |= {
                space.index(each.params): each.speedup for each in results.outcomes if each.speedup
            }
            finalists = confirm_winner(trials, space, found, results, self.timing)
            if _digest_of(space.variant) != settings["fingerprint"]["variant"]:
                raise InputError(
                    "the variant was edited during the search, so its trials cannot be ranked; "
                    "start again with a new --results-dir"
                )
            conclusion = Conclusion(self.kernel, space, baseline, results.outcomes, finalists, [])
            if winner := conclusion.winner:
                conclusion.advice.extend(
                    advice(winner, space, self.kernel, trials.candidates.scalars)
                )
            best = winner and vars(winner) | {"advice": conclusion.advice}
            summary = {
                "kernel": self.kernel,
                "trials": len(results.outcomes),
                "space_size": space.size,
                "statuses": conclusion.statuses,
                "seconds": round(time.monotonic() - started, 3),
                "baseline_time": baseline["median_time"],
                "best": best,
                "ranking": [
                    {"trial": each.trial, "params": each.params, "speedup": each.speedup}
                    for each in conclusion.ranked()
                ],
                "report": self.directory / "report.html",
            }
            results.write("best.json", best)
            results.write("report.html", report_html(conclusion))
            results.write("summary.json", summary)
        return conclusion, summary
