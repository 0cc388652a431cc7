"""What must hold on every vendor of a launch's origin, of `--on`, and of trimming.

A test class combines a suite with OnHost or OnGpu. It needs the fixture `build`.
"""

import csv
import json
import re
import shlex
import shutil

import numpy as np
import pytest

import mneme
from mneme._support.installation import toolkits
from rule_suite import PROGRAMS
from support import file_contents, instances, record, replay, run, run_mneme
from variant_suite import Vendor

OUTER = '=outer, "<b>"'
EVERY = "--keep-repeats", "-mr", 20
FAR = 1 << 20


def marks(directory):
    return [each.arguments[1].value for each in instances(directory)]


def copy_records(source, target):
    """Another test may be reading the source, and a copy of its claim would keep files in place."""
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("*.lock"))


def searched_program(build):
    headers = next(each / "include" for each in toolkits() if (each / "include/nvtx3").is_dir())
    return build("searched.cu", f"-I{headers}", "-ldl")


class Searching(Vendor):
    @pytest.fixture(autouse=True)
    def _in_own_directory(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)

    @pytest.fixture
    def program(self, build):
        return searched_program(build)


class OriginSuite(Searching):
    def test_each_record_has_the_ranges_around_its_launch(self, program, records):
        done = record(records, [program, "ranges"], *EVERY)
        assert done.stdout == run(program, "ranges").stdout
        origins = [each.origin for each in instances(records)]
        assert [each.ranges for each in origins] == [
            (),
            *[(OUTER, "odd"), (OUTER, "even é")] * 2,
            (OUTER, "registered"),
            ("started",),
            ("registered",),
        ]
        assert list(map(str, origins[7].operators)) == [
            "aten::linear [[2, 8], [4, 8]]",
            "aten::mm [[2, 8], [8, 4]]",
        ]
        listing = run_mneme("list", records, "--format", "table").stdout
        assert "registered, aten::mm [[2, 8], [8, 4]]" in listing
        shown = run_mneme("inspect", records, "--format", "table").stdout
        assert f"Ranges:      {OUTER} > odd" in shown
        assert "Operator:    aten::linear > aten::mm [[2, 8], [8, 4]]" in shown
        (listed,) = json.loads(run_mneme("list", records).stdout)
        assert listed["instances"][7]["origin"]["operators"][1]["name"] == "aten::mm"

    @pytest.mark.parametrize(
        ("flags", "expected"),
        [
            (("--range", "^even|started"), [2, 4, 6]),
            (("--range", "odd", "-sr", 1), [3]),
            (("--range", r"^aten::mm \[\[2, 8"), [7]),
        ],
    )
    def test_a_range_selects_launches(self, program, records, flags, expected):
        said = record(records, [program, "ranges"], *EVERY, *flags).stderr
        assert marks(records) == expected
        assert "that --range does not match" in said

    def test_the_survey_groups_by_origin(self, program, records):
        said = record(records, [program, "ranges"], "--survey", "--group-by", "range").stderr
        rows = re.findall(r"% +(\d) +\S+ \w+  (.*)", said)
        assert {("2", f"{OUTER} > odd"), ("1", "started"), ("1", "(none)")} <= set(rows)
        with (records / "mneme-survey-origins.csv").open(encoding="utf-8") as file:
            assert f"'{OUTER} > even é" in [row["ranges"] for row in csv.DictReader(file)]

    def test_the_surveys_next_command_takes_a_launch_from_the_middle(self, program, records):
        said = record(records, [program, "ranges"], "--survey", "--range", "outer").stderr
        assert "surveyed 5 launches" in said
        assert "--distinct-args records each" in said
        command = shlex.split(said.splitlines()[-1].removeprefix("mneme: next: mneme "))
        assert command[3:-3] == ["--range", "outer", "-k", "step", "-sr", "2", "-mr", "1"]
        run_mneme(*command)
        assert marks(records) == [3]

    @pytest.mark.parametrize(
        ("case", "grouping"), [("ranges", "range"), ("ranges", "operator"), ("kokkos", "label")]
    )
    def test_after_a_grouped_survey_the_next_command_records_its_first_row(
        self, program, records, case, grouping
    ):
        said = record(records, [program, case], "--survey", "--group-by", grouping).stderr
        first = next(e for e in re.findall(r"% +\d +\S+ \w+  (.*)", said) if e != "(none)")
        run_mneme(*shlex.split(said.splitlines()[-1].removeprefix("mneme: next: mneme ")))
        (kept,) = instances(records)
        assert any(fact.endswith(first) for fact in kept.origin.facts().values())

    def test_kokkos_gives_labels_and_views_and_adds_no_fence(self, program, records):
        assert record(records, [program, "kokkos"], *EVERY).stdout == "fences 0\n"
        first, second = instances(records)
        assert first.origin == mneme.Origin(("solve",), "Assemble", ("pressure", "density"))
        assert (second.origin.label, second.origin.views) == ("Relax", ("density", "flux"))
        assert (second.before("flux", "f32")[0], second.after("flux", "f32")[0]) == (7, 0.75)
        assert "view 'flux'" in run_mneme("inspect", records, "--format", "table").stdout
        for pattern, label in (("^Assemble$", "Assemble"), ("flux", "Relax")):
            record(label, [program, "kokkos"], "--range", pattern)
            assert [each.origin.label for each in instances(label)] == [label]

    def test_other_scalars_are_reported_and_can_be_recorded(self, program, records):
        said = record(records, [program, "sizes"]).stderr
        assert re.search(
            r"  4 of those had other scalar arguments.* of \S*step\S*[^,]*, int\)\n", said
        )
        assert "other scalar" not in record("each", [program, "sizes"], "--distinct-args").stderr
        relaxed, *stepped = instances("each")
        assert relaxed.occurrences == 6
        assert [(e.arguments[1].value, e.occurrences) for e in stepped] == [
            (1000, 2),
            (500, 2),
            (250, 2),
        ]


class HuntSuite(Searching):
    @pytest.mark.parametrize(("case", "dtype"), [("nan", "f32"), ("nan64", "f64")])
    def test_only_the_first_launch_that_makes_a_nan_is_kept(self, program, records, case, dtype):
        said = record(records, [program, case], "--on", "nan").stderr
        (kept,) = instances(records)
        assert (kept.launch_number, kept.before("x")[5]) == (27, -1)
        naming = f"it writes a NaN that its inputs did not hold, first to y[5] ({dtype})"
        assert naming in said
        assert "examined 55 launches before it" in said
        (result,) = replay(records)
        assert naming in result["notes"]
        assert sum(map(len, file_contents(records / "mneme-chunks").values())) < 30_000

    def test_an_infinity_counts_only_where_the_inputs_had_none(self, program, records):
        said = record(records, [program, "infinity"], "--on", "nan").stderr
        assert re.search(r"kept launch 0 of invert.* an infinity .* y\[9\]", said)

    @pytest.mark.parametrize(
        ("case", "flags", "said"),
        [
            ("passed", ("--on", "nan"), "but its inputs held one already"),
            ("nan", ("--on", "nan:f64"), "examined 80 launches, of which none"),
            ("nan", ("--on", "nan", "-k", "unreached"), "examined 40 launches, of which none"),
        ],
    )
    def test_nothing_stays_of_innocent_launches(self, program, records, case, flags, said):
        assert said in record(records, [program, case], *flags).stderr
        assert file_contents(records) == {}

    def test_the_launch_that_faults_is_kept_and_reproduced(self, program, records):
        alone = run(program, "fault", status=None).returncode
        done = record(records, [program, "fault"], "--on", "fault", status=None)
        assert done.returncode == (alone if alone > 0 else 128 - alone) != 0
        assert "kept launch 27 of gather" in done.stderr
        (kept,) = instances(records)
        assert kept.before("places")[5] == 1 << 44
        (result,) = replay(records, status=1)
        assert result["error"].startswith("the kernel faulted")

    def test_disk_use_stays_bounded(self, program, records):
        done = record(records, [program, "long"], "--on", "fault")
        assert 100 < int(done.stdout.split()[1]) <= 128 + 3 * 4
        assert "examined 100 launches, of which none faulted\n" in done.stderr


class TrimSuite(Searching):
    @pytest.fixture
    def whole(self, program, once):
        return once((program, "pool"), lambda to: record(to, [program, "pool"]))

    @pytest.fixture
    def trimmed(self, program, once):
        return once((program, "trimmed"), lambda to: record(to, [program, "pool"], "--trim"))

    def edit(self, number):
        source, path = '#include "searched_kernels.cuh"\n', f"edited{self.SUFFIX}"
        return mneme.Variant(path, source=source, defines={"EDIT": number}, include_dirs=[PROGRAMS])

    def test_a_pool_shrinks_to_what_the_kernel_touches(self, whole, trimmed):
        (before,), (after,) = instances(whole), instances(trimmed)
        assert (before.is_trimmed, after.is_trimmed) == (False, True)
        held = sum(each.size for each in after.prologue.buffers)
        assert held + after.trimmed_bytes == 16 * FAR
        assert held <= self.MOST_HELD
        assert sum(map(len, file_contents(trimmed / "mneme-chunks").values())) < held + 300_000
        assert np.array_equal(after.before("x")[:1024], before.before("x")[:1024])
        assert np.array_equal(after.after("y")[:32768], before.after("y")[:32768])
        assert len(list(trimmed.glob("*.mneme"))) == 2
        assert mneme.trim_records(trimmed).minimal[0].id == after.id

    def test_edits_are_judged_as_before_and_one_that_needs_more_is_told(self, whole, trimmed):
        with mneme.Replayer(instances(trimmed)[0]) as replayer:
            right, wrong, further = (replayer.run(self.edit(n), iterations=1) for n in range(3))
        assert (right.error, wrong.status) == ("", "failed_verification")
        assert further.status == "inconclusive"
        # Any of the 1,024 threads may be the one that is reported.
        found = re.search(r"memory that `mneme trim` has dropped, at x \+ ([\d,]+)", further.error)
        assert int(found[1].replace(",", "")) in range(2 * FAR, 2 * FAR + 4 * 1024)
        with mneme.Replayer(instances(trimmed)[0], ignore="y") as replayer:
            assert replayer.run(self.edit(1), iterations=1, skip_checks="vacuous").error == ""
        with mneme.Replayer(instances(whole)[0]) as replayer:
            assert replayer.run(self.edit(2), iterations=1, skip_checks="inputs").error == ""

    def test_an_inline_record_is_trimmed_too(self, program, records):
        record(records, [program, "pool"], "--snapshot-store", "inline")
        assert "trimmed 1 of 1 record; they took 16." in run_mneme("trim", records).stderr
        (instance,) = instances(records)
        assert instance.prologue.layout == ("Bytes", 0)
        assert instance.prologue_path.stat().st_size < self.MOST_HELD + 10_000
        assert instance.replay(iterations=1).verified

    def test_what_cannot_be_proved_is_left_alone_by_name(self, program, whole, records):
        copy_records(whole, records)
        record(records, [program, "fault"], "--on", "fault", status=None)
        path = instances(records)[-1].kernel.path
        content = json.loads(path.read_text())
        next(iter(content["instances"].values()))["GridDims"]["x"] = 3
        path.write_text(json.dumps(content))
        before = file_contents(records)
        said = run_mneme("trim", records).stderr
        assert "trimmed 0 of 2 records" in said
        assert re.search(r"left \d+ of gather.* alone: it has no epilogue", said)
        assert re.search(r"left \d+ of spread.* alone: the recorded kernel itself fails", said)
        assert file_contents(records) == before
