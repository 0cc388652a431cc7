"""What replacement.json holds. See docs/dev/formats.md."""

import itertools
from collections.abc import Mapping
from typing import Annotated, TypeAlias

import msgspec
from msgspec import Meta, field

from mneme._support.dtypes import DType
from mneme.binary.signature.model import Stored
from mneme.records.launch import Shape
from mneme.records.schema import Count, Size, Text, UInt32
from mneme.snapshots.metadata import Norm, ThresholdKind

#: A kernel's parameters take at most 32 KiB on a GPU. A host kernel's are held to this.
MOST_ARGUMENT_BYTES = 1 << 20

_Bytes: TypeAlias = Annotated[int, Meta(ge=0, le=MOST_ARGUMENT_BYTES)]
_Hexadecimal: TypeAlias = Annotated[str, Meta(pattern=r"^([0-9a-f]{2})*\Z")]
_Positive: TypeAlias = Annotated[int, Meta(ge=1, lt=2**32)]
_Distance: TypeAlias = Annotated[int, Meta(ge=-(2**62), le=2**62)]
#: By their numbers, with the watched globals.
Arguments: TypeAlias = Mapping[int, bytes]
_Bound: TypeAlias = Annotated[float, Meta(ge=0)]


class Span(msgspec.Struct, frozen=True, array_like=True):
    """Some bytes of one of the original kernel's arguments, or of a watched global."""

    argument: _Bytes
    offset: _Bytes
    size: _Bytes

    def of(self, arguments: Arguments) -> bytes:
        return arguments[self.argument][self.offset : self.offset + self.size]

    def word(self, arguments: Arguments) -> int:
        return int.from_bytes(self.of(arguments), "little")


class _Condition(Stored, frozen=True, tag=True, tag_field="Test"):
    span: Span
    #: What it demands, for people, such as "n is 4096".
    text: Text

    @property
    def spans(self) -> list[Span]:
        """All that it looks at."""
        return [self.span]

    @property
    def arguments(self) -> set[int]:
        return {each.argument for each in self.spans}


class Equals(_Condition, frozen=True):
    value: _Hexadecimal

    def holds(self, arguments: Arguments) -> bool:
        return self.span.of(arguments).hex() == self.value


class Between(_Condition, frozen=True):
    """The integer is signed if `least` is negative."""

    least: Annotated[int, Meta(ge=-(2**63))]
    most: int

    def holds(self, arguments: Arguments) -> bool:
        number = int.from_bytes(self.span.of(arguments), "little", signed=self.least < 0)
        return self.least <= number <= self.most


class MultipleOf(_Condition, frozen=True):
    divisor: _Positive

    def holds(self, arguments: Arguments) -> bool:
        return self.span.word(arguments) % self.divisor == 0


class Aligned(_Condition, frozen=True):
    """A pointer that is not null, and lies `remainder` bytes after a multiple of `divisor`."""

    name: Text
    divisor: _Positive
    remainder: UInt32 = 0

    def holds(self, arguments: Arguments) -> bool:
        address = self.span.word(arguments)
        return address != 0 and address % self.divisor == self.remainder


class SameAs(_Condition, frozen=True):
    """A pointer that lies `distance` bytes after another."""

    other: Span
    distance: _Distance = 0

    @property
    def spans(self) -> list[Span]:
        return [self.span, self.other]

    def holds(self, arguments: Arguments) -> bool:
        return self.span.word(arguments) - self.other.word(arguments) == self.distance


class Reach(msgspec.Struct, frozen=True, array_like=True):
    """The bytes that a launch touches through a pointer, as distances from its address."""

    pointer: Span
    start: _Distance
    stop: _Distance


class Apart(_Condition, frozen=True):
    """No two of the reaches share a byte. Its own span is that of the first."""

    reaches: tuple[Reach, ...]

    @property
    def spans(self) -> list[Span]:
        return [self.span, *(each.pointer for each in self.reaches)]

    def holds(self, arguments: Arguments) -> bool:
        ends = sorted(
            (each.pointer.word(arguments) + each.start, each.pointer.word(arguments) + each.stop)
            for each in self.reaches
        )
        return all(one[1] <= other[0] for one, other in itertools.pairwise(ends))


Condition: TypeAlias = Equals | Between | MultipleOf | Aligned | SameAs | Apart


class FreeScalar(Stored, frozen=True):
    """A scalar that may have other values than the recorded one."""

    span: Span
    name: Text


class Watched(Stored, frozen=True):
    """A global of the program that holds sizes or pointers, and is read before each launch."""

    #: The number that spans know it by. It is above those of the kernel's arguments.
    argument: _Bytes
    name: Text
    size: _Bytes
    #: No kernel can write it.
    is_constant: bool = False


class _Piece(Stored, frozen=True, tag=True, tag_field="Source"):
    """Some bytes of one of the replacement's arguments."""


class Copied(_Piece, frozen=True):
    span: Span


class Number(_Piece, frozen=True):
    span: Span
    recorded: DType
    wanted: DType


class Fixed(_Piece, frozen=True):
    value: _Hexadecimal


class Address(_Piece, frozen=True):
    #: The symbol of one of the case's variables, in the program.
    variable: Text
    offset: Size


Piece: TypeAlias = Copied | Number | Fixed | Address


def can_convert(recorded: DType, wanted: DType) -> bool:
    """Whether a launch's number can be converted as the program runs."""
    is_plain = all(each.size >= 4 for each in (recorded, wanted) if each.is_float)
    return is_plain and (wanted.is_float or not recorded.is_float)


class SharedVariable(Stored, frozen=True):
    """A global of the program that the replacement uses."""

    name: Text
    size: Size
    #: Its symbol in the replacement's code. Empty if only its address is passed.
    symbol: Text = ""


class Launch(Stored, frozen=True):
    grid: tuple[_Positive, _Positive, _Positive]
    block: tuple[_Positive, _Positive, _Positive]
    shared_mem: UInt32

    @property
    def shape(self) -> Shape:
        return Shape(self.grid, self.block, self.shared_mem)


class Original(Stored, frozen=True):
    """What a launch must be like to be replaced."""

    vendor: Text
    architecture: Text
    #: The kernel's symbol, and the digest of its code.
    kernel: Text
    digest: Annotated[str, Meta(pattern=r"^[0-9a-f]{16}\Z")]
    launch: Launch
    argument_sizes: tuple[_Bytes, ...]
    conditions: tuple[Condition, ...] = ()
    cluster: tuple[UInt32, UInt32, UInt32] = (0, 0, 0)
    cooperative: bool = False
    #: The conditions cover every argument. Those of version 1 do not.
    is_guarded: bool = False
    #: Bytes that the kernel ignores are free too, and are not listed.
    free: tuple[FreeScalar, ...] = ()
    watched: tuple[Watched, ...] = ()


class StoredCode(Stored, frozen=True):
    #: The SHA-256 of the file, which is also its name.
    sha256: Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
    #: These two are as in trial.messages.Code.
    symbol: Text
    invoker: Text = ""
    #: It has variables that it may write, and that the original lacks.
    has_state: bool = False


class Evidence(Stored, frozen=True):
    """One instance on which a case was verified."""

    record: Text
    record_id: Text
    device: Text
    #: The outcome of each check, by its name.
    checks: dict[Text, Text]
    variant: Text | None = None
    #: The settings of its Config that were given.
    settings: dict[Text, Text] = field(default_factory=dict)
    #: The speed-up, and the ends of its confidence interval.
    speedup: float | None = None
    low: float | None = None
    high: float | None = None


class RuleFields(Stored, frozen=True):
    """An entry of a compare policy."""

    builtin: DType | None = field(name="DType", default=None)
    threshold: _Bound | None = None
    threshold_kind: ThresholdKind | None = None
    norm: Norm | None = None
    rtol: _Bound | None = None
    atol: _Bound | None = None
    ignored: bool | None = field(name="Ignore", default=None)
    unordered: bool | None = None


class Rules(Stored, frozen=True):
    """The fields are those of ComparePolicy."""

    default: RuleFields = RuleFields()
    tags: dict[Text, RuleFields] = field(default_factory=dict)
    places: tuple[tuple[Text, RuleFields], ...] = ()
    tolerance: RuleFields = RuleFields()
    unknown_type: DType | None = None
    by_type: dict[DType, RuleFields] = field(default_factory=dict)


class Case(Stored, frozen=True):
    """One configuration of a kernel, and what runs in its place."""

    original: Original
    launch: Launch
    #: None if the original code runs, with the other launch.
    code: StoredCode | None = None
    #: The pieces of each argument. None if they are the original's.
    arguments: tuple[tuple[Piece, ...], ...] | None = None
    variables: tuple[SharedVariable, ...] = ()
    evidence: tuple[Evidence, ...] = ()
    rules: Rules = Rules()


class Manifest(Stored, frozen=True):
    version: Count
    cases: Annotated[tuple[Case, ...], Meta(min_length=1)]


class ManifestV1(Manifest, frozen=True):
    """All of its cases have the same rules."""

    rules: Rules = Rules()
