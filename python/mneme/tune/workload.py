"""The instances that a search is for, and what their results come to together."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from mneme._support.text import counted, format_dimensions
from mneme.errors import InputError
from mneme.judge.engine import Job
from mneme.judge.requests import checked_record
from mneme.judge.verdict import concluded
from mneme.model.finding import Hint
from mneme.model.request import Request
from mneme.model.result import ReplayResult, result_json
from mneme.model.timing import Speedup, verdict_of
from mneme.records.model import Instance
from mneme.tune.results import Outcome

#: Each has a worker, and its memory, on the device. The winner is verified on the others.
MOST_INSTANCES = 8
#: An instance wants other settings only if those are surely faster by this factor.
_NOTABLE = 1.05


@dataclass(frozen=True, eq=False, kw_only=True)
class Member(Job):
    #: The instance's id, with a number if an earlier member has the same.
    name: str

    @property
    def weight(self) -> int:
        return self.instance.occurrences or 1


def workload_of(
    given: Sequence[Instance], request: Request, most: int = MOST_INSTANCES
) -> list[Member]:
    """The one that takes the most of the program's time comes first. Raises InputError."""
    if len({each.kernel.name for each in given}) != 1:
        raise InputError("a search is of one kernel; choose it with -k")
    instances = sorted(given, key=lambda each: -(each.occurrences or 1) * (each.program_time or 1))
    members, seen = [], Counter[str]()
    for each in instances[:most]:
        seen[each.id] += 1
        name = each.id + (f" ({seen[each.id]})" if seen[each.id] > 1 else "")
        members.append(Member(each, checked_record(each, request.policy), request, name=name))
    return members


def _overall(shares: Sequence[float], ratios: Sequence[float | None]) -> float | None:
    """The speed-up of a program whose time is shared out in that way."""
    known = [ratio for ratio in ratios if ratio]
    if len(known) < len(ratios):
        return None
    return sum(shares) / sum(share / ratio for share, ratio in zip(shares, known, strict=True))


def overall_speedup(
    members: Sequence[Member], baselines: Sequence[float], speedups: Sequence[Speedup]
) -> Speedup:
    """Weights each instance by its launches times its recorded time, which is in `baselines`."""
    if len(members) == 1:
        return speedups[0]
    shares = [each.weight * time for each, time in zip(members, baselines, strict=True)]
    ratio, low, high = (
        _overall(shares, [getattr(each, name) for each in speedups])
        for name in ("ratio", "low", "high")
    )
    mean = sum(shares) / sum(each.weight for each in members)
    return Speedup(ratio or 0, low, high, verdict_of(low, high, mean) if low and high else None)


def combined(
    members: Sequence[Member], baselines: Sequence[float], results: Sequence[ReplayResult]
) -> tuple[dict[str, Any], float | None, dict[str, dict[str, Any]]]:
    """An Outcome's `result`, `speedup` and `instances`. `baselines` are the recorded times.

    The results end at the first that is not verified.
    """
    shown = results[0] if results[-1].verified else results[-1]
    if len(members) > 1 and not shown.verified:
        shown = concluded(shown, Hint.ON_INSTANCE(instance=members[len(results) - 1].name))
    result = result_json(
        replace(shown, buffers=[each for each in shown.buffers if not each.passed])
    )
    if not shown.verified:
        return result, None, {}
    speedups = [
        each.speedup or Speedup(baseline / (each.median_time or 1), None, None, None)
        for baseline, each in zip(baselines, results, strict=True)
    ]
    if len(members) == 1:
        return result, speedups[0].ratio, {}
    overall = overall_speedup(members, baselines, speedups)
    weights = [each.weight for each in members]
    times = [weight * (r.median_time or 0) for weight, r in zip(weights, results, strict=True)]
    result["speedup"] = asdict(overall)
    result["median_time"] = sum(times) / sum(weights)
    result["warnings"] = list(dict.fromkeys(text for each in results for text in each.warnings))
    own = {
        member.name: {"weight": member.weight, "median_time": each.median_time} | vars(speedup)
        for member, each, speedup in zip(members, results, speedups, strict=True)
    }
    return result, overall.ratio, own


def preferences(
    members: Sequence[Member], winner: Outcome, trials: Sequence[Outcome]
) -> Iterator[str]:
    """A sentence for each instance on which another trial is clearly faster than the winner."""
    for member in (each for each in members if each.name in winner.instances):
        name, ratio = member.name, winner.instances[member.name]["ratio"]
        rivals = [
            each for each in trials if name in each.instances and each.params != winner.params
        ]
        best = max(rivals, key=lambda each: each.instances[name]["low"] or 0, default=None)
        if best and (best.instances[name]["low"] or 0) > _NOTABLE * ratio:
            settings = ", ".join(
                f"{k}={v}" for k, v in best.params.items() if winner.params[k] != v
            )
            grid, launches = (
                format_dimensions(member.instance.grid),
                counted(member.weight, "launch"),
            )
            yield (
                f"Instance {name} (grid {grid}, {launches}) wants other settings: it gains "
                f"{best.instances[name]['ratio']:.2f}x with {settings}, against {ratio:.2f}x."
            )
