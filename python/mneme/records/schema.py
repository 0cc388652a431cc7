"""The fields of a kernel's JSON that Mneme reads, and their types. See docs/dev/formats.md."""

from typing import Annotated, Any, Literal, TypeAlias, TypeVar

import msgspec
from msgspec import Meta, field

from mneme._support.extents import ADDRESS_LIMIT
from mneme.errors import RecordError
from mneme.snapshots.textures import Texture

_T = TypeVar("_T")

#: A string that can be encoded as a file name. It has no NUL, and its only surrogates are U+DC80 to
#: U+DCFF, with which Python stands for bytes that are not UTF-8.
Text: TypeAlias = Annotated[str, Meta(pattern=r"^[^\0\ud800-\udc7f\udd00-\udfff]*$")]
Count: TypeAlias = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Size: TypeAlias = Annotated[int, Meta(ge=0, lt=ADDRESS_LIMIT)]
UInt32: TypeAlias = Annotated[int, Meta(ge=0, lt=2**32)]
_Address: TypeAlias = Annotated[str, Meta(pattern=r"^(0x)?0*[0-9a-fA-F]{1,14}$")]


def validated(value: object, kind: type[_T], what: str) -> _T:
    """Raises RecordError, which says that `what` is damaged and names the field."""
    try:
        return msgspec.convert(value, kind)
    except (msgspec.ValidationError, UnicodeEncodeError) as error:
        raise RecordError(f"{what} is damaged: {error}") from None


class Fields(msgspec.Struct, frozen=True, rename="pascal"):
    """Keys that a struct does not list are ignored."""


class Axes(msgspec.Struct, frozen=True):
    x: UInt32
    y: UInt32
    z: UInt32


class Placement(Fields, frozen=True):
    """What a listing shows of "Launch". Its vendor's Details read all of it."""

    device: Count | None = None
    in_graph: bool | None = None


class AliasFields(Fields, frozen=True):
    address: _Address
    size: Size
    original: _Address


class ExtentFields(Fields, frozen=True):
    address: _Address
    size: Size


class ArrayFields(ExtentFields, frozen=True):
    """A Kokkos view has a name, and a tensor has the other two."""

    name: Text = ""
    dtype: Text = field(name="DType", default="")
    shape: tuple[Count, ...] | None = None


class TensorFields(ArrayFields, frozen=True):
    names: Annotated[tuple[Text, ...], Meta(min_length=1)] = ("",)
    strides: tuple[Count, ...] = ()
    is_output: bool = False
    is_bool: bool = False


class CallFields(Fields, frozen=True):
    """A call of a PyTorch module."""

    tensors: tuple[TensorFields, ...] = ()
    numbers: dict[Text, int | float] = field(default_factory=dict)


class StepFields(Fields, frozen=True):
    """A copy or a fill has only the first two."""

    kind: Literal["launch", "copy", "fill"]
    argument_count: UInt32
    kernel_name: Text = ""
    demangled_name: Text = ""
    modules: tuple[Text, ...] = ()
    grid_dims: Axes | None = None
    block_dims: Axes | None = None
    shared_mem: UInt32 = 0
    launch: Any = None
    signature: Any = None


class NonFiniteFields(Fields, frozen=True):
    address: _Address
    dtype: Literal["f16", "bf16", "f32", "f64"] = field(name="DType")


class InstanceFields(Fields, frozen=True):
    grid_dims: Axes
    block_dims: Axes
    shared_mem: UInt32
    prologue: Text
    epilogue: Text | None = None
    incomplete: Text | None = None
    launch_number: Count | None = None
    occurrences: Count | None = None
    capture_mode: Text | None = None
    left_out_bytes: Count | None = None
    launch: Placement | None = None
    hazards: dict[Text, Text] | None = None
    nanoseconds: Count | None = None
    aliases: list[AliasFields] | None = None
    arrays: list[ArrayFields] | None = None
    textures: tuple[Texture, ...] = ()
    trimmed: list[ExtentFields] | None = None
    steps: list[StepFields] | None = None
    call: CallFields | None = None
    freed: list[ExtentFields] | None = None
    non_finite: NonFiniteFields | None = None
    run_id: Text | None = None
    run_started: float | None = None
    #: records/origin.py reads it.
    origin: Any = None


class KernelFields(Fields, frozen=True):
    kernel_name: Text
    instances: dict[Text, Any] = field(name="instances")
    demangled_name: Text | None = None
    vendor: Text | None = None
    total_launches: Count | None = None
    modules: list[Text] | None = None
    ptx: Text | None = field(name="PTX", default=None)
    source_file: Text | None = None
    source_line: Count | None = None
    source_end_line: Count | None = None
    source_copy: Text | None = None
    changed_arguments: list[Count] | None = None
    changed_shape: bool | None = None
    #: These two are validated when a signature is needed, since a listing needs none.
    signature: Any = None
    arg_names: Any = None


class Allocation(Fields, frozen=True):
    address: _Address
    size: Size
    kind: Text


class MemoryFields(Fields, frozen=True):
    """The fields of an instance that only replay needs, and that LLNL's Mneme lacks."""

    args: list[Any]
    allocations: list[Allocation] | None = None
