"""A candidate that is ready for a worker, and what it was made from."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from mneme.building.builder import Builder, Pipeline, Target, Times
from mneme.model.config import Config
from mneme.model.messages import Code, Function
from mneme.model.operands import Operand
from mneme.planning.matching import Declared, Match
from mneme.planning.values import RecordedValues, Value
from mneme.records.launch import RecordedLaunch, Shape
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
    #: None for the recorded machine code.
    code: Code | Function | None
    shape: Shape
    #: As in Trial.
    operands: tuple[Operand, ...] | None = None
    #: As in Build.
    log: str = ""
    spills: int | None = None
    notes: tuple[str, ...] = ()
    #: For a result that is verified.
    warnings: tuple[str, ...] = ()
    #: Gives sentences for a result that differs from the record's, or that is a fault.
    likely_causes: Callable[[], Iterable[str]] = tuple
    #: As that, but not for a difference that looks like rounding.
    suspicions: tuple[str, ...] = ()
    #: The variant's parameter that each of these recorded arguments goes to, by its position.
    parameters: Mapping[int, Declared] = field(default_factory=dict)
    #: The same with its parameters in the recorded order, if they could be meant that way too.
    fallback: "Plan | None" = None
    reliance: Reliance = Reliance()
    times: Times = field(default_factory=Times)
    #: As in Build.
    library: Path | None = None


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
    if found.by_position == found.values:
        text = "a parameter has another type than the recorded argument, and gets its bytes"
    else:
        text = "it verifies with the arguments in the recorded order, and not as its names suggest"
    return replace(plan, warnings=(f"{text}; check what the program's launch passes",))


def remarks_on(found: Match) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The notes and the warnings on how the parameters were matched."""
    if not found.is_by_name:
        return (), ()
    text = f"its parameters are matched by name, and get {', '.join(v.name for v in found.values)}"
    if found.by_position in (None, found.values):
        return (text,), ()
    return (), (f"{text}; the program's launch must pass them in that order",)
