"""The global variables of a variant: those that it shares with the record, and its own."""

from collections.abc import Mapping, Sequence

from mneme import _core
from mneme.binary.elf import Variable, source_name
from mneme.devices.interface import Device, Program, UnloadableError, read_from
from mneme.snapshots.relocation import Move, Relocation
from mneme.snapshots.snapshot import Bytes
from mneme.worker.memory.state import ReplayState


def _counterpart(variable: Variable, recorded: Mapping[str, Move]) -> str | None:
    if variable.symbol in recorded:
        return variable.symbol
    name = source_name(variable.symbol)
    namesakes = [symbol for symbol in recorded if source_name(symbol) == name]
    if len(namesakes) > 1:
        raise UnloadableError(f"the record has several globals named {name}; rename the variant's")
    return namesakes[0] if namesakes else None


class Variables:
    """The record's globals are restored and judged where the recorded code has them.

    So their values are taken to the variant for each launch, and brought back after it. Pointers to
    them go with them.
    """

    def __init__(self, device: Device, state: ReplayState, program: Program) -> None:
        """Raises UnloadableError."""
        self._device, self._state = device, state
        self._taking, self._bringing = _core.TilePlan(), _core.TilePlan()
        self._resetting = _core.TilePlan()
        places = {symbol: move.new_address for symbol, move in state.moves.items()}
        own = []
        for variable in program.variables:
            address = program.find_global(variable.symbol, variable.size)
            symbol = _counterpart(variable, state.moves)
            if symbol is None:
                own += [] if variable.is_constant else [range(address, address + variable.size)]
                continue
            home = state.moves[symbol]
            if home.size != variable.size:
                raise UnloadableError(
                    f"the global {source_name(symbol)} has {variable.size} bytes in the variant, "
                    f"and {home.size} in the record"
                )
            places[symbol] = address
            self._taking.add(home.new_address, address, home.size)
            self._bringing.add(address, home.new_address, home.size)
        self._keep_first_values(own)
        #: Whether it could remember something from one launch to the next.
        self.has_own = bool(own)

        ends = [(move.new_address, move.size, places[at]) for at, move in state.moves.items()]
        self._forward = Relocation([Move(*each) for each in ends], state.held)
        self._backward = Relocation([Move(*each[::-1]) for each in ends], state.held)
        self.arguments: Sequence[Bytes] = [argument.copy() for argument in state.arguments]
        for argument in self.arguments:
            self._forward.apply(argument, None)

    def _keep_first_values(self, own: Sequence[range]) -> None:
        if not own:
            return
        free = self._device.allocate(sum(map(len, own)))
        saving = _core.TilePlan()
        for extent in own:
            saving.add(extent.start, free, len(extent))
            self._resetting.add(free, extent.start, len(extent))
            free += len(extent)
        self._device.copy(saving)

    def reset_own(self) -> None:
        self._device.copy(self._resetting)

    def _move_pointers(self, relocation: Relocation) -> None:
        for extent, is_global in self._state.pointers_to_globals():
            data = read_from(self._device, extent.start, len(extent))
            relocation.apply(data, None if is_global else extent.start)
            self._device.write(extent.start, data)

    def take(self) -> None:
        if self._taking.tasks:
            self._move_pointers(self._forward)
            self._device.copy(self._taking)

    def bring_back(self) -> None:
        if self._bringing.tasks:
            self._device.copy(self._bringing)
            self._move_pointers(self._backward)
