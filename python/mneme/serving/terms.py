"""What the user fixes when the server starts, and what a client's arguments mean under it."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from mneme._support.text import CONTINUATION, encode, shorten
from mneme.binary.elf import unqualified_name
from mneme.building.includes import included_names
from mneme.errors import InputError, RecordError
from mneme.judge.directory import memories_of
from mneme.model.kinds import Language, kind_for
from mneme.model.request import Request
from mneme.model.variant import Variant
from mneme.planning.assumptions import clauses_of, names_argument
from mneme.planning.values import RecordedValues
from mneme.records.launch import RecordedLaunch
from mneme.records.model import Instance, Kernel, launch_of, open_records
from mneme.records.selection import matching, newest_kernels
from mneme.rules.fit import check_fit
from mneme.serving.descriptions import kernel_lines

#: Names and macros end up in the text that is compiled, so they must not start a directive there.
_PLAIN = re.compile(r"[\w .,:<>()*&+-]*")


def check_plain(what: str, text: str) -> None:
    """Raises InputError."""
    if not _PLAIN.fullmatch(text):
        raise InputError(f"{what} must be a name or a number (got {shorten(text)!r})")


def _check_includes(source: str) -> None:
    for name in included_names(encode(source)):
        if not name:
            raise InputError("each #include, in a comment too, must name a header, and no macro")
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise InputError(
                f"the source includes {shorten(name)}; name a header by its path within the "
                "compiler's or the server's include directories"
            )


def _launches(kernels: Sequence[Kernel]) -> Iterator[RecordedLaunch]:
    for instance in (each for kernel in kernels for each in kernel.instances):
        with suppress(RecordError):  # Judging its kernel reports the damage.
            yield launch_of(instance)


def _names_of(kernel: Kernel) -> set[str]:
    return {kernel.path.stem, kernel.name, kernel.demangled_name, unqualified_name(kernel.name)}


class Terms:
    """Its constructor and its methods raise InputError."""

    def __init__(
        self,
        records: Path,
        request: Request,
        include_dirs: Sequence[Path],
        flags: Sequence[str],
        scratch: Path,
    ) -> None:
        #: A client's source is taken to lie in this directory, which has no header.
        self.scratch = scratch
        self.kernels = [each for each in newest_kernels(open_records(records)) if each.instances]
        if not self.kernels:
            raise InputError(f"{records}: holds no records; make some with `mneme record`")
        self._include_dirs, self._flags = include_dirs, flags
        check_fit(request.policy, memories_of(_launches(self.kernels)))
        # A rule is for the kernels that have its place, and the others pass over it.
        self._request = replace(request, policy=replace(request.policy, must_fit=False))
        clauses = (each for text in request.checks.assumptions for each in clauses_of(text))
        #: For each clause of the assumptions, the kernels that have an argument which it names.
        self._assumed_of = {ast.unparse(each): set[str]() for each in clauses}
        for launch in _launches(self.kernels) if self._assumed_of else ():
            recorded = RecordedValues(launch, self._request.policy)
            for text, kernels in self._assumed_of.items():
                if names_argument(text, recorded):
                    kernels.add(launch.name)

    def instances(self, pattern: str) -> list[Instance]:
        """Of one kernel. An id or a whole name stands for itself, and is no pattern."""
        named = [each for each in self.kernels if pattern in _names_of(each)]
        found = named or matching(self.kernels, pattern)
        if len(others := {each.name: each for each in found}) > 1:
            raise InputError(
                f"{len(others)} kernels match {shorten(pattern)!r}; give one's id:{CONTINUATION}"
                + CONTINUATION.join(kernel_lines([*others.values()]))
            )
        # Each rank of a job has a record of its own for the same kernel.
        return [each for own in self.kernels if own.name in others for each in own.instances]

    def request(self, kernel: Kernel) -> Request:
        """An assumption that names no recorded argument may name a variant's, so it applies too."""
        own = [text for text, of in self._assumed_of.items() if kernel.name in of or not of]
        return replace(self._request, checks=replace(self._request.checks, assumptions=(*own,)))

    def variant(
        self,
        instance: Instance,
        source: str,
        language: Language,
        name: str,
        args: str,
        defines: Mapping[str, object],
    ) -> Variant:
        """`name` and `args` may be empty."""
        vendor = launch_of(instance).details.vendor
        kind = kind_for(vendor, language, "")
        assert kind
        check_plain("variant_kernel", name)
        for macro, value in defines.items():
            check_plain("a macro", f"{macro} {value}")
        is_cpp = language is Language.CPP
        if is_cpp:
            _check_includes(source)
        return Variant(
            f"{self.scratch / 'source'}{kind.suffixes[0]}" + (f":{name}" if name else ""),
            source=source,
            defines=defines,
            include_dirs=self._include_dirs,
            flags=self._flags if is_cpp else (),
            args=args or None,
        )
