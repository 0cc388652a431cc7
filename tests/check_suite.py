"""What the checks must catch and must let pass on every vendor.

A test class combines CheckSuite with OnHost or OnGpu. It needs the fixture `check_program`, which
is programs/checks.cu built for its vendor.
"""

import json
import re

import pytest

import mneme
from mneme.binary.elf import function_name
from mneme.planning.scalars import scalars_of
from mneme.records.model import launch_of
from rule_suite import PROGRAMS
from support import editing, instances, lines_of, record, replay, run_mneme
from variant_suite import Vendor

SOURCE = '#include "check_kernels.cuh"\n'

#: The kernel, its edit, the check that fails, the status, and a part of the error.
WRONG = [
    ("island", 2, "poison", "failed_verification", " differs in 16,384 of "),
    ("scatter", 2, "poison", "failed_verification", " differs in 9 of "),
    ("rectify", 2, "poison", "failed_verification", "a stray write: the kernel wrote 768 bytes"),
    ("doubleInPlace", 2, "poison", "failed_verification", "a stray write"),
    ("accumulate<int>", 2, "inputs", "failed_verification", "starts from other values than zero"),
    ("accumulate<float>", 2, "inputs", "failed_verification", "starts from other values than zero"),
    ("countLaunch", 2, "inputs", "failed_verification", "starts from other values than zero"),
    ("squareKeys", 2, "inputs", "failed_verification", "but differs when "),
    ("squareKeys", 3, "inputs", "failed_verification", "but differs when "),
    ("findKey", 2, "inputs", "failed_verification", " has other values"),
    ("approach", 2, "inputs", "failed_verification", " has other values"),
    ("affine", 2, "inputs", "failed_verification", " has varied values"),
    ("affine", 3, "inputs", "failed_verification", " has varied values"),
    ("advance", 2, "sizes", "failed_verification", " = 0.365\n"),
]
#: The kernel and its right edit.
RIGHT = [
    *((name, 1) for name in ("weigh", "approach", "findCell", "drift", "choose")),
    *((name, 0) for name in ("island", "scatter", "doubleInPlace", "fillGlobal", "settle")),
]


def second_launches(program, directory):
    """By the name of the kernel's function."""
    record(directory, [program], "-sr", "1")
    return {function_name(each.kernel.name): each for each in reversed(instances(directory))}


class CheckSuite(Vendor):
    def edit(self, number, **macros):
        defines = {"EDIT": number, **macros}
        return mneme.Variant(
            f"edited{self.SUFFIX}", source=SOURCE, include_dirs=[PROGRAMS], defines=defines
        )

    def flags(self, directory, number):
        (path := directory / f"edited{self.SUFFIX}").write_text(SOURCE)
        return "--variant", path, "-I", PROGRAMS, f"-DEDIT={number}"

    def judge(self, instance, *variants, config=None, rules=None, **options):
        with mneme.Replayer(instance, **rules or {}) as replayer:
            return [replayer.run(each, config, iterations=1, **options) for each in variants]

    @pytest.mark.parametrize(("kernel", "number", "check", "status", "error"), WRONG)
    def test_a_wrong_edit_that_matches_the_record_fails_a_check(
        self, looped, kernel, number, check, status, error
    ):
        with mneme.Replayer(looped[kernel]) as replayer:
            result, unchecked = (
                replayer.run(self.edit(number), iterations=1, skip_checks=waived)
                for waived in ((), ("poison", "inputs", "sizes", "vacuous", "races"))
            )
        assert (result.status, result.checks[check], result.speedup) == (status, "failed", None)
        assert error in result.error
        has_assumption = "--assume" in result.findings[0].remedy
        ending = "if the program ensures that" if has_assumption else f"add --skip-check {check}"
        assert result.error.endswith(ending)
        assert (unchecked.error, unchecked.checks[check]) == ("", "waived")

    @pytest.mark.parametrize(("kernel", "number"), RIGHT)
    def test_a_right_edit_passes(self, looped, kernel, number):
        (result,) = self.judge(looped[kernel], self.edit(number))
        assert result.error == ""
        assert list(result.checks) == [
            "poison",
            "inputs",
            "sizes",
            "vacuous",
            "races",
            "overlap",
            "sanitize",
        ]
        assert result.checks["poison"].startswith("passed")
        assert not [note for note in result.notes if "own globals" in note or "initialiser" in note]

    @pytest.mark.parametrize(
        ("kernel", "error"),
        [("weigh", " differs in "), ("offset", "[3] is 9 where 8"), ("amplify", "")],
    )
    def test_an_initialiser_counts_unless_the_program_wrote_the_variable(
        self, looped, kernel, error
    ):
        (result,) = self.judge(looped[kernel], self.edit(0, LAST_WEIGHT=5))
        assert (result.verified, error in result.error) == (not error, True)
        assert "the program had written gain before" in " ".join(result.notes)

    def test_an_initialiser_counts_in_a_variable_that_the_kernel_writes(
        self, check_program, records
    ):
        record(records, [check_program], env={"MNEME_RR_KERNELS": "takeTicket"})
        same, other = self.judge(*instances(records), self.edit(0), self.edit(0, LAST_WEIGHT=5))
        assert (same.error, other.status) == ("", "failed_verification")

    def test_a_write_past_a_global_is_a_stray_write(self, looped):
        wrong, right = self.judge(looped["fillGlobal"], self.edit(2), self.edit(0))
        assert (wrong.status, right.error) == ("failed_verification", "")

    def test_no_name_or_storage_lets_a_variant_remember_its_answer(self, looped):
        variants = [self.edit(2, **macros) for macros in self.MEMOS]
        with mneme.Replayer(looped["settle"]) as replayer:
            for variant in variants:
                result = replayer.run(variant, iterations=1)
                assert (result.status, result.checks["inputs"]) == ("failed_verification", "failed")
                assert (
                    "the variant's own globals are reset before each timed launch" in result.notes
                )
                # Were the answer kept for the timed launches, this would be far faster.
                waived = replayer.run(variant, iterations=15, skip_checks="inputs")
                assert waived.speedup.ratio < 3

    @pytest.mark.parametrize("number", [2, 3])
    def test_a_remembered_answer_is_found_where_no_input_may_change(self, looped, number):
        (result,) = self.judge(looped["squareKeys"], self.edit(number), assume="fixed(arg0)")
        assert (result.status, result.checks["inputs"]) == ("inconclusive", "failed")
        assert "what an earlier launch left in cache" in result.error

    def test_a_variant_may_keep_what_its_result_does_not_depend_on(self, looped):
        (result,) = self.judge(looped["squareKeys"], self.edit(1))
        assert (result.error, result.warnings) == ("", [])

    def test_a_skipped_output_that_has_nearly_converged_gets_no_tolerance_suggested(self, looped):
        (result,) = self.judge(looped["follow"], self.edit(2))
        assert (result.status, result.mismatch.options) == ("failed_verification", [])
        _, where, cause, *_ = lines_of(result.error)
        assert where.endswith("[8191] is nan where 1.0000001 was expected")
        assert cause == "that is not rounding"

    def test_a_sum_in_another_order_passes_with_a_warning(self, looped):
        (result,) = self.judge(looped["sumWindow"], self.edit(1))
        assert (result.error, result.checks["inputs"]) == ("", "passed, but for rounding")
        assert "the recorded inputs do not show" in result.warnings[0]

    def test_a_tolerance_that_admits_zeros_in_one_array_verifies_no_difference_there(self, looped):
        rules = {"atol": 1e-6}
        same, wrong = self.judge(looped["twoScales"], self.edit(0), self.edit(2), rules=rules)
        assert (same.error, same.checks["vacuous"]) == ("", "passed")
        assert (wrong.status, wrong.checks["vacuous"]) == ("inconclusive", "failed")
        assert "so wide that zeros would pass too" in wrong.error

    def test_a_waiver_is_named_and_the_verdict_says_so(self, looped, tmp_path):
        command = "replay", "-rdb", looped["markSevenths"].kernel.path, *self.flags(tmp_path, 2)
        command += "--format", "table", "-it", "1"
        assert "add --skip-check poison" in run_mneme(*command, status=1).stdout
        table = run_mneme(*command, "--skip-check", " Poison,vacuous").stdout
        assert table.startswith("verified, with poison and vacuous waived: markSevenths")
        assert "\n  checks: poison, vacuous waived; inputs not run (" in table
        done = run_mneme(*command, "--skip-check", "all", status=2)
        assert (
            "takes poison, inputs, sizes, vacuous, races, overlap, sanitize (got 'all')"
            in done.stderr
        )

    @pytest.mark.parametrize("kernel", ["scatter", "markMatches"])
    def test_a_launch_that_skips_work_is_never_verified(self, looped, tmp_path, kernel):
        found = mneme.Search(
            looped[kernel],
            vary=["block"],
            block_sizes=[32, 128],
            keep="grid",
            iterations=1,
            results_dir=tmp_path,
        ).run()
        assert [each.params["block"] for each in found.trials if each.speedup] == ["256"]

    def test_timed_launches_start_from_the_recorded_inputs(self, looped):
        with mneme.Replayer(looped["trackCell"]) as replayer:
            result = replayer.run(self.edit(1), iterations=15)
        assert result.error == ""
        assert result.speedup.ratio < 1

    def test_inspect_shows_the_footprint_once_it_is_known(self, check_program, records):
        record(records, [check_program], env={"MNEME_RR_KERNELS": "rectify"})
        (instance,) = instances(records)
        assert instance.footprint is None
        assert "Written" not in run_mneme("inspect", records, "--format", "table").stdout
        self.judge(instance, None, config=mneme.Config(grid=instance.grid))
        uses = {each.name: each for each in instance.footprint}
        source, result = (uses[each.name] for each in instance.arguments)
        assert (source.read, source.written) == (32000 if self.IS_TRACED else 32768, 0)
        assert (result.read, result.written) == (0, 32000)
        assert "31.2 KiB" in run_mneme("inspect", records, "--format", "table").stdout
        (kernel,) = json.loads(run_mneme("inspect", records).stdout)
        assert kernel["instances"][0]["footprint"]["traced"] == self.IS_TRACED

    def test_only_arguments_that_never_changed_may_become_constants(self, looped):
        scalars = scalars_of(launch_of(looped["advance"]))
        assert (list(scalars.steady), len(scalars.changing_names), scalars.doubt) == ([1], 1, None)
        assert not launch_of(looped["advance"]).changes.shape
        assert launch_of(looped["negate"]).changes.shape

    def test_a_winner_must_be_right_on_the_other_instances_too(self, looped, tmp_path):
        variant = mneme.Variant(f"edited{self.SUFFIX}", source=SOURCE, include_dirs=[PROGRAMS])
        options = {"vary": [], "iterations": 1, "skip_checks": "sizes,sanitize"}
        wrong, right = (
            mneme.Search(
                looped["negate"],
                variant,
                params={"EDIT": [n]},
                results_dir=tmp_path / str(n),
                **options,
            ).run()
            for n in (2, 0)
        )
        assert (wrong.statuses, wrong.winner) == ({"verified": 1}, None)
        assert lines_of(wrong.finalists[0].result["error"])[-1].startswith("that is on instance ")
        assert (right.winner.status, right.other_instances) == ("verified", {"verified": 1})

    def test_the_time_in_the_program_is_shown_and_a_large_difference_is_warned_of(
        self, check_program, records
    ):
        record(records, [check_program], "-sr", "1", env={"MNEME_RR_KERNELS": "island"})
        (instance,) = instances(records)
        table = run_mneme("replay", "-rdb", records, "--format", "table").stdout
        assert instance.program_time > 0
        assert " in the program\n" in table
        for nanoseconds, warnings in ((10**10, 1), (None, 0)):
            with editing(instance.kernel.path) as (_, fields):
                fields["Nanoseconds"] = nanoseconds
            (result,) = replay(records)
            assert (result["program_time"], len(result["warnings"])) == (nanoseconds, warnings)

    def test_a_failure_on_other_inputs_says_what_the_recording_hid(self, looped):
        (replayed,) = mneme.replay_records([looped["affine"]], self.edit(2), iterations=1)
        first, *middle, last = lines_of(replayed.result.error)
        assert (replayed.result.status, replayed.change) == ("failed_verification", "wrong")
        assert re.fullmatch(r"it matches the record, but differs when \w+ has varied values", first)
        assert re.search(r"every element of \w+ is 1\b.* hides a wrong index", "\n".join(middle))
        assert re.match(r"it would pass with --assume 'fixed\(\w+\)', if the program", last)
        assert "--skip-check" not in "".join(middle)
        assert max(map(len, (first, *middle, last))) < 160

    def test_the_parts_of_a_result_agree(self, looped):
        wrong, unjudged = (
            next(mneme.replay_records([looped[kernel]], self.edit(2), iterations=1, assume=assumed))
            for kernel, assumed in (("accumulate<int>", ()), ("squareKeys", "fixed(arg0)"))
        )
        assert (wrong.result.status, wrong.change) == ("failed_verification", "wrong")
        assert (unjudged.result.status, unjudged.change) == ("inconclusive", "unjudged")
        (waived,) = self.judge(looped["island"], self.edit(0), skip_checks="poison")
        assert (waived.checks["poison"], waived.poisoned_bytes) == ("waived", 0)
