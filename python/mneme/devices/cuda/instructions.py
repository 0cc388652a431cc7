"""What Mneme reads off a kernel's machine code.

NVIDIA does not document the encoding. A test holds these numbers to what nvcc writes for sm_75 to
sm_120.
"""

from enum import IntFlag
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

INSTRUCTION_SIZE = 16

# The lowest nine bits of an instruction say what it does.
_GLOBAL_MOVES, _GLOBAL_ATOMICS = (0x181, 0x186), (0x18E, 0x1A6, 0x1A8, 0x1A9)
_GENERIC_ACCESSES = 0x180, 0x185, 0x18A, 0x18B
_SHARED_LOAD, _SHARED_STORE, _SHARED_ATOMICS = 0x184, 0x188, (0x18C, 0x18D)
_STORES, _SWAPS = (0x185, 0x186, _SHARED_STORE), (0x18B, 0x18D, 0x1A9)
_ASYNC_COPY, _MATRIX_MOVES = 0x1AE, (0x03B, 0x044)
_MATRIX_PRODUCTS = 0x037, 0x03C, 0x03F
#: This is a matrix product only before sm_80. On sm_90 it is an integer addition.
_OLDER_MATRIX_PRODUCT = 0x036
#: LDC and ULDC; and LDCU, whose offset starts one bit lower.
_CONSTANT_LOADS, _NEWER_CONSTANT_LOAD = (0x182, 0x0B9), 0x1AC
#: VOTE, MATCH and REDUX.
_VOTES = 0x006, 0x1A1, 0x1C4
_FENCE, _YIELD, _BRANCH, _CALLS, _DEPENDENCY_WAIT = 0x192, 0x146, 0x147, (0x143, 0x144), 0x02E
#: After any other instruction, a warp goes on to the next. BSSY and YIELD lie in the same range.
_TRANSFERS_OF_CONTROL = tuple({*range(0x141, 0x151)} - {0x145, _YIELD})
#: MUL, ADD and FMA in each width, and MUFU.
_ARITHMETIC = 0x020, 0x021, 0x023, 0x028, 0x029, 0x02B, 0x030, 0x031, 0x032, 0x035, 0x108
#: The products of a warp group, of which one instruction takes many cycles.
_GROUP_PRODUCTS = 0x1F0, 0x1F1, 0x1F3
#: UTMALDG, UTMASTG, UTMAREDG, UBLKCP and UBLKRED.
_BULK_COPIES = 0x1B4, 0x1B5, 0x1B6, 0x1BA, 0x1BB
#: Four bits of an access say how strong it is. From sm_80 on they have other values.
_STRONG, _BLOCK_SCOPED = (5, 6, 7, 8, 10, 12), (5,)
_OLDER_STRONG, _OLDER_BLOCK_SCOPED = range(8, 16), (8, 9)
#: A loop that waits has its branch at most so many instructions after its access.
_LONGEST_POLL = 4


class Trait(IntFlag):
    """As cpp/replay/AccessLog.hpp describes them."""

    STRONG = 1
    BLOCK_SCOPED = 2
    BLOCK_FENCE = 4
    DEVICE_FENCE = 8
    COLLECTIVE = 16
    COMPARE_AND_SWAP = 32


class Instructions:
    def __init__(self, text: bytes, architecture: int, *, calls_other_code: bool = False) -> None:
        """`architecture` is a number such as 90. Other code is that of another section."""
        self._low, self._high = np.frombuffer(text, np.int64).reshape(-1, 2).T
        self._architecture, self._calls_other_code = architecture, calls_other_code
        self._products = [
            *_MATRIX_PRODUCTS,
            *([_OLDER_MATRIX_PRODUCT] if architecture < 80 else []),
        ]

    def __len__(self) -> int:
        return self._low.size

    def _are(self, *operations: int) -> NDArray[np.bool_]:
        return np.isin(self._low & 0x1FF, operations)

    @cached_property
    def access_offsets(self) -> list[int]:
        """Of those that load or store global memory."""
        numbers = np.flatnonzero(self._are(*_GLOBAL_MOVES, *_GLOBAL_ATOMICS))
        return [INSTRUCTION_SIZE * each for each in numbers.tolist()]

    @cached_property
    def access_count(self) -> int:
        """Of those that a log may have."""
        others = *_GENERIC_ACCESSES, _SHARED_LOAD, _SHARED_STORE, *_SHARED_ATOMICS, _ASYNC_COPY
        return len(self.access_offsets) + int(self._are(*others, *_MATRIX_MOVES).sum())

    @property
    def has_generic_accesses(self) -> bool:
        """Those whose address may be in any memory."""
        return bool(self._are(*_GENERIC_ACCESSES).any())

    @property
    def has_bulk_copies(self) -> bool:
        return bool(self._are(*_BULK_COPIES).any())

    @property
    def has_matrix_products(self) -> bool:
        return bool(self._are(*self._products, *_GROUP_PRODUCTS).any())

    def least_runs(self, known: NDArray[np.int64]) -> tuple[int, int]:
        """Lower bounds on how often warps ran any instruction, and a floating-point one.

        `known` says how often they ran each access. What follows one, up to the next branch, has
        run at least as often.
        """
        runs = known.copy()
        for straight in np.split(runs, 1 + np.flatnonzero(self._are(*_TRANSFERS_OF_CONTROL))):
            np.maximum.accumulate(straight, out=straight)
        return int(runs.sum()), int(runs[self._are(*_ARITHMETIC, *self._products)].sum())

    @cached_property
    def narrow_constants(self) -> list[int]:
        """The offsets at which it loads one or two bytes of the bank that has the arguments."""
        is_newer = self._are(_NEWER_CONSTANT_LOAD) & (self._architecture >= 100)
        is_narrow = (self._high >> 9 & 7 < 4) & (self._low >> 54 & 31 == 0)
        offsets = np.where(is_newer, self._low >> 37 & 0x1FFFF, self._low >> 38 & 0xFFFF)
        return sorted({*offsets[(self._are(*_CONSTANT_LOADS) | is_newer) & is_narrow].tolist()})

    @cached_property
    def traits(self) -> NDArray[np.uint8]:
        """With one more at the end, which stands for all other code and is judged leniently."""
        is_older, strength = self._architecture < 80, self._high >> 13 & 15
        accesses = self._are(*_GLOBAL_MOVES, *_GLOBAL_ATOMICS, *_GENERIC_ACCESSES)
        are_wide = (self._high >> 12 & 7) > 1
        # `wmma::store_matrix_sync` makes plain stores, and no barrier after them.
        stores = _STORES if self._are(*self._products).any() else ()
        found = {
            Trait.STRONG: accesses & np.isin(strength, _OLDER_STRONG if is_older else _STRONG),
            Trait.BLOCK_SCOPED: accesses
            & np.isin(strength, _OLDER_BLOCK_SCOPED if is_older else _BLOCK_SCOPED),
            Trait.BLOCK_FENCE: self._are(_FENCE) & ~are_wide,
            Trait.DEVICE_FENCE: self._are(_FENCE) & are_wide,
            Trait.COLLECTIVE: self._are(*_VOTES, *_MATRIX_MOVES, *self._products, *stores),
            Trait.COMPARE_AND_SWAP: self._are(*_SWAPS),
        }
        traits = np.zeros(len(self) + 1, np.uint8)
        for trait, chosen in found.items():
            traits[:-1][chosen] |= int(trait)
        fences = Trait.BLOCK_FENCE | Trait.DEVICE_FENCE
        if self._calls_other_code:
            traits[-1] = Trait.STRONG | fences | Trait.COLLECTIVE | Trait.COMPARE_AND_SWAP
        traits[:-1][self._are(*_CALLS)] |= np.bitwise_or.reduce(traits) & int(fences)
        return traits

    @cached_property
    def polls_shared_memory(self) -> bool:
        """Whether warps may wait for a flag there. A volatile access to it is like any other."""
        is_spin_of_compiler = (self._high >> 23 & 3) == 3  # As for an atomicAdd of floats.
        has_result = (self._low >> 16 & 255) != 255
        atomics = self._are(*_SHARED_ATOMICS) & has_result & ~is_spin_of_compiler
        loops = self._are(_BRANCH) & (self._high >> 17 & 1 == 1)
        loads, yields = self._are(_SHARED_LOAD), self._are(_YIELD)
        return any(
            (accesses[:-distance] & ends[distance:]).any()
            for accesses, ends in ((atomics, loops | yields), (loads, yields))
            for distance in range(1, _LONGEST_POLL + 1)
        )

    @cached_property
    def first_wait(self) -> int | None:
        """The number of the instruction with which a dependent launch waits for its producer."""
        return next(map(int, np.flatnonzero(self._are(_DEPENDENCY_WAIT))), None)
