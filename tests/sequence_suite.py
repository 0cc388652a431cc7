"""What must hold of recording and judging sequences on every vendor.

A test class combines the suite with OnHost or OnGpu, and needs the fixture `build`.
"""

import json
import re
import shlex

import numpy as np
import pytest

import mneme
from mneme._support.installation import toolkits
from replacement_suite import Replacing, printed
from rule_suite import PROGRAMS
from support import MNEME, editing, instances, record, replay, run, run_mneme, tool

THROUGH = "-k", "spread", "--through", "shift"
INTERMEDIATES = "witness", "a", "b"
KERNELS = '#include "chained_kernels.cuh"\n'
FUNCTION = """
def fused(x, y):
    a = 2 * (view(x) - view(x) // 1000 * 1000 - 1000 * ((view(x) < 0) & (view(x) % 1000 != 0))) + 1
    b = a * a % 1009
    view(y)[:-1] = (b[:-1] + b[1:]) % 1009
    view(y)[-1:] = (b[-1:] + b[:1]) % 1009 + WRONG
"""


class Chaining(Replacing):
    @pytest.fixture
    def program(self, build):
        headers = next(each / "include" for each in toolkits() if (each / "include/nvtx3").is_dir())
        return build("chained.cu", f"-I{headers}", "-ldl")

    @pytest.fixture
    def allocator(self, once):
        def make(directory):
            directory.mkdir()
            source, name = PROGRAMS / "caching_allocator.cpp", "libc10_cuda.so"
            run(tool("c++"), "-std=c++20", "-shared", "-fPIC", source, "-o", directory / name)

        return once("caching allocator", make) / "libc10_cuda.so"

    @pytest.fixture
    def command(self, program, allocator):
        return lambda case: [program, case, allocator]

    @pytest.fixture
    def recorded(self, command, once):
        """Gives the sequence of one case's first round, which recording must not have changed."""

        def instance_of(case, flags=THROUGH):
            def make(directory):
                done = record(directory, command(case), *flags, "-mr", "1")
                assert "recorded 1 sequence" in done.stderr, done.stderr
                assert printed(done) == printed(run(*command(case)))

            (only,) = instances(once((*command(case), *flags), make))
            return only

        return instance_of

    def fused(self, edit=0):
        return self.edit(edit, f"#define FUSED\n{KERNELS}", kernel="fused")

    def judged(self, instance, variant, ignore=INTERMEDIATES, **options):
        with mneme.Replayer(instance, ignore=ignore) as replayer:
            return replayer.run(variant, iterations=1, **options)


class SequenceSuite(Chaining):
    def test_it_has_its_steps_in_order_and_each_is_timed(self, recorded):
        instance = recorded("plain")
        assert instance.kernel.demangled_name == "spread ... shift"
        assert [each.label for each in instance.steps] == ["spread", "square", "shift"]
        result = instance.replay()
        assert result.verified, result.error
        assert len(result.step_times) == 3
        assert min(result.step_times) > 0

    def test_its_places_are_bare_or_start_with_a_kernel(self, recorded):
        instance = recorded("plain")
        expected = 2 * (instance.before("x") % 1000) + 1
        for place in ("a", "spread.a", "square.a"):
            assert np.array_equal(instance.after(place), expected)

    def test_each_call_of_a_range_is_one_and_a_counter_in_its_name_is_not(self, command, records):
        done = record(records, command("smaller"), "--sequence", "^round", "-sr", "1", "-mr", "3")
        assert "recorded 3 sequences" in done.stderr
        found = instances(records)
        assert {each.kernel.name for each in found} == {"round #"}
        assert [each.launch_number for each in found] == [1, 2, 3]
        assert [each["verified"] for each in replay(records)] == [True] * 3

    @pytest.mark.parametrize("case", ["read", "frees", "blocks"])
    def test_memory_may_be_read_freed_and_used_again_on_the_way(self, recorded, case):
        instance = recorded(case, ("--sequence", "round", "-sr", "1"))
        assert instance.replay().verified

    def test_memory_that_the_host_changes_on_the_way_is_refused_by_name(self, command, records):
        done = record(records, command("changed"), *THROUGH)
        assert "recorded nothing" in done.stderr
        assert re.search(r"(the host|cuMemcpy).* changed memory that an earlier step", done.stderr)
        assert printed(done) == printed(run(*command("changed")))

    def test_patterns_that_match_nothing_are_named(self, command, records):
        done = record(records, command("plain"), "-k", "spread", "--through", "absent")
        assert re.search("dropped .*(--through followed it|changed memory)", done.stderr)
        done = record(records, command("plain"), "--sequence", "absent")
        assert "--sequence 'absent' matched no range" in done.stderr

    def test_a_fused_kernel_is_told_what_to_ignore_and_is_then_verified(self, recorded):
        result = self.judged(recorded("plain"), self.fused(), "witness")
        assert not result.verified
        assert sorted(result.mismatch.options) == ["--ignore", "--ignore", "a", "b"]
        result = self.judged(recorded("plain"), self.fused())
        assert result.verified, result.error
        assert "1 <= n <= 4096" in result.domain.text
        # No step touches `witness`. If it lies just behind `y`, it may be the end of that array.
        values = {each.name: each.value for each in recorded("plain").arguments}
        expected = ["witness", "x", "y"], []
        if values["witness"] == values["y"] + 16384:
            expected = ["x", "y"], ["witness lies 16,384 bytes after y"]
        assert (sorted(result.domain.apart), result.domain.relations) == expected

    def test_one_that_is_wrong_on_other_values_is_refused(self, recorded):
        result = self.judged(recorded("plain"), self.fused(1))
        assert (result.status, result.checks["inputs"]) == ("failed_verification", "failed")

    def test_one_that_drops_a_tail_gets_a_narrower_domain(self, recorded):
        assert self.judged(recorded("plain"), self.fused(2)).domain.scalars["n"].multiple_of == 4

    @pytest.mark.parametrize("flags", [THROUGH, ("--sequence", "round")])
    def test_blocks_that_a_framework_has_freed_are_no_outputs(self, recorded, flags):
        result = self.judged(recorded("blocks", flags), self.fused(), "witness")
        assert result.verified, result.error
        assert not self.judged(recorded("blocks", flags), self.fused(1), "witness").verified

    def test_a_block_that_it_keeps_is_one(self, recorded):
        instance = recorded("blocks-saved", ("--sequence", "round", "-sr", "1"))
        result = self.judged(instance, self.fused(), "witness")
        assert [each.name for each in result.mismatch.arrays] == ["b"]

    @pytest.mark.parametrize("wrong", [0, 1])
    def test_a_python_function_may_stand_for_it(self, recorded, wrong):
        source = f"{self.VIEW}\nWRONG = {wrong}\n{FUNCTION}"
        result = self.judged(recorded("plain"), mneme.Variant("fused.py:fused", source=source))
        assert result.verified == (not wrong), result.error

    @pytest.mark.parametrize(("edit", "is_right"), [(2, True), (1, False)])
    def test_a_source_with_its_kernels_edits_them_one_by_one(self, recorded, edit, is_right):
        result = self.judged(recorded("plain"), self.edit(edit, KERNELS), ())
        assert result.verified == is_right, result.error

    def test_a_steps_name_with_other_parameters_stands_for_all_steps(self, recorded):
        source = f"""#define FUSED
{KERNELS}#if EDIT
KERNEL shift(INDEX const int *b, int *y, int n, int *witness) {{}}
#else
KERNEL shift(INDEX const int *x, int *y, int n, int *witness) {{
  if (THREAD < n) y[THREAD] = (squared(x[THREAD]) + squared(x[(THREAD + 1) % n])) % 1009;
}}
#endif"""
        result = self.judged(recorded("plain"), self.edit(0, source))
        assert result.verified, result.error
        assert "get x, y, n, witness" in result.notes[-1]

    def test_the_gate_takes_a_rebuilt_program(self, recorded, program, build):
        headers = next(each / "include" for each in toolkits() if (each / "include/nvtx3").is_dir())
        broken = build("chained.cu", f"-I{headers}", "-ldl", "-DEDIT=1")
        path, changes = recorded("plain").kernel.path, []
        for each, status in ((program, 0), (broken, 1)):
            flags = "--variant", self.code_of(each), "--fail-slower", "50"
            done = run_mneme("replay", "-rdb", path, *flags, status=status)
            changes.append(json.loads(done.stdout)["Change"])
        assert changes == ["unchanged", "wrong"]

    def test_it_has_no_launch_to_change_without_a_variant(self, recorded):
        path = recorded("plain").kernel.path
        for command, *flags in (("replay", "--block", "64"), ("tune",)):
            done = run_mneme(command, "-rdb", path, *flags, status=2)
            assert "a sequence has no single launch to change" in done.stderr

    def test_it_is_listed_copied_trimmed_moved_and_cleaned(self, recorded, tmp_path):
        run_mneme("copy", recorded("blocks").kernel.path, "copied")
        assert "a sequence of 3 steps" in run_mneme("list", "copied", "--format", "table").stdout
        shown = run_mneme("inspect", "copied", "--format", "table").stdout
        assert re.search(r"square +grid 16, block 256", shown)
        run_mneme("trim", "copied")
        run_mneme("move", "copied", "moved")
        assert self.judged(instances(tmp_path / "moved")[0], self.fused(), "witness").verified
        run_mneme("clean", "moved")
        assert not [each for each in tmp_path.glob("[cm]o*/**/*") if each.is_file()]

    def test_only_its_arrays_can_be_exported(self, recorded, tmp_path):
        path = recorded("plain").kernel.path
        done = run_mneme("export", "-rdb", path, "folder", status=2)
        assert "spread ... shift is a sequence" in done.stderr
        run_mneme("export", "-rdb", path, "arrays.npz")
        assert any("y" in each for each in np.load(tmp_path / "arrays.npz"))

    @pytest.mark.parametrize("change", [{"ArgumentCount": 9}, {"Kind": "fill"}, {"Modules": []}])
    def test_damaged_steps_are_named(self, recorded, tmp_path, change):
        run_mneme("copy", recorded("plain").kernel.path, "copied")
        with editing(next(tmp_path.glob("copied/*.json"))) as (_, instance):
            instance["Steps"][1].update(change)
        assert "its steps are damaged" in run_mneme("replay", "-rdb", "copied", status=2).stderr

    def test_the_surveys_command_records_the_chain_that_it_lists(self, command, records):
        done = record(records, command("plain"), "--survey")
        row = re.search(r"% +\d+ +(spread > square > shift.*)\n.* mneme (record .*)", done.stderr)
        run(*MNEME, *shlex.split(row[2]))
        (instance,) = instances(records)
        assert [each.label for each in instance.steps] == row[1].split(" > ")
