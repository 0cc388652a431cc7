"""Verifies the winner of a search on the kernel's other recorded instances."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from mneme._support.text import counted
from mneme.errors import InputError
from mneme.judge.directory import replay_request
from mneme.judge.saving.drafts import Drafts
from mneme.model.config import Config
from mneme.model.request import Request
from mneme.model.result import ReplayResult, is_wrong
from mneme.model.timing import Timing
from mneme.records.model import Instance, shape_of
from mneme.tune.space import Point, Space

_VERIFIED, _UNFIT, _UNJUDGED = "verified", "unfit", "unjudged"


@dataclass(frozen=True)
class Elsewhere:
    #: How many of the other instances it is verified on, does not fit, and cannot be judged by.
    counts: dict[str, int]
    #: An instance on which it is wrong, and the result there.
    failure: tuple[Instance, ReplayResult] | None = None

    def describe(self) -> list[str]:
        texts = {
            _VERIFIED: "It is also verified on {}.",
            _UNFIT: "Its launch does not fit {}, on which it was not tried.",
            _UNJUDGED: "It could not be judged on {}.",
        }
        counts = self.counts.items()
        return [texts[kind].format(counted(count, "other instance")) for kind, count in counts]


def _config_for(other: Instance, space: Space, point: Point) -> Config | None:
    """None unless the point means the same there as for the tuned instance."""
    shape, config = shape_of(other), space.config(point)
    is_same_block = shape.block == space.recorded.block
    is_fixed = config.specialize_dims or isinstance(space.start.grid, tuple)
    if is_fixed and shape[:2] != space.recorded[:2]:
        return None
    if not is_same_block and (config.launch_bounds or config.block):
        return None
    return replace(space, recorded=shape).config(point)


def verify_elsewhere(
    others: Sequence[Instance],
    space: Space,
    point: Point,
    drafts: Drafts,
    request: Request,
) -> Elsewhere:
    """`request` has the rules. `drafts` gets the instances on which the point is verified."""
    configs = {each: config for each in others if (config := _config_for(each, space, point))}
    counts = Counter({_VERIFIED: 0, _UNFIT: len(others) - len(configs), _UNJUDGED: len(configs)})
    try:
        request = replace(request, variant=space.variant_at(point), timing=Timing(1), workers=None)
        replays = replay_request(request, configs, config_of=configs.__getitem__, drafts=drafts)
    except InputError:  # A policy may name addresses that only the tuned instance has.
        return Elsewhere(dict(+counts))
    with closing(replays):
        for each in replays:
            result = each.result
            if each.instance and is_wrong(result):
                return Elsewhere(dict(+counts), (each.instance, result))
            counts.update({_VERIFIED: result.verified, _UNJUDGED: -result.verified})
    return Elsewhere(dict(+counts))
