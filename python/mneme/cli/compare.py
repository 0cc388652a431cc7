"""mneme compare"""

from pathlib import Path
from typing import Annotated

import typer

from mneme.cli import output


def compare(
    expected: Annotated[Path, typer.Argument(help="The snapshot whose rules apply.")],
    actual: Path,
    base: output.BaseOption = None,
    compare_policy: output.PolicyOption = None,
    report_format: output.FormatOption = None,
) -> None:
    """Compare two snapshots, with no GPU.

    Exits 1 unless they match. Example: mneme compare good.mneme new.mneme --base prologue.mneme
    """
    from mneme.cli import reports
    from mneme.snapshots import comparison
    from mneme.snapshots.reports import buffers_json
    from mneme.snapshots.snapshot import load_snapshot

    result = comparison.compare(
        load_snapshot(expected, base), load_snapshot(actual, base), compare_policy
    )
    if output.wants_table(report_format):
        reports.print_buffers(result.buffers)
        for problem in result.problems:
            output.print_line(problem)
        output.print_line("match" if result.passed else f"MISMATCH: {result.error}")
    else:
        output.print_json(
            {
                "passed": result.passed,
                "error": result.error,
                "problems": result.problems,
                "buffers": buffers_json(result.buffers),
            }
        )
    raise typer.Exit(int(not result.passed))
