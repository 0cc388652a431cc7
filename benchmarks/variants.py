"""The benchmarks of edited kernels, of trials and of timing."""

import json
import os
import random
import re
import shutil
import statistics
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import HERE, MNEME, Bench, Row, timed

import mneme
from mneme._support.installation import LIBRARY_DIRECTORY
from mneme._support.text import format_time
from mneme.model.pipeline import other_orders

SOURCE, LARGE = HERE / "kernels.cu", HERE / "large.cu"
TRIALS, TIES = 400, 20


def _record(bench: Bench, kernel: str) -> mneme.Instance:
    bench.record([bench.kernels], only=kernel)
    return mneme.open_records(bench.directory)[0].instances[0]


def _seconds(run: Callable[[], mneme.ReplayResult]) -> float:
    start = time.perf_counter()
    if not (result := run()).verified:
        raise SystemExit(f"A trial is not verified: {result.error}")
    return time.perf_counter() - start


def _search_time(instance: mneme.Instance, trials: int) -> float:
    options = {"vary": ["block"], "block_sizes": range(128, 128 + trials), "trials": trials}
    with tempfile.TemporaryDirectory() as scratch:
        start = time.perf_counter()
        mneme.Search(instance, iterations=5, results_dir=scratch, **options).run()
        return time.perf_counter() - start


def variants(bench: Bench) -> Iterator[Row]:
    instance = _record(bench, "brief")
    edited = bench.directory / "edited.cu"

    def edit() -> None:
        """No cache has its code, since the bound is new."""
        bound = (1 << 20) + uuid.uuid4().int % (1 << 30)
        edited.write_text(SOURCE.read_text().replace("i < n)", f"i < min(n, {bound}))"))

    command = [*MNEME, "replay", "-rdb", bench.directory, "--variant", edited]
    colds = [edit() or bench.run(*command, keep=True).seconds for _ in range(bench.repeats + 2)]
    with mneme.Replayer(instance) as replayer:
        warms = [edit() or _seconds(lambda: replayer.run(edited)) for _ in range(11)][1:]
        shapes = [mneme.Config(block=n, grid=-(-(1 << 18) // n)) for n in range(128, 128 + TRIALS)]
        rate = TRIALS / sum(
            _seconds(lambda shape=shape: replayer.run(None, shape, iterations=5))
            for shape in shapes
        )
    cold, warm = statistics.median(colds), statistics.median(warms)
    trials = TRIALS / statistics.median(
        _search_time(instance, 100 + TRIALS) - _search_time(instance, 100)
        for _ in range(bench.repeats)
    )
    work = "Trials of a search, five samples each"
    yield Row(work, f"{trials:.0f} a second", "", "1,000", trials >= 1000)
    yield Row(
        "Warm verdicts on a new shape, five samples each",
        f"{rate:.0f} a second",
        "",
        "250",
        rate >= 250,
    )
    yield Row(
        "An edited `.cu` to its verdict, the whole command", timed(cold), "", "2 s", cold <= 2
    )
    yield Row("The same in a warm replayer", timed(warm), "", "0.3 s", warm <= 0.3)

    firsts = []
    for _ in range(bench.repeats):  # A new record has no footprint in the cache.
        bench.record([bench.large], only="accumulate")
        firsts.append(bench.run(*command[:-1], LARGE, keep=True).seconds)
    first = statistics.median(firsts)
    yield Row("The first verdict on 1 GiB, updated in place", timed(first), "", "5 s", first <= 5)


def pipelines(bench: Bench) -> Iterator[Row]:
    """With no Clang here, MNEME_TEST_LLVM_BUILDS names what tests/llvm_project.py has built."""
    with tempfile.TemporaryDirectory() as scratch:
        if not (builds := os.environ.get("MNEME_TEST_LLVM_BUILDS")):
            bench.run(sys.executable, HERE.parent / "tests/llvm_project.py", builds := scratch)
        # The program may have been built against another installation.
        linked = "env", f"LD_LIBRARY_PATH={LIBRARY_DIRECTORY}", Path(builds, "app")
        bench.record(linked, only="scale")
    instance = mneme.open_records(bench.directory)[0].instances[0]

    # Two pipelines may give the same code, so each also gets a limit that no cache has seen.
    configs = [
        mneme.Config(passes=f"default<O3>,{each}", max_threads=random.randint(256, 1024))
        for each in other_orders("function(gvn,instcombine,simplifycfg,adce)", 24)[:11]
    ]
    with mneme.Replayer(instance) as replayer:
        warms = [_seconds(lambda own=each: replayer.run(None, own)) for each in configs][1:]
    warm = statistics.median(warms)
    yield Row("A new pipeline in a warm replayer", timed(warm), "", "0.5 s", warm <= 0.5)


def ties(bench: Bench) -> Iterator[Row]:
    for program, source, kernel in (
        (bench.kernels, SOURCE, "brief"),
        (bench.large, LARGE, "throughGlobal"),
    ):
        bench.record([program], only=kernel)
        command = [*MNEME, "replay", "-rdb", bench.directory, "--variant", source]
        outputs = (bench.run(*command, keep=True).output for _ in range(TIES))
        results = [json.JSONDecoder().raw_decode(each)[0][0]["Result"] for each in outputs]
        count = sum(each["speedup"]["verdict"] == "tie" for each in results)
        ratios = [each["speedup"]["ratio"] for each in results]
        yield Row(
            f"`{kernel}`, of {format_time(results[0]['median_time'])}, against its own source",
            f"{count} ties in {TIES} commands",
            f"speed-ups {min(ratios):.3f} to {max(ratios):.3f}",
            "19",
            count >= 19,
        )


def accuracy(bench: Bench) -> Iterator[Row]:
    for kernel in ("lengthy", "brief") if shutil.which("ncu") else ():
        with mneme.Replayer(_record(bench, kernel)) as replayer:
            ours = replayer.run().median_time
        profiler = ["ncu", "--clock-control", "none", "--cache-control", "none", "-k", kernel]
        profiler += ["--metrics", "gpu__time_duration.sum", "--print-units", "base", bench.kernels]
        theirs = statistics.median(
            float(re.findall(r"duration.sum +\w+ +([\d,.]+)", run.output)[-1].replace(",", ""))
            for run in bench.interleaved(lambda words=profiler: bench.run(*words))[0]
        )
        beside = f"Nsight Compute {format_time(theirs)} ({ours / theirs - 1:+.1%})"
        target = ("Within 3%", abs(ours / theirs - 1) <= 0.03) if kernel == "lengthy" else ()
        yield Row(
            f"The time that replay reports for `{kernel}`", format_time(ours), beside, *target
        )
