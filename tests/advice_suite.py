"""No suggestion and no guess may lead to a false pass, on any vendor.

A test class combines AdviceSuite with OnHost or OnGpu, and needs the fixture `build`.
"""

import re
import shlex
from dataclasses import replace

import pytest

import mneme
from mneme.judge.common_options import Need, common_options
from rule_suite import PROGRAMS, keywords
from support import by_name, record, run_mneme
from variant_suite import Vendor

SOURCE = '#include <cstring>\n#include "advised_kernels.cuh"\n'


class AdviceSuite(Vendor):
    @pytest.fixture
    def directory(self, build, once):
        program = build("advised.cu")
        return once((program, "advised"), lambda to: record(to, [program]))

    def judge(self, directory, kernel, *edits, **rules):
        name, where = f"edited{self.SUFFIX}", {"source": SOURCE, "include_dirs": [PROGRAMS]}
        variants = [mneme.Variant(name, defines={"EDIT": n}, **where) for n in edits]
        with mneme.Replayer(by_name(directory)[kernel], **rules) as replayer:
            return [replayer.run(each, iterations=1) for each in variants]

    def test_an_element_is_not_excused_by_the_size_of_others(self, directory):
        right, one_low, all_low = self.judge(directory, "lopsided", 1, 2, 3)
        assert right.mismatch.options == ["--rounding"]
        assert right.mismatch.policy["Arguments"] == {"y": {"Rtol": 3e-07, "Atol": 0}}
        verdicts = [e.verified for e in self.judge(directory, "lopsided", 1, 2, 3, rounding=True)]
        assert verdicts == [True, False, False]
        for wrong in (one_low, all_low):
            assert (wrong.mismatch.options, wrong.mismatch.policy) == ([], None)
            assert wrong.error.endswith("that is not rounding")
        assert "y[7] is 1.26" in one_low.error
        assert "off by nearly the same factor" in all_low.error

    def test_cancellation_gets_an_absolute_tolerance_unless_that_excuses_others(self, directory):
        (alone,) = self.judge(directory, "cancelling", 1)
        (entry,) = alone.mismatch.policy["Arguments"].values()
        assert entry["Atol"] > 0
        assert self.judge(directory, "cancelling", 1, rtol=entry["Rtol"], atol=entry["Atol"])[
            0
        ].verified
        (beside,) = self.judge(directory, "mixed", 1)
        assert (beside.mismatch.options, beside.mismatch.policy) == (["--rounding"], None)
        assert self.judge(directory, "mixed", 1, rounding=True)[0].error == ""

    def test_each_type_gets_a_tolerance_of_its_own(self, directory):
        (exact,) = self.judge(directory, "twoTypes", 1)
        assert {e["Rtol"] for e in exact.mismatch.policy["Arguments"].values()} == {0.02, 3e-7}
        assert self.judge(directory, "twoTypes", 1, **keywords(exact.mismatch.options))[0].verified
        for f32, verified in ((3e-7, True), (1e-9, False)):
            (result,) = self.judge(directory, "twoTypes", 1, rtol={"bf16": 0.02, "f32": f32})
            assert result.verified == verified

    def test_values_that_fit_f16_and_bf16_must_pass_as_both(self, directory):
        right, wrong = self.judge(directory, "attend_f16", 1, 2, rtol=0.02)
        assert (right.status, wrong.status) == ("verified", "failed_verification")
        assert "must pass as both" in wrong.error

    def test_a_directory_gets_one_set_of_options(self, directory, tmp_path):
        (source := tmp_path / f"edited{self.SUFFIX}").write_text(SOURCE)
        command = "replay", "-rdb", directory, "--variant", source, "-I", PROGRAMS, "-DEDIT=1"
        said = run_mneme(*command, "-it", 1, "-k", "lopsided|cancelling|twoTypes", status=1).stderr
        options = shlex.split(re.search("one set of options for all instances: (.*)", said)[1])
        run_mneme(*command, "-it", 1, "-k", "lopsided|cancelling|twoTypes", *options)

    def test_no_set_of_options_is_given_that_would_excuse_another_instance(self, directory):
        (result,) = self.judge(directory, "cancelling", 1)
        (entry,) = result.mismatch.policy["Arguments"].values()
        bounds = {mneme.DType.F32: {"rtol": entry["Rtol"], "atol": entry["Atol"]}}
        found = by_name(directory)
        need = Need(found["cancelling"], replace(result.mismatch, options=[], tolerances=bounds))
        assert common_options([need])[::2] == ["--rtol", "--atol"]
        assert common_options([need, Need(found["twoTypes"], None)]) == []
