"""The LLVM pipelines that a search tries."""

from collections.abc import Iterable

from mneme.errors import InputError
from mneme.model.config import Config
from mneme.model.kinds import Language
from mneme.model.pipeline import DEFAULT_PIPELINE, other_orders
from mneme.model.variant import Variant, language_of
from mneme.planning.candidacy import why_no_pipeline
from mneme.records.launch import RecordedLaunch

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
