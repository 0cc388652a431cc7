"""The ranked table of a finished search, which the terminal and the report both show."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from mneme._support.text import format_time
from mneme.tune.results import Outcome
from mneme.tune.space import Space


@dataclass(frozen=True)
class Conclusion:
    kernel: str
    space: Space
    baseline: dict[str, Any]
    trials: list[Outcome]
    #: Those that were measured again. If any is verified, the winner comes first.
    finalists: list[Outcome]
    advice: list[str]

    @property
    def winner(self) -> Outcome | None:
        return next((each for each in self.finalists[:1] if each.speedup), None)

    @property
    def statuses(self) -> dict[str, int]:
        return dict(Counter(each.status for each in self.trials).most_common())

    def tally(self) -> str:
        return ", ".join(f"{count} {status}" for status, count in self.statuses.items())

    def ranked(self) -> list[Outcome]:
        """The verified ones. A second measurement replaces the first."""
        again = [each.params for each in self.finalists]
        rest = [each for each in self.trials if each.params not in again]
        rest.sort(key=lambda each: -(each.speedup or 0))
        return [each for each in (*self.finalists, *rest) if each.speedup]

    def table(self, most: int) -> tuple[list[str], list[list[str]]]:
        """Headings and rows."""
        axes = list(self.space.axes)
        headings = ["Rank", "Trial", *axes, "Time", "Speed-up", "95% interval", "Registers"]
        rows = []
        for rank, each in enumerate(self.ranked()[:most], 1):
            found = each.result["speedup"] or {}
            cells = [
                f"{rank}{'*' if each in self.finalists else ''}",
                each.trial,
                *(each.params[axis] for axis in axes),
                format_time(each.result["median_time"]),
                f"{each.speedup:.3f}",
                f"{found['low']:.3f} to {found['high']:.3f}" if found.get("low") else None,
                each.result["reg_usage"],
            ]
            rows.append(["" if cell is None else str(cell) for cell in cells])
        return headings, rows
