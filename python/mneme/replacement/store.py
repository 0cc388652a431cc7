"""Reads and writes the directory of a replacement. It may come from anyone, as a record may."""

import hashlib
import json
import os
import re
import struct
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from mneme._support import strict_json
from mneme._support.dtypes import DType
from mneme.errors import InputError, RecordError
from mneme.records.claims import is_claim, locked
from mneme.records.details import DETAILS
from mneme.records.directory import read_json, replacing
from mneme.records.schema import validated
from mneme.replacement.formula import (
    COMPONENTS,
    MOST_ARGUMENT_BYTES,
    OPERATIONS,
    Apply,
    Read,
    Span,
    nodes_in,
    spans_in,
)
from mneme.replacement.model import (
    Address,
    Apart,
    Between,
    Case,
    Condition,
    Copied,
    Equals,
    Fixed,
    Holds,
    Manifest,
    ManifestV1,
    Number,
    Piece,
    Texels,
    Worked,
    can_convert,
)
from mneme.rules.policy import THRESHOLD_FIELDS, TOLERANCE_FIELDS

#: A replacement gets the oldest that can hold it. The last is for textures and surfaces.
_VERSION_OF_KERNELS, _VERSION_OF_CHAINS, VERSION = 2, 3, 4
MANIFEST = "replacement.json"
#: Where a search keeps its winner, in its results directory.
IN_RESULTS = "replacement"
_CODE = "code"
_WORD = 8


def checksum_of(stored: dict[str, Any]) -> str:
    """It does not depend on how the file is indented, or on the order of its keys."""
    rest = {key: value for key, value in stored.items() if key != "Checksum"}
    return hashlib.sha256(json.dumps(rest, sort_keys=True).encode()).hexdigest()


def _size_of(piece: Piece) -> int:
    match piece:
        case Copied(span):
            return span.size
        case Number(wanted=wanted) | Worked(wanted=wanted):
            return wanted.size
        case Fixed(value):
            return len(value) // 2
    return _WORD


def _faults_of_formulas(case: Case, conditions: Sequence[Condition]) -> Iterator[str]:
    formulas = [*case.formulas, *(each.formula for each in conditions if isinstance(each, Holds))]
    formulas += [r.stop for each in conditions if isinstance(each, Apart) for r in each.reaches]
    formulas += [*case.formulas_of_pieces, *(each.handle for each in case.original.textures)]
    if len(case.formulas) not in (0, len(COMPONENTS)):
        yield "its launch lacks a formula"
    for node in (node for each in formulas for node in nodes_in(each)):
        match node:
            case Apply(name, operands) if OPERATIONS.get(name, (None, -1))[1] != len(operands):
                yield f"a formula cannot apply {name} to {len(operands)} operands"
            case Read(span, dtype) if span.size != dtype.size or not can_convert(dtype, DType.F64):
                yield f"a formula cannot read {dtype}"


def _faults_of(case: Case) -> Iterator[str]:
    """The recorder relies on there being none."""
    original, sizes = case.original, dict(enumerate(case.original.argument_sizes))
    pieces = case.pieces
    spans: list[Span] = [each.span for each in pieces if isinstance(each, Copied | Number | Texels)]
    spans += [each.span for each in original.free] + [each.pointer for each in original.dropped]
    spans += [
        span for each in (*case.formulas, *case.formulas_of_pieces) for span in spans_in(each)
    ]
    conditions = (*original.conditions, *(case.premises or ()))
    yield from _faults_of_formulas(case, conditions)
    for each in conditions:
        if not isinstance(each, Equals) and not all(1 <= s.size <= _WORD for s in each.spans):
            yield "a condition is on no number"
        elif isinstance(each, Between) and not 0 <= each.most - each.least < 256**each.span.size:
            yield "a condition has no range"
    with_globals = {each.argument: each.size for each in original.watched} | sizes
    with_watched = {each.argument: each.size for each in original.textures} | with_globals
    handles = [span for each in original.textures for span in spans_in(each.handle)]
    tested = [span for each in conditions for span in each.spans]
    for own, limits in ((spans, sizes), (handles, with_globals), (tested, with_watched)):
        if any(each.offset + each.size > limits.get(each.argument, -1) for each in own):
            yield "it names bytes that the kernel's arguments do not have"
    if any(isinstance(each, Texels) and each.span.size != _WORD for each in pieces):
        yield "a texture's handle has another size"
    if sum(map(_size_of, pieces)) > MOST_ARGUMENT_BYTES:
        yield "its arguments are too large"
    tolerances = (case.rules.tolerance, *case.rules.by_type.values())
    general = [(case.rules.default, THRESHOLD_FIELDS), *((e, TOLERANCE_FIELDS) for e in tolerances)]
    for entry, allowed in general:
        if any(value is not None and key not in allowed for key, value in asdict(entry).items()):
            yield "its general rules have fields of an array's"
    if original.steps and not (
        case.code
        and any(each.kernel for each in original.steps)
        and sum(each.argument_count for each in original.steps) == len(sizes)
    ):
        yield "its chain lacks a launch, an argument or its replacement's code"
    if case.arguments is not None and not case.code:
        yield "it changes the arguments of the original code"
    if case.code and case.code.is_launcher and (letters := case.code.invoker):
        sizes_taken = [sum(map(_size_of, each)) for each in case.arguments or ()]
        if not re.fullmatch("[bBhHiIqQfds]+|v", letters) or sizes_taken != [
            struct.calcsize(each) for each in letters if each not in "sv"
        ]:
            yield "its launcher's parameters do not fit its arguments"
    variables = {each.name for each in case.variables}
    for piece in pieces:
        if isinstance(piece, Address) and piece.variable not in variables:
            yield f"it does not list the global {piece.variable}"
        if isinstance(piece, Worked) and not can_convert(DType.I64, piece.wanted):
            yield f"it works out a number of {piece.wanted}"
        if isinstance(piece, Number) and not (
            can_convert(piece.recorded, piece.wanted) and piece.span.size == piece.recorded.size
        ):
            yield f"it converts {piece.recorded} to {piece.wanted}"


def _check(manifest: Manifest, path: Path) -> None:
    for case in manifest.cases:
        if case.original.vendor not in DETAILS:
            raise InputError(f"{path}: its vendor, {case.original.vendor}, needs a newer Mneme")
        for fault in _faults_of(case):
            raise InputError(f"{path}: is damaged: {fault}")


@dataclass(frozen=True)
class Replacement:
    #: As the user named it. It may be a search's results directory.
    name: Path
    directory: Path
    manifest: Manifest

    def code_of(self, case: Case) -> bytes:
        """For a case that has code. Raises InputError."""
        assert case.code
        path = self.directory / _CODE / case.code.sha256
        try:
            if not path.is_file():
                raise InputError(f"{path}: is missing")
            with path.open("rb") as file:  # A wrong file may be of any size.
                if hashlib.file_digest(file, "sha256").hexdigest() != case.code.sha256:
                    raise InputError(f"{path}: is damaged: it is not the code that was verified")
            return path.read_bytes()
        except OSError as error:
            raise InputError(f"{path}: cannot be read: {error.strerror}") from None


def find_manifest(name: Path) -> Path | None:
    places = (
        name / MANIFEST,
        name / IN_RESULTS / MANIFEST,
        *([name] if name.name == MANIFEST else []),
    )
    return next(filter(os.path.lexists, places), None)


def _why_none(name: Path) -> str:
    if not os.path.isdir(name):  # noqa: PTH112
        return "is not a directory" if os.path.lexists(name) else "no such directory"
    if os.path.lexists(name / "trials.jsonl"):
        return (
            "is a search that has saved no replacement; run the same `mneme tune` again with "
            "--resume, which saves the winner or says why not"
        )
    return "holds no replacement; make one with `mneme replay --save` or `mneme tune`"


def _read_version_1(stored: dict[str, Any], what: str) -> Manifest:
    old = validated(stored, ManifestV1, what)
    return Manifest(old.version, tuple(replace(case, rules=old.rules) for case in old.cases))


def _read_version_2(stored: dict[str, Any], what: str) -> Manifest:
    return validated(stored, Manifest, what)


_READERS = {1: _read_version_1, 2: _read_version_2, 3: _read_version_2, 4: _read_version_2}


def open_replacement(name: Path) -> Replacement:
    """Reads no code. Raises InputError."""
    if not (path := find_manifest(name)):
        raise InputError(f"{name}: {_why_none(name)}")
    try:
        stored = read_json(path, "a replacement's JSON")
        if not isinstance(stored, dict) or type(stored.get("Version")) is not int:
            raise InputError(f"{path}: is not a replacement's JSON: it has no Version")
        if stored["Version"] not in _READERS:
            raise InputError(
                f"{path}: has version {stored['Version']}, and this Mneme reads up to "
                f"{VERSION}; upgrade Mneme"
            )
        if stored.get("Checksum") != checksum_of(stored):
            raise InputError(f"{path}: is damaged, or was edited after it was verified")
        manifest = _READERS[stored["Version"]](stored, f"{path}:")
    except RecordError as error:
        raise InputError(str(error)) from None
    _check(manifest, path)
    return Replacement(name, path.parent, manifest)


def _earlier_cases(directory: Path) -> tuple[Case, ...]:
    """Raises InputError."""
    if not (directory / MANIFEST).is_file():
        return ()
    try:
        return open_replacement(directory).manifest.cases
    except InputError as error:
        raise InputError(f"{error}; remove it, or save in a new directory") from None


def check_destination(directory: Path) -> None:
    """Raises InputError unless a replacement can be saved there without any loss."""
    if os.path.lexists(directory) and not directory.is_dir():
        raise InputError(f"{directory}: is not a directory, so no replacement can be saved in it")
    if not directory.is_dir():
        nearest = next(each for each in directory.absolute().parents if os.path.lexists(each))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise InputError(f"{directory}: cannot be created in {nearest}")
    elif not _earlier_cases(directory) and any(map(_is_foreign, directory.rglob("*"))):
        raise InputError(f"{directory}: holds other files; save the replacement in a new directory")


def _is_code(path: Path) -> bool:
    return path.parent.name == _CODE and bool(re.fullmatch(r"[0-9a-f]{64}", path.name))


def _is_foreign(path: Path) -> bool:
    """A command that was killed may have left code and scratch files."""
    is_ours = (path.name == _CODE and path.is_dir()) or is_claim(path)
    return not (is_ours or _is_code(path) or re.fullmatch(r"\.mneme-\w+\.part", path.name))


def _remove_code(directory: Path, but: Collection[str]) -> None:
    if not (directory / _CODE).is_symlink():
        for path in filter(_is_code, directory.glob(f"{_CODE}/*")):
            if path.name not in but:
                path.unlink()


def copy_replacement(source: Path, directory: Path) -> None:
    """As `write_replacement`, for the cases that another directory holds."""
    saved = open_replacement(source)
    cases = saved.manifest.cases
    code = {each.code.sha256: saved.code_of(each) for each in cases if each.code}
    write_replacement(directory, cases, code)


def _version_of(case: Case) -> int:
    if case.original.textures:
        return VERSION
    return _VERSION_OF_CHAINS if case.original.steps else _VERSION_OF_KERNELS


def write_replacement(directory: Path, cases: Sequence[Case], code: Mapping[str, bytes]) -> None:
    """The cases take the place of earlier ones for the same kernels. Those of other kernels stay.

    `code` is by its SHA-256. An earlier replacement stays whole until this one is, and commands
    that save in one directory take turns. Raises InputError and OSError.
    """
    _check(Manifest(VERSION, tuple(cases)), directory / MANIFEST)
    directory.mkdir(parents=True, exist_ok=True)
    with locked(directory):
        check_destination(directory)
        kernels = {(each.original.kernel, each.original.digest) for each in cases}
        others = [
            each
            for each in _earlier_cases(directory)
            if (each.original.kernel, each.original.digest) not in kernels
        ]
        manifest = Manifest(max(map(_version_of, (*cases, *others))), (*cases, *others))
        for name, image in code.items():
            with replacing(directory / _CODE / name, is_private=False) as scratch:
                scratch.write_bytes(image)
        stored = msgspec.to_builtins(manifest)
        with replacing(directory / MANIFEST, is_private=False) as scratch:
            scratch.write_text(strict_json.dumps(stored | {"Checksum": checksum_of(stored)}) + "\n")
        _remove_code(directory, but={each.code.sha256 for each in manifest.cases if each.code})


def remove_replacement(directory: Path) -> None:
    """Removes only what `write_replacement` writes. Raises InputError and OSError."""
    if (directory / MANIFEST).is_file():
        with locked(directory):
            (directory / MANIFEST).unlink(missing_ok=True)
            _remove_code(directory, but=())
