"""Asks a worker what a verified candidate does with other arguments."""

from mneme.judge.session import Session
from mneme.model.finding import TrialError
from mneme.model.messages import Move, Probe, Response, Trial
from mneme.model.operands import Part
from mneme.snapshots.pieces import Bytes

#: Each fault or hang costs a new worker. After this many, nothing more is tried.
_MOST_LOST_WORKERS = 6


class Experiments:
    """For the candidate that the session has just verified. Its methods raise as a session's do."""

    def __init__(self, session: Session, trial: Trial) -> None:
        self._session, self._trial, self._lost = session, trial, 0

    def _ask(self, job: Probe | Move) -> Response:
        session = self._session
        if self._lost >= _MOST_LOST_WORKERS or session.why_unusable():
            return Response.UNSEEN
        try:
            response: Response = session.supervisor.ask(job, session.patience)
        except TrialError as error:
            self._lost += 1
            return Response.STRAYS if error.failure.of_baseline else Response.DIFFERS
        if response is Response.STRAYS:
            self._lost += 1
            session.supervisor.retire(gently=False)
        return response

    def probe(self, values: dict[Part, bytes], *, is_quick: bool = False) -> Response:
        return self._ask(Probe(self._trial, values, {}, is_quick))

    def agrees_after_flipping(self, row: int, bits: Bytes) -> bool:
        """For the bits of a global."""
        return self._ask(Probe(self._trial, {}, {row: bits})) is Response.AGREES

    def can_move(self, pointers: tuple[Part, ...], array: range, surroundings: range) -> bool:
        """The arguments are as in Move."""
        return self._ask(Move(self._trial, pointers, array, surroundings)) is Response.AGREES
