"""A verdict must hold for other values and sizes, on every vendor.

A test class combines DomainSuite with OnHost or OnGpu, and needs the fixture `build`.
"""

import json
import re
import shlex

import numpy as np
import pytest

import mneme
from replacement_suite import run_with
from rule_suite import PROGRAMS, keywords
from support import by_name, lines_of, record, run, run_mneme
from variant_suite import Vendor

SOURCE = '#include "domain_kernels.cuh"\n'
QUICK = {"iterations": 1}

#: The kernel, its edit, the check that fails, when it differs, and the assumption that it needs.
WRONG = [
    ("scale", 2, "sizes", "n = 65535", "n % 4 == 0"),
    ("scale", 3, "sizes", "factor = 0.73", "factor == 1"),
    ("scale", 4, "sizes", "n = 65535", "n % 256 == 0"),
    ("gather", 2, "sizes", r"(n = \d+ and )?stride = \d", "stride == 1"),
    ("rowMaximum", 2, "inputs", "x is negative", "x >= 0"),
    ("softmax", 2, "inputs", "x is large", r"abs\(x\) < \d+"),
    ("softmax", 3, "inputs", "x has some -inf", r"finite\(x\)"),
    ("normalise", 2, "inputs", "x is tiny", r"abs\(x\) > .*"),
    ("normalise", 3, "inputs", "x is large", r"abs\(x\) < 40"),
    ("applyMask", 2, "inputs", "x has some -inf and mask has zeros", r"finite\(x\)"),
    ("sumRows", 2, "inputs", "starts has repeated values", r"unique\(starts\)"),
    ("embed", 2, "inputs", "indices has some -1", "indices >= 0"),
    ("embed", 3, "inputs", "table is large", r"abs\(table\) < 32768"),
]
KERNELS = [*dict.fromkeys(each[0] for each in WRONG), "scatterAdd", "dot", "takeWork", "rarely"]


def judge(instance, variant, config=None, save=None, **rules):
    with mneme.Replayer(instance, **rules) as replayer:
        return replayer.run(variant, config, save=save, **QUICK)


class DomainSuite(Vendor):
    @pytest.fixture(autouse=True)
    def _in_own_directory(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        (tmp_path / f"edited{self.SUFFIX}").write_text(SOURCE)

    @pytest.fixture
    def program(self, build):
        return build("domains.cu")

    @pytest.fixture
    def bland(self, program, once):
        return by_name(once((program, "bland"), lambda to: record(to, [program])))

    def edit(self, number):
        path = f"edited{self.SUFFIX}"
        return mneme.Variant(path, source=SOURCE, include_dirs=[PROGRAMS], defines={"EDIT": number})

    def replay(self, instance, number, *flags, status=0):
        own = "--variant", f"edited{self.SUFFIX}", "-I", PROGRAMS, f"-DEDIT={number}", "-it", 1
        return run_mneme("replay", "-rdb", instance.kernel.path, *own, *flags, status=status)

    @pytest.mark.parametrize(("kernel", "number", "check", "when", "assumption"), WRONG)
    def test_a_counterexample_names_the_change_and_the_assumption_that_passes(
        self, bland, kernel, number, check, when, assumption
    ):
        with mneme.Replayer(bland[kernel], rounding=True) as replayer:
            wrong = replayer.run(self.edit(number), **QUICK)
            assert (wrong.status, wrong.checks[check]) == ("failed_verification", "failed")
            first, *_, last = lines_of(wrong.error)
            assert re.fullmatch(f"it matches the record, but differs when {when}", first), first
            assert re.match(f"it would pass with --assume '{assumption}'", last), last
            assumed = replayer.run(self.edit(number), **keywords(wrong.findings[0].remedy), **QUICK)
        assert (assumed.error, wrong.domain) == ("", None)

    @pytest.mark.parametrize("kernel", KERNELS)
    def test_a_right_edit_needs_no_assumption(self, bland, kernel):
        result = judge(bland[kernel], self.edit(1), rounding=True)
        assert (result.error, result.checks["inputs"]) == ("", "passed")

    def test_sizes_at_which_the_original_would_overrun_only_narrow_the_domain(self, bland):
        right, wrong = (judge(bland["rotate"], self.edit(number)) for number in (1, 2))
        assert right.error == ""
        assert "n % 256 == 0" in right.domain.text
        assert wrong.checks["sizes"] == "failed"

    def test_a_counter_that_an_edit_does_not_need_is_named(self, bland):
        result = judge(bland["takeWork"], self.edit(2))
        assert "that looks like a library's counter" in result.error
        assert result.mismatch.options == ["--ignore", "workspace"]
        assert judge(bland["takeWork"], self.edit(2), ignore="workspace").error == ""

    def test_a_verdict_states_its_domain(self, bland):
        first = self.replay(bland["scale"], 1, "--format", "table").stdout.splitlines()[0]
        assert first.endswith(
            ", where 1 <= n <= 65536, and x and y are apart and aligned to 4 bytes"
        )
        domain = json.loads(self.replay(bland["scale"], 2, "--assume", "n % 4 == 0").stdout)[
            "Result"
        ]["domain"]
        assert domain["scalars"]["n"] == {"least": 4, "most": 65536, "multiple_of": 4}
        assert (domain["apart"], domain["alignments"]) == (["x", "y"], {"x": 4, "y": 4})

    def test_with_a_launch_in_numbers_a_difference_only_narrows_the_domain(self, bland):
        result = judge(bland["scale"], self.edit(2), mneme.Config(grid=512, block=128))
        assert (result.error, result.domain.scalars["n"].multiple_of) == ("", 4)
        assert "its domain is narrower, since it differs when n = 65535" in result.notes

    def test_an_assumption_excuses_only_what_it_says(self, bland):
        for kernel, assumed in (("scale", "n % 2 == 0"), ("rowMaximum", "abs(x) < 1000")):
            result = judge(bland[kernel], self.edit(2), assume=assumed)
            assert result.status == "failed_verification"

    @pytest.mark.parametrize(
        ("text", "error"),
        [
            ("n %", "must be a condition"),
            ("m > 0", "m"),
            ("finite(z)", "no array is named z; the arrays are "),
            ("n % 7 == 0", "is false of the record, in which n is 65536"),
            ("x < 1", "is false of the record"),
            ("x + 1", "one on an array must be like"),
        ],
    )
    def test_a_bad_assumption_is_an_error_that_names_its_cause(self, bland, text, error):
        done = self.replay(bland["scale"], 1, "--assume", text, "--format", "table", status=2)
        said = " ".join((done.stdout + done.stderr).split())
        assert error in said.partition(f"--assume {text!r}: ")[2]

    def test_a_counterexample_is_saved_with_its_inputs(self, bland):
        self.replay(bland["rowMaximum"], 2, "--save-actual", "negative.npz", status=1)
        with np.load("negative.npz") as saved:
            maxima = saved["before_x"][: 256 * 64].reshape(256, 64).max(axis=1)
            assert (maxima < 0).all()
            assert np.array_equal(saved["expected_y"][:256], maxima)
            assert not saved["y"][:256].any()
        self.replay(bland["scale"], 2, "--save-actual", "tail.npz", status=1)
        with np.load("tail.npz") as saved:
            assert saved["n"] == 65535
            assert np.flatnonzero(saved["y"] != saved["expected_y"]).tolist() == [
                65532,
                65533,
                65534,
            ]

    def test_rounding_passes_another_order_and_names_a_lower_precision(self, bland):
        with mneme.Replayer(bland["dot"]) as replayer:
            assert replayer.run(self.edit(1), **QUICK).mismatch.options == ["--rounding"]
        with mneme.Replayer(bland["dot"], rounding=True) as replayer:
            *narrow, dropped = (replayer.run(self.edit(n), **QUICK) for n in (2, 3, 4))
        assert (dropped.verified, dropped.mismatch.options) == (False, [])
        assert dropped.error.endswith("that is not rounding")
        for number, result in enumerate(narrow, 2):
            assert "that looks like a drop in precision" in result.error
            rules = keywords(result.mismatch.options)
            assert judge(bland["dot"], self.edit(number), rounding=True, **rules).error == ""

    @pytest.mark.parametrize("shape", [(), ("--block", 96, "--grid", "cdiv(n, 96)")])
    def test_one_record_serves_every_smaller_size(self, program, bland, shape):
        self.replay(bland["scale"], 1, *shape, "--save", "fast")
        for case in self.CASES:
            done = run_with("fast", program, case, check=4)
            assert done.stdout == run(program, case).stdout
            assert "replaced 21 of 23 launches" in done.stderr
            assert "left 2 launches alone: it was verified only " in done.stderr
            assert "checked 4 launches: all match" in done.stderr

    def test_the_summary_gives_a_command_that_widens_the_domain(self, program, bland):
        self.replay(bland["scale"], 1, "--save", "fast")
        said = run_with("fast", program, "sizes").stderr
        for command in re.search("to widen its domain: (.*)", said)[1].split(" && "):
            run_mneme(*shlex.split(command)[1:])
        assert "replaced 23 of 23 launches" in run_with("fast", program, "sizes").stderr

    def test_a_run_enforces_assumptions_on_scalars_and_repeats_the_others(self, program, bland):
        self.replay(bland["scale"], 2, "--assume", "n % 4 == 0 and x > 0", "--save", "fast")
        done = run_with("fast", program, "sizes")
        assert done.stdout == run(program, "sizes").stdout
        assert "replaced 8 of 23 launches" in done.stderr
        assert "on your word that x > 0" in done.stderr

    def test_the_gate_fails_a_kernel_that_has_lost_part_of_its_domain(self, build, bland):
        for number, change in ((1, "tie|faster|slower"), (2, "wrong")):
            rebuilt = build("domains.cu", f"-DEDIT={number}")
            (each,) = mneme.replay_records([bland["scale"]], rebuilt, **QUICK)
            assert re.fullmatch(change, each.change), each.result.error

    def test_a_search_passes_over_finalists_that_fail_on_harder_problems(self, bland, tmp_path):
        variant = mneme.Variant(f"edited{self.SUFFIX}", include_dirs=[PROGRAMS])
        options = {"vary": [], "skip_checks": "sanitize", "results_dir": tmp_path / "searched"}
        options |= {"rounding": True, "iterations": 5, "params": {"EDIT": [1, 2, 3]}}
        found = mneme.Search(bland["softmax"], variant, **options).run()
        assert (found.statuses, found.winner.params) == ({"verified": 3}, {"EDIT": "1"})
        with pytest.raises(mneme.InputError, match="was searched with another --assume"):
            mneme.Search(
                bland["softmax"], variant, assume="finite(x)", resume=True, **options
            ).run()

    def test_the_lines_that_no_problem_reached_are_named(self, bland):
        lines = (PROGRAMS / "domain_kernels.cuh").read_text().splitlines()
        rare, plain = (judge(bland[each], self.edit(1)) for each in ("rarely", "scale"))
        number = 1 + lines.index("    *alarm = Edit;")
        assert (rare.unreached, plain.unreached) == ([f"domain_kernels.cuh:{number}"], [])

    def test_a_line_that_was_not_reached_steers_the_search_for_values(self, bland):
        right, wrong = (judge(bland["twoKinds"], self.edit(number)) for number in (1, 2))
        assert (right.error, right.unreached) == ("", [])
        when = lines_of(wrong.error)[0].removeprefix("it matches the record, but differs when ")
        assert sorted(when.split(" and ")) == ["a is large", "b is tiny"]
