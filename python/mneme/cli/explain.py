"""mneme explain"""

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

import mneme
from mneme._support.defaults import DEFAULT_TIMEOUT
from mneme._support.text import counted, format_time
from mneme.cli import options, output
from mneme.cli.help_groups import HelpAll
from mneme.cli.option_groups import with_groups
from mneme.errors import InputError

if TYPE_CHECKING:
    from mneme.report.explanations import Account

_MOST_ROWS = 12


def _print_account(title: str, account: "Account") -> None:
    from mneme.report import explanations as words

    profile = account.profile
    output.print_line(f"{title}: {format_time(profile.time)} on {profile.device}")
    for sentence in account.summary:
        output.print_line(f"  {sentence}")
    for number, finding in enumerate(account.findings, 1):
        output.print_line(f"  {number}. {words.describe_finding(finding)}")
        output.print_line(f"     try {finding.advice}")
    if rows := words.busiest_traffic(profile, _MOST_ROWS):
        output.print_table(
            ("Line", *words.TRAFFIC_HEADINGS),
            ((place, *words.traffic_cells(each)) for place, each in rows),
        )
    if rest := sum(len(each.traffic or ()) for each in profile.kernels) - len(rows):
        output.print_line(f"and {counted(rest, 'more row')}, which --html and --format json show")


def _print(found: "mneme.Explanation") -> None:
    from mneme.binary.names import short_name
    from mneme.report.domains import describe_verdict

    name = short_name(found.kernel)
    if found.result:
        output.print_line(describe_verdict(name, found.result))
        if speedup := found.result.speedup:
            output.print_line(f"  speed-up {speedup.describe()}")
        for line in filter(None, (*found.result.error.split("\n"), *found.changes)):
            output.print_line(f"  {line.strip()}")
    if found.recorded:
        title = "the recorded kernel" if found.result else name
        _print_account(f"{title}, id {found.record_id}", found.recorded)
    if found.candidate:
        _print_account("the candidate", found.candidate)


def _chosen(records: options.RecordChoice) -> list["mneme.Instance"]:
    from mneme.judge.explaining import longest_of
    from mneme.records.selection import select_all

    found = select_all(records.database, records.kernel, records.record_id, only_newest=True)
    for error in found.unreadable.values():
        raise error
    by_kernel = defaultdict[Path, list[mneme.Instance]](list)
    for each in found.instances:
        by_kernel[each.kernel.path].append(each)
    return list(map(longest_of, by_kernel.values()))


@with_groups
def explain(
    context: typer.Context,
    records: options.RecordChoice,
    edit: options.VariantOptions,
    launch: options.LaunchOptions,
    rules: options.RuleOptions,
    sampling: options.SamplingOptions,
    llvm: options.LlvmOption = None,
    rounding: options.RoundingOption = False,
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Also write a page with the annotated source.")
    ] = None,
    timeout: options.TimeoutOption = DEFAULT_TIMEOUT,
    report_format: output.FormatOption = None,
    help_all: HelpAll = False,
) -> None:
    """Say why a recorded kernel takes its time and what to try, or why an edit takes another.

    Takes each kernel's longest instance. Exits 1 if a candidate is not verified.
    Example: mneme explain -rdb records -k axpy
    """
    from mneme.judge.spawning import worker_started_ahead

    context.with_resource(worker_started_ahead(records.database))

    from mneme.judge.verdict import exit_status_of
    from mneme.report.explanations import CAVEAT

    if html and (html.suffix.lower() not in (".html", ".htm") or html.is_dir()):
        raise InputError(f"--html {html}: must be a file whose name ends in .html")
    config_of, variant, instances = launch.configs(), edit.variant(), _chosen(records)
    if variant and instances[1:]:
        raise InputError("the records are of several kernels; choose the variant's with -k")
    as_table, found = output.wants_table(report_format), list[mneme.Explanation]()
    for instance in instances:
        found.append(
            last := mneme.explain(
                instance,
                variant,
                config_of(instance),
                llvm=llvm,
                rounding=rounding,
                timeout=timeout,
                **rules.keywords(),
                **sampling.keywords(),
            )
        )
        if last.result:
            output.show_log(last.result.compile_log, is_error=last.result.failed)
            for warning in last.result.warnings:
                output.warn(warning)
        if as_table:
            _print(last)
    accounts = [own for each in found for own in (each.recorded, each.candidate) if own]
    if not as_table:
        listed = [each.to_json() for each in found]
        output.print_json(listed if records.database.is_dir() else listed[0])
    elif any(each.estimated_cost for own in accounts for each in own.findings):
        output.print_line(CAVEAT)
    if html:
        mneme.write_explanations(found, html)
    raise typer.Exit(max(exit_status_of(each.result) if each.result else 0 for each in found))
