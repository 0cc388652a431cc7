"""What `mneme run` adds to a launch."""

from collections.abc import Iterator
from functools import partial

from harness import HERE, MNEME, Bench, Row, median, timed

_LAUNCHES = 100_000
_REORDERED = "__global__ void bump(long amount, int *counter) { *counter += amount; }"


def replaced(bench: Bench) -> Iterator[Row]:
    same, reordered = bench.tiny.with_name("same"), bench.tiny.with_name("reordered")
    reordered.with_suffix(".cu").write_text(_REORDERED)
    bench.record([bench.tiny, 1, 1], only="bump")
    replay = partial(bench.run, *MNEME, "replay", "-rdb", bench.directory, "-it", 1, keep=True)
    replay("--variant", HERE / "tiny.cu", "--specialize", "--save-slower", "--save", same)
    replay(
        "--variant",
        reordered.with_suffix(".cu"),
        "--args",
        "arg1,arg0",
        "--save-slower",
        "--save",
        reordered,
    )

    def run_with(replacement: object, amount: int, count: int):
        done = bench.run(*MNEME, "run", "--use", replacement, "--", bench.tiny, amount, _LAUNCHES)
        assert f"replaced {count:,} of" in done.output, done.output
        return done

    native, recorded, *times, alone = (
        median(runs, "bump")
        for runs in bench.interleaved(
            lambda: bench.run(bench.tiny, 1, _LAUNCHES),
            lambda: bench.record([bench.tiny, 1, _LAUNCHES], only="another"),
            lambda: run_with(same, 1, _LAUNCHES + 1),
            lambda: run_with(reordered, 1, _LAUNCHES + 1),
            lambda: run_with(same, 2, 0),
        )
    )

    def figure(time: float) -> str:
        return f"{timed(time)} ({1e6 * (time - native):+.2f} us)"

    for work, time in zip(("A replaced launch", "The same with `--args`"), times, strict=True):
        yield Row(work, figure(time), f"no Mneme {timed(native)}", "+1 us", time - native <= 1e-6)
    beside = f"`mneme record` {figure(recorded)}"
    yield Row("A launch that is left alone", figure(alone), beside, "no more", alone <= recorded)
