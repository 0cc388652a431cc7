"""Chooses the LLVM that compiles some IR, and the Clang that makes IR from a source."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from mneme.building.builder import NO_LLVM, Builder, Pipeline
from mneme.building.llvm.interface import Llvm, NoLlvmError
from mneme.building.llvm.lite import Lite, can_run, installed_lite
from mneme.building.llvm.programs import Programs, programs_at, sibling
from mneme.errors import InputError

_LITE = "llvmlite"


def _on_path(name: str) -> Iterator[Path]:
    """Each program with that name, or with the name and a version."""
    seen = set()
    for directory in os.get_exec_path():
        for path in sorted(Path(directory).absolute().glob(f"{name}*")):
            is_named = re.fullmatch(rf"{re.escape(name)}(-\d+)?", path.name)
            if is_named and os.access(path, os.X_OK) and path.resolve() not in seen:
                seen.add(path.resolve())
                yield path


def named_programs(name: str) -> Programs | None:
    """What --llvm names. None for llvmlite and for none. Raises InputError."""
    if name in (_LITE, NO_LLVM):
        return None
    path = Path(name).expanduser().absolute()
    command = f"opt-{name}" if name.isdigit() else name
    on_path = (Path(each, command).absolute() for each in os.get_exec_path() if "/" not in name)
    for opt in (path / "opt", path / "bin/opt", path, *on_path):
        if opt.name.startswith("opt") and (found := programs_at(opt)):
            return found
    raise InputError(
        f"--llvm {name}: no working opt and llc are there; give the path of opt, its directory, "
        f"its version, {_LITE} or {NO_LLVM}"
    )


def _installed(builder: Builder, *, newest_first: bool) -> Iterator[Llvm]:
    """In the order of preference."""
    if builder.llvm and (named := named_programs(builder.llvm)):
        yield named
    elif not builder.llvm:
        found = filter(None, map(programs_at, _on_path("opt")))
        yield from sorted(found, key=lambda each: each.version * (-1 if newest_first else 1))
    if builder.llvm in (None, _LITE) and (lite := installed_lite(builder.llvmlite)):
        yield lite


def _objection(llvm: Llvm, version: int, architecture: str, pipeline: Pipeline) -> str:
    if llvm.version < version:
        return f"{llvm.name} is too old"
    if not llvm.targets or (architecture and architecture not in llvm.targets):
        return f"{llvm.name} cannot compile for {architecture or 'NVIDIA GPUs'}"
    if isinstance(llvm, Lite) and not can_run(pipeline):
        return "llvmlite runs only default<O0> to default<O3>, with no plugin and no --bisect"
    return ""


def choose_llvm(
    builder: Builder, what: str, version: int, architecture: str, pipeline: Pipeline, is_text: bool
) -> Llvm:
    """The oldest that can read the bitcode of that version, which is its own where that is here.

    Text does not say which LLVM has printed it, and gets the newest. Raises InputError and
    NoLlvmError.
    """
    objections = []
    for llvm in _installed(builder, newest_first=is_text):
        if not (objection := _objection(llvm, version, architecture, pipeline)):
            return llvm
        objections.append(objection)
    needed = f"LLVM {version} or later" if version else "LLVM"
    found = "; ".join(objections) or (
        f"--llvm {builder.llvm} gives none" if builder.llvm else "no opt and llc are on the PATH"
    )
    remedy = "install a recent LLVM, such as the package llvm-22, or name its opt with --llvm"
    if can_run(pipeline):
        remedy += ", or install the extra `mneme-gpu[llvm]`"
    raise NoLlvmError(f"{what} needs {needed}, but {found}; {remedy}")


def choose_clang(builder: Builder, what: str) -> Path:
    """That of the LLVM that is named, or else the newest. Raises InputError and NoLlvmError."""
    named = named_programs(builder.llvm) if builder.llvm else None
    if named and (own := sibling(named.opt, "clang++")).exists():
        return own

    def version(path: Path) -> int:
        return max(map(int, re.findall(r"(?:clang|llvm)-(\d+)", str(path.resolve()))), default=0)

    if clang := max(_on_path("clang++"), key=version, default=None):
        return clang
    raise NoLlvmError(
        f"{what} needs Clang to become LLVM IR, but no clang++ is on the PATH; install one that "
        "knows your CUDA, such as the package clang-22"
    )
