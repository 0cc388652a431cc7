"""What `mneme record --survey` finds: each kernel's launches and time, by shape."""

import csv
import itertools
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from mneme._support.text import counted, format_dimensions, format_time
from mneme.binary.names import short_name
from mneme.recording.reports import read_process_files

_FILE_NAME = "mneme-survey.csv"
_KERNELS_SHOWN = 20
_NAME_WIDTH = 80


class Shape(NamedTuple):
    grid: str
    block: str
    shared_mem: int


@dataclass
class SurveyedKernel:
    name: str
    demangled_name: str
    launches: Counter[Shape] = field(default_factory=Counter)
    nanoseconds: Counter[Shape] = field(default_factory=Counter)

    @property
    def pattern(self) -> str:
        """Matches this kernel and no other."""
        return f"^{re.escape(self.name)}$"

    def describe_shapes(self) -> str:
        ((costliest, _),) = self.nanoseconds.most_common(1)
        others = f" +{len(self.launches) - 1}" if len(self.launches) > 1 else ""
        return f"{costliest.grid}, {costliest.block}{others}"


@dataclass(frozen=True)
class Survey:
    #: The kernels of all processes, the costliest first.
    kernels: list[SurveyedKernel]

    @classmethod
    def read(cls, run_directory: Path) -> Self:
        """What cpp/recorder/Survey.cpp writes."""
        kernels: dict[str, SurveyedKernel] = {}
        for entry in itertools.chain(*read_process_files(run_directory, ".survey").values()):
            name = entry["name"]
            kernel = kernels.setdefault(name, SurveyedKernel(name, entry["demangled_name"]))
            for row in entry["shapes"]:
                grid, block = format_dimensions(row["grid"]), format_dimensions(row["block"])
                shape = Shape(grid, block, row["shared_mem"])
                kernel.launches[shape] += row["launches"]
                kernel.nanoseconds[shape] += row["nanoseconds"]
        return cls(sorted(kernels.values(), key=lambda each: -each.nanoseconds.total()))

    def table(self) -> list[str]:
        time = sum(kernel.nanoseconds.total() for kernel in self.kernels)
        launches = sum(kernel.launches.total() for kernel in self.kernels)
        rows = [("Time", "Share", "Launches", "Mean", "Grid, block", "Kernel")]
        rows += [
            (
                format_time(kernel.nanoseconds.total()),
                f"{kernel.nanoseconds.total() / max(time, 1):.1%}",
                f"{kernel.launches.total():,}",
                format_time(kernel.nanoseconds.total() / kernel.launches.total()),
                kernel.describe_shapes(),
                short_name(kernel.demangled_name, _NAME_WIDTH),
            )
            for kernel in self.kernels[:_KERNELS_SHOWN]
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            f"surveyed {counted(launches, 'launch')} of {counted(len(self.kernels), 'kernel')}, "
            f"which ran for {format_time(time)}"
        ]
        lines += ["  ".join([*map(str.rjust, row[:-1], widths), row[-1]]) for row in rows]
        if len(self.kernels) > _KERNELS_SHOWN:
            lines.append(f"and {len(self.kernels) - _KERNELS_SHOWN} more")
        return lines

    def save(self, directory: Path) -> Path:
        """Replaces an earlier survey. Raises OSError."""
        path = directory / _FILE_NAME
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            writer.writerow(("nanoseconds", "launches", *Shape._fields, "name", "demangled_name"))
            writer.writerows(
                (time, kernel.launches[shape], *shape, kernel.name, kernel.demangled_name)
                for kernel in self.kernels
                for shape, time in kernel.nanoseconds.most_common()
            )
        return path
