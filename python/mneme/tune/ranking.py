"""What a finished search found."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mneme._support.text import counted, format_time, tally
from mneme.tune.results import Outcome


def winner_of(finalists: Sequence[Outcome]) -> Outcome | None:
    return next((each for each in finalists[:1] if each.speedup), None)


@dataclass(frozen=True, kw_only=True)
class SearchResult:
    #: The demangled name.
    kernel: str
    #: The values of each axis of the space.
    axes: dict[str, list[str]]
    #: The recorded launch's result, as JSON.
    baseline: dict[str, Any]
    trials: list[Outcome]
    #: The trials that were measured again. If any is verified, the winner comes first.
    finalists: list[Outcome]
    #: What to change in the source.
    advice: list[str]
    seconds: float
    report: Path
    #: Of the kernel's other instances, how many the winner is "verified" on, how many are
    #: "unfit" for its launch, and how many are "unjudged". Zeros are left out.
    other_instances: dict[str, int] = field(default_factory=dict)
    #: How often each of the tuned instances occurs, by its id. Times are weighted by that.
    instances: dict[str, int] = field(default_factory=dict)
    #: The points that could not be launched. They do not count as trials.
    skipped: list[Outcome] = field(default_factory=list)
    #: The directory for `mneme run --use`. If it is None, the next field says why.
    replacement: Path | None = None
    why_no_replacement: str = ""
    #: A line for each of its cases, on the launches that it replaces.
    conditions: list[str] = field(default_factory=list)

    @property
    def winner(self) -> Outcome | None:
        """None if no trial was verified."""
        return winner_of(self.finalists)

    @property
    def space_size(self) -> int:
        return math.prod(map(len, self.axes.values()))

    @property
    def statuses(self) -> dict[str, int]:
        return dict(Counter(each.status for each in self.trials).most_common())

    def ranked(self) -> list[Outcome]:
        """The verified trials, the fastest first. A second measurement replaces the first."""
        again = [each.params for each in self.finalists]
        rest = [each for each in self.trials if each.params not in again]
        rest.sort(key=lambda each: -(each.speedup or 0))
        return [each for each in (*self.finalists, *rest) if each.speedup]

    def to_json(self) -> dict[str, Any]:
        """What summary.json holds."""
        return {
            "kernel": self.kernel,
            "trials": len(self.trials),
            "space_size": self.space_size,
            "statuses": self.statuses,
            "seconds": self.seconds,
            "baseline_time": self.baseline["median_time"],
            "best": self.winner and vars(self.winner) | {"advice": self.advice},
            "ranking": [
                {"trial": each.trial, "params": each.params, "speedup": each.speedup}
                for each in self.ranked()
            ],
            "other_instances": self.other_instances,
            "instances": self.instances,
            "skipped": len(self.skipped),
            "report": str(self.report),
            "replacement": self.replacement and str(self.replacement),
            "conditions": self.conditions,
        }


def describe_trials(found: SearchResult) -> str:
    text = counted(len(found.trials), "trial")
    if found.trials:
        text += f": {tally(found.statuses)}"
    if found.skipped:
        text += f"; {len(found.skipped):,} more cannot be launched"
    if len(found.instances) > 1:
        text += f"; times are means of {len(found.instances)} instances, weighted by their launches"
    return text


def ranked_table(found: SearchResult, most: int) -> tuple[list[str], list[list[str]]]:
    """The headings and rows that the terminal and the report both show."""
    headings = ["Rank", "Trial", *found.axes, "Time", "Speed-up", "95% interval", "Registers"]
    rows = []
    for rank, each in enumerate(found.ranked()[:most], 1):
        speedup = each.result["speedup"] or {}
        cells = [
            f"{rank}{'*' if each in found.finalists else ''}",
            each.trial,
            *(each.params[axis] for axis in found.axes),
            format_time(each.result["median_time"]),
            f"{each.speedup:.3f}",
            f"{speedup['low']:.3f} to {speedup['high']:.3f}" if speedup.get("low") else None,
            each.result["reg_usage"],
        ]
        rows.append(["" if cell is None else str(cell) for cell in cells])
    return headings, rows
