"""A candidate that is ready for a worker, and what it was made from."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from mneme.building.builder import Builder, Pipeline, Target, Times
from mneme.model.config import Config
from mneme.model.finding import Caution, Finding, Note
from mneme.model.operands import Operand
from mneme.model.schedule import Schedule
from mneme.planning.matching import Declared, Match
from mneme.planning.values import RecordedValues, Value
from mneme.records.launch import RecordedLaunch
from mneme.replacement.model import Condition


@dataclass(frozen=True)
class Reliance:
    """What a candidate takes for granted of the arguments, beyond what its operands show."""

    #: Its code or its shape was made for the values of these.
    values: frozenset[Operand] = frozenset()
    #: Those of the saved replacement that it comes from.
    conditions: tuple[Condition, ...] = ()


@dataclass(frozen=True)
class Plan:
    schedule: Schedule
    #: As in Build.
    log: str = ""
    spills: int | None = None
    #: Its notes; its warnings, for a result that is verified; and its hints, for one that is wrong
    #: by more than rounding.
    remarks: tuple[Finding, ...] = ()
    #: Gives the hints for a result that is wrong by any amount.
    likely_causes: Callable[[], Iterable[Finding]] = tuple
    #: The variant's parameter that each of these recorded arguments goes to, by its position.
    parameters: Mapping[int, Declared] = field(default_factory=dict)
    #: The same with its parameters in the recorded order, if they could be meant that way too.
    fallback: "Plan | None" = None
    reliance: Reliance = Reliance()
    times: Times = field(default_factory=Times)

    def with_remarks(self, *more: Finding) -> Self:
        return replace(self, remarks=(*self.remarks, *more))


def pipeline_of(config: Config) -> Pipeline | None:
    passes, plugins = config.passes or Pipeline.passes, tuple(map(str, config.pass_plugins))
    return Pipeline(passes, plugins) if config.names_pipeline else None


@dataclass(frozen=True)
class Context:
    """All that planning needs beside the variant."""

    builder: Builder
    launch: RecordedLaunch
    recorded: RecordedValues
    config: Config
    architecture: str
    pipeline: Pipeline | None = None

    @property
    def target(self) -> Target:
        """With the pipeline, but none of the settings that need PTX."""
        kernel, code = self.launch.kernel_name, self.launch.code
        return Target(kernel, self.architecture, recorded_code=code, pipeline=self.pipeline)

    def _named(self, parameters: Sequence[Declared], values: Sequence[Value]) -> dict[str, Value]:
        own = {p.name: value for p, value in zip(parameters, values, strict=True) if p.name}
        return self.recorded.named | own

    def numbers(
        self, parameters: Sequence[Declared] = (), values: Sequence[Value] = ()
    ) -> dict[str, int | float]:
        """The scalar arguments, by the record's names and by the variant's."""
        named = self._named(parameters, values)
        return {name: each.number for name, each in named.items() if each.number is not None}

    def reliance_of(
        self,
        used: Collection[str],
        parameters: Sequence[Declared] = (),
        values: Sequence[Value] = (),
    ) -> Reliance:
        """`used` are the names in the expressions that gave the shape."""
        named = self._named(parameters, values) if used else {}
        return Reliance(frozenset(named[name].operand for name in used if name in named))


def as_fallback(plan: Plan, found: Match) -> Plan:
    """For the plan that takes the arguments by position, against what the names say."""
    has_other_type = found.by_position == found.values
    return plan.with_remarks(
        Caution.OTHER_PARAMETER_TYPE() if has_other_type else Caution.NAMES_MISLEAD()
    )


def remarks_on_match(found: Match) -> Iterator[Finding]:
    if found.is_by_name:
        is_in_order = found.by_position in (None, found.values)
        code = Note.MATCHED_BY_NAME if is_in_order else Caution.OTHER_PARAMETER_ORDER
        yield code(values=[each.name for each in found.values])
