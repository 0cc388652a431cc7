"""The rules that options and policies can give, beyond what a snapshot stores."""

from dataclasses import dataclass, replace

from mneme import _core
from mneme.snapshots.metadata import Metadata, ThresholdKind, native_metadata


@dataclass(frozen=True)
class Rule(Metadata):
    """A report has this kind of rule only where a plain Metadata cannot express it."""

    #: If these are set, an element's error is the share of `atol + rtol * abs(expected)` that it
    #: takes, and the threshold is 1.
    rtol: float | None = None
    atol: float | None = None
    #: The type may be wrong, so bit patterns that may be integers must match exactly.
    guessed: bool = False
    ignored: bool = False
    #: If this is not 0, items of so many bytes may come in any order.
    unordered: int = 0
    #: The values fit both f16 and bf16, so a result must pass as both.
    either_half: bool = False

    @property
    def is_exact(self) -> bool:
        return super().is_exact and not self.ignored and not self.unordered

    def describe(self) -> str:
        """For example "f32 rtol 1e-06, atol 0"."""
        if self.ignored:
            return "ignored"
        text = f"{self.builtin} (guessed) " if self.guessed else f"{self.builtin} "
        if self.either_half:
            text = "f16 and bf16 (guessed) "
        if self.rtol is not None:
            text += f"rtol {self.rtol:g}, atol {self.atol:g}"
        elif self.threshold:
            text += super().describe().partition(" ")[2]
        else:
            text += "exact"
        return text + (", in any order" if self.unordered else "")


def as_rule(metadata: Metadata) -> Rule:
    return metadata if isinstance(metadata, Rule) else Rule(**vars(metadata))


def simplest(rule: Rule) -> Metadata:
    """A plain Metadata if that says as much."""
    plain = Metadata(rule.builtin, rule.threshold, rule.threshold_kind, rule.norm, rule.tag)
    return plain if rule == as_rule(plain) else rule


def with_fields(metadata: Metadata, **fields: object) -> Metadata:
    return simplest(replace(as_rule(metadata), **fields))  # type: ignore[arg-type]


def native_rule(metadata: Metadata) -> _core.Rule:
    rule = as_rule(metadata)
    tolerance = None if rule.rtol is None else (rule.rtol, rule.atol or 0.0)
    flags = rule.guessed, rule.ignored, rule.unordered, rule.either_half
    return _core.Rule(native_metadata(rule), tolerance, *flags)


def rule_json(rule: Metadata) -> dict[str, object]:
    """Without what is not set. Reports give the tag beside the rule, so it is left out too."""
    fields = {"dtype": rule.builtin} | vars(rule)
    del fields["builtin"], fields["tag"]
    flags = "guessed", "ignored", "unordered", "either_half"
    return {key: value for key, value in fields.items() if value or key not in flags}


def bounds_of(rule: Rule) -> tuple[float, float]:
    """About the relative and the absolute error that it admits in one element."""
    if rule.rtol is not None:
        return rule.rtol, rule.atol or 0
    is_relative = rule.threshold_kind is ThresholdKind.RELATIVE
    return (rule.threshold, 0) if is_relative else (0, rule.threshold)
