"""Prints the results of `mneme replay` as they come."""

import shlex
import sys
from collections import Counter
from contextlib import suppress

from mneme._support import strict_json
from mneme._support.text import counted, tally
from mneme.binary.names import short_name
from mneme.cli import output, reports
from mneme.errors import InputError, MnemeError
from mneme.judge.common_options import Need, common_options
from mneme.model.finding import Note
from mneme.model.replayed import Change, Replayed
from mneme.model.result import Status


def _as_json(replayed: Replayed) -> str:
    """A line for each sample would be most of the text."""
    return strict_json.dumps_in_outline(replayed.to_json(), depth=2)


def _was_spared(replayed: Replayed) -> bool:
    return replayed.change is Change.UNCHANGED and not replayed.result.exec_time


class ReplayPrinter:
    def __init__(self, *, as_table: bool, is_directory: bool) -> None:
        """The JSON of a directory is a list, and that of a single instance is an object."""
        self._as_table, self._is_directory = as_table, is_directory
        self._statuses: Counter[str] = Counter()
        #: With a variant, a row for each instance, and how many instances each change has.
        self._rows: dict[int, tuple[str, ...]] = {}
        self._changes: Counter[Change] = Counter()
        self._errors: dict[str, MnemeError] = {}
        #: The list keeps the order of the instances, so JSON that comes early waits here.
        self._waiting: dict[int, str] = {}
        self._listed = 0
        self._needs: list[Need] = []
        self._libraries: set[str] = set()
        self._ends_in_policy = self._was_any_spared = False
        self.exit_status = 0

    def _say_remarks(self, replayed: Replayed) -> None:
        result = replayed.result
        if replayed.note:
            output.say(f"note: {replayed.note}")
        for each in result.findings:
            if each.code is Note.FROM_LIBRARY and each.data["library"] not in self._libraries:
                self._libraries.add(each.data["library"])
                output.say(f"note: the code that is judged is that of {each.data['library']}")
        output.show_log(result.compile_log, is_error=result.failed)
        if instance := replayed.instance:
            name = short_name(instance.kernel.demangled_name)
            output.say(f"replayed {instance.id} of {name}", output.Verbosity.INFO)
            for warning in result.warnings:
                output.warn(f"{name}: {warning}")
            if result.noop_verifies and result.status is not Status.INCONCLUSIVE:
                output.warn(f"{name}: doing nothing would pass too, so the verdict says little")

    def _list(self, number: int) -> None:
        output.bars.erase()
        sys.stdout.write((",\n" if self._listed else "[\n") + self._waiting.pop(number))
        self._listed += 1

    def _note_change(self, replayed: Replayed, change: Change) -> None:
        instance, speedup = replayed.instance, replayed.result.speedup
        self._changes[change] += 1
        self._was_any_spared |= _was_spared(replayed)
        self._rows[replayed.number] = (
            short_name(instance.kernel.demangled_name, 60) if instance else str(replayed.record),
            instance.id if instance else "",
            change + (", beyond the limit" if replayed.too_slow else ""),
            f"{speedup.ratio:.3f}" if speedup else "",
            f"{speedup.low:.3f} to {speedup.high:.3f}" if speedup and speedup.low else "",
        )
        if not self._as_table and (replayed.too_slow or change is Change.MISSING):
            name = self._rows[replayed.number][0]
            output.say(f"{name}: {replayed.too_slow}" if speedup else replayed.result.error)

    def _print_changes(self) -> None:
        headings = "Kernel", "Instance", "Change", "Speed-up", "95% interval"
        output.print_table(headings, (self._rows[number] for number in sorted(self._rows)))

    def add(self, replayed: Replayed) -> None:
        self._say_remarks(replayed)
        self._statuses[replayed.result.status] += 1
        mismatch = replayed.result.mismatch
        if replayed.instance and (replayed.result.verified or (mismatch and mismatch.options)):
            self._needs.append(Need(replayed.instance, mismatch))
        self.exit_status = max(self.exit_status, replayed.exit_status)
        if replayed.exit_status > 1:
            self._errors[replayed.result.error] = replayed.error or InputError(
                replayed.result.error
            )
        if replayed.change:
            self._note_change(replayed, replayed.change)
        if self._as_table:
            # The closing table says all that there is to say of these.
            if (
                not (replayed.change is Change.MISSING or _was_spared(replayed))
                or not self._is_directory
            ):
                reports.print_replay(replayed)
            found = replayed.result.nondeterminism
            self._ends_in_policy = bool(found and found.policy)
        elif self._is_directory:
            self._waiting[replayed.number] = _as_json(replayed)
            while self._listed in self._waiting:
                self._list(self._listed)
        else:
            print(_as_json(replayed))
        sys.stdout.flush()

    def _suggest_for_all(self) -> None:
        if len(self._needs) < 2 or not any(each.mismatch for each in self._needs):
            return
        with suppress(InputError):
            if words := common_options(self._needs):
                output.say(f"one set of options for all instances: {shlex.join(words)}")
            else:
                output.say(
                    "no one set of options suits all instances, since those for one would excuse "
                    "errors in another; judge the kernels one by one, with -k"
                )

    def finish(self) -> None:
        """Ends the output properly, however many results have come."""
        if self._is_directory and self._as_table:
            total = counted(self._statuses.total(), "instance")
            counts = tally(dict(self._statuses.most_common()))
            if len({row[0] for row in self._rows.values()}) > 1 or self._was_any_spared:
                self._print_changes()
                counts = tally(
                    {each: self._changes[each] for each in Change if self._changes[each]}
                )
                self._ends_in_policy = False
            # After a compare policy it is a comment, so that the policy can be copied to the end.
            comment = "# " if self._ends_in_policy else ""
            output.print_line(f"{comment}{total}: {counts}" if counts else total)
        elif self._is_directory:
            for number in sorted(self._waiting):
                self._list(number)
            sys.stdout.write("\n]\n" if self._listed else "[]\n")
        sys.stdout.flush()
        self._suggest_for_all()
        for error in self._errors.values():
            output.fail(error)
        if list(self._changes) == [Change.MISSING]:
            self.exit_status = InputError.exit_status
            output.fail(
                InputError(
                    "the variant has none of the recorded kernels' names; choose one kernel with -k"
                )
            )
