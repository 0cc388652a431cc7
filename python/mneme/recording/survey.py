"""What `mneme record --survey` finds: each kernel's launches and time, by shape and by origin."""

import csv
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec

from mneme import _core
from mneme._support.files import writing
from mneme._support.text import decode, encode, format_dimensions
from mneme.recording.reports import read_process_files
from mneme.records.origin import Origin

_FILE_NAME = "mneme-survey.csv"
_ORIGINS_FILE_NAME = "mneme-survey-origins.csv"
_IDENTIFIER = re.compile(r"[A-Za-z_]\w{2,}", re.ASCII)
#: A pattern is made of the first this many identifiers of a name.
_MOST_IDENTIFIERS = 24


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
    #: How many sets of scalar arguments one process gave each shape. The recorder counts up to 16.
    argument_sets: Counter[Shape] = field(default_factory=Counter)
    #: For each shape with launches that can be recorded: how many the process with the most had,
    #: and the number of the middle one.
    middles: dict[Shape, tuple[int, int]] = field(default_factory=dict)
    launches_from: Counter[Origin] = field(default_factory=Counter)
    nanoseconds_from: Counter[Origin] = field(default_factory=Counter)
    #: As `launches_from`, but for each process. `-sr` counts within one.
    process_launches_from: defaultdict[int, Counter[Origin]] = field(
        default_factory=lambda: defaultdict(Counter)
    )

    #: Why `mneme record` would drop it, if it has no middles.
    obstacle: str = "Mneme did not see it being launched, as when the device launches it"

    @property
    def costliest_shape(self) -> Shape:
        return self.nanoseconds.most_common(1)[0][0]

    @property
    def typical_launch(self) -> int:
        """A program's first launches often work on zeros, on which wrong edits pass too."""
        return self.middles[max(self.middles, key=self.nanoseconds.__getitem__)][1]


class SurveyedChain(NamedTuple):
    """Launches that follow each other in one stream, and pass arrays on."""

    #: The symbol and the shape of each.
    steps: tuple[tuple[str, Shape], ...]
    occurrences: int
    #: The launch number of its first kernel in a typical one.
    typical_launch: int


def _shape_in(row: dict[str, Any]) -> Shape:
    return Shape(format_dimensions(row["grid"]), format_dimensions(row["block"]), row["shared_mem"])


def _common_start(one: str, other: str) -> int:
    return sum(itertools.takewhile(bool, map(str.__eq__, one, other)))


def _patterns(kernel: SurveyedKernel) -> Iterator[str]:
    """Ever less readable ones, all of which match the kernel. The last matches no other."""
    words = list(dict.fromkeys(_IDENTIFIER.findall(kernel.demangled_name.removeprefix("void "))))
    own = re.search(r"(\w+)(?:[<(]|$)", kernel.demangled_name.replace("(anonymous namespace)", ""))
    words = words[:_MOST_IDENTIFIERS]
    yield from [own[1]] if own else []
    yield from words
    yield from (f"{word}$" for word in words if kernel.demangled_name.endswith(word))
    yield from (rf"\b{own[1]}\b",) if own else ()
    yield from map(".*".join, itertools.combinations(words, 2))
    yield f"^{re.escape(kernel.name)}$"


@dataclass(frozen=True)
class Survey:
    #: The kernels of all processes, the costliest first.
    kernels: list[SurveyedKernel]
    chains: list[SurveyedChain] = field(default_factory=list)

    @classmethod
    def read(cls, run_directory: Path) -> Self:
        """What cpp/recorder/Survey.cpp writes."""
        kernels: dict[str, SurveyedKernel] = {}
        chains = []
        for number, process in enumerate(read_process_files(run_directory, ".survey").values()):
            origins = msgspec.convert(process["origins"], list[Origin])
            for found in process["chains"]:
                steps = tuple((each["name"], _shape_in(each)) for each in found["steps"])
                chains.append(SurveyedChain(steps, found["count"], found["typical"]))
            for name, row in ((k["name"], row) for k in process["kernels"] for row in k["shapes"]):
                if name not in kernels:
                    kernels[name] = SurveyedKernel(name, decode(_core.demangle(encode(name))))
                kernel, shape = kernels[name], _shape_in(row)
                for ticket, launches, nanoseconds in row["totals"]:
                    kernel.launches[shape] += launches
                    kernel.nanoseconds[shape] += nanoseconds
                    kernel.launches_from[origins[ticket]] += launches
                    kernel.process_launches_from[number][origins[ticket]] += launches
                    kernel.nanoseconds_from[origins[ticket]] += nanoseconds
                kernel.argument_sets |= Counter({shape: row["argument_sets"]})
                kernel.obstacle = process["obstacles"].get(name, kernel.obstacle)
                if row["middle"] is not None:
                    own = sum(launches for _, launches, _ in row["totals"]), row["middle"]
                    kernel.middles[shape] = max(own, kernel.middles.get(shape, own))
        # A process may have ended before a kernel's times came.
        timed = (each for each in kernels.values() if each.launches)
        return cls(sorted(timed, key=lambda each: -each.nanoseconds.total()), chains)

    @property
    def recordable(self) -> list[SurveyedKernel]:
        return [each for each in self.kernels if each.middles]

    def pattern_for(self, kernel: SurveyedKernel) -> str:
        """A short one for `-k` that matches none of the other kernels."""
        others = [each for each in self.kernels if each is not kernel]

        def is_unique(pattern: str) -> bool:
            search = re.compile(pattern).search
            return not any(search(each.demangled_name) or search(each.name) for each in others)

        *readable, whole = _patterns(kernel)
        # Kernels may differ only in a number, such as a lambda's.
        shared = max((_common_start(kernel.name, each.name) for each in others), default=0)
        parts = (re.escape(kernel.name[max(shared - n, 0) : shared + n]) for n in (6, 12, 24, 48))
        return next(filter(is_unique, [*readable, *parts]), whole)

    def save(self, directory: Path) -> Path:
        """Replaces an earlier survey. Raises OSError."""
        _write_csv(
            directory / _FILE_NAME,
            ("nanoseconds", "launches", *Shape._fields, "name", "demangled_name", "argument_sets"),
            (
                (time, k.launches[shape], *shape, k.name, k.demangled_name, k.argument_sets[shape])
                for k in self.kernels
                for shape, time in k.nanoseconds.most_common()
            ),
        )
        (directory / _ORIGINS_FILE_NAME).unlink(missing_ok=True)
        if any(origin != Origin() for each in self.kernels for origin in each.launches_from):
            parts = ("Ranges", "Label", "Views", "Operator", "Python")
            _write_csv(
                directory / _ORIGINS_FILE_NAME,
                ("nanoseconds", "launches", *map(str.lower, parts), "name", "modules"),
                (
                    (
                        time,
                        k.launches_from[at],
                        *(_as_text(at.facts().get(p, "")) for p in parts),
                        k.name,
                        _as_text(at.facts().get("Modules", "")),
                    )
                    for k in self.kernels
                    for at, time in k.nanoseconds_from.most_common()
                ),
            )
        return directory / _FILE_NAME


def _as_text(cell: str) -> str:
    """A spreadsheet would run a range's name that looks like a formula."""
    return ("'" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else "") + cell


def _write_csv(path: Path, headings: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    with writing(path), path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([headings, *rows])
