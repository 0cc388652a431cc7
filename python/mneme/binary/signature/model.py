"""A signature, as a kernel's JSON stores it. See docs/dev/formats.md."""

from typing import Annotated, TypeAlias

import msgspec
from msgspec import Meta, field

from mneme._support.dtypes import DType

POINTER_SIZE = 8
#: A structure lists at most this many members.
MOST_MEMBERS = 256

_Bytes: TypeAlias = Annotated[int, Meta(ge=0, lt=1 << 48)]


class Stored(msgspec.Struct, frozen=True, rename="pascal", omit_defaults=True):
    """It is stored as JSON, without the fields that have their default values."""


class CType(Stored, frozen=True):
    spelling: str
    #: 0 if it is not known.
    size: _Bytes = 0
    #: Set if it is a number, or is made of numbers of one type, as `float4` is.
    dtype: DType | None = field(name="DType", default=None)
    #: Set if it is a pointer.
    pointee: "CType | None" = None
    #: Of a structure. A member of a member is listed under a name such as `outer.inner`, so none
    #: of these has members of its own.
    members: "tuple[Member, ...]" = ()

    @property
    def is_const(self) -> bool:
        return self.spelling.startswith("const ") and self.pointee is None


class Member(Stored, frozen=True):
    name: str
    offset: _Bytes
    type: CType

    def path_in(self, holder: str) -> str:
        """Such as `grid.out`, or `table[2]`."""
        return holder + ("" if self.name.startswith("[") else ".") + self.name


class Parameter(Stored, frozen=True):
    #: Empty if it is not known.
    name: str = ""
    type: CType | None = None
    #: Further names, which a sequence's parameters have. They are not stored.
    aliases: tuple[str, ...] = ()


class Signature(Stored, frozen=True):
    #: Empty if nothing is known of them.
    parameters: tuple[Parameter, ...] = ()
    #: By symbol. For an array, the type of its elements.
    globals: dict[str, CType] = field(default_factory=dict)
    #: The float types that the kernel's name mentions. They help to guess an array's type.
    mentions: tuple[DType, ...] = ()
    #: For each lambda in the kernel, the variables that it may capture, in the order of capture.
    lambdas: tuple[tuple[str, ...], ...] = ()
    #: What a Triton kernel was compiled with: its constants and Triton's options, as Python text.
    constants: dict[str, str] = field(default_factory=dict)
    #: The kernel's name is like that of a library's GEMM. This is not stored.
    may_be_gemm: bool = False


def pointer_to(pointee: CType) -> CType:
    return CType(f"{pointee.spelling}*", POINTER_SIZE, pointee=pointee)


def as_const(ctype: CType) -> CType:
    """A pointer that is itself const says nothing of its array, and so stays as it is."""
    if ctype.pointee or ctype.is_const:
        return ctype
    return msgspec.structs.replace(ctype, spelling=f"const {ctype.spelling}")


def structure(spelling: str, size: int, members: list[Member]) -> CType:
    """A member without a name, such as a base class, lends its own members' names as they are."""
    leaves = []
    for outer in members:
        for inner in outer.type.members:
            dot = "." if outer.name and not inner.name.startswith("[") else ""
            name = outer.name + dot + inner.name
            leaves.append(Member(name, outer.offset + inner.offset, inner.type))
        if outer.name and not outer.type.members:
            leaves.append(outer)
    dtypes = {member.type.dtype for member in members if member.type.size}
    is_packed = sum(member.type.size for member in members) == size
    dtype = dtypes.pop() if len(dtypes) == 1 and is_packed else None
    return CType(spelling, size, dtype, members=tuple(leaves[:MOST_MEMBERS]))


def array_of(element: CType, count: int) -> CType:
    spelling, size = f"{element.spelling}[{count}]", element.size * count
    if not element.pointee and not element.members:
        return CType(spelling, size, element.dtype)
    members = [Member(f"[{n}]", n * element.size, element) for n in range(min(count, MOST_MEMBERS))]
    return msgspec.structs.replace(structure(spelling, size, members), dtype=element.dtype)


def _without_parts(ctype: CType) -> CType:
    return CType(ctype.spelling, ctype.size, ctype.dtype)


def shallow(ctype: CType, *, is_outermost: bool = True) -> CType:
    """Without the members of what lies behind a member's pointer, or behind two pointers.

    No place names those, and a chain of structures could make a record of any size.
    """
    pointee = ctype.pointee
    if pointee and is_outermost and not pointee.pointee:
        pointee = shallow(pointee)
    elif pointee:
        inner = pointee.pointee and _without_parts(pointee.pointee)
        pointee = msgspec.structs.replace(pointee, pointee=inner, members=())
    members = tuple(
        Member(each.name, each.offset, shallow(each.type, is_outermost=False))
        for each in ctype.members
    )
    return msgspec.structs.replace(ctype, pointee=pointee, members=members)
