"""Checks what a caller gives, before any worker starts."""

from mneme._support.defaults import L2
from mneme.errors import InputError
from mneme.records.launch import load_memory
from mneme.records.model import Instance, launch_of
from mneme.rules.fit import check_fit
from mneme.rules.policy import ComparePolicy
from mneme.trial.messages import Open
from mneme.variants.variant import AnyVariant, Variant


def checked_record(instance: Instance, policy: ComparePolicy) -> Open:
    """Raises InputError if the record is damaged, or the policy does not fit it."""
    launch = launch_of(instance)
    memory = load_memory(launch)
    check_fit(policy, [] if memory.after is None else [memory])
    return Open(launch, policy)


def as_variant(variant: AnyVariant) -> Variant | None:
    return variant if isinstance(variant, Variant | None) else Variant(variant)


def as_l2(l2: str) -> L2:
    if l2 not in list(L2):
        raise InputError(f"l2 must be warm or cold (got {l2!r})")
    return L2(l2)
