"""What each check of the table is, and what it gives."""

from typing import NamedTuple, Protocol

from mneme.model.checks import PASSED
from mneme.worker.launcher import Launcher


class Outcome(NamedTuple):
    """Of a check that did not fail."""

    text: str = PASSED
    warning: str = ""


class CandidateCheck(Protocol):
    def run(self, candidate: Launcher, *, is_edit: bool) -> Outcome:
        """The candidate has just matched the record. Raises MismatchError and TrialError.

        `is_edit` says that it is a variant, and not the recorded kernel with other settings.
        """
