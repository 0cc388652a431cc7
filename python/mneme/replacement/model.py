"""What replacement.json holds. See docs/dev/formats.md."""

import itertools
from contextlib import suppress
from typing import Annotated, ClassVar, Self, TypeAlias

import msgspec
from msgspec import Meta, field

from mneme._support.dtypes import DType
from mneme.binary.signature.model import Stored
from mneme.records.schema import Count, Size, Text, UInt32
from mneme.records.sequence import StepKind
from mneme.records.shape import Shape
from mneme.replacement.formula import (
    ArgumentBytes,
    Arguments,
    Component,
    Formula,
    Span,
    components_of,
    is_constant,
    spans_in,
    value_of,
)
from mneme.snapshots.metadata import Norm, ThresholdKind

_Hexadecimal: TypeAlias = Annotated[str, Meta(pattern=r"^([0-9a-f]{2})*\Z")]
_Digest: TypeAlias = Annotated[str, Meta(pattern=r"^[0-9a-f]{16}\Z")]
_Positive: TypeAlias = Annotated[int, Meta(ge=1, lt=2**32)]
_Distance: TypeAlias = Annotated[int, Meta(ge=-(2**62), le=2**62)]
_Bound: TypeAlias = Annotated[float, Meta(ge=0)]


#: No device has more memory than this.
MOST_SCRATCH = 1 << 40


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

    def holds(self, arguments: Arguments, shape: Shape) -> bool:
        return self.span.of(arguments).hex() == self.value


class Between(_Condition, frozen=True):
    """The integer is signed if `least` is negative."""

    least: Annotated[int, Meta(ge=-(2**63))]
    most: int

    def holds(self, arguments: Arguments, shape: Shape) -> bool:
        number = int.from_bytes(self.span.of(arguments), "little", signed=self.least < 0)
        return self.least <= number <= self.most


class MultipleOf(_Condition, frozen=True):
    divisor: _Positive

    def holds(self, arguments: Arguments, shape: Shape) -> bool:
        return self.span.word(arguments) % self.divisor == 0


class Aligned(_Condition, frozen=True):
    """A pointer that is not null, and lies `remainder` bytes after a multiple of `divisor`."""

    name: Text
    divisor: _Positive
    remainder: UInt32 = 0

    def holds(self, arguments: Arguments, shape: Shape) -> bool:
        address = self.span.word(arguments)
        return address != 0 and address % self.divisor == self.remainder


class SameAs(_Condition, frozen=True):
    """A pointer that lies `distance` bytes after another."""

    other: Span
    distance: _Distance = 0

    @property
    def spans(self) -> list[Span]:
        return [self.span, self.other]

    def holds(self, arguments: Arguments, shape: Shape) -> bool:
        return self.span.word(arguments) - self.other.word(arguments) == self.distance


class Pinned(_Condition, frozen=True):
    """A pointer that is as it was in the first launch that was replaced."""

    name: Text

    def holds(self, arguments: Arguments, shape: Shape) -> bool:
        return True


class Reach(msgspec.Struct, frozen=True, array_like=True):
    """The bytes that a launch touches through a pointer, as distances from its address."""

    pointer: Span
    start: _Distance
    stop: Formula


class Apart(_Condition, frozen=True):
    """No two of the reaches share a byte. Its own span is that of the first."""

    reaches: tuple[Reach, ...]

    @property
    def spans(self) -> list[Span]:
        sizes = (span for each in self.reaches for span in spans_in(each.stop))
        return [self.span, *(each.pointer for each in self.reaches), *sizes]

    def holds(self, arguments: Arguments, shape: Shape) -> bool:
        ends = sorted(
            (address + each.start, address + value_of(each.stop, arguments, shape))
            for each in self.reaches
            for address in [each.pointer.word(arguments)]
        )
        return all(one[1] <= other[0] for one, other in itertools.pairwise(ends))


class Holds(_Condition, frozen=True):
    """The formula is not zero. Its own span is empty."""

    formula: Formula

    @classmethod
    def of(cls, text: str, formula: Formula) -> Self:
        return cls(Span(0, 0, 0), text, formula)

    @property
    def spans(self) -> list[Span]:
        return spans_in(self.formula)

    def holds(self, arguments: Arguments, shape: Shape) -> bool:
        with suppress(ArithmeticError, ValueError):
            return bool(value_of(self.formula, arguments, shape))
        return False


Condition: TypeAlias = Equals | Between | MultipleOf | Aligned | SameAs | Apart | Holds | Pinned


class FreeScalar(Stored, frozen=True):
    """A scalar that may have other values than the recorded one."""

    span: Span
    name: Text


class Watched(Stored, frozen=True):
    """A global of the program that holds sizes or pointers, and is read before each launch."""

    #: The number that spans know it by. It is above those of the kernel's arguments.
    argument: ArgumentBytes
    name: Text
    size: ArgumentBytes
    #: No kernel can write it.
    is_constant: bool = False


class WatchedTexture(Stored, frozen=True):
    """A texture or a surface. Conditions see the address of its texels, and then its digest."""

    size: ClassVar[int] = 16

    #: As for a watched global.
    argument: ArgumentBytes
    #: Where a launch has its handle; or else the recorded handle, if that lay in memory.
    handle: Formula

    @property
    def has_handle_in_array(self) -> bool:
        """If so, `mneme run` cannot tell which object a launch uses, and replaces no launch."""
        return is_constant(self.handle)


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


class Worked(_Piece, frozen=True):
    """A number that is worked out for each launch."""

    formula: Formula
    wanted: DType


class Allocated(_Piece, frozen=True):
    """The address of memory that lasts for one launch."""

    size: Formula
    is_zeroed: bool = False


class Texels(_Piece, frozen=True):
    """The address of the linear memory behind the texture whose handle is in the span."""

    span: Span


Piece: TypeAlias = Copied | Number | Fixed | Address | Worked | Allocated | Texels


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


class ChainStep(Stored, frozen=True):
    """What one step of a chain must be. The last four are as in an Original."""

    kind: StepKind
    #: With that of a launch's shape.
    argument_count: ArgumentBytes
    kernel: Text = ""
    digest: _Digest = "0" * 16
    cluster: tuple[UInt32, UInt32, UInt32] = (0, 0, 0)
    cooperative: bool = False


class Dropped(Stored, frozen=True):
    """An array that a chain's replacement need not write, and that the program must free."""

    pointer: Span
    name: Text
    last_step: Count


class Original(Stored, frozen=True):
    """What a launch must be like to be replaced."""

    vendor: Text
    architecture: Text
    #: The kernel's symbol, and the digest of its code.
    kernel: Text
    digest: _Digest
    launch: Launch
    argument_sizes: tuple[ArgumentBytes, ...]
    conditions: tuple[Condition, ...] = ()
    cluster: tuple[UInt32, UInt32, UInt32] = (0, 0, 0)
    cooperative: bool = False
    #: The conditions cover every argument. Those of version 1 do not.
    is_guarded: bool = False
    #: Bytes that the kernel ignores are free too, and are not listed.
    free: tuple[FreeScalar, ...] = ()
    watched: tuple[Watched, ...] = ()
    textures: tuple[WatchedTexture, ...] = ()
    #: The components of the launch that need not be as recorded, since conditions bound them.
    varying: tuple[Component, ...] = ()
    #: What the user has said of the arrays' contents, which no condition can test.
    assumptions: tuple[Text, ...] = ()
    #: If it is a chain, `kernel` is the sequence's name, and `launch` that of its last kernel.
    steps: tuple[ChainStep, ...] = ()
    dropped: tuple[Dropped, ...] = ()
    #: How many nanoseconds the chain took in replay.
    nanoseconds: Count = 0

    def takes(self, shape: Shape) -> bool:
        """Whether it is the recorded one, wherever the conditions do not decide that."""
        pairs = enumerate(zip(components_of(shape), components_of(self.launch.shape), strict=True))
        return all(given == own or at in self.varying for at, (given, own) in pairs)


class StoredCode(Stored, frozen=True):
    #: The SHA-256 of the file, which is also its name.
    sha256: Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
    #: These two are as in model.schedule.Code.
    symbol: Text
    invoker: Text = ""
    #: It has variables that it may write, and that the original lacks; or it keeps memory.
    has_state: bool = False
    is_launcher: bool = False
    #: The blocks of its clusters, if those are not the original's.
    clusters: _Positive | None = None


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
    rounding: bool = False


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
    #: For each component of the replacement's launch. Without them, that is always `launch`.
    formulas: tuple[Formula, ...] = ()
    #: Those of the conditions that more records could not loosen. None stands for all of them.
    premises: tuple[Condition, ...] | None = None

    @property
    def pieces(self) -> list[Piece]:
        return [piece for argument in self.arguments or () for piece in argument]

    @property
    def formulas_of_pieces(self) -> list[Formula]:
        sizes = [each.size for each in self.pieces if isinstance(each, Allocated)]
        return sizes + [each.formula for each in self.pieces if isinstance(each, Worked)]


class Manifest(Stored, frozen=True):
    version: Count
    cases: Annotated[tuple[Case, ...], Meta(min_length=1)]


class ManifestV1(Manifest, frozen=True):
    """All of its cases have the same rules."""

    rules: Rules = Rules()
