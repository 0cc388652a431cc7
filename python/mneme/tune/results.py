"""The directory of a search's results. A kill at any moment loses at most the trials under way."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from mneme._support import strict_json
from mneme._support.files import writing
from mneme._support.text import encode
from mneme.errors import InputError
from mneme.model.result import Status
from mneme.records.directory import replacing
from mneme.tune.space import Point, Space

#: The files that only a finished search has. A resumed one replaces them when it finishes too.
_CONCLUSIONS = ("best.json", "summary.json", "report.html")


@dataclass(frozen=True)
class Outcome:
    """A line of trials.jsonl."""

    #: None for a point that was tried only in the final measurements.
    trial: int | None
    status: Status
    params: Point
    config: dict[str, Any]
    result: dict[str, Any]
    #: None unless it was verified.
    speedup: float | None
    #: In a search of several instances, each one's weight, time and speed-up, if it was verified.
    instances: dict[str, dict[str, Any]] = field(default_factory=dict)
    #: Stands for the code that ran. Empty in a search that was stored without it.
    code: str = ""


class Results:
    def __init__(self, directory: Path, log: BinaryIO) -> None:
        self.directory = directory
        self._log = log
        self.outcomes: list[Outcome] = []
        #: The points that could not be launched. They are not trials, and are not stored.
        self.skipped: list[Outcome] = []

    def write(self, name: str, contents: object) -> None:
        text = contents if isinstance(contents, str) else strict_json.dumps(contents) + "\n"
        with replacing(self.directory / name, is_private=False) as scratch:
            scratch.write_bytes(encode(text))

    def add(self, outcome: Outcome) -> None:
        with writing(self.directory / "trials.jsonl"):
            self._log.write(strict_json.dumps(vars(outcome), indent=None).encode() + b"\n")
            self._log.flush()
        self.outcomes.append(outcome)

    def check_same(self, settings: dict[str, Any]) -> None:
        path = self.directory / "config.json"
        try:
            stored = json.loads(path.read_bytes())
            earlier = dict(stored["fingerprint"])
        except (KeyError, OSError, TypeError, ValueError):
            raise InputError(f"{path}: is missing or damaged, so nothing can be resumed") from None
        changed = [k for k, value in settings["fingerprint"].items() if earlier.get(k) != value]
        for key, option in (("skip_checks", "--skip-check"), ("assume", "--assume")):
            changed += [option] if stored.get(key, []) != list(settings[key]) else []
        if changed:
            raise InputError(
                f"{self.directory}: was searched with another {' and '.join(changed)}; choose a "
                "new --results-dir"
            )

    def resume(self, lines: list[bytes], space: Space) -> None:
        for number, line in enumerate(lines, 1):
            try:
                outcome = msgspec.convert(json.loads(line), Outcome)
                space.index(outcome.params)
                if (outcome.status is Status.VERIFIED) != isinstance(outcome.speedup, float):
                    raise ValueError
            except (KeyError, ValueError, msgspec.ValidationError):
                raise InputError(
                    f"{self.directory / 'trials.jsonl'}:{number}: is damaged; remove that line"
                ) from None
            self.outcomes.append(outcome)


def stored_axes(directory: Path) -> dict[str, list[str]] | None:
    """The space of the search in that directory. None if it cannot be read."""
    with suppress(KeyError, OSError, TypeError, ValueError, msgspec.ValidationError):
        space = json.loads((directory / "config.json").read_bytes())["space"]
        return msgspec.convert(space, dict[str, list[str]])
    return None


@contextmanager
def open_results(
    directory: Path, settings: dict[str, Any], space: Space, *, resume: bool
) -> Iterator[Results]:
    """`settings` become config.json, and have a "fingerprint". Raises InputError."""
    directory.mkdir(parents=True, exist_ok=True)
    with writing(directory), (directory / "trials.jsonl").open("a+b") as log:
        try:
            fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"{directory}: another search is using it; give each its own --results-dir"
            ) from None
        except OSError:
            pass  # Some file systems have no flock, and the lock only guards against a slip.
        results = Results(directory, log)
        log.seek(0)
        *lines, torn = log.read().split(b"\n")
        if lines and not resume:
            raise InputError(
                f"{directory}: holds an earlier search; go on with --resume, or choose a new "
                "--results-dir"
            )
        if lines:
            results.check_same(settings)
            results.resume(lines, space)
        elif taken := [
            name for name in ("config.json", *_CONCLUSIONS) if _is_foreign(directory, name)
        ]:
            raise InputError(
                f"{directory / taken[0]}: is not from a search; choose a new --results-dir"
            )
        log.truncate(os.fstat(log.fileno()).st_size - len(torn))
        results.write("config.json", settings)
        yield results


def _is_foreign(directory: Path, name: str) -> bool:
    """Whether that file exists, in a directory that no search has used."""
    config = directory / "config.json"
    ours = config.is_file() and b'"fingerprint"' in config.read_bytes()
    return (directory / name).exists() and not ours
