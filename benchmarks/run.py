"""Measures Mneme against its targets, and prints one table. README.md has the method."""

import argparse
import importlib.util
import json
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import MNEME, PROGRAMS, Bench, Row, Run, median, timed
from many_records import growth, many, replay_all
from replacing import replaced
from searching import cached_block, hunts, language_model, origins, pool
from variants import accuracy, pipelines, ties, variants
from with_kernel_tuner import beside_kernel_tuner, races
from with_triton import triton_variants

import mneme
from mneme._support.text import format_size, tally
from mneme.errors import MachineError

MIB, GIB = 1 << 20, 1 << 30
#: Time counts as linear while a GiB takes at most this many times as long as in the least case.
LINEAR_WITHIN = 1.25


def floor(bench: Bench, mib: int, threads: int) -> Run:
    return bench.run(bench.references, "floor", mib, threads, bench.directory)


def storm(bench: Bench) -> Iterator[Row]:
    command = [bench.features, "storm"]
    native, default, scoped, surveyed = (
        median(runs, "empty")
        for runs in bench.interleaved(
            lambda: bench.run(*command),
            lambda: bench.record(command),
            lambda: bench.record(command, "--filter-mode", "scoped"),
            lambda: bench.record(command, "--survey", only=""),
        )
    )
    beside = f"no recorder {timed(native)}"
    if shutil.which("ncu"):
        profiled = bench.run("ncu", "--kernel-name", "none", bench.references, "storm", 10000)
        beside += f"; Nsight Compute {timed(profiled.per_launch('empty'))}"
    for work, time, most in (("`storm`", default, 0.7e-6), ("`storm`, scoped", scoped, 1.2e-6)):
        figure = f"{timed(time)} a launch (+{timed(time - native)})"
        yield Row(work, figure, beside, f"+{timed(most)}", time - native <= most)
        beside = ""
    yield Row("`storm`, `--survey`", f"{timed(surveyed)} a launch (+{timed(surveyed - native)})")

    command = [bench.references, "graph", 100]
    native, time = (
        median(runs, "graph")
        for runs in bench.interleaved(lambda: bench.run(*command), lambda: bench.record(command))
    )
    figure = f"{timed(time)} a launch (+{timed(time - native)})"
    yield Row("A graph of 100 kernels, none recorded", figure, f"no recorder {timed(native)}")


def capture(bench: Bench) -> Iterator[Row]:
    dense, crowded, sparse, *floors, sparse_floor = bench.interleaved(
        lambda: bench.record([bench.features, "dense"]),
        lambda: bench.record([bench.features, "crowded"]),
        lambda: bench.record([bench.features, "sparse"]),
        lambda: floor(bench, 3072, 8),
        lambda: floor(bench, 3072, 16),
        lambda: floor(bench, 2049, 16),
    )
    native = bench.run(bench.features, "dense").per_launch("axpy")
    stall, size = median(dense, "axpy") - native, dense[0].stored
    least = min(median(runs, "floor") for runs in floors)
    old = bench.run(bench.references, "baseline", 1024, bench.directory)
    ratio = old.per_launch("baseline") / stall
    beside = f"no recorder {timed(native)}; floor {timed(least)} ({stall / least:.2f}x)"
    yield Row("`dense`, stall", timed(stall), beside, "1.5x the floor", stall <= 1.5 * least)
    beside = f"baseline {timed(old.per_launch('baseline'))} ({ratio:.0f}x)"
    yield Row("", "", beside, "20x shorter", ratio >= 20)
    beside = f"baseline {format_size(old.stored)}"
    yield Row("`dense`, stored", f"{size / GIB:.3f} GiB", beside, "3.05 GiB", size <= 3.05 * GIB)

    time, stored = median(crowded, "axpy") - native, crowded[0].stored
    yield Row(
        "`crowded`",
        f"{timed(time)}, {stored / GIB:.3f} GiB",
        f"`dense` {time / stall - 1:+.1%}, {stored / size - 1:+.1%}",
        "within 10%",
        time <= 1.1 * stall and stored <= 1.1 * size,
    )

    old = bench.run(bench.references, "baseline", 1, bench.directory)
    beside = (
        f"floor {timed(median(sparse_floor, 'floor'))}; "
        f"baseline {timed(old.per_launch('baseline'))}"
    )
    yield Row("`sparse`, stall", timed(median(sparse, "axpy")), beside)
    time = median(sparse, "epilogue")
    last = bench.record([bench.features, "sparse"])
    (file,) = bench.directory.glob("*.epilogue.*")
    size = int(last.number(r"epilogue: .* (\d+) stored")) + file.stat().st_size
    met = time <= 0.01 and size <= 2 * MIB
    yield Row("`sparse`, epilogue", f"{timed(time)}, {format_size(size)}", "", "10 ms, 2 MiB", met)
    time = bench.record([bench.features, "sparse"], keep=True).per_launch("axpy")
    yield Row("`sparse`, in a later run", timed(time), "", "25 ms", time <= 0.025)


def further(bench: Bench) -> Iterator[Row]:
    (runs,) = bench.interleaved(lambda: bench.record([bench.references, "again"], "--keep-repeats"))
    time = median(runs, "further")
    yield Row("A further record of 2 GiB, 1 MiB changed", timed(time), "", "25 ms", time <= 0.025)


def torch_step(bench: Bench) -> Iterator[Row]:
    if importlib.util.find_spec("torch") is None:
        yield Row("`torch_step`", "PyTorch is not installed")
        return
    command = [sys.executable, PROGRAMS / "frameworks.py", "torch_step"]
    plain, recorded = bench.interleaved(
        lambda: bench.run(*command), lambda: bench.record(command, only="")
    )
    native, time = (statistics.median(run.seconds for run in runs) for runs in (plain, recorded))
    size = recorded[0].stored
    count = sum(len(kernel.instances) for kernel in mneme.open_records(bench.directory))
    yield Row(
        f"`torch_step`, {count} records",
        f"{format_size(size)}, {time - native:+.1f} s",
        f"no recorder {timed(native)}",
        "300 MiB, +3 s",
        size <= 300 * MIB and time - native <= 3,
    )
    seconds, statuses = replay_all(bench)
    yield Row("Replay of those records", timed(seconds), tally(statuses), "4 s", seconds <= 4)


def memory(bench: Bench) -> Iterator[Row]:
    def peak(run: Run) -> int:
        return int(run.number(r"VmHWM:\s+(\d+) kB")) * 1024

    native = peak(bench.run(bench.references, "hold", 20))
    paces = []
    for gib in (5, 10, 20):
        floors, runs = bench.interleaved(
            partial(floor, bench, gib * 1024, 16),
            partial(bench.record, [bench.references, "hold", gib]),
        )
        used = max(map(peak, runs)) - native
        paces.append(median(runs, "axpy") / gib)
        yield Row(
            f"{gib} GiB captured",
            f"{format_size(used)} of host memory, {timed(paces[-1])} per GiB",
            f"floor {timed(median(floors, 'floor') / gib)} per GiB",
            "512 MiB, linear time",
            used <= 512 * MIB and paces[-1] <= LINEAR_WITHIN * paces[0],
        )


def replay(bench: Bench) -> Iterator[Row]:
    bench.record([bench.features, "dense"])
    command = [*MNEME, "replay", "-rdb", bench.directory, "--iterations"]
    few, many = (
        statistics.median(run.seconds for run in runs)
        for runs in bench.interleaved(
            lambda: bench.run(*command, 1, keep=True), lambda: bench.run(*command, 301, keep=True)
        )
    )
    each = (many - few) / 300
    yield Row("Replay of `dense`, the whole command", timed(few), "", "2.5 s", few <= 2.5)
    yield Row("Each further restore, launch and verify", timed(each), "", "8 ms", each <= 0.008)


def cpu(bench: Bench) -> Iterator[Row]:
    start = statistics.median(bench.run(*MNEME, "--help").seconds for _ in range(7))
    yield Row("`mneme --help`", timed(start), "", "0.3 s", start <= 0.3)
    speeds = json.loads(bench.run(bench.cpu, bench.directory / "diff").output)
    for work, key, other, share in (
        ("(Diff,1) encoding", "encode", "memcpy", 4),
        ("The same with its writes", "encode and write", "write", None),
        ("Comparison, absolute Linf", "absolute", "memcmp", 3),
        ("Comparison, relative L2", "relative", "memcmp", 3),
    ):
        figure, beside = f"{speeds[key]:.1f} GB/s", f"`{other}` {speeds[other]:.1f} GB/s"
        if share is None:
            yield Row(work, figure, beside)
        else:
            yield Row(
                work, figure, beside, f"1/{share} of it", speeds[key] >= speeds[other] / share
            )


PARTS = {
    part.__name__: part
    for part in (
        storm,
        capture,
        further,
        torch_step,
        memory,
        replay,
        many,
        variants,
        pipelines,
        triton_variants,
        beside_kernel_tuner,
        races,
        ties,
        accuracy,
        replaced,
        cached_block,
        pool,
        language_model,
        hunts,
        origins,
        growth,
        cpu,
    )
}


def name_of_gpu() -> str | None:
    try:
        from mneme.devices.cuda.driver import device_count, name_of

        return name_of(0) if device_count() else None
    except MachineError as error:
        print(f"Only the CPU is measured: {error}", file=sys.stderr)
        return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"Any of {', '.join(PARTS)}; the default is all.")
    parser.add_argument("--repeats", type=int, default=3, help="Runs that each median is of.")
    parser.add_argument("--scratch", type=Path, help="A directory with room for 21 GiB.")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    gpu = name_of_gpu()
    parts = [name for name in options.parts or PARTS if gpu or name in ("growth", "cpu")]
    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
        bench = Bench(Path(scratch), options.repeats)
        bench.build(gpu=gpu is not None)
        print(f"{gpu or 'No GPU'}\n\n| Work | Mneme | Beside it | Target | Met |\n{'|---' * 5}|")
        for row in (row for name in parts for row in PARTS[name](bench)):
            met = {True: "yes", False: "**no**", None: ""}[row.met]
            print(
                f"| {row.work} | {row.figure} | {row.beside} | {row.target} | {met} |", flush=True
            )


if __name__ == "__main__":
    main()
