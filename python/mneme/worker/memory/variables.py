"""The global variables of a variant: those that it shares with the record, and its own."""

from collections.abc import Mapping, Sequence

import numpy as np

from mneme._support.extents import Extents, sizes_of
from mneme.binary.elf import Variable, source_name
from mneme.devices.interface import AddressSpace, Device, Program
from mneme.snapshots.pieces import Bytes, batches, cut_up, pack
from mneme.snapshots.relocation import Move, Relocation
from mneme.snapshots.tiles import plan_of
from mneme.trial.failure import Failure, FailureKind, TrialError
from mneme.worker.memory.state import ReplayState

#: About how many bytes of buffers are read at once, to rewrite the pointers in them.
_BLOCK_SIZE = 4 << 20


def _unfit(message: str) -> TrialError:
    return TrialError(Failure(FailureKind.UNFIT, message))


def _counterpart(variable: Variable, recorded: Mapping[str, Move]) -> str | None:
    """The symbol of the record's global that has the same name in the source, if there is one."""
    if variable.symbol in recorded:
        return variable.symbol
    name = source_name(variable.symbol)
    namesakes = [symbol for symbol in recorded if source_name(symbol) == name]
    if len(namesakes) > 1:
        raise _unfit(f"the record has several globals named {name}; rename the variant's")
    return namesakes[0] if namesakes else None


class Variables:
    """The record's globals are restored and judged at their addresses in the recorded module.

    A variant is another module. So before each of its launches the globals' values are copied to
    its own variables, and after it they are copied back. Pointers to them are rewritten both ways.
    """

    def __init__(
        self, device: Device, space: AddressSpace, state: ReplayState, program: Program
    ) -> None:
        """Raises TrialError."""
        self._device, self._state = device, state
        places = {symbol: move.new_address for symbol, move in state.moves.items()}
        shared, own = [], []
        for variable in program.variables:
            address = program.find_global(variable.symbol, variable.size)
            symbol = _counterpart(variable, state.moves)
            if symbol is None:
                own += [] if variable.is_constant else [(address, variable.size)]
                continue
            home = state.moves[symbol]
            if home.size != variable.size:
                raise _unfit(
                    f"the global {source_name(symbol)} has {variable.size} bytes in the variant, "
                    f"and {home.size} in the record"
                )
            places[symbol] = address
            shared.append((home.new_address, address, home.size))
        homes, addresses, sizes = np.array(shared, np.int64).reshape(-1, 3).T
        self._copying_in = plan_of(homes, addresses, sizes)
        self._copying_back = plan_of(addresses, homes, sizes)

        #: Whether it could remember something from one launch to the next.
        self.has_own = bool(own)
        addresses, sizes = np.array(own, np.int64).reshape(-1, 2).T
        packing = pack(addresses, sizes)
        first_values = space.allocate(packing.size) + packing.places
        device.copy(plan_of(addresses, first_values, sizes))
        self._resetting = plan_of(first_values, addresses, sizes)

        ends = [(move.new_address, move.size, places[at]) for at, move in state.moves.items()]
        self._forward = Relocation([Move(*each) for each in ends], state.buffers)
        self._backward = Relocation([Move(*each[::-1]) for each in ends], state.buffers)
        self._pointers = state.pointers_to_globals()
        self.arguments: Sequence[Bytes] = [argument.copy() for argument in state.arguments]
        for argument in self.arguments:
            self._forward.apply_unaligned(argument)

    def reset_own(self) -> None:
        self._device.copy(self._resetting)

    def _rewrite_in_buffers(self, relocation: Relocation, extents: Extents) -> None:
        pieces = cut_up(sizes_of(extents), _BLOCK_SIZE)
        starts = pieces.addresses(extents[:, 0])
        for batch in batches(starts, pieces.sizes, _BLOCK_SIZE):
            addresses, sizes = starts[batch], pieces.sizes[batch]
            packing = pack(addresses, sizes)
            block = self._state.gatherer.read(addresses, sizes, packing)
            relocation.apply_aligned(block, packing.places, sizes)
            self._state.gatherer.write(addresses, sizes, packing, block)

    def _rewrite_in_globals(self, relocation: Relocation, extents: Extents) -> None:
        addresses, sizes = extents[:, 0], sizes_of(extents)
        packing = pack(addresses, sizes)
        block = self._state.gatherer.read(addresses, sizes, packing)
        for place, size in zip(packing.places, sizes, strict=True):
            relocation.apply_unaligned(block[place : place + size])
        self._state.gatherer.write(addresses, sizes, packing, block)

    def _rewrite_pointers(self, relocation: Relocation) -> None:
        in_buffers, in_globals = self._pointers
        if in_buffers.size:
            self._rewrite_in_buffers(relocation, in_buffers)
        if in_globals.size:
            self._rewrite_in_globals(relocation, in_globals)

    def copy_in(self) -> None:
        if self._copying_in.tasks:
            self._rewrite_pointers(self._forward)
            self._device.copy(self._copying_in)

    def copy_back(self) -> None:
        if self._copying_back.tasks:
            self._device.copy(self._copying_back)
            self._rewrite_pointers(self._backward)
