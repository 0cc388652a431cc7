"""Checks what a caller gives, before any worker starts."""

import os
from collections.abc import Iterable
from pathlib import Path

from mneme._support.defaults import L2
from mneme.errors import InputError
from mneme.model.config import Config
from mneme.model.messages import Open
from mneme.model.variant import AnyVariant, Variant
from mneme.records.launch import load_memory
from mneme.records.model import Instance, launch_of
from mneme.replacement.store import check_destination
from mneme.rules.fit import check_fit
from mneme.rules.policy import ComparePolicy
from mneme.snapshots.snapshot import StrPath


def checked_record(instance: Instance, policy: ComparePolicy) -> Open:
    """Raises InputError if the record is damaged, or the policy does not fit it."""
    launch = launch_of(instance)
    memory = load_memory(launch)
    check_fit(policy, [] if memory.after is None else [memory])
    return Open(launch, policy)


def as_variant(variant: AnyVariant) -> Variant | None:
    return variant if isinstance(variant, Variant | None) else Variant(variant)


def check_saving(directory: Path, variant: Variant | None, configs: Iterable[Config]) -> None:
    """Raises InputError for what no verdict could change."""
    if not variant and Config() in configs:
        raise InputError("--save needs a --variant, or an option that changes the launch")
    check_destination(directory)


def check_llvm(llvm: StrPath | None) -> None:
    """Raises InputError if --llvm names none."""
    if llvm is not None:
        from mneme.building.llvm.choice import named_programs

        named_programs(os.fspath(llvm))


def checked_output_ll(given: StrPath | None, variant: Variant | None) -> Path | None:
    """Raises InputError."""
    if given is None:
        return None
    path = Path(given)
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"--output-ll {path}: must be a file in a directory that exists")
    if variant and path.exists() and Path(variant.name).exists() and path.samefile(variant.name):
        raise InputError(f"--output-ll {path}: is the variant, which it would overwrite")
    return path


def as_l2(l2: str) -> L2:
    if l2 not in list(L2):
        raise InputError(f"l2 must be warm or cold (got {l2!r})")
    return L2(l2)
