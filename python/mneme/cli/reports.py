"""How verdicts are shown, by `replay`, `compare` and `demo` alike."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from mneme.cli import output
from mneme.comparison import BufferReport
from mneme.kernel_names import short_name
from mneme.metadata import Metadata
from mneme.records import Instance
from mneme.replay.defaults import WARM_UPS
from mneme.replay.result import Nondeterminism, ReplayResult
from mneme.text import counted, format_dimensions, format_time


def rule_json(rule: Metadata) -> dict[str, Any]:
    return {
        "dtype": rule.builtin,
        "threshold": rule.threshold,
        "threshold_kind": rule.threshold_kind,
        "norm": rule.norm,
    }


def buffer_json(report: BufferReport) -> dict[str, Any]:
    return asdict(report) | {
        "address": hex(report.address),
        "tag": report.rule.tag,
        "rule": rule_json(report.rule),
    }


def print_buffers(reports: Sequence[BufferReport]) -> None:
    def worst(report: BufferReport) -> str:
        element = report.worst
        if element is None:
            return ""
        return f"offset {element.offset}: expected {element.expected!r}, got {element.actual!r}"

    if reports:
        output.print_table(
            ("Buffer", "Rule", "Error", "Bad", "Worst element", "Verdict"),
            (
                (
                    report.label.removeprefix("buffer ").removeprefix("at "),
                    report.rule.describe(),
                    f"{report.error:g}",
                    report.bad_count,
                    worst(report),
                    "pass" if report.passed else "FAIL",
                )
                for report in reports
            ),
        )


def _nondeterminism_json(found: Nondeterminism) -> dict[str, Any]:
    ranges = [asdict(each) | {"address": hex(each.address)} for each in found.ranges]
    return asdict(found) | {"ranges": ranges, "policy": found.policy}


def _print_policy(found: Nondeterminism) -> None:
    if not found.policy:
        return
    output.print_line("# For --compare-policy. Types that were not annotated are guesses.")
    output.print_line("Addresses:")
    for key, fields in found.policy["Addresses"].items():
        output.print_line(f"  {key}: {{{', '.join(f'{k}: {v}' for k, v in fields.items())}}}")


def replay_json(instance: Instance, result: ReplayResult) -> dict[str, Any]:
    return {
        "Replay-config": {
            "grid": output.dimensions_json(instance.grid),
            "block": output.dimensions_json(instance.block),
            "shared_mem": instance.shared_mem,
            "record": instance.kernel.path,
            "record_id": instance.id,
        },
        "Kernel": instance.kernel.demangled_name,
        "Result": vars(result)
        | {
            "median_time": result.median_time,
            "buffers": list(map(buffer_json, result.buffers)),
            "nondeterminism": result.nondeterminism and _nondeterminism_json(result.nondeterminism),
        },
    }


def print_replay(instance: Instance, result: ReplayResult) -> None:
    grid, block = map(format_dimensions, (instance.grid, instance.block))
    verdict = "verified" if result.verified else "NOT VERIFIED"
    output.print_line(f"{verdict}: {short_name(instance.kernel.demangled_name)}")
    output.print_line(f"  grid {grid}, block {block}, id {instance.id}")
    if result.median_time is not None:
        launches = counted(len(result.exec_time) - WARM_UPS, "launch")
        output.print_line(
            f"  {format_time(result.median_time)}, the median of {launches} on {result.device}"
        )
    for line in filter(None, (result.error, *result.notes)):
        output.print_line(f"  {line}")
    print_buffers([each for each in result.buffers if not each.passed or each.rule != Metadata()])
    if result.nondeterminism:
        _print_policy(result.nondeterminism)
