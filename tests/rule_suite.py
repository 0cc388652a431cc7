"""What must hold of arguments, tolerances and explanations on every vendor.

A test class combines RuleSuite with OnHost or OnGpu. Its module has a fixture `build_rules`, which
builds programs/rules.cu with the given debug information: "none", "lines" or "full".
"""

import dataclasses
import json
import pickle
import re

import numpy as np
import pytest

import mneme
from support import ROOT, editing, instances, record, replay, run, run_mneme, tool
from variant_suite import Vendor

PROGRAMS = ROOT / "tests" / "programs"
COUNT = 32768
SOURCE = '#include <cstring>\n#include "rule_kernels.cuh"\n'


def recorded(directory, program, *flags):
    """Each kernel's instance, by the kernel's bare name."""
    record(directory, [program], "-mr", "1", *flags)
    return {
        re.search(r"(\w+)(<|\(|$)", each.kernel.demangled_name)[1]: each
        for each in instances(directory)
    }


def keywords(options):
    """The arguments in Python that some options of the command stand for."""
    found, words = {}, iter(options)
    for name in (each.removeprefix("--") for each in words):
        found[name] = True if name == "rounding" else [*found.get(name, []), next(words)]
    return found


def outline(arguments):
    return [(each.name, each.type) for each in arguments]


class RuleSuite(Vendor):
    @pytest.fixture(scope="class")
    @classmethod
    def first(cls, build_rules, tmp_path_factory):
        return recorded(tmp_path_factory.mktemp("first"), build_rules(cls.NAMES_FROM))

    @pytest.fixture(scope="class")
    @classmethod
    def second(cls, build_rules, tmp_path_factory):
        """Another recording, of launches whose answer is in place before them."""
        program = build_rules(cls.NAMES_FROM)
        return recorded(tmp_path_factory.mktemp("second"), program, "-sr", "1")

    @pytest.fixture
    def flags(self, tmp_path):
        """The command's options for an edit."""
        path = tmp_path / f"edited{self.SUFFIX}"
        path.write_text(SOURCE)
        return lambda edit: ("--variant", path, "-I", PROGRAMS, f"-DEDIT={edit}", "-it", "1")

    def judge(self, instance, *edits, **rules):
        """The result of each edit."""
        name, where = f"edited{self.SUFFIX}", {"source": SOURCE, "include_dirs": [PROGRAMS]}
        variants = [mneme.Variant(name, defines={"EDIT": n}, **where) for n in edits]
        with mneme.Replayer(instance, **rules) as replayer:
            return [replayer.run(each, iterations=1) for each in variants]

    def test_arguments_have_names_types_values_and_arrays(self, first):
        dt, source, out, n = arguments = first["plain"].arguments
        assert outline(arguments) == [
            *(("dt", "double"), ("in", "const float*")),
            *(("out", "float*"), ("n", n.type)),
        ]
        assert (dt.index, dt.value, n.index, n.value, n.dtype) == (0, 0.03, 3, COUNT, "u32")
        assert (out.array.count, out.array.dtype, out.array.guessed) == (COUNT, "f32", False)
        assert (source.array.written, out.array.written) == (False, True)
        stored = json.loads(first["plain"].kernel.path.read_text())
        assert stored["ArgNames"] == ["dt", "in", "out", "n"]

        before, after = first["plain"].before("in"), first["plain"].after("arg2")
        assert np.array_equal(after[7:], before[7:] + np.float32(0.03))
        assert not first["plain"].before("out").any()
        assert first["plain"].after("out", dtype="bf16").size == 2 * COUNT
        with pytest.raises(mneme.InputError, match=r"'y': no array .* the places are in, out"):
            first["plain"].after("y")

    def test_pointers_in_structures_functors_and_constants_go_by_field_or_offset(self, first):
        (grid,) = first["laplace"].arguments
        assert outline(grid.fields) == [
            *(("grid.n", "int"), ("grid.h", "double")),
            *(("grid.u", "const double*"), ("grid.out", "double*")),
        ]
        assert [each.value for each in grid.fields[:2]] == [COUNT, 0.3]
        for place in ("arg0+24", "grid + 0x18", "arg0.out"):
            assert np.array_equal(first["laplace"].after(place), first["laplace"].after("grid.out"))
        scaled = first["forEach"]
        assert np.array_equal(scaled.after("functor.y"), 2.5 * scaled.before("functor.x"))
        assert first["throughGlobals"].after("settings.out")[:3].tolist() == [0, 0.5, 1]

    @pytest.mark.parametrize("debug", ["none", "lines", "full"])
    def test_every_build_gives_places_and_says_which_types_are_guessed(
        self, build_rules, records, debug
    ):
        found = recorded(records, build_rules(debug))
        has_names = debug in ("full", self.NAMES_FROM)
        (grid,) = found["laplace"].arguments
        out = grid.fields[-1]
        assert out.name == ("arg0+24" if debug == "none" else "grid.out")
        assert (out.array.dtype, out.array.guessed) == ("f64", debug == "none")
        dt, _, out, _ = found["plain"].arguments
        assert (dt.value, dt.guessed, out.array.dtype) == (0.03, not has_names, "f32")
        source, out, _ = found["untyped"].arguments
        assert (source.type, source.array.guessed) == ("const float*", False)
        assert (out.array.dtype, out.array.guessed) == ("f32", True)

    def test_a_released_record_has_what_the_name_gives(self, build_rules, records):
        path = recorded(records, build_rules(self.NAMES_FROM))["staged"].kernel.path
        with editing(path) as (kernel, _):
            del kernel["Signature"]
            kernel["ArgNames"] = ["arg0", "arg1", "arg2"]
        (instance,) = instances(path)
        assert outline(instance.arguments)[:2] == [("arg0", "const float*"), ("arg1", "float*")]
        assert self.judge(instance, 1, ignore="arg1")[0].verified

    def test_inspect_is_readable_and_the_same_in_json(self, first):
        path = first["plain"].kernel.path
        table = run_mneme("inspect", path, "--format", "table").stdout
        values = first["plain"].after("out")
        ends = f"{np.nanmin(values):.4g} to {np.nanmax(values):.4g}"
        rows = [re.split(r"\s{2,}", line.strip()) for line in table.splitlines()]
        assert ["dt", "double", "0.03"] in rows
        assert ["out", "float*", f"32,768 x f32, written, {ends}, 2 NaN"] in rows
        (described,) = json.loads(run_mneme("inspect", path).stdout)["instances"]
        dt, _, out, _ = described["arguments"]
        assert (dt["name"], dt["value"], out["array"]["values"]["nans"]) == ("dt", 0.03, 2)
        assert {each["name"] for each in described["globals"]} <= {"stage", "thirds", "settings"}

    @pytest.mark.parametrize("launch", ["first", "second"])
    def test_a_reordered_sum_says_which_options_pass_and_they_do(self, request, launch):
        instance = request.getfixturevalue(launch)["laplace"]
        right, wrong = self.judge(instance, 1, 2)
        assert re.fullmatch(
            r"grid\.out differs in [\d,]+ of 32,766 f64 elements.*\s+grid\.out\[\d+\] is \S+ where "
            r"\S+ was expected\s+the largest errors are \S+ absolute, \S+ relative and \S+ ULP\s+"
            r"that looks like rounding\s+it would pass with --rounding",
            right.error,
        )
        assert wrong.error.endswith("that is not rounding")
        assert (wrong.mismatch.options, wrong.mismatch.policy) == ([], None)

        right, wrong, into_input = self.judge(instance, 1, 2, 4, **keywords(right.mismatch.options))
        assert (right.error, right.warnings) == ("", [])
        assert (wrong.status, wrong.mismatch.options) == ("failed_verification", [])
        assert re.match(
            r"grid\.u differs in 1 f64 element\s+grid\.u\[0\] is 1e-18", into_input.error
        )
        assert not into_input.mismatch.options

    def test_the_figures_of_a_mismatch_are_those_of_its_outputs(self, first):
        (result,) = self.judge(first["laplace"], 1)
        result = pickle.loads(pickle.dumps(result))
        actual, expected = result.actual("grid.out"), first["laplace"].after("grid.out")
        (found,) = result.mismatch.arrays
        differs = actual != expected
        errors = abs(actual - expected)[differs]
        assert (found.differing, found.first) == (differs.sum(), differs.argmax())
        assert (found.expected, found.actual) == (expected[found.worst], actual[found.worst])
        assert found.max_absolute_error == errors.max()
        assert found.max_relative_error == (errors / abs(expected[differs])).max()
        assert found.max_ulp_error == abs(actual.view(np.int64) - expected.view(np.int64)).max()
        assert np.array_equal(result.actual("grid.u"), first["laplace"].before("grid.u"))
        assert vars(result).keys() == dataclasses.asdict(result).keys()

    def test_a_failure_is_saved_and_a_pass_is_not(self, first, flags, tmp_path):
        path, saved = first["laplace"].kernel.path, tmp_path / "actual.npz"
        replay(path, *flags(0), "--save-actual", saved)
        assert not saved.exists()
        (result,) = replay(path, *flags(2), "--save-actual", saved, status=1)
        assert result["mismatch"]["arrays"][0]["name"] == "grid.out"
        ((name, array),) = np.load(saved).items()
        assert name == "grid.out"
        assert array == pytest.approx(1.001 * first["laplace"].after(name), abs=1e-15)

    def test_one_policy_serves_any_recording(self, first, second, flags, tmp_path):
        policy = tmp_path / "policy.yaml"
        policy.write_text("Arguments:\n  grid.out: {Rtol: 1e-12, Atol: 1e-15}\n")
        for path in (first["laplace"].kernel.path, second["laplace"].kernel.path):
            replay(path, *flags(1), "--compare-policy", policy)
        replay(path, *flags(2), "--compare-policy", policy, status=1)

    def test_a_drop_in_precision_passes_with_a_warning(self, first, flags):
        command = "replay", "-rdb", first["laplace"].kernel.path, "--rtol=1e-6", "--atol=1e-12"
        assert "far more than f64 rounding explains" in run_mneme(*command, *flags(3)).stderr
        assert "warning" not in run_mneme(*command, *flags(1)).stderr

    def test_a_layer_norm_in_bf16_passes_but_not_with_a_bias(self, first):
        right, biased = self.judge(first["layerNorm"], 1, 2, rtol=1.6e-2, atol=1e-5)
        assert (right.error, right.warnings) == ("", [])
        assert re.match(r"y differs in [\d,]+ of 32,768 bf16 .* not rounding$", biased.error, re.S)

    def test_a_guessed_type_hides_no_wrong_element(self, first):
        right, *wrong = self.judge(first["untyped"], 1, 2, 3, 4, rtol=1e-3, atol=1e-6)
        assert right.error == ""
        assert [each.mismatch.arrays[0].name for each in wrong] == ["out", "counts", "out"]
        assert "counts[7] is 1008 where 1007 was expected" in wrong[1].error
        assert [each.mismatch.options for each in wrong] == [[], [], []]

        right, wrong = self.judge(first["untypedHalves"], 1, 2, rtol=1.6e-2)
        assert right.error == ""
        assert "bf16 elements (the type is a guess)" in wrong.error

    def test_an_integer_that_is_kept_in_a_declared_float_stays_exact(self, first):
        right, wrong = self.judge(first["particles"], 1, 2, rtol=1e-5, atol=1e-6)
        assert right.error == ""
        assert (wrong.mismatch.arrays[0].worst, wrong.mismatch.options) == (4 * 7 + 3, [])

    @pytest.mark.parametrize(
        ("kernel", "place"), [("staged", "scratch"), ("stagedInGlobal", "stage")]
    )
    def test_scratch_is_named_and_can_be_ignored(self, second, kernel, place):
        (result,) = self.judge(second[kernel], 1)
        assert (result.status, result.mismatch.options) == (
            "failed_verification",
            ["--ignore", place],
        )
        assert self.judge(second[kernel], 1, ignore=place)[0].verified

    def test_ignoring_is_suggested_for_nothing_else_and_excuses_nothing_else(self, first):
        for kernel in ("staged", "twoResults"):
            assert self.judge(first[kernel], 2)[0].mismatch.options == []
        assert self.judge(first["staged"], 2, ignore="scratch")[0].error.startswith("out differs")
        (result,) = self.judge(first["staged"], 2, ignore=["scratch", "out"])
        assert result.error.startswith("doing nothing would pass too")

    def test_a_permutation_is_named_and_passes_unordered_while_zeros_fail(self, first):
        (result,) = self.judge(first["compact"], 1)
        assert result.mismatch.options == ["--unordered", "kept"]
        right, zeros, off_by_one = self.judge(first["compact"], 1, 2, 3, unordered="kept")
        assert right.error == ""
        for wrong in (zeros, off_by_one):
            assert (wrong.status, wrong.mismatch.options) == ("failed_verification", [])

    def test_no_suggestion_lets_zeros_pass_in_an_array_of_tiny_values(self, first, tmp_path):
        (result,) = self.judge(first["tiny"], 1)
        assert result.mismatch.options == []
        assert "it would pass with the compare policy" in result.error
        policy = tmp_path / "policy.json"
        policy.write_text(json.dumps(result.mismatch.policy))
        for rules in ({"compare_policy": policy}, {"rtol": 1e-6}):
            right, wrong = self.judge(first["tiny"], 1, 2, **rules)
            assert right.error == ""
            assert wrong.error.startswith("areas differs")

    def test_a_tolerance_under_which_zeros_pass_verifies_nothing(self, first, tmp_path):
        policy = tmp_path / "policy.yaml"
        # The divisor of a relative threshold is at least 1e-12.
        policy.write_text("Arguments: {areas: {Threshold: 1e-6, ThresholdKind: relative}}")
        for rules in ({"compare_policy": policy}, {"atol": 1e-12}):
            (result,) = self.judge(first["tiny"], 2, ignore="steps", **rules)
            assert result.status == "inconclusive"
            assert result.error.startswith("zeros would pass too")
        assert self.judge(first["tiny"], 0, ignore="steps", atol=1e-30)[0].verified

    def test_a_global_takes_a_tolerance(self, first):
        (result,) = self.judge(first["throughGlobals"], 1)
        assert result.error.startswith("thirds differs")
        right, wrong = self.judge(
            first["throughGlobals"], 1, 2, **keywords(result.mismatch.options)
        )
        assert right.error == ""
        assert wrong.error.startswith("settings.out differs")

    def test_a_search_takes_the_rules(self, second, flags, tmp_path):
        command = "tune", "-rdb", second["laplace"].kernel.path, *flags(0)[:4], "-it", "1"
        command += "--param", "EDIT=1,2", "--vary", "none", "--results-dir", tmp_path / "tuned"
        summary = json.loads(run_mneme(*command, "--rtol", "1e-9", "--atol", "1e-15").stdout)
        assert summary["statuses"] == {"verified": 1, "failed_verification": 1}
        assert "another compare policy" in run_mneme(*command, "--resume", status=2).stderr

    def test_an_exported_folder_has_the_rules(self, first, tmp_path):
        def check(kernel, place, change, *rules):
            """Whether the kernel passes, if the folder expects other values in one array."""
            folder, instance = tmp_path / kernel, first[kernel]
            if not folder.exists():
                run_mneme("export", "-rdb", instance.kernel.path, folder, *rules)
                run(tool("make"), "-s", "-C", folder, "check")
            values = instance.after(place)
            data = {each: each.read_bytes() for each in folder.glob("data/*.after")}
            (file,) = [each for each in data if data[each] == values.tobytes()]
            file.write_bytes(change(values).tobytes())
            passed = run(folder / "replay", status=None).returncode == 0
            file.write_bytes(values.tobytes())
            return passed

        assert check(
            "staged", "out", lambda v: v * np.float32(1.0001), "--rtol=1e-3", "--ignore=arg1"
        )
        assert check("staged", "scratch", lambda v: v + 1)
        assert not check("staged", "out", lambda v: v * np.float32(1.01))
        assert check("compact", "kept", lambda v: v[::-1], "--unordered", "kept")
        assert not check("compact", "kept", lambda v: v + (v == 3))

    def test_exported_arrays_have_the_names_of_the_arguments(self, first, tmp_path):
        run_mneme("export", "-rdb", first["laplace"].kernel.path, tmp_path / "arrays.npz")
        arrays = np.load(tmp_path / "arrays.npz")
        assert (arrays["grid.n"], arrays["grid.h"]) == (COUNT, 0.3)
        assert arrays["grid"].tolist() == [COUNT // 256, 1, 1]
        assert arrays["before_grid.u"] == pytest.approx(np.sin(np.arange(COUNT) * 0.1))
        assert np.array_equal(arrays["after_grid.out"], first["laplace"].after("grid.out"))
