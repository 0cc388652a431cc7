"""What must hold on every vendor when one worker replays many records.

A test class derives from ManyRecordsSuite, and has a `sequence_program` fixture.
"""

import json
import signal
import subprocess

import numpy as np
import pytest

import mneme
from mneme.judge import spawning
from support import MNEME, by_name, flip_expected_byte, instances, record, record_case


class ManyRecordsSuite:
    @pytest.fixture(scope="class")
    @classmethod
    def sequence(cls, sequence_program, tmp_path_factory):
        directory = tmp_path_factory.mktemp("sequence")
        record_case(directory, sequence_program, "sequence")
        return by_name(directory)

    @pytest.fixture
    def workers(self, monkeypatch):
        """A list that grows by one for each worker that is started."""
        started, child = [], spawning.Child

        def start(*arguments, **options):
            started.append(child(*arguments, **options))
            return started[-1]

        monkeypatch.setattr(spawning, "Child", start)
        return started

    def statuses(self, sequence, names, **options):
        chosen = [sequence[name] for name in names.split()]
        replays = list(mneme.replay_records(chosen, **options))
        assert [each.instance for each in replays] == chosen
        return [each.result.status for each in replays]

    def test_one_worker_serves_them_all(self, sequence, workers):
        names = "produce increment touchNothing produce increment increment"
        assert self.statuses(sequence, names, workers=1) == ["verified"] * 6
        assert len(workers) < 3  # A recorded address is taken in about one fresh process in fifty.

    def test_memory_of_the_last_record_is_gone_and_a_fault_spares_the_next(self, sequence):
        hidden = sequence["produce"].epilogue.buffer(pointer_of(sequence["produce"], 1))
        assert hidden.address not in [each.address for each in sequence["readFar"].prologue.buffers]
        assert pointer_of(sequence["produce"], 0) == pointer_of(sequence["readFar"], 0)
        first, second, third = self.statuses(sequence, "produce readFar increment", workers=1)
        assert (first, third) == ("verified", "verified")
        assert second in ("runtime_error", "failed_verification")

    def test_a_hang_spares_the_next(self, sequence):
        statuses = self.statuses(sequence, "increment waitForever increment", timeout=1, workers=1)
        assert statuses == ["verified", "runtime_error", "verified"]

    @pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGTERM])
    def test_results_appear_as_they_finish_and_an_interrupt_leaves_valid_json(self, sequence, blow):
        directory = sequence["produce"].kernel.path.parent
        command = [*MNEME, "replay", "-rdb", directory, "-k", r"increment\(|waitForever"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as replay:
            printed = b""
            while not printed.endswith(b"\n}"):
                printed += (part := replay.stdout.read1())
                assert part
            assert replay.poll() is None
            replay.send_signal(blow)
            printed += replay.stdout.read()
            assert b"interrupted" in replay.stderr.read()
        assert replay.returncode == 128 + blow
        (entry,) = json.loads(printed)
        assert "increment" in entry["Kernel"]
        assert entry["Result"]["verified"]

    @pytest.mark.parametrize("spare", ["", "0"])
    def test_one_wrong_buffer_among_many_is_found(
        self, sequence_program, records, monkeypatch, spare
    ):
        monkeypatch.setenv("MNEME_REPLAY_SPARE_MIB", spare)
        flags = "--snapshot-store", "inline", "--epilogue-format", "bytes"
        record(records, [sequence_program, "table", "3000"], *flags)
        (instance,) = instances(records)
        result = instance.replay()
        assert result.error == ""
        assert len(result.buffers) == len([*instance.epilogue.buffers, *instance.epilogue.globals])

        wrong = [each for each in instance.epilogue.buffers if each.size == 4][1234]
        assert wrong.array(np.int32).tolist() == [4]
        flip_expected_byte(instance, wrong, 2)
        (report,) = [each for each in instance.replay().buffers if not each.passed]
        assert (report.address, report.bad_count, report.first_bad_offset) == (wrong.address, 1, 2)
        assert (report.worst.expected, report.worst.actual) == (0x40, 0)


def pointer_of(instance, argument):
    return int.from_bytes(instance.prologue.args[argument], "little")
