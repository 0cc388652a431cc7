"""The benchmarks of small records, of hunting a bad launch, and of following PyTorch."""

import statistics
import sys
import time
import zlib
from collections.abc import Iterator
from functools import partial

from harness import MNEME, PROGRAMS, Bench, Row, median, timed

import mneme
from mneme._support.text import format_size
from mneme.records.claims import reading
from mneme.records.model import footprint_of
from mneme.snapshots.byte_set import Numbering
from mneme.snapshots.pieces import cut_up
from mneme.snapshots.snapshot import table_of

_PYTHON = sys.executable, PROGRAMS / "searching.py"
_SCOPED = "--filter-mode", "scoped"
_MIB = 1 << 20


def _instances(bench: Bench) -> list[mneme.Instance]:
    return [each for kernel in mneme.open_records(bench.directory) for each in kernel.instances]


def _size(bench: Bench, folder: str) -> int:
    return sum(path.stat().st_size for path in (bench.directory / folder).iterdir())


def _trim(bench: Bench) -> tuple[int, float, str]:
    """The bytes that stay apart from the code, the seconds, and what it says."""
    done = bench.run(*MNEME, "trim", bench.directory, keep=True)
    return done.stored - _size(bench, "mneme-code"), done.seconds, done.output


def cached_block(bench: Bench) -> Iterator[Row]:
    command = [*_PYTHON, "cached_block", 8192]
    (runs,) = bench.interleaved(lambda: bench.record(command, *_SCOPED, only=""))
    stored, pause = runs[-1].stored - _size(bench, "mneme-code"), median(runs, "pause")
    work = "A kernel on 4 MiB beside a free block of 8 GiB"
    beside = f"trimmed {format_size(_trim(bench)[0])}"
    yield Row(f"{work}: stored", format_size(stored), beside, "10 MiB", stored <= 10 * _MIB)
    yield Row(f"{work}: pause", timed(pause), "", "50 ms", pause <= 0.05)


def pool(bench: Bench) -> Iterator[Row]:
    whole = bench.record([bench.pool, 16384], only="touch").stored
    stored, seconds, _ = _trim(bench)
    stored += _size(bench, "mneme-code")
    work, beside = "A kernel on 1 MiB of a 16 GiB pool", f"{format_size(whole)} before"
    beside += f"; trimming takes {timed(seconds)}"
    yield Row(f"{work}, trimmed", format_size(stored), beside, "2 MiB", stored <= 2 * _MIB)
    with mneme.Replayer(_instances(bench)[0]) as replayer:
        configs = [mneme.Config(grid=(1 << 17) // block, block=block) for block in (64, 128, 512)]
        replayer.run(config=configs[0], iterations=5)
        start = time.perf_counter()
        assert all(replayer.run(config=each, iterations=5).verified for each in configs * 50)
        rate = 150 / (time.perf_counter() - start)
    yield Row(f"{work}: warm verdicts", f"{rate:.0f} a second", "", "200", rate >= 200)


def _distinct_bytes_touched(instances: list[mneme.Instance]) -> tuple[int, int]:
    """The bytes that the traced launches read or write, with equal chunks counted once, and zeros
    not at all. The second number is the same for all that the other records hold beyond that.
    """
    traced, rest = dict[int, int](), dict[int, int]()
    for instance, found in zip(instances, map(footprint_of, instances), strict=True):
        is_traced = found is not None and found.is_traced
        sizes = traced if is_traced else rest
        for snapshot, part in ((instance.prologue, "read"), (instance.epilogue, "written")):
            table = table_of(snapshot)
            chunks = cut_up(table.sizes, 64 << 10)
            extents = Numbering(table).extents_of(chunks)
            counts = getattr(found, part).counts(extents) if is_traced else chunks.sizes
            for *place, count in zip(*vars(chunks).values(), counts.tolist(), strict=True):
                if count and (data := table.read(*place)).any():
                    key = zlib.crc32(data) << 32 | zlib.adler32(data[:4096])
                    sizes[key] = max(sizes.get(key, 0), count)
    return sum(traced.values()), sum(size for key, size in rest.items() if key not in traced)


def language_model(bench: Bench) -> Iterator[Row]:
    whole = bench.record([*_PYTHON, "language_model"], *_SCOPED, only="").stored
    instances = _instances(bench)
    with reading(bench.directory):  # The untrimmed files stay for as long as this lasts.
        _, seconds, said = _trim(bench)
        traced, untraced = _distinct_bytes_touched(instances)
    stored = _trim(bench)[0]
    print(said, file=sys.stderr)
    yield Row(
        f"{len(instances)} records of a training step of a 1.2B model, trimmed",
        f"{format_size(stored)}, in {timed(seconds)}",
        f"{format_size(whole)} before; {format_size(traced)} are traced as touched, and launches "
        f"that cannot be traced hold {format_size(untraced)} more",
        "touched + 10%",
        stored <= 1.1 * (traced + untraced),
    )


def hunts(bench: Bench) -> Iterator[Row]:
    for case, harm in (("nan", "nan"), ("oob", "fault")):
        hunt = [*MNEME, "record", "-rdb", bench.directory, "--on", harm, "--"]
        jobs = (partial(bench.run, *each, *_PYTHON, case, worst_status=1) for each in ([], hunt))
        alone, hunted = (
            statistics.median(run.seconds for run in runs) for runs in bench.interleaved(*jobs)
        )
        kept = len(_instances(bench))
        yield Row(
            f"`--on {harm}`, which finds step 137 of 300",
            f"{kept} record, {timed(hunted)}",
            f"alone {timed(alone)}",
            "1 record, +10 s",
            kept == 1 and hunted <= alone + 10,
        )


def origins(bench: Bench) -> Iterator[Row]:
    options = {
        "with `--no-hooks`": ["--no-hooks"],
        "by default": [],
        "with `--operators`": ["--operators"],
        "with a `--range` for Python lines": ["--range", r"absent\.py"],
    }
    command = [*_PYTHON, "eager"]
    jobs = [partial(bench.record, command, "-mr", "0", *each, only="") for each in options.values()]
    alone, *times = (
        median(runs, "step") for runs in bench.interleaved(partial(bench.run, *command), *jobs)
    )
    for name, step in zip(options, times, strict=True):
        figure = f"{timed(step)} ({step / alone - 1:+.0%})"
        yield Row(f"A launch-bound PyTorch step, {name}", figure, f"no Mneme {timed(alone)}")
