"""What must hold of variants, searches and exports on every vendor.

A test class combines VariantSuite with OnHost or OnGpu.
"""

import json
import struct

import numpy as np
import pytest

import mneme
from support import replay, run, run_mneme, tool

COUNT = 40000
RIGHT = "if (i < n) out[i] = 2 * in[i] + 1;"
WRONG = {
    "empty": ("", " differs in 40,000 of 40,000 f32 elements"),
    "half": ("if (i < n / 2) out[i] = 2 * in[i] + 1;", "[20000] is nan where 40001 was"),
    "all but one": ("if (i < n - 1) out[i] = 2 * in[i] + 1;", "[39999] is nan"),
    "past the end": (RIGHT + "if (i == n) out[i] = 1;", "4 bytes outside the recorded buffers"),
    "into its input": (
        RIGHT + "if (i == 9) ((float *)in)[9] = 0;",
        "[9] is 0 where 9 was expected",
    ),
    "nan": (RIGHT + "if (i == 7) out[i] = in[0] / in[0];", "[7] is nan where 15"),
    "tenth call": (RIGHT + "if (i == 0 && ++launches >= 10) out[0] = 9;", "in launch 10, "),
    "remembering": ("if (i < n && !done[i]) out[i] = 2 * in[i] + 1; done[i] = 1;", "in launch 2, "),
}
#: On a busy host a launch may lose a time slice of 4 ms, so the right ways differ by more.
SEARCH = """
#if WAY == 1
  out[(1ll << 40) + i] = 1;
#elif WAY == 2
  while (*(volatile const float *)in == 0) {}
#elif WAY == 3
  this is no C++;
#elif WAY == 4
  return;
#endif
  if (i >= n) return;
  float x = 0;
  for (int round = 0; round < (WAY == 6 ? 1 : WAY == 5 ? 500 : 3000); ++round)
    x = ((volatile const float *)in)[i];
  out[i] = 2 * x + 1;
"""
WEIGH = """
CONSTANT float weight; GLOBAL float padding[9]; GLOBAL int totals[%d];
KERNEL weigh(INDEX float *out, int *second, int **link) {
  *second += 5; **link += 7;
  totals[0] = ((volatile int *)totals)[1] + ((volatile int *)totals)[2] + (int)padding[0];
  *out = weight * totals[0]; *link = &totals[%d];
}"""


def relax(body, parameters="const float *in, float *out, int n", name="relax"):
    state = "GLOBAL int launches;" * ("launches" in body) + "GLOBAL char done[50000];" * (
        "done" in body
    )
    return f"{state}\nKERNEL {name}(INDEX {parameters}) {{\n  const int i = THREAD;\n{body}\n}}\n"


def trials_in(directory):
    return [json.loads(line) for line in (directory / "trials.jsonl").read_text().splitlines()]


class Vendor:
    def variant(self, source, **options):
        return mneme.Variant(f"edited{self.SUFFIX}", source=self.PRELUDE + source, **options)

    @pytest.fixture
    def saved(self, tmp_path):
        def save(source):
            path = tmp_path / f"edited kernel{self.SUFFIX}"
            path.write_text(self.PRELUDE + source)
            return path

        return save


class OnHost(Vendor):
    SUFFIX = ".cpp"
    #: Python that turns what a function gets into an array.
    VIEW = "from numpy import from_dlpack as view"
    PRELUDE = """#include "mneme/MnemeHost.hpp"
#define KERNEL void
#define INDEX [[maybe_unused]] mneme::host::Index index,
#define THREAD index.global()
#define GLOBAL
#define CONSTANT
"""


class OnGpu(Vendor):
    SUFFIX = ".cu"
    VIEW = "from cupy import from_dlpack as view"
    PRELUDE = """#define KERNEL __global__ void
#define INDEX
#define THREAD blockIdx.x * blockDim.x + threadIdx.x
#define GLOBAL __device__
#define CONSTANT __constant__
"""


class VariantSuite(Vendor):
    def test_a_right_variant_is_verified_and_timed_in_turns_with_the_record(self, replayer):
        result = replayer.run(self.variant(relax(RIGHT)), iterations=7)
        assert (result.status, result.error) == ("verified", "")
        assert (len(result.exec_time), len(result.baseline_time)) == (9, 9)
        assert result.speedup.low <= result.speedup.ratio <= result.speedup.high
        assert (result.poisoned_bytes, result.noop_verifies) == (4 * COUNT, False)

    @pytest.mark.parametrize("fault", WRONG)
    def test_a_wrong_one_fails_though_the_answer_is_in_place(self, replayer, fault):
        assert replayer.run(iterations=1).noop_verifies
        body, error = WRONG[fault]
        result = replayer.run(self.variant(relax(body)), iterations=1)
        assert (result.status, result.verified) == ("failed_verification", False)
        assert error in result.error
        assert result.speedup is None

    def test_an_empty_one_fails_on_a_first_launch_too(self, fresh, saved):
        (result,) = replay(fresh["relax"].kernel.path, "--variant", saved(relax("")), status=1)
        assert result["status"] == "failed_verification"

    def test_two_halves_do_not_add_up(self, replayer):
        for half in ("i < n / 2", "i >= n / 2 && i < n") * 2:
            result = replayer.run(self.variant(relax(f"if ({half}) out[i] = 2 * in[i] + 1;")))
            assert result.status == "failed_verification"

    def test_a_launch_that_is_too_small_gets_no_credit_either(self, replayer):
        assert replayer.run(None, mneme.Config(block=128)).status == "failed_verification"
        assert replayer.run(None, mneme.Config(block=128, grid=314)).verified

    def test_outputs_among_inputs_and_beside_indices_are_found(self, settled):
        source = """struct Cell { float in, out; };
            KERNEL gather(INDEX Cell *cells, const int *order, int n) {
              const int i = THREAD; if (i < n - MISS) cells[i].out = 2 * cells[order[i]].in; }"""
        with mneme.Replayer(settled["gather"]) as replayer:
            right, wrong = (replayer.run(self.variant(source, defines={"MISS": n})) for n in (0, 1))
        assert right.error == ""
        assert 4 * COUNT - 8 < right.poisoned_bytes <= 4 * COUNT  # A byte may match by chance.
        assert f"[{2 * COUNT - 1}] is nan" in wrong.error

    def test_a_copy_within_one_allocation_is_found_beside_a_counter(self, settled):
        source = "KERNEL shift(INDEX const float *, float *, int *n, int) { if (!(THREAD)) ++*n; }"
        with mneme.Replayer(settled["shift"]) as replayer:
            result = replayer.run(self.variant(source))
        assert (result.status, result.poisoned_bytes) == ("failed_verification", 4 * COUNT)

    def test_where_doing_nothing_passes_it_is_inconclusive(self, settled, saved, tmp_path):
        path = settled["clampAtZero"].kernel.path
        empty = saved("KERNEL clampAtZero(INDEX float *) {}")
        (result,) = replay(path, "--variant", empty, status=1)
        assert (result["status"], result["verified"]) == ("inconclusive", False)
        assert result["error"].startswith("doing nothing would pass too")
        done = run_mneme("tune", "-rdb", path, "--results-dir", tmp_path / "tuned", status=1)
        assert "no trial could be judged, since doing nothing would pass" in done.stderr

    def test_globals_are_matched_by_name_with_the_pointers_to_them(self, settled):
        with mneme.Replayer(settled["weigh"]) as replayer:
            right, astray, resized = (
                replayer.run(self.variant(WEIGH % sizes)) for sizes in ((4, 3), (4, 2), (5, 3))
            )
        assert right.error == ""
        assert astray.status == "failed_verification"
        assert resized.status == "invalid_config"
        assert "totals has 20 bytes in the variant, and 16 in the record" in resized.error

    @pytest.mark.parametrize(
        ("parameters", "error"),
        [
            ("const float *x, float *out", "takes 2 parameters, and the record has 3"),
            ("const float *in, float *out, int n, int m", "takes 4 parameters"),
            ("const float *in, float *out, long m", "8 bytes as parameter 2, and the record has 4"),
        ],
    )
    def test_parameters_must_fit_the_record(self, replayer, parameters, error):
        result = replayer.run(self.variant(relax("", parameters)))
        assert result.status == "invalid_config"
        assert error in result.error

    def test_a_compile_error_shows_the_log_with_the_users_line(self, settled, saved):
        path = saved(relax("  out[i] = undeclared;"))
        line = path.read_text().splitlines().index("  out[i] = undeclared;") + 1
        done = run_mneme(
            "replay", "-rdb", settled["relax"].kernel.path, "--variant", path, status=2
        )
        assert json.loads(done.stdout)["Result"]["status"] == "compile_error"
        assert f"{path}:{line}:" in done.stderr or f"{path}({line})" in done.stderr
        assert "undeclared" in done.stderr

    def test_macros_headers_and_edits_reach_the_compiler(self, settled, saved, tmp_path):
        header = tmp_path / "inc lude" / "offset.h"
        header.parent.mkdir()
        body = "if (i < n) out[i] = SCALE * in[i] + Offset;"
        path = saved('#include "offset.h"\n' + relax(body, name="other"))
        flags = ("--variant", path, "-DSCALE=2", "-I", header.parent, "--variant-kernel", "other")
        for offset, status in ((1, 0), (2, 1), (1, 0)):
            header.write_text(f"constexpr int Offset = {offset};")
            replay(settled["relax"].kernel.path, *flags, status=status)

    def test_a_search_outlives_faults_hangs_and_errors_and_finds_the_winner(
        self, settled, saved, tmp_path
    ):
        results = tmp_path / "tuned"
        done = run_mneme(
            *("tune", "-rdb", settled["relax"].kernel.path, "--variant", saved(relax(SEARCH))),
            *("--param", "WAY=0,1,2,3,4,5,6", "--vary", "none", "--sampler", "grid"),
            *("--results-dir", results),
        )
        by_way = {each["params"]["WAY"]: each for each in trials_in(results)}
        assert [by_way[way]["status"] for way in "0123456"] == [
            *("verified", "runtime_error", "runtime_error", "compile_error"),
            *("failed_verification", "verified", "verified"),
        ]
        assert "faulted" in by_way["1"]["result"]["error"]
        assert "did not end" in by_way["2"]["result"]["error"]
        best = json.loads((results / "best.json").read_text())
        assert (best["params"], best["status"]) == ({"WAY": "6"}, "verified")
        assert best["result"]["exec_time"] != by_way["6"]["result"]["exec_time"]
        summary = json.loads(done.stdout)
        assert [each["params"]["WAY"] for each in summary["ranking"]] == ["6", "5", "0"]
        assert json.loads((results / "baseline.json").read_text())["verified"]

    def test_an_exported_folder_verifies_alone_and_can_fail(self, settled, tmp_path):
        folder = tmp_path / "bug report"
        run_mneme("export", "-rdb", settled["weigh"].kernel.path, folder)
        assert run(tool("make"), "-s", "-C", folder, "check").stdout == "verified\n"

        weighed = struct.pack("<f", 2.5 * 24)
        (after,) = [f for f in folder.glob("data/*.after") if f.read_bytes().startswith(weighed)]
        after.write_bytes(b"\1" + after.read_bytes()[1:])
        assert "first at offset 0" in run(folder / "replay", status=1).stdout
        after.write_bytes(b"")
        assert "has the wrong size" in run(folder / "replay", status=2).stdout

    def test_arrays_are_exported(self, fresh, tmp_path):
        run_mneme("export", "-rdb", fresh["relax"].kernel.path, tmp_path / "arrays.npz")
        arrays = np.load(tmp_path / "arrays.npz")
        out = hex(arrays["arg1"].view(np.uint64)[0])
        assert not arrays[f"before_{out}"].any()
        assert arrays[f"after_{out}"].view(np.float32)[:3].tolist() == [1, 3, 5]
        assert arrays["block"].tolist() == [256, 1, 1]
