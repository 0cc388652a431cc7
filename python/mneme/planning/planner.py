"""Works out the trial that a variant and a configuration stand for. It needs no device.

The planners are imported when they are needed, so that a plain replay starts sooner.
"""

from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from mneme.building.builder import Build, Builder, Pipeline, Target
from mneme.building.reading import read_variant
from mneme.building.variant_file import VariantFile
from mneme.model.config import Config, ptx_settings
from mneme.model.kinds import Language
from mneme.model.request import Request
from mneme.model.schedule import Code, Schedule
from mneme.model.variant import Variant, language_of
from mneme.planning.candidacy import kind_of
from mneme.planning.plan import Context, Plan, pipeline_of
from mneme.planning.premises import premises_of
from mneme.planning.scalars import Scalars, scalars_of
from mneme.planning.values import RecordedValues
from mneme.records.launch import RecordedLaunch
from mneme.replacement.formula import AS_LAUNCHED
from mneme.rules.policy import ComparePolicy

if TYPE_CHECKING:
    from mneme.building.recorded_code import RecordedCode

_UNCHANGED = Config()


class Planner:
    """Plans the candidates of one recorded launch. Any thread may use it."""

    def __init__(self, launch: RecordedLaunch, policy: ComparePolicy, builder: Builder) -> None:
        self.launch, self._builder = launch, builder
        self.recorded = RecordedValues(launch, policy)

    @cached_property
    def scalars(self) -> Scalars:
        return scalars_of(self.launch)

    @cached_property
    def recorded_code(self) -> "RecordedCode":
        from mneme.building.recorded_code import RecordedCode

        return RecordedCode(self.launch, self._builder)

    def _as_recorded(self, context: Context, *, must_build: bool) -> Plan:
        shape, formulas = self.launch.shape, AS_LAUNCHED
        if context.config != _UNCHANGED:  # A plain replay need not read the arguments.
            shape, formulas = context.shape_for(formulas, context.scalars)
        plan = Plan(Schedule.of(None, shape, None, formulas))
        if not (must_build or context.pipeline or ptx_settings(context.config)):
            return plan
        from mneme.planning.compiled_plan import with_settings

        target = with_settings(context.target, context.config, shape, lambda: self.scalars)
        build = self.recorded_code.build(target)
        return replace(
            plan,
            schedule=Schedule.of(Code(build.path, build.symbol), shape, None, formulas),
            log=build.log,
            spills=build.spills,
            remarks=build.notes,
            times=build.times,
        )

    def _of_variant(self, context: Context, variant: Variant, needs_namesake: bool) -> Plan:
        def build(own: Variant, file: VariantFile, target: Target) -> Build:
            from mneme.building.compilers import build_kind

            return build_kind(kind_of(self.launch, own), self._builder, file, target)

        def build_source(path: str) -> Build:
            source = Variant(path)
            return build(source, read_variant(source), replace(context.target, pipeline=None))

        file = replace(read_variant(variant), needs_namesake=needs_namesake)
        if language_of(variant) is Language.SAVED:
            from mneme.planning.saved import plan_saved

            return plan_saved(context, file)
        if language_of(variant) is Language.PYTHON:
            from mneme.planning.function_plan import plan_python

            return plan_python(context, file)
        from mneme.planning.compiled_plan import CompiledPlanner

        if self.launch.sequence:
            from mneme.planning.edited_steps import plan_edited_steps

            if edited := plan_edited_steps(context, file, partial(build, variant)):
                return edited
        built = build(variant, file, context.target)
        if built.is_launcher:
            from mneme.planning.launcher_plan import plan_launcher

            return plan_launcher(context, file, built)
        return CompiledPlanner(context, file, built, build_source, lambda: self.scalars).plan()

    def _with_premises(self, plan: Plan, request: Request) -> Plan:
        specialised = self.scalars.steady if request.config.specialize else ()
        general = plan.general
        return replace(
            plan,
            premises=premises_of(plan, request, self.launch, self.recorded, specialised),
            fallback=plan.fallback and self._with_premises(plan.fallback, request),
            general=general and (lambda: self._with_premises(general(), request)),
        )

    def plan(
        self,
        request: Request,
        architecture: str,
        *,
        pipeline: Pipeline | None = None,
        must_build: bool = False,
    ) -> Plan:
        """For what passed `check_candidate`. `pipeline` stands in for the configuration's.

        With `must_build`, the device has no recorded kernel that could run as it is.
        Raises CompileError, UnfitError, InputError and MachineError.
        """
        variant, config = request.variant, request.config
        pipeline = pipeline or pipeline_of(config)
        context = Context(self._builder, self.launch, self.recorded, config, architecture, pipeline)
        if variant:
            plan = self._of_variant(context, variant, request.needs_namesake)
        else:
            plan = self._as_recorded(context, must_build=must_build)
        if request.is_candidate or request.checks.assumptions:
            plan = self._with_premises(plan, request)
        return plan.with_remarks(*self.scalars.remarks) if config.specialize else plan
