"""What a record's JSON adds to its snapshots: arrays, textures, and trimmed or freed memory."""

from dataclasses import dataclass, field

from mneme._support.dtypes import DType
from mneme._support.extents import Extents, from_pairs
from mneme.snapshots.textures import Texture


@dataclass(frozen=True)
class KnownArray:
    """A Kokkos view, which has a name; or a tensor, which runs to the end of its storage."""

    address: int
    size: int
    name: str = ""
    #: None for a type that Mneme lacks, and for bytes, which often stand for something else.
    dtype: DType | None = None
    shape: tuple[int, ...] | None = None


@dataclass(frozen=True, eq=False)
class Context:
    arrays: tuple[KnownArray, ...] = ()
    #: The addresses that `mneme trim` has dropped. They ascend, and each lay within one buffer.
    trimmed: Extents = field(default_factory=lambda: from_pairs([]))
    #: The buffers that a sequence has freed by its end, and that nothing can read. They ascend.
    freed: Extents = field(default_factory=lambda: from_pairs([]))
    textures: tuple[Texture, ...] = ()


NO_CONTEXT = Context()
