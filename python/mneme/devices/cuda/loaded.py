"""Machine code that is on the GPU, whether Mneme has loaded it or a Python function has."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

from mneme.binary.elf import MachineCode
from mneme.devices.cuda.driver import architecture_of, attribute_of, call, cu, member
from mneme.devices.cuda.instructions import Instructions
from mneme.model.profile import WARP_SIZE
from mneme.model.races import Line
from mneme.records.shape import Shape

#: CUDA reserves so many bytes of shared memory. They come last on sm_80, and first from sm_90 on.
_RESERVED_SHARED = 1024


class Module:
    def __init__(self, handle: int, image: bytes) -> None:
        self.handle, self.image = handle, image
        self.machine_code = MachineCode(image)
        #: The patcher sets these four. A module keeps its patches for as long as it is watched.
        self.patches: Mapping[int, bytes] | None = None
        self.unpatch: Callable[[], object] | None = None
        self.was_patched = self.is_watched = False

    @property
    def size(self) -> int:
        """About how many bytes of the GPU's memory it takes."""
        return len(self.image) + sum(each.size for each in self.machine_code.all_variables)

    def drop_patches(self) -> None:
        """Every launch calls this first."""
        if self.unpatch and not self.is_watched:
            self.unpatch()
            self.patches = self.unpatch = None


class LoadedKernel:
    def __init__(self, module: Module, function: int, symbol: str, device: int) -> None:
        self.module, self.function, self.symbol, self.device = module, function, symbol, device
        self.required_block = module.machine_code.required_block(symbol)

    def attribute(self, name: str) -> int:
        return int(
            call(cu.cuFuncGetAttribute, member(cu.CUfunction_attribute, name), self.function)
        )

    def resident_blocks(self, shape: Shape) -> int:
        """How many a multiprocessor holds at once. Raises DriverError."""
        question = cu.cuOccupancyMaxActiveBlocksPerMultiprocessor
        return int(call(question, self.function, shape.threads, shape.shared_mem))

    def occupancy_with(self, blocks: int, shape: Shape) -> float:
        threads = blocks * (shape.threads + -shape.threads % WARP_SIZE)
        return threads / attribute_of(self.device, "MAX_THREADS_PER_MULTIPROCESSOR")

    @cached_property
    def _architecture(self) -> int:
        return int(architecture_of(self.device).removeprefix("sm_"))

    @cached_property
    def instructions(self) -> Instructions:
        code = self.module.machine_code
        text = code.text_of(self.symbol)
        calls = not text or (len(code.functions) > 1 and bool(code.called_code))
        return Instructions(text, self._architecture, calls_other_code=calls)

    @cached_property
    def static_shared(self) -> range:
        """The offsets of its `__shared__` variables. Dynamic shared memory follows them."""
        start = _RESERVED_SHARED if self._architecture >= 90 else 0
        return range(start, start + self.attribute("CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES"))

    @property
    def reserve_after_shared(self) -> int:
        """The bytes after its shared memory that it may use. Only a generic access reaches them."""
        is_last = 80 <= self._architecture < 90
        return 2 * _RESERVED_SHARED if is_last and self.instructions.has_generic_accesses else 0

    @cached_property
    def local_size(self) -> int:
        """The bytes of a thread's variables that are in memory, and not in registers."""
        return self.attribute("CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES")

    def lines_at(self, offsets: Iterable[int]) -> dict[int, Line]:
        from mneme.binary.line_tables import LineTable  # Its ELF library is slow to import.

        if not len(self.instructions):
            return {}
        found = LineTable(self.module.image).lines_at(self.symbol, offsets)
        return {at: Line(*each) for at, each in found.items()}
