"""The help of the commands that have many options: in groups, and the rare ones on request."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, TypeAlias

import typer
from typer.core import TyperCommand

#: Each option goes by its longest spelling. Only --help-all shows those after the bar.
_GROUPS = {
    "Records": "--record-db-dir --record-database --kernel --record-id |",
    "Finding the kernel": "--survey --group-by | --operators --no-hooks",
    "Choosing launches": (
        "--per-kernel-skip-recordings --per-kernel-max-recordings --range --on --distinct-args "
        "--sequence --through "
        "--record-ranks | --filter-mode --filter-config --keep-repeats"
    ),
    "What is stored": (
        "--trim --copy-source | --capture-mode --snapshot-store --epilogue-format --keep-free "
        "--capture-timeout"
    ),
    "The search": (
        "--vary --param --trials --results-dir --resume | --block-sizes --passes --keep --sampler "
        "--seed --dry-run --optuna-storage --study-name"
    ),
    "The variant": (
        "--variant --define --args | --include-dir --compiler-flag --compile-commands "
        "--variant-kernel"
    ),
    "The launch": (
        "--grid --block | --shared-mem --grid-dim-x --grid-dim-y --grid-dim-z --block-dim-x "
        "--block-dim-y --block-dim-z"
    ),
    "Compiler settings": (
        "| --max-registers --set-launch-bounds --max-threads --min-blocks --specialize "
        "--specialize-dims --codegen-opt"
    ),
    "LLVM pipelines": "| --pass-plugin --output-ll --bisect --llvm",
    "Verification": (
        "--rounding --rtol --assume | --sanitize --atol --ignore "
        "--dtype --unordered --compare-policy --skip-check"
    ),
    "Timing": "--iterations | --warmup --max-time --l2 --timeout --launch-timeout --workers",
    "Results": "--save --html --format | --save-slower --save-actual --fail-slower --junit",
    "Help": "--help --help-all |",
}
_SHOWS_ALL = "mneme.shows_all"


def grouped(parameters: Iterable[Any], *, with_rare: bool) -> Iterator[tuple[str, list[Any]]]:
    """The options under each heading that has any."""
    by_name = {max(each.opts, key=len): each for each in parameters}
    for heading, text in _GROUPS.items():
        common, rare = (part.split() for part in text.split("|"))
        names = [*common, *rare] if with_rare else common
        if found := [by_name[name] for name in names if name in by_name]:
            yield heading, found


def _show_all(context: typer.Context, is_wanted: bool) -> None:
    if is_wanted:
        context.meta[_SHOWS_ALL] = True
        print(context.get_help())
        raise typer.Exit


HelpAll: TypeAlias = Annotated[
    bool,
    typer.Option(
        "--help-all", is_eager=True, callback=_show_all, help="Show all options and exit."
    ),
]


class GroupedCommand(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        parameters = self.get_params(ctx)
        arguments = [each for each in parameters if each.param_type_name == "argument"]
        groups = grouped(parameters, with_rare=_SHOWS_ALL in ctx.meta)
        for heading, members in (("Arguments", arguments), *groups):
            if rows := list(filter(None, (each.get_help_record(ctx) for each in members))):
                with formatter.section(heading):
                    formatter.write_dl(rows)
