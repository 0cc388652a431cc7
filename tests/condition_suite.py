"""Which launches `mneme run` replaces, on every vendor. See replacement_suite.py for its use."""

import json
import re
import shlex
from pathlib import Path

import pytest

import mneme
from mneme.replacement.description import describe_saved
from mneme.replacement.store import checksum_of
from replacement_suite import Replacing, run_with
from rule_suite import PROGRAMS
from support import run_mneme

KERNELS = '#include "assuming_kernels.cuh"\n'

#: What the edits take for granted in each case.
ASSUMED = {
    "inner": "inner % 4 == 0",
    "global terms": "fixed(terms)",
    **dict.fromkeys(["misaligned", "in place", "overlapping", "pool"], "aligned(y, 16)"),
}


def as_version_1(directory):
    """Leaves only what that version stored."""
    content = json.loads((path := Path(directory, "replacement.json")).read_text())
    for case in content["Cases"]:
        content["Rules"] = case.pop("Rules")
        for key in ("Conditions", "IsGuarded", "Free"):
            case["Original"].pop(key, None)
    content["Version"] = 1
    path.write_text(json.dumps(content | {"Checksum": checksum_of(content)}))
    return directory


class ConditionSuite(Replacing):
    @pytest.fixture
    def program(self, build):
        return build("assuming.cu")

    def edit(self, number=1):
        return super().edit(number, KERNELS)

    @pytest.fixture
    def saved(self, recorded):
        def save(case, directory="fast"):
            return self.save(recorded(case), self.edit(), None, directory, ASSUMED.get(case, ()))

        return save

    @pytest.mark.parametrize(
        ("case", "reason"),
        [
            ("inner", "inner % 4 == 0\n"),
            ("misaligned", "y is not null and is aligned to 16 bytes"),
            ("in place", "x, y and witness do not overlap"),
            ("overlapping", "x, y and witness do not overlap"),
            ("interleaved", "imaginary lies 4 bytes after real"),
            ("range", "last lies 4,096 bytes after first"),
            ("padding", "packed+4 is as recorded"),
            ("layout stride", "layout+"),
            ("layout offset", "layout+"),
            ("left", "left is 0"),
            ("right", "right is 0"),
            ("mode", "factor is 1\n"),
            ("tail", "mode is 0\n"),
            ("global offset", "functor+"),
            ("global size", "functor+20 is 1024"),
            ("global terms", "terms is 4"),
        ],
    )
    def test_a_launch_that_is_unlike_the_verified_one_runs_the_original(
        self, program, saved, case, reason
    ):
        said = self.expect(saved(case), program, case, 6)
        assert f"left 4 launches alone: it was verified only where {reason}" in said

    @pytest.mark.parametrize("case", ["left", "right", "mode", "tail", "global offset"])
    def test_an_edit_that_is_right_in_each_mode_serves_them_all(self, program, recorded, case):
        self.expect(self.save(recorded(case), self.edit(2)), program, case, 10)

    def test_pointers_in_a_global_are_guarded_too(self, program, recorded):
        """Which condition fails first depends on whether the two allocations are neighbours."""
        case = "global in place"
        said = self.expect(self.save(recorded(case), self.edit()), program, case, 6)
        assert re.search(r"left 4 launches alone: .* where .*functor.* (overlap|bytes after)", said)

    def test_a_scalar_that_the_edit_takes_for_granted_keeps_its_value(self, program, recorded):
        said = self.expect(
            self.save(recorded("steady"), self.edit(2), assume="dt == 1"), program, "steps", 6
        )
        assert "only where dt is 1\n" in said

    def test_a_step_counter_and_a_time_step_are_free(self, program, recorded):
        self.expect(self.save(recorded("steps"), self.edit()), program, "steps", 10)
        (line,) = describe_saved(Path("fast"))
        aligned = "aligned to 4 bytes(; witness is aligned to 256 bytes)?"
        assert re.search(f"{aligned}; dt and step may have any value$", line)

    def test_data_in_a_global_is_free_and_survives_a_second_save(self, program, recorded):
        fast = self.save(recorded("global data"), self.edit())
        again = self.save(recorded("global data"), fast, None, "again")
        self.expect(again, program, "global data", 10)
        self.expect(again, program, "global size", 6)

    def test_arrays_of_one_allocation_may_change_places(self, program, saved):
        self.expect(saved("pool"), program, "pool", 10)

    def test_a_check_takes_new_scalars_first_and_says_what_it_left_out(self, program, recorded):
        fast = self.save(recorded("rare"), self.edit(3))
        said = run_with(fast, program, "rare", check=3, status=1).stderr
        assert re.findall(r"launch (\d+): y differs", said) == ["41"]
        assert "did not check 97 launches, among them at least 97 other sets of scalars" in said

    def test_one_of_version_1_gets_conditions_from_its_record(self, program, saved):
        fast = as_version_1(saved("inner"))
        said = self.expect(fast, program, "inner", 6)
        run_mneme(*shlex.split(re.search("run `mneme (.*)`", said)[1]), "-it", 1)
        assert "verified again" not in self.expect(fast, program, "inner", 6)

    def test_a_second_save_keeps_the_other_kernel_and_its_rules(self, program, recorded, saved):
        saved("inner")
        self.save(recorded("steady"), self.edit(2), assume="dt == 1", rtol=1e-3)
        self.save(recorded("steps"), self.edit(), rtol=1e-6)
        self.expect("fast", program, "inner", 6)
        self.expect("fast", program, "steps", 10)
        cases = json.loads(Path("fast/replacement.json").read_text())["Cases"]
        assert [each["Rules"].get("Tolerance", {}) for each in cases] == [{"Rtol": 1e-6}, {}]
        assert {each.name for each in Path("fast/code").iterdir()} == {
            each["Code"]["Sha256"] for each in cases
        }

    def test_of_two_for_one_kernel_the_second_is_not_called_unseen(self, program, saved):
        first, second = (saved("pool", name) for name in "ab")
        said = run_mneme("run", "--use", first, "--use", second, "--", program, "pool").stderr
        assert "with b: all are counted under another --use" in said


SWITCHED = re.findall(r"KERNEL (\w+)", (PROGRAMS / "switched_kernels.cuh").read_text())
SWITCHED.remove("arrayUnderFlag")


class SwitchSuite(Replacing):
    @pytest.fixture
    def program(self, build):
        return build("switched.cu")

    def edit(self, number):
        return super().edit(number, '#include "switched_kernels.cuh"\n')

    @pytest.mark.parametrize("kernel", SWITCHED)
    def test_an_edit_that_is_wrong_once_two_values_change_is_not_used_there(
        self, program, recorded, kernel
    ):
        self.expect(self.save(recorded(kernel), self.edit(1)), program, kernel, 6)

    @pytest.mark.parametrize("kernel", SWITCHED)
    def test_a_right_edit_is_used_there_too(self, program, recorded, kernel):
        self.expect(self.save(recorded(kernel), self.edit(2)), program, kernel, 10)

    def test_an_edit_that_drops_an_array_of_zeros_under_a_flag_is_not_used_there(
        self, program, recorded
    ):
        """Where a trace shows that the array was not read, the flag stays as recorded."""
        with mneme.Replayer(recorded("arrayUnderFlag"), ignore="witness") as replayer:
            result = replayer.run(self.edit(1), iterations=1, save="fast")
        if result.verified:
            self.expect("fast", program, "arrayUnderFlag", 6)
        else:
            assert "differs when isBiased = 1" in result.error
