"""Finds how little each pointer may be aligned."""

from mneme.model.domain import Stance
from mneme.model.problem import Problem
from mneme.replacement.model import Aligned
from mneme.worker.contest import Agreement, Contest
from mneme.worker.domain.layout import VECTOR_ALIGNMENT
from mneme.worker.domain.scalar_search import Need, ScalarSearch
from mneme.worker.problems.pointers import WIDEST_ALIGNMENT, Pointers


class Alignments:
    """Its methods raise TrialError and NoRoomError."""

    def __init__(
        self, search: ScalarSearch, contest: Contest, pointers: Pointers, stance: Stance
    ) -> None:
        self._search, self._contest, self._pointers, self._stance = (
            search,
            contest,
            pointers,
            stance,
        )
        self._ground = search.problems.ground
        #: By the recorded addresses. A pointer that has none here must be aligned as recorded.
        self.least: dict[int, int] = {}
        self.needs: list[Need] = []

    def _on(self, move: Problem, *, may_blame: bool = False) -> Agreement:
        problem, recorded = self._ground + move, self._search.problems.recorded
        own = (each for each in self._search.conditions if isinstance(each, Aligned))
        if not all(each.holds(*problem.launched(recorded)) for each in own):
            return Agreement.UNTRIED
        return self._contest.on_data(problem, like=self._ground, may_blame=may_blame)

    def can_move(self, address: int) -> bool:
        """Whether both kernels are still right with its array elsewhere."""
        return self._on(self._pointers.move(address)) is Agreement.AGREES

    def _passes(self, address: int, alignment: int, wider: int) -> bool:
        """`wider` is what it needs if it does not."""
        remainders = {alignment, VECTOR_ALIGNMENT - alignment} - {0}
        if address % VECTOR_ALIGNMENT:
            remainders.add(0)
        for remainder in sorted(remainders):
            move = self._pointers.move(address, remainder)
            found = self._on(move, may_blame=self._stance is not Stance.NARROWS)
            if found is Agreement.DIFFERS and self.can_move(address):
                problem, name = self._ground + move, self._pointers.by_address[address][0].name
                is_refused = self._stance is Stance.KEEPS_ALL or (
                    self._stance is Stance.REFUSES and not self._contest.has_faulted_on(problem)
                )
                self.needs.append(
                    Need(f"aligned({name}, {wider})", problem, is_refused, self._ground)
                )
            if found is not Agreement.AGREES:
                return False
        return True

    def lessen(self, address: int, element_size: int) -> None:
        """For a movable one."""
        recorded = min(address & -address, WIDEST_ALIGNMENT)
        least = min(element_size & -element_size, VECTOR_ALIGNMENT, recorded)
        if least < VECTOR_ALIGNMENT and self._passes(
            address, least, min(VECTOR_ALIGNMENT, recorded)
        ):
            self.least[address] = least
        elif recorded > VECTOR_ALIGNMENT and self._passes(address, VECTOR_ALIGNMENT, recorded):
            self.least[address] = VECTOR_ALIGNMENT
