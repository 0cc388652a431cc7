"""What the check `races` must catch and must let pass on every vendor.

A test class combines RaceSuite with OnHost or OnGpu, and needs the fixture `build`.
"""

import json

import pytest

import mneme
from rule_suite import PROGRAMS
from support import lines_of, run_mneme
from variant_suite import Vendor

PARAMETERS = {
    "mirror": "const int *x, int *y",
    "total": "const int *x, int *sum",
    "prefix": "const int *x, int *y, unsigned *scratch",
    "increment": "const int *x, int *y, int n",
    "largest": "const int *x, int *top",
    "across": "const int *x, int *y, int *scratch",
    "careless": "const int *x, int *y",
    "wide": "int *y",
    "consume": "const int *x, const int *weights, int *y",
}
#: The load is not guarded, and its value is never used out of bounds.
OVERREAD = """const int at = THREAD < n || (BUG && !SHIFT) ? THREAD + BUG * SHIFT : 0;
const int value = ((const volatile int *)x)[at];
if (THREAD < n) y[THREAD] = x[THREAD] + 1 + value - value;"""


class RaceSuite(Vendor):
    def source(self, kernel, body, head=""):
        """The body's first line is line 1."""
        start = f'#include "vendor_macros.cuh"\n{head}\nKERNEL {kernel}(INDEX {PARAMETERS[kernel]})'
        return f"{start} {{\n#line 1\n{body}\n}}\n"

    def edit(self, kernel, body, head="", **defines):
        source = self.source(kernel, body, head)
        name = f"edit{self.SUFFIX}"
        return mneme.Variant(name, source=source, include_dirs=[PROGRAMS], defines=defines)

    def judge(self, instance, *variants, **options):
        with mneme.Replayer(instance) as replayer:
            return [replayer.run(each, iterations=1, **options) for each in variants]

    @pytest.mark.parametrize(("shift", "where"), [(0, "past the end of"), (-1, "at byte 4 before")])
    def test_a_read_outside_the_allocations_fails_though_its_value_is_unused(
        self, racing, shift, where
    ):
        edits = (self.edit("increment", OVERREAD, BUG=bug, SHIFT=shift) for bug in (0, 1))
        right, wrong = self.judge(racing["increment"], *edits)
        assert (right.error, right.checks["races"]) == ("", "passed")
        assert (wrong.status, wrong.checks["races"]) == ("failed_verification", "failed")
        assert wrong.findings[0].code == "stray_access"
        assert lines_of(wrong.error)[0].startswith("a stray read at byte ")
        assert f"{where} the allocation of " in wrong.error

    def test_a_result_that_depends_on_an_unset_local_fails(self, racing):
        body = """volatile int parts[8];
        for (int at = BUG; at < 8; ++at) parts[at] = 0;
        y[THREAD] = x[THREAD ^ 255] + (parts[x[0] >> 30 & 7] == -1);"""
        edits = (self.edit("mirror", body, BUG=bug) for bug in (0, 1))
        right, wrong = self.judge(racing["mirror"], *edits, skip_checks="inputs")
        assert (right.error, wrong.status) == ("", "failed_verification")

    def test_a_race_that_the_recorded_kernel_has_too_is_excused(self, racing):
        body = "const int value = x[THREAD ^ 1]; if (*top < value) atomicMax(top, value);"
        (result,) = self.judge(racing["largest"], self.edit("largest", body))
        assert result.error == ""

    def test_sanitize_finds_the_races_of_the_recorded_kernel(self, racing):
        racy, sound = (
            self.judge(racing[each], None, sanitize=True)[0] for each in ("restart", "total")
        )
        assert (racy.status, racy.checks["races"]) == ("failed_verification", "failed")
        assert (sound.error, sound.checks["races"]) == ("", "passed")
        assert racing["total"].replay().checks["races"] == "not run: nothing was changed"

    def test_a_search_drops_a_faster_trial_that_strays(self, racing, tmp_path):
        slow = "for (int k = 0; k < 300 * !BUG; ++k) [[maybe_unused]] int v = *(volatile int *)x;\n"
        variant = self.edit("increment", slow + OVERREAD, SHIFT=0)
        options = {"vary": [], "iterations": 5, "results_dir": tmp_path}
        found = mneme.Search(racing["increment"], variant, params={"BUG": [0, 1]}, **options).run()
        assert found.statuses == {"verified": 2}
        assert found.winner.params == {"BUG": "0"}
        assert found.finalists[1].result["checks"]["races"] == "failed"
        assert found.winner.result["checks"]["sanitize"] == "not run: needs --sanitize"

    def test_the_check_can_be_waived_and_says_how(self, racing, tmp_path):
        (path := tmp_path / f"edit{self.SUFFIX}").write_text(self.source("increment", OVERREAD))
        command = "replay", "-rdb", racing["increment"].kernel.path, "--variant", path
        command += "-I", PROGRAMS, "-DBUG=1", "-DSHIFT=0", "-it", "1"
        printed = json.loads(run_mneme(*command, status=1).stdout)
        assert "add --skip-check races" in json.dumps(printed)
        table = run_mneme(*command, "--skip-check", "races", "--format", "table").stdout
        assert table.startswith("verified, with races waived")
