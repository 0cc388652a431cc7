"""What `mneme run --compare` does with any program, and how it finds the replaced work."""

import subprocess
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

from mneme.recording.survey import Shape, Survey, SurveyedKernel
from mneme.running.comparing import Ended, output_lines, replaced_time
from replacement_suite import Replacing
from support import run_mneme
from variant_suite import OnHost


class TestOnHost(OnHost, Replacing):
    @pytest.fixture
    def compare(self, recorded):
        words = "run", "--use", self.save(recorded("loop"), self.edit()), "--compare"
        return lambda script, *more, **options: run_mneme(
            *words, *more, "--", "sh", "-c", script, **options
        )

    def test_both_runs_get_the_same_input(self, compare):
        text = "".join(f"{number}\n" for number in range(100_000))
        Path("input").write_text(text)
        with Path("input").open() as file, subprocess.Popen(["yes"], stdout=subprocess.PIPE) as yes:
            for script, given, output in (
                ("cat", {"input": text}, text),
                ("cat", {"stdin": file}, text),
                ("head -n 2", {"stdin": yes.stdout}, "y\ny\n"),
                ("test -e ran && cat > all; touch ran", {"input": text}, ""),
            ):
                done = compare(script, **given)
                assert done.stdout == output
                assert "standard output: the same" in done.stderr
        assert Path("all").read_text() == text

    def test_an_interrupted_run_is_not_repeated(self, compare):
        done = compare("echo ran | tee -a runs; kill -TERM $$", status=143)
        assert done.stdout == Path("runs").read_text() == "ran\n"

    def test_a_check_would_spoil_the_times(self, compare):
        assert "--check pauses" in compare("touch ran", "--check", "1", status=2).stderr
        assert not Path("ran").exists()


def ended(**kernels):
    """Each kernel has its launches and their nanoseconds."""
    shape = Shape("1", "1", 0)
    found = [
        SurveyedKernel(name, name, Counter({shape: launches}), Counter({shape: time}))
        for name, (launches, time) in kernels.items()
    ]
    return Ended(0, 0, Survey(found))


def target(kernel, *steps):
    original = SimpleNamespace(kernel=kernel, steps=[SimpleNamespace(kernel=e) for e in steps])
    return SimpleNamespace(cases=[SimpleNamespace(original=original)])


def test_the_replaced_work_leaves_out_the_other_launches_of_a_shared_kernel():
    alone = ended(gemm=(10, 1000), library=(5, 50), other=(3, 7))
    replaced = ended(gemm=(2, 200), library=(13, 130), other=(3, 9), mnemeDelay=(1, 5))
    assert replaced_time(alone, replaced, [target("gemm")]) == (1000, 280)
    alone, replaced = ended(a=(10, 100), b=(20, 400)), ended(b=(10, 200), fused=(10, 70))
    assert replaced_time(alone, replaced, [target("a ... b", "a", "b")]) == (300, 70)


def test_a_missing_line_is_a_difference_and_output_stays_text():
    assert output_lines([b"a\n", b"\x1b[2J\xff\n"], [b"a\n"]) == [
        "  standard output: DIFFERS in 1 line, first in line 2",
        r"    alone:    \x1b[2J\udcff",
        "    replaced: (no such line)",
    ]
