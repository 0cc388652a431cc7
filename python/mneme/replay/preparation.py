"""Checks what a caller gives, before any worker starts."""

from mneme._support.defaults import L2
from mneme.errors import InputError
from mneme.records.launch import load_snapshots
from mneme.records.model import Instance, launch_of
from mneme.snapshots.policy import ComparePolicy
from mneme.snapshots.snapshot import StrPath
from mneme.trial.messages import Open
from mneme.variants.variant import Variant


def checked_record(instance: Instance, compare_policy: StrPath | None) -> Open:
    """Raises InputError if the record is damaged, or the policy does not fit it."""
    policy, launch = ComparePolicy.load(compare_policy), launch_of(instance)
    _, epilogue = load_snapshots(launch)
    policy.check_against([] if epilogue is None else [epilogue])
    return Open(launch, policy)


def as_variant(variant: Variant | StrPath | None) -> Variant | None:
    return variant if isinstance(variant, Variant | None) else Variant(variant)


def as_l2(l2: str) -> L2:
    if l2 not in list(L2):
        raise InputError(f"l2 must be warm or cold (got {l2!r})")
    return L2(l2)
