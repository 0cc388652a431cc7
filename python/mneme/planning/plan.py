"""A candidate that is ready for a worker, and what it was made from."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from mneme.building.builder import Builder, Pipeline, Target, Times
from mneme.model.config import Config
from mneme.model.domain import Premises
from mneme.model.finding import Caution, Finding, Hint, Note
from mneme.model.schedule import Schedule
from mneme.planning.expressions import Names, formulas_for, shape_from
from mneme.planning.matching import Match
from mneme.planning.values import Declared, RecordedValues, Value
from mneme.records.launch import RecordedLaunch
from mneme.records.shape import Shape
from mneme.replacement.formula import Formula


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
    premises: Premises = field(default_factory=Premises)
    #: Gives what an expression may name.
    names: Callable[[], Names] = dict
    #: What the record calls the values that the variant's parameters get, by their names.
    places: Mapping[str, str] = field(default_factory=dict)
    #: Gives the plan of another build, for the arguments that this one is not specialised for.
    general: Callable[[], "Plan"] | None = None
    #: It is such a build.
    is_general: bool = False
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

    def scalars(
        self, parameters: Sequence[Declared] = (), values: Sequence[Value] = ()
    ) -> dict[str, Formula]:
        """The scalar arguments, by the record's names and by the variant's."""
        own = {p.name: value for p, value in zip(parameters, values, strict=True) if p.name}
        return self.recorded.formulas(own)

    def shape_for(
        self, usual: Sequence[Formula], names: Callable[[], Names]
    ) -> tuple[Shape, tuple[Formula, ...]]:
        """The candidate's at the recorded arguments, and its formulas. Raises UnfitError."""
        formulas = formulas_for(self.config, usual, names, self.recorded.launched)
        return shape_from(formulas, *self.recorded.launched), formulas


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


def hints_on_maps(values: Sequence[Value], recorded: RecordedValues) -> Iterator[Finding]:
    """For a kernel that gets these values, and then faults, hangs or differs."""
    for base in (each for value in values for each in recorded.maps_in(value)):
        assert base.tensor_map
        yield Hint.RECORDED_TENSOR_MAP(name=base.map_name, layout=base.tensor_map.describe())
