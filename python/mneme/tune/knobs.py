"""Which settings a search of a kernel can vary, and which it varies unless it is told."""

from collections.abc import Iterable
from contextlib import closing, suppress
from enum import Enum, StrEnum, auto
from typing import TypeVar

from mneme.building.builder import Builder, Target
from mneme.building.definitions import names_launcher
from mneme.building.launchers import launcher_in_binary
from mneme.building.reading import read_variant
from mneme.building.tools import CompileError
from mneme.errors import InputError
from mneme.model.config import Config
from mneme.model.kinds import Language
from mneme.model.pipeline import DEFAULT_PIPELINE, other_orders
from mneme.model.variant import Variant, file_and_name, language_of
from mneme.planning.autotune import autotune_configs
from mneme.planning.candidacy import has_ptx, why_no_pipeline
from mneme.planning.function_plan import is_triton
from mneme.planning.python_source import find_source
from mneme.records.details import CudaDetails
from mneme.records.launch import RecordedLaunch
from mneme.tune.choices import AUTOTUNE, Knob

_Choice = TypeVar("_Choice", bound=StrEnum)
#: Most kernels need exactly their grid, and most orders of passes lose to the usual one.
_ON_REQUEST = (Knob.GRID, Knob.ORDER)


class Writer(Enum):
    """What the kernel is written with."""

    CUDA = auto()
    KOKKOS = auto()
    RAJA = auto()
    TRITON = auto()
    #: A launcher too.
    FUNCTION = auto()


def choice(option: str, kind: type[_Choice], value: str) -> _Choice:
    if value not in list(kind):
        raise InputError(f"{option} takes {', '.join(kind)} (got {value!r})")
    return kind(value)


def _is_launcher(launch: RecordedLaunch, variant: Variant) -> bool:
    file, details = read_variant(variant), launch.details
    if language_of(variant) is not Language.PROGRAM:
        return names_launcher(file)
    target, is_cuda = (
        Target(launch.kernel_name, details.architecture),
        isinstance(details, CudaDetails),
    )
    with closing(Builder()) as builder, suppress(CompileError):  # Its trial reports that.
        return bool(launcher_in_binary(builder, file, target, is_cuda=is_cuda))
    return False


def writer_of(launch: RecordedLaunch, variant: Variant | None) -> Writer:
    """Raises InputError."""
    if variant and language_of(variant) is Language.PYTHON:
        try:
            is_kernel = is_triton(read_variant(variant), launch.kernel_name)
        except CompileError as error:
            raise InputError(f"{error.message}: {error.log}") from None
        return Writer.TRITON if is_kernel else Writer.FUNCTION
    if variant and file_and_name(variant)[1] and _is_launcher(launch, variant):
        return Writer.FUNCTION
    if launch.kernel_name.startswith("_ZN4RAJA"):
        return Writer.RAJA
    return Writer.KOKKOS if "N6Kokkos4Impl" in launch.kernel_name else Writer.CUDA


def autotune_axis(launch: RecordedLaunch, variant: Variant) -> dict[str, list[str]]:
    """A Triton kernel's own list of configurations, if it has one. Raises InputError."""
    file = read_variant(variant)
    try:
        with closing(Builder()) as builder:
            configs = autotune_configs(builder, file, find_source(file, launch.kernel_name))
    except CompileError as error:
        raise InputError(f"{error.message}: {error.log}") from None
    free = ([f"{k}={v}" for k, v in each.items() if k not in file.defines] for each in configs)
    labels = list(filter(None, map(", ".join, free)))
    return {AUTOTUNE: labels} if labels else {}


def _why_not(knob: Knob, writer: Writer, start: Config, *, with_ptx: bool) -> str:
    if writer is Writer.FUNCTION:
        return "does not apply to a launcher or a function; use --param"
    if knob in _ON_REQUEST:
        return ""
    if writer is Writer.TRITON:
        return "does not apply to Triton; use --param, as with num_warps=2,4,8"
    if knob is Knob.BLOCK:
        return "does not apply if --block is an expression" if isinstance(start.block, str) else ""
    return "" if with_ptx else "needs PTX, in the record or as a .cu or .ptx --variant"


def knobs_of(
    vary: Iterable[str] | None,
    launch: RecordedLaunch,
    variant: Variant | None,
    writer: Writer,
    start: Config,
) -> list[Knob]:
    """Raises InputError."""
    with_ptx = has_ptx(launch, variant)
    reasons = {knob: _why_not(knob, writer, start, with_ptx=with_ptx) for knob in Knob}
    if vary is None:
        return [knob for knob in Knob if not reasons[knob] and knob not in _ON_REQUEST]
    knobs = [choice("--vary", Knob, name) for name in ([vary] if isinstance(vary, str) else vary)]
    for knob in knobs:
        if reasons[knob]:
            raise InputError(f"--vary {knob} {reasons[knob]}")
    return knobs


#: The passes whose order is searched if the user names none.
_USUAL_PASSES = (
    "module(inline,sroa,early-cse,simplifycfg,instcombine,reassociate,loop-rotate,"
    "function(loop-mssa(licm)),indvars,loop-unroll,gvn,adce)"
)
#: Six passes have this many orders. Of more, a search gets a sample.
_MOST_ORDERS = 720


def pipelines_of(
    given: str | Iterable[str],
    launch: RecordedLaunch,
    variant: Variant | None,
    start: Config,
    *,
    varies_order: bool,
) -> list[str]:
    """The values of the axis "passes", of which the first stands for `start`. Raises InputError."""
    listed = [
        str(Config(passes=each).passes) for each in ([given] if isinstance(given, str) else given)
    ]
    if not listed and not varies_order:
        return []
    if reason := why_no_pipeline(launch, variant, next(iter(listed), None)):
        raise InputError(reason)
    if varies_order:
        listed = listed or [start.passes or _USUAL_PASSES]
        orders = [order for each in listed for order in other_orders(each, _MOST_ORDERS)]
        if not orders:
            raise InputError(
                "--vary order needs a pipeline of several passes, as in --passes "
                "sroa,instcombine,gvn; `opt -print-pipeline-passes` lists those of a standard one"
            )
        listed += orders
    if start.names_pipeline or (variant and language_of(variant) is Language.IR):
        first = start.passes or DEFAULT_PIPELINE
    else:
        first = "as given" if variant else "as recorded"
    return list(dict.fromkeys([first, *listed]))
