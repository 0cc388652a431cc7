"""A whole search, from its settings to its files."""

import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Unpack

from mneme._support.defaults import DEFAULT_TIMEOUT
from mneme._support.text import counted, safe_name
from mneme.errors import InputError
from mneme.judge.engine import Engine
from mneme.judge.requests import check_keywords, request_of
from mneme.judge.saving.drafts import Drafts, why_too_slow
from mneme.model.config import Config, dimensions, whole_number
from mneme.model.kinds import suffixes_for
from mneme.model.request import ReplayRules, Sampling
from mneme.model.timing import check_seconds
from mneme.model.variant import AnyVariant
from mneme.planning.candidacy import NEEDS_FUSED_VARIANT, check_candidate, has_ptx
from mneme.planning.plan import Plan
from mneme.planning.scalars import scalars_of
from mneme.planning.values import RecordedValues
from mneme.records.claims import reading
from mneme.records.model import Instance, Kernel
from mneme.replacement.description import describe_saved
from mneme.replacement.store import IN_RESULTS, remove_replacement
from mneme.report.sentences import describe
from mneme.snapshots.snapshot import StrPath
from mneme.tune.advice import Terms, advice
from mneme.tune.choices import AUTOTUNE, DEFAULT_TRIALS, Keep, Knob, SamplerName
from mneme.tune.coverage import describe_coverage
from mneme.tune.final import Final
from mneme.tune.fingerprint import digest_of, fingerprint, study_fingerprint
from mneme.tune.knobs import Writer, autotune_axis, choice, knobs_of, pipelines_of, writer_of
from mneme.tune.other_instances import verify_elsewhere
from mneme.tune.ranking import SearchResult, winner_of
from mneme.tune.report import report_html
from mneme.tune.results import Outcome, Results, open_results, stored_axes
from mneme.tune.rounds import compilers, run_trials
from mneme.tune.samplers import InOrder, Sampler, shuffled, spread
from mneme.tune.space import make_space, parse_block, runs_along_y, telling_grids
from mneme.tune.trials import Trials
from mneme.tune.workload import preferences, workload_of

#: While the device starts, at most so many points are compiled.
_MOST_AHEAD = 256


class _Options(ReplayRules, Sampling, total=False):
    """The keyword arguments that a search shares with a replay."""


class Search:
    """A search for the fastest verified configuration of one kernel, as `mneme tune` runs it.

    Making it checks the arguments and raises InputError. Nothing runs, and nothing is written,
    until `run` is called. The arguments are the command's options; see docs/tuning.md.
    `config` is where the search starts.
    """

    def __init__(
        self,
        instance: Instance | Kernel | Iterable[Instance],
        variant: AnyVariant = None,
        *,
        params: Mapping[str, Iterable[object]] | None = None,
        vary: Iterable[str] | None = None,
        block_sizes: Iterable[int | Sequence[int]] = (),
        keep: str = Keep.THREADS,
        sampler: str = SamplerName.RANDOM,
        trials: int | None = None,
        seed: int = 0,
        timeout: float | None = None,
        launch_timeout: float | None = None,
        workers: int | None = None,
        results_dir: StrPath | None = None,
        resume: bool = False,
        study_name: str | None = None,
        optuna_storage: str | None = None,
        config: Config | None = None,
        passes: str | Iterable[str] = (),
        llvm: StrPath | None = None,
        save_slower: bool = False,
        **options: Unpack[_Options],
    ) -> None:
        for name, seconds in (("--timeout", timeout), ("--launch-timeout", launch_timeout)):
            check_seconds(name, 1 if seconds is None else seconds)
        whole_number("trials", 1 if trials is None else trials, 1)
        check_keywords(options, _Options.__annotations__)
        patience = launch_timeout or DEFAULT_TIMEOUT
        request = request_of(
            variant, config, timeout=patience, workers=workers, llvm=llvm, **options
        )
        self._request = replace(request, keeps_outputs=False)
        self._checks, self._timing = self._request.checks, self._request.timing
        given = instance.instances if isinstance(instance, Kernel) else instance
        self._given = [given] if isinstance(given, Instance) else list(dict.fromkeys(given))
        self._members = workload_of(self._given, self._request)
        self._instance, self._record = self._members[0].instance, self._members[0].record
        launch, variant, start = self._record.launch, self._request.variant, self._request.config
        check_candidate(launch, variant, start)
        if launch.sequence and not variant:
            raise InputError(NEEDS_FUSED_VARIANT)
        self._writer = writer_of(launch, variant)
        knobs = knobs_of(vary, launch, variant, self._writer, start)
        blocks = [dimensions("a block size", each) for each in block_sizes]
        if blocks and Knob.BLOCK not in knobs:
            raise InputError("--block-sizes needs block in --vary")
        self.results_dir = Path(results_dir or f"mneme-tune-{safe_name(self._instance.id)}")
        stored = stored_axes(self.results_dir) if resume else None
        if stored and not blocks and runs_along_y(launch.shape):
            # A stored search of such a launch may have other usual blocks than a new one gets.
            blocks = list(map(parse_block, stored.get("block", [])))
        if stored is not None and vary is None and not launch.ptx and "limit" not in stored:
            # A stored search may be from when only the PTX that a program carried was used.
            knobs = [each for each in knobs if each is Knob.BLOCK]
        if self._writer is Writer.TRITON and not params and (stored is None or AUTOTUNE in stored):
            assert variant
            params = autotune_axis(launch, variant)
        self._scalars = scalars = scalars_of(launch)
        # A record knows only of its own process, and the instances may be of several ranks.
        others = [each.record.launch for each in self._members[1:]]
        is_unsound = {
            "specialize": (scalars.is_certain and not scalars.steady)
            or any(scalars_of(each).steady != scalars.steady for each in others),
            "specialize_dims": launch.changes.shape
            or any(each.shape[:2] != launch.shape[:2] for each in others),
        }
        unsound = [name for name, value in is_unsound.items() if value]
        self._space = make_space(
            launch.shape,
            variant,
            knobs,
            choice("--keep", Keep, keep),
            blocks,
            params or {},
            unsound,
            start,
            self._telling_grids() if Knob.GRID in knobs else [],
            pipelines_of(passes, launch, variant, start, varies_order=Knob.ORDER in knobs),
        )
        self._sampler, self._seed = choice("--sampler", SamplerName, sampler), seed
        self._seconds, self._launch_seconds = timeout, launch_timeout
        self._workers, self._resume, self._saves_slower = workers, resume, save_slower
        self._study_name, self._storage = study_name, optuna_storage

        size = self._space.size
        usual = size if self._sampler is SamplerName.GRID else DEFAULT_TRIALS
        #: How many trials the results will hold, with those that are resumed.
        self.trials = (
            size if self._sampler is SamplerName.EXHAUSTIVE else min(trials or usual, size)
        )
        could_have_ptx = suffixes_for(launch.details.vendor, with_ptx=True)
        #: What the search leaves out without being asked to. Empty if it leaves out nothing.
        self.note = ""
        if self._writer in (Writer.TRITON, Writer.FUNCTION):
            self.note = (
                "there is one trial; give values to search with --param" if size == 1 else ""
            )
        elif vary is None and could_have_ptx and not has_ptx(launch, variant):
            self.note = "there is no PTX, so bounds, registers and constants are not tried"
        elif Knob.SPECIALIZE in knobs:
            notes = [describe(scalars.left_out)] if scalars.left_out else []
            if launch.changes.shape:
                notes.append(
                    "the grid and the block are not specialised, since the program changes them"
                )
            self.note = "; ".join(notes)
            if scalars.doubt:
                warnings.warn(describe(scalars.doubt), stacklevel=2)

    def _telling_grids(self) -> list[str]:
        launch = self._record.launch
        arguments = RecordedValues(launch, self._record.policy).arguments
        numbers = {each.name: each.number for each in arguments}
        return telling_grids(numbers, launch.details.multiprocessors)

    def settings(self) -> dict[str, Any]:
        """What config.json holds. The storage is left out, since its URL may hold a password."""
        variant = self._space.variant
        return {
            "record": str(self._record.launch.record),
            "record_id": self._instance.id,
            "instances": {each.name: each.weight for each in self._members},
            "start": vars(self._space.start),
            "kernel": self._instance.kernel.demangled_name,
            "variant": variant and variant.name,
            "defines": variant
            and {k: v if type(v) is int else str(v) for k, v in variant.defines.items()},
            "space": self._space.axes,
            "space_size": self._space.size,
            "specialized": self._scalars.steady_names if self._space.varies("specialize") else [],
            "keep": self._space.keep,
            "skip_checks": sorted(self._checks.waived),
            "assume": self._checks.assumptions,
            "sampler": self._sampler,
            "trials": self.trials,
            "seed": self._seed,
            "timeout": self._seconds,
            "iterations": self._timing.iterations,
            "warmup": self._timing.warm_ups,
            "max_time": self._timing.max_time,
            "l2": self._timing.l2,
            "results_dir": str(self.results_dir),
            "study_name": self._study_name,
            "fingerprint": fingerprint(
                [each.record for each in self._members], self._space, self._timing.l2
            ),
        }

    def _order(self) -> Iterable[int]:
        if self._sampler in (SamplerName.TPE, SamplerName.RANDOM):
            return shuffled(self._space.size, self._seed)
        return spread(self._space.size, self.trials)

    def _open_sampler(self, digest: str) -> Sampler:
        order, tpe = self._order(), self._sampler is SamplerName.TPE
        if not tpe and not self._storage:
            return InOrder(order)
        from mneme.tune.study import Study

        return Study(
            self._space,
            order,
            tpe=tpe,
            storage=self._storage,
            name=self._study_name or f"mneme-{digest[:12]}",
            seed=self._seed,
            fingerprint=digest,
            waived=sorted(map(str, self._checks.waived)),
        )

    def _advice(
        self, trials: Trials, winner: Outcome, results: Results, evidence: list[str]
    ) -> list[str]:
        terms = Terms(self._instance.arguments, self._scalars, self._writer)
        terms = replace(terms, has_several_instances=len(trials.members) > 1)
        if isinstance(plan := trials.plan(winner.params)[1], Plan):
            terms = replace(terms, parameters=plan.parameters, shape=plan.schedule.step.shape)
        evidence = [*filter(None, [describe_coverage(trials.space)]), *evidence]
        preferred = preferences(trials.members, winner, results.outcomes)
        return [*advice(winner, trials.space, terms, evidence), *preferred]

    def _save(self, drafts: Drafts, winner: Outcome) -> str:
        """Returns why the winner is not saved, if it is not."""
        directory = self.results_dir / IN_RESULTS
        try:
            if not drafts.all and not drafts.refusal:
                remove_replacement(directory)
                return "the winner is the recorded launch as it is"
            measured = winner.result["speedup"]
            is_slower = measured and measured["verdict"] == "slower"
            if is_slower and not self._saves_slower and not drafts.refusal:
                remove_replacement(directory)
                return why_too_slow(measured["ratio"])
            drafts.write(directory)
        except InputError as error:
            return str(error)
        return ""

    def _check_code(self, trials: Trials, sampler: Sampler, results: Results) -> None:
        """Raises InputError if earlier trials ran other code than their points would now."""
        own = {self._space.index(each.params): each.code for each in results.outcomes if each.code}
        for keys, where, remedy in (
            (own, self.results_dir, "a new --results-dir"),
            (sampler.code_elsewhere(), "the study", "another --study-name"),
        ):
            if not trials.runs_same_code(keys, compilers()):
                raise InputError(
                    f"{where}: its trials ran other code, as after a change to a header, a "
                    f"library, an imported module or the compiler; choose {remedy}"
                )

    def _check_not_edited(self, trials: Trials, results: Results, digest: str) -> None:
        """`digest` is the variant's at the start. Raises InputError."""
        trials.builder.look_again()
        first = [each for each in results.outcomes if each.code][:1]
        keys = {self._space.index(each.params): each.code for each in first}
        if digest_of(self._space.variant) != digest or not trials.runs_same_code(keys, 1):
            raise InputError(
                "the variant was edited during the search, so its trials cannot be ranked; "
                "start again with a new --results-dir"
            )

    def _conclude(
        self,
        trials: Trials,
        sampler: Sampler,
        results: Results,
        baseline: dict[str, Any],
        started: float,
        digest: str,
    ) -> SearchResult:
        space, kernel = trials.space, self._instance.kernel.demangled_name
        found = sampler.found_elsewhere()
        found |= {
            space.index(each.params): each.speedup for each in results.outcomes if each.speedup
        }
        tuned = {(each.instance.kernel.path, each.instance.id) for each in trials.members}
        every = {
            (each.kernel.path, each.id): each
            for each in (*self._instance.kernel.instances, *self._given)
        }
        others = [each for key, each in every.items() if key not in tuned]
        request = replace(self._request, llvm=trials.builder.llvm)
        elsewhere = partial(verify_elsewhere, others, space, request=request)
        final = Final(trials, space, results, self._timing, elsewhere)
        finalists = final.run(found)
        winner = winner_of(finalists)
        self._check_not_edited(trials, results, digest)
        why_not = self._save(final.drafts, winner) if winner else "no trial was verified"
        return SearchResult(
            kernel=kernel,
            axes=space.axes,
            baseline=baseline,
            trials=results.outcomes,
            finalists=finalists,
            advice=self._advice(trials, winner, results, final.elsewhere.describe())
            if winner
            else [],
            seconds=round(time.monotonic() - started, 3),
            report=self.results_dir / "report.html",
            other_instances=final.elsewhere.counts if winner else {},
            instances={each.name: each.weight for each in trials.members},
            skipped=results.skipped,
            replacement=None if why_not else self.results_dir,
            why_no_replacement=why_not,
            conditions=[] if why_not else describe_saved(self.results_dir),
        )

    def run(self) -> SearchResult:
        """Runs the search, and writes its results directory.

        Raises InputError and MachineError, and MnemeError if the record can judge no trial.
        """
        started, space, settings = time.monotonic(), self._space, self.settings()
        sampler = self._open_sampler(study_fingerprint(settings["fingerprint"]))
        with (
            reading(*{each.kernel.path for each in self._given}),
            open_results(self.results_dir, settings, space, resume=self._resume) as results,
            Engine(self._request, keeps_open=True) as engine,
        ):
            trials = Trials(engine, self._members, space)
            if self._writer is Writer.TRITON:
                trials.builder.triton.start(min(self.trials, compilers()))
            with trials.compiling_ahead(
                islice(self._order(), min(self.trials, _MOST_AHEAD)), compilers()
            ):
                baseline = trials.start(self._launch_seconds)
            results.write("baseline.json", baseline)
            trials.check_portable_code()
            trials.learn_launch()
            self._check_code(trials, sampler, results)
            if trials.devices < (self._workers or 0):
                devices = counted(trials.devices, "device")
                warnings.warn(f"--workers is more than this machine's {devices}", stacklevel=2)
            learns = self._sampler is SamplerName.TPE
            limits = self.trials, self._seconds
            run_trials(trials, space, sampler, results, self._timing, *limits, learns=learns)
            digest = settings["fingerprint"]["variant"]
            found = self._conclude(trials, sampler, results, baseline, started, digest)
            summary = found.to_json()
            results.write("best.json", summary["best"])
            results.write("report.html", report_html(found))
            results.write("summary.json", summary)
        return found
