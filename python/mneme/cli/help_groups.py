"""Sorts the options of the commands that have many under headings, the common ones first."""

from typing import Any

from typer.core import TyperCommand

#: Each option goes by its longest spelling. What is not listed comes last.
_GROUPS = {
    "Common options": (
        "--record-db-dir --record-database --kernel --record-id --survey --variant "
        "--per-kernel-skip-recordings --per-kernel-max-recordings --rtol --atol --vary --param "
        "--trials --results-dir --save --format"
    ),
    "Choosing launches": (
        "--group-by --range --on --operators --filter-mode --filter-config --record-ranks "
        "--keep-repeats --distinct-args"
    ),
    "What is stored": (
        "--trim --copy-source --capture-mode --snapshot-store --epilogue-format --keep-free"
    ),
    "The search": (
        "--block-sizes --keep --sampler --seed --resume --dry-run --optuna-storage --study-name"
    ),
    "Building the variant": (
        "--define --include-dir --compiler-flag --compile-commands --variant-kernel --args"
    ),
    "The launch": (
        "--grid --block --shared-mem --grid-dim-x --grid-dim-y --grid-dim-z --block-dim-x "
        "--block-dim-y --block-dim-z"
    ),
    "Compiler settings": (
        "--max-registers --set-launch-bounds --max-threads --min-blocks --specialize "
        "--specialize-dims --codegen-opt"
    ),
    "LLVM pipelines": "--passes --pass-plugin --output-ll --bisect --llvm",
    "Verification": (
        "--dtype --ignore --unordered --compare-policy --skip-check --sanitize --save-actual"
    ),
    "Timing": "--iterations --warmup --max-time --l2 --timeout --launch-timeout",
    "In CI": "--fail-slower --junit",
}


class GroupedCommand(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        parameters = {max(each.opts, key=len): each for each in self.get_params(ctx)}
        arguments = [name for name in parameters if not name.startswith("-")]
        groups = {"Arguments": arguments} | {key: text.split() for key, text in _GROUPS.items()}
        listed = {name for names in groups.values() for name in names}
        groups["Other options"] = [name for name in parameters if name not in listed]
        for heading, names in groups.items():
            rows = (parameters[name].get_help_record(ctx) for name in names if name in parameters)
            if shown := list(filter(None, rows)):
                with formatter.section(heading):
                    formatter.write_dl(shown)
