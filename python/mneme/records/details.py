"""What each vendor's recorder says of a launch: the "Launch" object of an instance."""

import struct
from typing import TYPE_CHECKING, Annotated, ClassVar, TypeAlias

from msgspec import Meta, field

from mneme.records.schema import Count, Fields, Size, Text

if TYPE_CHECKING:
    from mneme.binary.line_tables import LineRange, LineTable

_Architecture: TypeAlias = Annotated[str, Meta(pattern=r"^[\w-]+\Z")]
_Hexadecimal: TypeAlias = Annotated[str, Meta(pattern=r"^([0-9a-fA-F]{2})*\Z")]
_Int32: TypeAlias = Annotated[int, Meta(ge=-(2**31), lt=2**31)]


class CudaDetails(Fields, frozen=True):
    """Attributes and limits go by their names in cuda.h."""

    vendor: ClassVar[str] = "cuda"
    #: How many of a kernel's first parameters get no argument from the launch.
    hidden_parameters: ClassVar[int] = 0
    kernel_offset: ClassVar[int | None] = None

    #: Such as "sm_90". Empty in a record of LLNL's Mneme.
    architecture: _Architecture
    device: Count = 0
    device_name: Text = ""
    #: Fewer than the GPU has in a green context. None in a record that does not say.
    multiprocessors: Annotated[int, Meta(ge=1, lt=2**31)] | None = None
    attributes: dict[Text, _Hexadecimal] = field(default_factory=dict)
    attributes_left_out: list[Text] = field(default_factory=list)
    function_attributes: dict[Text, _Int32] = field(default_factory=dict)
    limits: dict[Text, Count] = field(default_factory=dict)
    #: A CUfunc_cache.
    cache_config: Annotated[int, Meta(ge=0, le=3)] = 0

    @property
    def overlaps_producer(self) -> bool:
        """Whether it is a programmatic dependent launch."""
        return "CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION" in self.attributes_left_out

    def _attribute(self, name: str, words: int) -> tuple[int, ...]:
        value = bytes.fromhex(self.attributes.get(f"CU_LAUNCH_ATTRIBUTE_{name}", ""))
        return struct.unpack_from(f"<{words}I", value.ljust(4 * words, b"\0"))

    @property
    def cluster(self) -> tuple[int, int, int]:
        """Zeros, unless a cluster has several blocks."""
        x, y, z = self._attribute("CLUSTER_DIMENSION", 3)
        return (x, y, z) if x * y * z > 1 else (0, 0, 0)

    @property
    def is_cooperative(self) -> bool:
        return any(self._attribute("COOPERATIVE", 1))

    def settings(self) -> dict[str, int]:
        """The numbers that an exported folder needs to launch the kernel."""
        return self.function_attributes | self.limits

    def find_lines(self, table: "LineTable", kernel_name: str) -> "LineRange | None":
        return table.in_cubin(kernel_name)


class HostDetails(Fields, frozen=True):
    """Offsets count from where the kernel's library is loaded."""

    vendor: ClassVar[str] = "host"
    hidden_parameters: ClassVar[int] = 1
    device: ClassVar[int] = 0
    device_name: ClassVar[str] = ""
    multiprocessors: ClassVar[int | None] = None
    attributes: ClassVar[dict[str, str]] = {}
    cluster: ClassVar[tuple[int, int, int]] = (0, 0, 0)
    is_cooperative: ClassVar[bool] = False
    overlaps_producer: ClassVar[bool] = False

    architecture: _Architecture
    kernel_offset: Size
    invoker_offset: Size
    global_offsets: dict[Text, Size] = field(default_factory=dict)

    def settings(self) -> dict[str, int]:
        offsets = {f"global {name}": offset for name, offset in self.global_offsets.items()}
        return {"KernelOffset": self.kernel_offset, "InvokerOffset": self.invoker_offset} | offsets

    def find_lines(self, table: "LineTable", kernel_name: str) -> "LineRange | None":
        return table.in_library(self.kernel_offset)


#: Code outside a vendor's own device uses only the members that all of these have.
Details: TypeAlias = CudaDetails | HostDetails
DETAILS: dict[str, type[Details]] = {kind.vendor: kind for kind in (CudaDetails, HostDetails)}
#: A record of LLNL's Mneme names no vendor. It replays on the first NVIDIA GPU.
LLNL_DETAILS = CudaDetails(architecture="")
