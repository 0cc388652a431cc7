"""Turns a record's launch attributes into those that this driver takes."""

import struct
from typing import NamedTuple

from cuda.bindings import driver as cu

from mneme._support.installation import driver_version
from mneme.records.details import CudaDetails

PORTABLE_CLUSTER_SIZE_MODE, SHARED_MEMORY_MODE = 17, 18
#: The id of each attribute that came after CUDA 12.4, and the first driver that takes it.
_NEWER = {
    "CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION": (11, 12080),
    "CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT": (14, 12050),
    "CU_LAUNCH_ATTRIBUTE_NVLINK_UTIL_CENTRIC_SCHEDULING": (16, 13000),
    "CU_LAUNCH_ATTRIBUTE_PORTABLE_CLUSTER_SIZE_MODE": (PORTABLE_CLUSTER_SIZE_MODE, 13020),
    "CU_LAUNCH_ATTRIBUTE_SHARED_MEMORY_MODE": (SHARED_MEMORY_MODE, 13020),
}
_ALLOW_NON_PORTABLE = 2


class Attributes(NamedTuple):
    #: The bytes of each value, by id.
    of_launch: dict[int, bytes]
    #: By their names in cuda.h.
    of_function: dict[str, int]
    left_out: list[str]


def attributes_for_driver(details: CudaDetails) -> Attributes:
    """An older driver makes the same launches legal through the function's attributes.

    The one for shared memory is raised for any launch that needs it.
    """
    known = {name: (each.value, 0) for name, each in cu.CUlaunchAttributeID.__members__.items()}
    known |= _NEWER
    found = Attributes({}, dict(details.function_attributes), list(details.attributes_left_out))
    for name, digits in details.attributes.items():
        (number, since), value = known.get(name, (0, 0)), bytes.fromhex(digits)
        if number and since <= driver_version():
            found.of_launch[number] = value
        elif number == PORTABLE_CLUSTER_SIZE_MODE:
            if int.from_bytes(value, "little") == _ALLOW_NON_PORTABLE:
                found.of_function["CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED"] = 1
        elif number != SHARED_MEMORY_MODE:
            found.left_out.append(name)
    return found


def with_clusters(of_launch: dict[int, bytes], blocks: int | None) -> dict[int, bytes]:
    """With clusters of that many blocks along x. None leaves them as recorded."""
    if blocks is None:
        return of_launch
    dimension = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION.value
    others = {number: value for number, value in of_launch.items() if number != dimension}
    return others | ({dimension: struct.pack("<3I", blocks, 1, 1)} if blocks > 1 else {})
