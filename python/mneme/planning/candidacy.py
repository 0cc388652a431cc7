"""What can be asked of a record and a variant, as far as that is known without compiling."""

from mneme.building.tools import TO_EMBED_IR
from mneme.errors import UnfitError
from mneme.model.config import Config, options_needing_ptx, ptx_settings
from mneme.model.kinds import Kind, Language, kind_for, suffixes_for
from mneme.model.variant import Variant, language_of
from mneme.records.launch import RecordedLaunch
from mneme.records.portable import NEEDS_VARIANT

NEEDS_FUSED_VARIANT = (
    "a sequence has no single launch to change; give a --variant that stands for all of its steps"
)


def kind_of(launch: RecordedLaunch, variant: Variant) -> Kind:
    """Raises UnfitError."""
    vendor = launch.details.vendor
    if not (kind := kind_for(vendor, language_of(variant), variant.suffix)):
        raise UnfitError(
            f"{variant.name}: a variant of a {vendor} kernel is {suffixes_for(vendor)}"
        )
    return kind


def has_ptx(launch: RecordedLaunch, variant: Variant | None) -> bool:
    """Whether it can be built through PTX. A rebuilt program can if the recorded one could."""
    if not variant or (language := language_of(variant)) is Language.PROGRAM:
        return launch.has_ptx or launch.has_ir
    kind = kind_for(launch.details.vendor, language, variant.suffix)
    return bool(kind and kind.has_ptx)


def may_have_ir(launch: RecordedLaunch, variant: Variant | None) -> bool:
    """Whether a pipeline is worth trying."""
    if not variant:
        return launch.has_ir
    kind = kind_for(launch.details.vendor, language_of(variant), variant.suffix)
    return bool(kind and kind.may_have_ir)


def is_of_ir(launch: RecordedLaunch, variant: Variant | None) -> bool:
    """Whether default<O3> and its like mean LLVM's pipelines here, and not ptxas's levels."""
    if not variant or not may_have_ir(launch, variant):
        return may_have_ir(launch, variant)
    # Scripts give a record of LLNL's Mneme a source and a level, on machines that have no Clang.
    return language_of(variant) is Language.IR or (launch.has_ir and launch.code is not None)


def why_no_pipeline(launch: RecordedLaunch, variant: Variant | None, passes: str | None) -> str:
    """Empty if one may apply."""
    if may_have_ir(launch, variant):
        return ""
    what = f"the LLVM pipeline {passes!r}" if passes else "an LLVM pipeline"
    if not suffixes_for(launch.details.vendor, with_ptx=True):
        return f"{what} is not supported for a {launch.details.vendor} kernel"
    if variant:
        return f"{what} is not supported for {variant.name}; give a .cu, .ll or .bc --variant"
    return (
        f"{what} is not supported, since the record has no LLVM IR; {TO_EMBED_IR}, or give the "
        "kernel's source as the --variant, for Clang to compile"
    )


def _check_bitcode(launch: RecordedLaunch) -> None:
    """For a record of LLNL's Mneme, which has nothing else."""
    from mneme.building.llvm.lowering import checked_origin

    if not launch.has_ir:
        raise UnfitError(f"{launch.record}: {NEEDS_VARIANT}")
    checked_origin(f"{launch.record}: its bitcode", launch.portable.bitcode)


def check_candidate(launch: RecordedLaunch, variant: Variant | None, config: Config) -> None:
    """Raises UnfitError if the code is for another vendor, or a setting lacks its PTX or IR."""
    if variant and language_of(variant) is Language.SAVED:
        if config != Config():
            raise UnfitError(f"{variant.name}: is a saved replacement, which has its own launch")
        return
    if launch.sequence and not variant and config != Config():
        raise UnfitError(NEEDS_FUSED_VARIANT)
    vendor, language = launch.details.vendor, variant and kind_of(launch, variant).language
    if not variant and not launch.code:
        _check_bitcode(launch)
    if config.names_pipeline:
        if reason := why_no_pipeline(launch, variant, config.passes):
            raise UnfitError(reason)
        return
    if not ptx_settings(config) or has_ptx(launch, variant) or language is Language.PROGRAM:
        return
    options = options_needing_ptx(config)
    if language is Language.PYTHON:
        raise UnfitError(f"{options} cannot apply to Python; Triton takes options as -D maxnreg=64")
    remedy = f"for a {vendor} kernel, use --compiler-flag"
    if suffixes := suffixes_for(vendor, with_ptx=True):
        remedy = f"give a {suffixes} --variant, or record a build that has PTX or -lineinfo"
    holder = variant.name if variant else "the record"
    raise UnfitError(f"{options} cannot apply, since {holder} has no PTX; {remedy}")
