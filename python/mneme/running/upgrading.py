"""Gives conditions to the cases of version 1, which do not say what their arguments were.

Their evidence names the records that verified them. A record may have been made anew since, so the
case is verified on it again, and its conditions are worked out as for a new one.
"""

from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from msgspec.structs import replace as with_fields

from mneme.errors import MnemeError
from mneme.judge.directory import replay_request
from mneme.judge.requests import request_of
from mneme.judge.saving.drafts import Drafts
from mneme.model.checks import State
from mneme.records.model import Instance, Kernel
from mneme.replacement.description import saving_again
from mneme.replacement.model import Case, Evidence
from mneme.replacement.store import Replacement


def _instance_of(evidence: Evidence, replacement: Replacement) -> Instance | None:
    """The record's path is relative to wherever the replacement was saved from."""
    for directory in (Path(), *replacement.directory.absolute().parents[:2]):
        with suppress(MnemeError, OSError, ValueError):
            for each in Kernel(directory / evidence.record).instances:
                if each.id == evidence.record_id:
                    return each
    return None


def _guarded(case: Case, replacement: Replacement, say: Callable[[str], None]) -> list[Case]:
    found = {i: each for each in case.evidence if (i := _instance_of(each, replacement))}
    drafts = Drafts()
    for instance, evidence in found.items():
        waived = [name for name, outcome in evidence.checks.items() if outcome == State.WAIVED]
        with suppress(MnemeError, OSError):
            request = request_of(replacement.directory, iterations=1, skip_checks=waived)
            replays = replay_request(request, [instance], drafts=drafts)
            with closing(replays):
                if all(each.result.verified for each in replays):
                    command = saving_again(replacement, instance.kernel.path)
                    say(
                        f"{replacement.name} was saved without conditions on its arguments, so it "
                        f"has been verified again; to do that only once, run `{command}`"
                    )
    own = (each.case for each in drafts.all if each.case.code == case.code)
    return [with_fields(each, rules=case.rules) for each in own]


def with_conditions(replacement: Replacement, say: Callable[[str], None]) -> Replacement:
    """Changes no file. A case whose records are gone stays as it is, and replaces no launch."""
    cases = [
        each
        for case in replacement.manifest.cases
        for each in (not case.original.is_guarded and _guarded(case, replacement, say)) or [case]
    ]
    return replace(replacement, manifest=with_fields(replacement.manifest, cases=tuple(cases)))
