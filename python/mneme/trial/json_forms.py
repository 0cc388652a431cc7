"""Results as JSON, for what commands print and for the files of a search."""

from dataclasses import asdict
from typing import Any

from mneme._support.strict_json import dimensions_json
from mneme.snapshots.comparison import BufferReport
from mneme.snapshots.metadata import Metadata
from mneme.trial.config import Config, Shape
from mneme.trial.result import Nondeterminism, ReplayResult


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


def _nondeterminism_json(found: Nondeterminism) -> dict[str, Any]:
    ranges = [asdict(each) | {"address": hex(each.address)} for each in found.ranges]
    return asdict(found) | {"ranges": ranges, "policy": found.policy}


def config_json(config: Config, recorded: Shape) -> dict[str, Any]:
    grid, block, shared_mem = config._applied_to(recorded)
    shape = {"grid": dimensions_json(grid), "block": dimensions_json(block)}
    return vars(config) | shape | {"shared_mem": shared_mem}


def result_json(result: ReplayResult) -> dict[str, Any]:
    return vars(result) | {
        "median_time": result.median_time,
        "noise": result.noise,
        "speedup": result.speedup and vars(result.speedup),
        "buffers": list(map(buffer_json, result.buffers)),
        "nondeterminism": result.nondeterminism and _nondeterminism_json(result.nondeterminism),
    }
