"""Finds the shared libraries that belong to a rebuilt program.

LD_LIBRARY_PATH often still leads to an older installation, which would be judged in its place.
"""

import filecmp
import os
import re
import subprocess
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from mneme._support.text import decode
from mneme.errors import InputError
from mneme.model.finding import Finding, Note

_STEERING = ("LD_LIBRARY_PATH", "LD_PRELOAD")


def _loaded(program: Path, environment: dict[str, str]) -> dict[str, Path]:
    """By the name under which each is needed."""
    with suppress(OSError):
        command = ["ldd", str(program)]
        listing = subprocess.run(command, capture_output=True, check=False, env=environment).stdout
        found = re.findall(r"^\s*(?:.* => )?(\S*/.*) \(0x", decode(listing), re.M)
        return {Path(each).name: Path(os.path.normpath(each)) for each in found}
    return {}


def _choose(program: Path, own: Path | None, steered: Path | None, name: str) -> Path:
    """`own` is what the program finds by itself, and `steered` what it finds here and now."""
    folders = program.parent, program.parent / "lib", *program.parent.parent.glob("lib*")
    beside = [each / name for each in folders if (each / name).is_file()]
    if own and any(map(own.samefile, beside)):
        return own
    first, *others = filter(None, [own, steered, *beside])
    for other in others:
        if not filecmp.cmp(first, other, shallow=False):
            raise InputError(
                f"{program} may be meant to load {first} or {other}, and they differ; give the "
                "library itself as the --variant"
            )
    return first


def libraries_of(program: Path, is_wanted: Callable[[Path], bool]) -> Iterator[Path]:
    """Raises InputError if it is not clear which copy of a wanted one is the build's."""
    program, environment = program.resolve(), dict(os.environ)
    steered = own = _loaded(program, environment)
    if any(map(environment.get, _STEERING)):
        own = _loaded(program, {k: v for k, v in environment.items() if k not in _STEERING})
    for name in own | steered:
        copies = own.get(name), steered.get(name)
        if any(each and is_wanted(each) for each in copies):
            yield _choose(program, *copies, name)


def notes_on_library(library: Path | None) -> tuple[Finding, ...]:
    """For code that was taken from a library which the variant loads, if it was."""
    return (Note.FROM_LIBRARY(library=str(library)),) if library else ()
