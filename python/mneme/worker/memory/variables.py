"""The global variables of a variant: those that it shares with the record, and its own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mneme import _core
from mneme._support.extents import Extents, Ints, extents_of, from_pairs, sizes_of
from mneme.binary.elf import Variable, is_compilers_own, source_name
from mneme.devices.interface import AddressSpace, Device, Program, read_from
from mneme.errors import RecordError
from mneme.model.finding import Check, Failure, Finding, TrialError
from mneme.model.messages import Globals
from mneme.snapshots.pieces import Bytes, batches, cut_up, pack
from mneme.snapshots.relocation import Move, Relocation
from mneme.snapshots.tiles import plan_of
from mneme.worker.memory.state import LARGEST_INITIALISER, ReplayState

#: About how many bytes of buffers are read at once, to rewrite the pointers in them.
_BLOCK_SIZE = 4 << 20
#: Fewer bytes of variables fill too little of a cache for their place to change a kernel's time.
_LEAST_BORROWED = 1 << 20


def _unfit(message: str) -> TrialError:
    return TrialError(Failure.UNFIT(reason=message))


def _counterpart(variable: Variable, recorded: Mapping[str, Move]) -> str | None:
    """The symbol of the record's global that has the same name in the source, if there is one."""
    if variable.symbol in recorded:
        return variable.symbol
    name = source_name(variable.symbol)
    namesakes = [symbol for symbol in recorded if source_name(symbol) == name]
    if len(namesakes) > 1:
        raise _unfit(f"the record has several globals named {name}; rename the variant's")
    return namesakes[0] if namesakes else None


def _addresses_of(program: Program) -> dict[Variable, int]:
    addresses = {}
    for variable in program.variables:
        try:
            addresses[variable] = program.find_global(variable.symbol, variable.size)
        except RecordError:
            if not is_compilers_own(variable.symbol):  # The driver hides some of those.
                raise
    return addresses


class _Places(list[tuple[int, int]]):
    """The addresses and sizes of some variables."""

    @property
    def extents(self) -> Extents:
        return extents_of(*from_pairs(self).T)


class OwnVariable(NamedTuple):
    name: str
    address: int
    initial: Bytes


class Variables:
    """A variant is another module, with variables at other addresses.

    A variable that has a counterpart in the record is *shared*. It is restored where the variant
    has it, just as the recorded kernel's is, and afterwards copied to the recorded module, where it
    is judged. Pointers to it are rewritten both ways.

    Where large variables lie decides how they share the cache, which can make a kernel steadily
    faster than itself. So a variant *borrows* the recorded module's, if its vendor can do that.

    The program may never have written a variable. If the variant gives that one another initialiser
    then the edit is in the initialiser, and the variant keeps it.
    """

    def __init__(
        self,
        device: Device,
        space: AddressSpace,
        state: ReplayState,
        program: Program,
        is_written: Callable[[int], bool],
    ) -> None:
        """`is_written` says whether the recorded launch writes a row. Raises TrialError."""
        self._device, self._space, self._state, self._program = device, space, state, program
        #: Where the variant has each row of the record.
        self.homes = state.homes.copy()
        self._globals = Globals()
        #: The globals whose initialisers may have been edited, but yield to the recorded values.
        self.overwritten: list[str] = []
        self._borrowable: dict[Variable, int] = {}
        loaded = _addresses_of(program)
        self._addresses = {v: program.borrowed.get(v.symbol, at) for v, at in loaded.items()}
        self._places = {symbol: move.new_address for symbol, move in state.moves.items()}
        shared, own, initialised = _Places(), _Places(), _Places()
        for variable, address in self._addresses.items():
            is_shared, keeps_initialiser = self._match(variable, loaded[variable], is_written)
            if is_shared or not variable.is_constant:
                (shared if is_shared else own).append((address, variable.size))
            if is_shared and keeps_initialiser:
                initialised.append((address, variable.size))

        moved = np.flatnonzero(self.homes != state.homes)
        if not moved.size:  # Alterations are placed once for each array of homes.
            self.homes = state.homes
        sizes = list(map(dict(shared).__getitem__, self.homes[moved].tolist()))
        self._copying_back = plan_of(self.homes[moved], state.homes[moved], sizes)
        self._restoring = state.restoring_to(self.homes) if shared else None
        self._own_places = own
        self._own_copies, self._resetting = self._keeping(own)
        _, self._initialising = self._keeping(initialised)
        #: As `remembers` last found.
        self.has_remembered = False

        everything = _Places((at, each.size) for each, at in self._addresses.items())
        self.extents = everything.extents
        #: The program's variables that a kernel can write, and so overrun.
        self.writable = self.extents[
            [not (each.is_constant or is_compilers_own(each.symbol)) for each in self._addresses]
        ]

        ends = [(move.new_address, move.size, self._places[at]) for at, move in state.moves.items()]
        self._forward = Relocation([Move(*each) for each in ends], state.buffers)
        self._backward = Relocation([Move(*each[::-1]) for each in ends], state.buffers)
        self._has_moves = any(old != new for old, _, new in ends)
        self._pointers = [state.pointers_to_globals(each) for each in (self.homes, state.homes)]
        self.arguments: Sequence[Bytes] = [argument.copy() for argument in state.arguments]
        for argument in self.arguments:
            self._forward.apply_unaligned(argument)

    def _match(
        self, variable: Variable, loaded_at: int, is_written: Callable[[int], bool]
    ) -> tuple[bool, bool]:
        """Returns whether the variable is shared, and whether it keeps its initialiser."""
        state = self._state
        symbol = None if variable.is_of_one_build else _counterpart(variable, state.moves)
        if symbol is None:
            start = read_from(self._device, loaded_at, min(variable.size, LARGEST_INITIALISER))
            if not variable.is_constant and not start.any():
                self._globals.scratch.append(variable.symbol)
            return False, True
        row, size, name = state.rows[symbol], state.moves[symbol].size, source_name(symbol)
        address = self._addresses[variable]
        initial = read_from(self._device, loaded_at, min(variable.size, LARGEST_INITIALISER))
        differs = size <= LARGEST_INITIALISER and not np.array_equal(initial, state.before(row))
        is_edited = differs and row in state.pristine_rows
        if is_edited:
            self._globals.edited.append(variable.symbol)
        if differs and not is_edited:
            original = state.initial_values.get(row, np.zeros_like(initial))
            if not np.array_equal(initial, original):
                self.overwritten += [name]
        if size == variable.size:
            self._places[symbol] = address
        if is_edited and not is_written(row):
            return False, True
        if size != variable.size:
            raise _unfit(
                f"the global {name} has {variable.size} bytes in the variant, and {size} in the "
                "record"
            )
        self.homes[row] = address
        self._globals.shared[variable.symbol] = symbol, size
        if not (is_edited or variable.is_constant):
            self._borrowable[variable] = int(state.homes[row])
        return True, is_edited

    @property
    def globals(self) -> Globals:
        return replace(self._globals, remembers=self.has_remembered)

    @property
    def to_borrow(self) -> dict[str, int]:
        """The recorded addresses of the variables that are worth borrowing, by their symbols."""
        if sum(each.size for each in self._borrowable) < _LEAST_BORROWED:
            return {}
        return {each.symbol: address for each, address in self._borrowable.items()}

    def _keeping(self, places: _Places) -> tuple[Ints, _core.TilePlan]:
        """Copies what the variables hold now. Returns where to, and a plan that brings it back."""
        addresses, sizes = from_pairs(places).T
        packing = pack(addresses, sizes)
        copies = self._space.allocate(packing.size) + packing.places
        self._device.copy(plan_of(addresses, copies, sizes))
        return copies, plan_of(copies, addresses, sizes)

    def _name_at(self, address: int) -> str:
        return source_name(next(v.symbol for v, at in self._addresses.items() if at == address))

    def own(self) -> list[OwnVariable]:
        """The writable ones that are not shared. All the thread-local ones count as one."""
        found = [
            OwnVariable(self._name_at(address), address, read_from(self._device, copy, size))
            for (address, size), copy in zip(
                self._own_places, self._own_copies.tolist(), strict=True
            )
        ]
        if thread_locals := self._program.thread_locals:
            found.append(OwnVariable("its thread-local variables", *thread_locals))
        return found

    def _thread_locals_changed(self) -> bool:
        if not (thread_locals := self._program.thread_locals):
            return False
        address, initial = thread_locals
        return not np.array_equal(read_from(self._device, address, initial.size), initial)

    @property
    def remembers(self) -> bool:
        """Whether it has been seen to keep something from one launch to the next."""
        self.has_remembered = (
            self.has_remembered
            or self._thread_locals_changed()
            or bool(self._device.screen(self._resetting).any())
        )
        return self.has_remembered

    def write_beside(self, address: int) -> Finding:
        """For a write at that address, which names the nearest variable."""
        starts, stops = self.writable.T
        nearest = int(np.argmin(np.where(address < stops, 2 * (starts - address), address - stops)))
        name, is_before = self._name_at(starts[nearest]), bool(address < starts[nearest])
        return Failure.WRITE_BESIDE_GLOBAL(Check.POISON, name=name, is_before=is_before)

    def reset_own(self) -> None:
        self._device.copy(self._resetting)
        self._program.reset_thread_locals()

    def restore(self, turn: int) -> None:
        self._state.restore(turn, self._restoring)
        self._device.copy(self._initialising)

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

    def _rewrite_pointers(
        self, relocation: Relocation, in_buffers: Extents, in_globals: Extents
    ) -> None:
        if self._has_moves and in_buffers.size:
            self._rewrite_in_buffers(relocation, in_buffers)
        if self._has_moves and in_globals.size:
            self._rewrite_in_globals(relocation, in_globals)

    def redirect_pointers(self) -> None:
        """Call it last before a launch."""
        self._rewrite_pointers(self._forward, *self._pointers[0])

    def copy_back(self) -> None:
        self._device.copy(self._copying_back)
        self._rewrite_pointers(self._backward, *self._pointers[1])
