"""The checks, the footprint and fair timing, on the host vendor."""

import os
import signal
import threading
import time

import pytest

import mneme
from check_suite import CheckSuite
from mneme.devices.compute_sanitizer import NotRunError, first_report
from mutation import HOST, survey
from rule_suite import PROGRAMS
from support import build_for_host, replay, worker_of
from variant_suite import RIGHT, OnHost, relax


@pytest.fixture(scope="session")
def check_program(tmp_path_factory):
    return build_for_host(PROGRAMS / "checks.cu", tmp_path_factory.mktemp("checks"))


class TestOnHost(OnHost, CheckSuite):
    IS_TRACED = False
    MEMOS = ({"MEMO": "__memo"}, {"MEMO_STORAGE": "thread_local"})

    def test_writes_that_cannot_be_found_are_named_and_fewer_threads_not_trusted(self, looped):
        with mneme.Replayer(looped["markMatches"]) as replayer:
            same, fewer = (replayer.run(None, mneme.Config(grid=n), iterations=1) for n in (32, 31))
        assert (same.error, same.checks["poison"]) == ("", "passed, but for arg0")
        assert "a skipped write there may pass" in same.warnings[0]
        assert (fewer.status, fewer.checks["poison"]) == ("inconclusive", "failed")

    def test_an_answer_to_integers_is_not_remembered_in_thread_local_storage(self, looped):
        (result,) = self.judge(
            looped["squareKeys"], self.edit(2, MEMO_STORAGE="thread_local"), assume="fixed(arg0)"
        )
        assert (result.status, result.checks["inputs"]) == ("inconclusive", "failed")
        assert "left in its thread-local variables" in result.error

    def test_the_checks_need_no_room_for_copies_of_the_record(self, looped, tmp_path):
        environment = {"MNEME_REPLAY_SPARE_MIB": "0"}
        for kernel, number, status in (("amplify", 0, 0), ("island", 0, 0), ("island", 2, 1)):
            flags = *self.flags(tmp_path, number), "-it", "1"
            (result,) = replay(looped[kernel].kernel.path, *flags, status=status, env=environment)
            assert result["checks"]["poison"] == ("failed" if status else "passed")

    def test_only_the_recorded_code_is_said_to_be_the_same(self, looped, check_program):
        results = self.judge(looped["sumWindow"], check_program, self.edit(1))
        assert ["machine code is the same" in " ".join(e.notes) for e in results] == [True, False]

    def test_a_read_past_a_table_does_not_find_zeros(self, replayer):
        body = "volatile float *at = table; if (i < n) out[i] = at[0] * in[i] + 1 + at[AT];"
        source = "alignas(32) float table[2] = {2, 0}; alignas(32) float next = 1;" + relax(body)
        right, wrong = (replayer.run(self.variant(source, defines={"AT": at})) for at in (1, 2))
        assert (right.error, wrong.status) == ("", "failed_verification")

    def test_a_fault_on_other_inputs_is_wrong_and_names_the_waiver(self, replayer):
        source = relax("if (i == 9 && in[i] != 9) __builtin_trap();" + RIGHT)
        result = replayer.run(self.variant(source))
        assert (result.status, result.checks["inputs"]) == ("runtime_error", "failed")
        assert "but when in has other values, the kernel faulted" in result.error
        assert result.error.endswith("add --skip-check inputs")
        assert replayer.run(self.variant(source), iterations=1, skip_checks="inputs").verified

    def test_the_checks_of_a_gpu_say_why_they_do_not_run(self, replayer):
        result = replayer.run(None, mneme.Config(block=128, grid=314), iterations=1, sanitize=True)
        assert result.checks["overlap"].startswith("not run: host threads run one after another")
        assert result.checks["sanitize"] == "not run: it is for GPU kernels"

    def test_a_suspended_worker_is_neither_hung_nor_slow(self, settled, tmp_path):
        started = tmp_path / "started"
        body = f'if (i == 0) {{ fclose(fopen("{started}", "w")); usleep(50000); }}' + RIGHT
        variant = self.variant("#include <cstdio>\n#include <unistd.h>\n" + relax(body))

        def suspend(worker):
            while not started.exists():
                time.sleep(0.001)
            os.kill(worker, signal.SIGSTOP)
            time.sleep(2.5)
            os.kill(worker, signal.SIGCONT)

        with mneme.Replayer(settled["relax"], timeout=1.5) as replayer:
            assert replayer.run().verified
            worker = worker_of(replayer).process._child._process.pid
            threading.Thread(target=suspend, args=(worker,), daemon=True).start()
            result = replayer.run(variant, iterations=1)
        assert (result.error, len(result.exec_time)) == ("", 3)
        assert max(result.exec_time) < 2.5e9


def test_a_seeded_part_of_the_mutants_gets_the_true_verdicts(tmp_path):
    found = survey(HOST, tmp_path, mutants_each=3, rewrites_each=1, seed=1)
    assert (found.wrong >= 25, found.right >= 10) == (True, True)
    assert (found.false_passes, found.false_failures) == ([], [])


RACE = """========= COMPUTE-SANITIZER
========= Error: Race reported between Write access at race+0xd0 in k.cu:2
=========     and Read access at race+0xe0 in k.cu:2 [1024 hazards]
========= RACECHECK SUMMARY: 1 hazard displayed (1 error, 0 warnings)
"""


def test_a_sanitizers_log_is_clean_only_if_it_says_so():
    assert first_report(RACE).startswith("Race reported between Write access at race+0xd0 in k.cu")
    assert first_report("========= COMPUTE-SANITIZER\n========= ERROR SUMMARY: 0 errors\n") == ""
    unknown = "========= A new kind of fault\n=========     at k+0x10\n========= ERROR SUMMARY: 1 e"
    assert first_report(unknown) == "A new kind of fault at k+0x10"
    for log in ("", "========= Error: Device not supported.\n========= ERROR SUMMARY: 1 error\n"):
        with pytest.raises(NotRunError, match="compute-sanitizer failed"):
            first_report(log)
