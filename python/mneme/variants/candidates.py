"""Works out the trial that a variant and a configuration stand for. It needs no device.

The planners are imported when they are needed, so that a plain replay starts sooner.
"""

from dataclasses import replace
from functools import cached_property

from mneme.records.launch import NEEDS_VARIANT, RecordedLaunch
from mneme.rules.policy import ComparePolicy
from mneme.trial.config import Config, options_needing_ptx, ptx_settings
from mneme.trial.messages import Code
from mneme.variants.builder import Build, Builder
from mneme.variants.expressions import shape_for
from mneme.variants.kinds import Kind, Language, kind_for, suffixes_for
from mneme.variants.plan import Plan, Request
from mneme.variants.scalars import Scalars, scalars_of
from mneme.variants.tools import UnfitError
from mneme.variants.values import RecordedValues
from mneme.variants.variant import Variant, language_of, read_variant
from mneme.variants.variant_file import VariantFile


def _kind_of(launch: RecordedLaunch, variant: Variant) -> Kind:
    vendor = launch.details.vendor
    if not (kind := kind_for(vendor, language_of(variant), variant.suffix)):
        raise UnfitError(
            f"{variant.name}: a variant of a {vendor} kernel is {suffixes_for(vendor)}"
        )
    return kind


def has_ptx(launch: RecordedLaunch, variant: Variant | None) -> bool:
    """A rebuilt program is taken to have it if the recorded one had."""
    if not variant or (language := language_of(variant)) is Language.PROGRAM:
        return bool(launch.ptx)
    kind = kind_for(launch.details.vendor, language, variant.suffix)
    return bool(kind and kind.has_ptx)


def check_candidate(launch: RecordedLaunch, variant: Variant | None, config: Config) -> None:
    """Raises UnfitError if the variant is for another vendor, or a setting lacks its PTX."""
    if variant and language_of(variant) is Language.SAVED:
        if config != Config():
            raise UnfitError(f"{variant.name}: is a saved replacement, which has its own launch")
        return
    vendor, language = launch.details.vendor, variant and _kind_of(launch, variant).language
    if not variant and not launch.code:
        raise UnfitError(f"{launch.record}: {NEEDS_VARIANT}")
    if not ptx_settings(config) or has_ptx(launch, variant) or language is Language.PROGRAM:
        return
    options = options_needing_ptx(config)
    if language is Language.PYTHON:
        raise UnfitError(f"{options} cannot apply to Python; Triton takes options as -D maxnreg=64")
    remedy = f"for a {vendor} kernel, use --compiler-flag"
    if suffixes := suffixes_for(vendor, with_ptx=True):
        remedy = f"give a {suffixes} --variant, or record a build that has PTX"
    holder = variant.name if variant else "the record"
    raise UnfitError(f"{options} cannot apply, since {holder} has no PTX; {remedy}")


class Candidates:
    """Plans the candidates of one recorded launch. Any thread may use it."""

    def __init__(
        self,
        launch: RecordedLaunch,
        policy: ComparePolicy,
        builder: Builder,
        *,
        needs_namesake: bool = False,
    ) -> None:
        """With `needs_namesake`, a variant's only kernel does not stand for one of another name."""
        self._launch, self._builder, self._needs_namesake = launch, builder, needs_namesake
        self.recorded = RecordedValues(launch, policy)

    @cached_property
    def scalars(self) -> Scalars:
        return scalars_of(self._launch)

    @cached_property
    def _recorded_ptx(self) -> bytes:
        from mneme.variants.assembler import recorded_ptx

        assert self._launch.ptx
        return recorded_ptx(self._launch.ptx)

    def _as_recorded(self, request: Request) -> Plan:
        shape, used = shape_for(request.config, self._launch.shape, request.numbers)
        plan = Plan(None, shape, reliance=request.reliance_of(shape, used))
        if not ptx_settings(request.config):
            return plan
        from mneme.variants.assembler import Assembly
        from mneme.variants.compiled_plan import with_settings

        target = with_settings(request.target, request.config, shape, lambda: self.scalars)
        build = Assembly(self._builder, self._recorded_ptx).build(target)
        code = Code(build.path, build.symbol)
        return replace(plan, code=code, log=build.log, spills=build.spills)

    def _of_variant(self, request: Request, variant: Variant) -> Plan:
        def build(own: Variant, file: VariantFile) -> Build:
            return _kind_of(self._launch, own).build(self._builder, file, request.target)

        def build_source(path: str) -> Build:
            return build(source := Variant(path), read_variant(source))

        file = replace(read_variant(variant), needs_namesake=self._needs_namesake)
        if language_of(variant) is Language.SAVED:
            from mneme.variants.saved import plan_saved

            return plan_saved(request, file)
        if language_of(variant) is Language.PYTHON:
            from mneme.variants.python.planning import plan_python

            return plan_python(request, file)
        from mneme.variants.compiled_plan import CompiledPlanner

        built = build(variant, file)
        return CompiledPlanner(request, file, built, build_source, lambda: self.scalars).plan()

    def plan(self, variant: Variant | None, config: Config, architecture: str) -> Plan:
        """For what passed `check_candidate`.

        Raises CompileError, UnfitError, InputError and MachineError.
        """
        request = Request(self._builder, self._launch, self.recorded, config, architecture)
        plan = self._of_variant(request, variant) if variant else self._as_recorded(request)
        remarks = (self.scalars.left_out, self.scalars.doubt) if config.specialize else ()
        return replace(plan, notes=(*plan.notes, *filter(None, remarks)))
