"""The benchmarks of recording and replaying many records, and records of many allocations."""

import json
import statistics
from collections import Counter
from collections.abc import Iterator
from functools import partial

from harness import MNEME, Bench, Row, timed

from mneme._support.text import tally


def replay_all(bench: Bench) -> tuple[float, Counter[str]]:
    """The seconds that `mneme replay` takes for the last recording, and its statuses."""
    command = [*MNEME, "-v", "critical", "replay", "-rdb", bench.directory]
    (runs,) = bench.interleaved(lambda: bench.run(*command, keep=True, worst_status=1))
    report, _ = json.JSONDecoder().raw_decode(runs[-1].output)
    statuses = Counter(each["Result"]["status"] for each in report)
    return statistics.median(run.seconds for run in runs), statuses


def many(bench: Bench) -> Iterator[Row]:
    bench.record([bench.small], "--keep-repeats", "-mr", "100", only="")
    seconds, statuses = replay_all(bench)
    rate = statuses["verified"] / seconds
    work = f"Replay of {statuses.total():,} small records"
    yield Row(work, f"{rate:.0f} a second", tally(statuses), "50", rate >= 50)

    for count, most in ((10_000, 2), (100_000, 15)):
        bench.record([bench.sequence, "table", count], only="")
        seconds, statuses = replay_all(bench)
        met = seconds <= most and set(statuses) == {"verified"}
        work = f"Replay of a record of {count:,} allocations"
        yield Row(work, timed(seconds), tally(statuses), f"{most} s", met)


def growth(bench: Bench) -> Iterator[Row]:
    earlier = None
    for count in (200, 2000, 20_000):
        flags = "--keep-repeats", "-mr", str(count)
        (runs,) = bench.interleaved(partial(bench.record, [bench.repeat, count], *flags, only=""))
        seconds = statistics.median(run.seconds for run in runs)
        work = f"Recording {count:,} instances of one host kernel"
        if earlier is None:
            yield Row(work, timed(seconds))
        else:
            ratio = seconds / earlier
            yield Row(work, timed(seconds), f"{ratio:.1f}x a tenth of them", "12x", ratio <= 12)
        earlier = seconds
