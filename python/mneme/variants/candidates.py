"""Works out what a variant and a configuration ask of the compilers. It needs no device."""

from functools import cached_property

from mneme.records.launch import NEEDS_VARIANT, RecordedLaunch
from mneme.trial.config import Config, ptx_settings, shape_under
from mneme.variants.assembler import assemble, recorded_ptx
from mneme.variants.builder import Build, Builder, Target
from mneme.variants.kinds import KINDS, suffixes_for
from mneme.variants.ptx import Rewrite
from mneme.variants.scalars import Scalars, scalars_of
from mneme.variants.tools import UnfitError
from mneme.variants.variant import Variant, read_variant

#: The options whose names differ from their settings'.
_OPTIONS = {
    "opt_level": "--codegen-opt",
    "launch_bounds": "--set-launch-bounds",
    "min_blocks": "--min-threads-per-block",
}


def has_ptx(launch: RecordedLaunch, variant: Variant | None) -> bool:
    return KINDS[variant.suffix].has_ptx if variant else bool(launch.ptx)


def check_candidate(launch: RecordedLaunch, variant: Variant | None, config: Config) -> None:
    """Raises UnfitError if the variant is for another vendor, or a setting lacks its PTX."""
    vendor = launch.details.vendor
    if variant and KINDS[variant.suffix].vendor != vendor:
        wanted = suffixes_for(vendor)
        raise UnfitError(f"{variant.path}: a variant of a {vendor} kernel is {wanted}")
    if not variant and not launch.code:
        raise UnfitError(f"{launch.record}: {NEEDS_VARIANT}")
    if (settings := ptx_settings(config)) and not has_ptx(launch, variant):
        options = [_OPTIONS.get(name, f"--{name.replace('_', '-')}") for name in settings]
        remedy = f"for a {vendor} kernel, use --compiler-flag"
        if suffixes := suffixes_for(vendor, with_ptx=True):
            remedy = f"give a {suffixes} --variant, or record a build that has PTX"
        raise UnfitError(
            f"{', '.join(options)} cannot apply, since "
            f"{variant.path if variant else 'the record'} has no PTX; {remedy}"
        )


class Candidates:
    """Builds the candidates of one recorded launch. Any thread may use it."""

    def __init__(self, launch: RecordedLaunch, builder: Builder) -> None:
        self._launch, self._builder = launch, builder

    @cached_property
    def scalars(self) -> Scalars:
        return scalars_of(self._launch)

    def notes(self, config: Config) -> list[str]:
        return (
            list(filter(None, (self.scalars.left_out, self.scalars.doubt)))
            if config.specialize
            else []
        )

    @cached_property
    def _recorded_ptx(self) -> bytes:
        assert self._launch.ptx
        return recorded_ptx(self._launch.ptx)

    def build(self, variant: Variant | None, config: Config, architecture: str) -> Build | None:
        """For what passed `check_candidate`. Returns None if the recorded machine code serves.

        Raises CompileError, UnfitError, InputError and MachineError.
        """
        if not variant and not ptx_settings(config):
            return None
        shape = shape_under(config, self._launch.shape)
        bounded = config.launch_bounds or config.max_threads or config.min_blocks
        rewrite = Rewrite(
            max_threads=config.max_threads or shape.threads if bounded else None,
            min_blocks=config.min_blocks,
            max_registers=config.max_registers,
            constants=self.scalars.steady if config.specialize else None,
            dimensions=(shape.grid, shape.block) if config.specialize_dims else None,
        )
        target = Target(self._launch.kernel_name, architecture, rewrite, config.opt_level)
        if variant:
            return KINDS[variant.suffix].build(self._builder, read_variant(variant), target)
        return assemble(self._builder, self._recorded_ptx, None, target)
