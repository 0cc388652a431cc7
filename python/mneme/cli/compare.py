"""mneme compare"""

from pathlib import Path
from typing import Annotated

import typer

from mneme.cli import options, output
from mneme.cli.option_groups import with_groups


@with_groups
def compare(
    expected: Annotated[Path, typer.Argument(help="The snapshot whose rules apply.")],
    actual: Path,
    rules: options.RuleOptions,
    base: output.BaseOption = None,
    report_format: output.FormatOption = None,
) -> None:
    """Compare two snapshots, with no GPU.

    Exits 1 unless they match. Example: mneme compare good.mneme new.mneme --base prologue.mneme
    """
    from mneme.cli import reports
    from mneme.judge import comparison
    from mneme.records.selection import load_recorded_snapshot
    from mneme.rules.mismatch import mismatch_json
    from mneme.snapshots.reports import buffers_json

    result = comparison.compare(
        load_recorded_snapshot(expected, base),
        load_recorded_snapshot(actual, base),
        rules.compare_policy,
        rtol=rules.rtol,
        atol=rules.atol,
        dtype=rules.dtype,
        ignore=rules.ignore,
        unordered=rules.unordered,
    )
    if output.wants_table(report_format):
        reports.print_buffers(result.buffers)
        reports.print_mismatch(result.mismatch)
        for problem in result.problems:
            output.print_line(problem)
        output.print_lines("match" if result.passed else f"MISMATCH: {result.error}")
    else:
        output.print_json(
            {
                "passed": result.passed,
                "error": result.error,
                "problems": result.problems,
                "mismatch": mismatch_json(result.mismatch),
                "buffers": buffers_json(result.buffers),
            }
        )
    raise typer.Exit(int(not result.passed))
