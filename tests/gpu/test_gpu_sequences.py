"""Sequences on a GPU, and the chains that `mneme run` replaces."""

import re
import sys
from pathlib import Path

import pytest

import mneme
from replacement_suite import printed, run_with
from sequence_suite import INTERMEDIATES, KERNELS, THROUGH, Chaining, SequenceSuite
from support import ROOT, instances, needs, record, run, run_mneme, tool
from variant_suite import OnGpu

MODULES = sys.executable, Path(__file__).with_name("programs") / "modules.py"
FUSED = ROOT / "examples" / "pytorch" / "fused.py"
AFTER_TRANSFERS = """KERNEL fused(const int *x, int *y, int n, int *witness) {
  const auto at = [&](int i) { return i < 2048 ? 2 * (x[i] % 1000) + 1 : FILLED; };
  if (THREAD < n) y[THREAD] = (at(THREAD) + at((THREAD + 1) % n)) % 1009;
  if (THREAD == 0) ++*witness;
}"""
LAUNCHER = """void passes(const int *x, int *y, int n, int *witness, cudaStream_t stream) {
  fused<<<(n + 127) / 128, 128, 0, stream>>>(x, y, n, witness);
}"""


def replaced_in(done):
    """A busy machine may pause the program in the middle of a chain, which then counts too."""
    paused = re.search(r"left (\d+) chains? alone: the program paused", done.stderr)
    return int(re.search(r"replaced (\d+) of", done.stderr)[1]) + int(paused[1] if paused else 0)


class TestOnGpu(OnGpu, SequenceSuite):
    @staticmethod
    def code_of(program):
        return program

    @pytest.mark.parametrize("case", ["transfers", "graph-transfers"])
    def test_copies_and_fills_are_steps(self, recorded, case):
        instance = recorded(case)
        assert [each.kind for each in instance.steps] == ["launch", "fill", "copy", "launch"]
        for filled, is_right in ((0x01010101, True), (0, False)):
            source = f'#include "vendor_macros.cuh"\n#define FILLED {filled}\n{AFTER_TRANSFERS}'
            result = self.judged(instance, self.edit(source=source))
            assert result.verified == is_right, result.error

    def test_a_fused_kernel_is_sanitized(self, recorded):
        tool("compute-sanitizer")
        result = self.judged(recorded("plain"), self.fused(), sanitize=True)
        assert (result.verified, result.checks["sanitize"]) == (True, "passed"), result.error

    def test_it_may_end_in_the_middle_of_a_graph(self, recorded):
        assert self.judged(recorded("graph"), self.fused()).verified

    def test_a_range_may_launch_a_graph(self, recorded):
        instance = recorded("graph", ("--sequence", "round"))
        assert [e.label for e in instance.steps] == [
            "feed[0]",
            "spread",
            "square",
            "shift",
            "feed[1]",
        ]
        assert instance.replay().verified


class TestReplacing(OnGpu, Chaining):
    @pytest.fixture
    def saved(self, recorded, once):
        def replacement(case="plain", ignore=INTERMEDIATES, variant=None):
            def make(directory):
                options = {"save": directory, "save_slower": True}
                result = self.judged(recorded(case), variant or self.fused(), ignore, **options)
                assert result.verified, result.error

            return once(("chain", case, ignore, variant and variant.source), make)

        return replacement

    @pytest.fixture
    def expect(self, command):
        def check(replacement, case, replaced, reason=""):
            done = run_with(replacement, *command(case))
            assert printed(done)["sum"] == printed(run(*command(case)))["sum"]
            assert printed(done)["witness"] <= replaced, done.stderr
            assert not replaced or printed(done)["witness"] > 0, done.stderr
            assert not replaced or replaced_in(done) >= replaced, done.stderr
            assert reason in done.stderr
            assert "has failed" not in done.stderr

        return check

    @pytest.mark.parametrize(
        ("case", "replaced", "reason"),
        [
            ("plain", 10, "of 10 chains of spread ... shift"),
            ("smaller", 10, ""),
            ("exit", 10, ""),
            ("left", 5, "another 5 began as this chain does"),
            ("read", 5, "left 5 chains alone: the program called cuMemcpy"),
            ("changed", 0, "left 10 chains alone"),
            ("crossed", 5, "only where square.a is a"),
            ("waiting", 5, "the program paused in the middle of it"),
            ("threads", 0, "never followed each other"),
            ("own-stream", 0, "a thread's own default stream"),
            ("graph", 10, ""),
            ("graph-branch", 0, "other nodes of its CUDA graph branch off it"),
        ],
    )
    def test_the_answer_stays_whatever_comes_between(self, saved, expect, case, replaced, reason):
        expect(saved(), case, replaced, reason)

    @pytest.mark.parametrize(
        ("recorded_case", "case", "replaced", "reason"),
        [
            ("pool", "pool", 10, ""),
            ("pool", "pool-kept", 5, "not seen to free an intermediate array"),
            ("pool", "plain", 0, "not seen to free an intermediate array"),
            ("pool", "graph", 0, "not seen to free an intermediate array"),
            ("blocks", "blocks", 10, ""),
            ("blocks", "blocks-saved", 5, "not seen to free an intermediate array"),
            ("blocks", "blocks-in-place", 5, "do not overlap"),
        ],
    )
    def test_what_was_dead_in_the_record_must_be_dead_again(
        self, saved, expect, recorded_case, case, replaced, reason
    ):
        expect(saved(recorded_case, ("witness",)), case, replaced, reason)

    @pytest.mark.parametrize("case", ["transfers", "graph-transfers"])
    def test_copies_and_fills_are_replaced_too(self, saved, expect, case):
        source = f'#include "vendor_macros.cuh"\n#define FILLED 0x01010101\n{AFTER_TRANSFERS}'
        expect(saved("transfers", variant=self.edit(source=source)), case, 10)

    @pytest.mark.parametrize("case", ["plain", "graph"])
    def test_a_launcher_may_replace_a_chain(self, saved, expect, case):
        variant = self.edit(0, f"#define FUSED\n{KERNELS}{LAUNCHER}", kernel="passes")
        expect(saved(variant=variant), case, 10)

    @pytest.mark.parametrize("case", ["plain", "graph"])
    def test_a_comparison_times_the_chain_and_what_replaces_it(self, saved, command, case):
        said = run_mneme("run", "--use", saved(), "--compare", "--", *command(case)).stderr
        print(said)
        assert re.search(r"replaced kernels: \S+ \w+ alone, \S+ \w+ replaced \(", said)

    def test_a_saved_chain_is_verified_again_and_is_said_not_to_be_sampled(
        self, saved, recorded, command
    ):
        run_mneme(
            "replay",
            "-rdb",
            recorded("smaller", (*THROUGH, "-sr", "2")).kernel.path,
            "--variant",
            saved(),
        )
        assert "not checked" in run_with(saved(), *command("plain"), check="2").stderr


@needs("torch")
@needs("triton")
class TestModules:
    @pytest.fixture
    def directory(self, once):
        return once("a module", lambda to: record(to, [*MODULES, "infer"], "--sequence", "^Norm$"))

    @pytest.fixture
    def saved(self, directory, once):
        def make(to):
            arguments = "--args", "x,weight,output0,x.shape[-1],epsilon", "--grid", "x.shape[0]"
            variant = "--variant", f"{FUSED}:with_triton", "-DBLOCK=512", *arguments, "--rounding"
            run_mneme("replay", "-rdb", directory, *variant, "--save", to, "--save-slower")

        return once("a fused module", make)

    def test_a_function_takes_shaped_tensors_and_returns_its_output(self, directory):
        (instance,) = instances(directory)
        assert len(instance.steps) == 6
        assert instance.before("input0").size == instance.after("output0").size == 64 * 512
        results = {"weight * y": "", "y": "output0 differs", "y[0]": "and the module returns"}
        with mneme.Replayer(instance, rounding=True) as replayer:
            for result, error in results.items():
                source = (
                    "def f(input0, weight):\n y = input0 / (input0.square().mean(1, True) + 1e-6)"
                )
                variant = mneme.Variant("f.py:f", source=f"{source}.sqrt()\n return {result}")
                found = replayer.run(variant, iterations=1)
                assert found.verified == (not error), found.error
                assert error in found.error

    @pytest.mark.parametrize(
        ("mode", "least"), [pytest.param("infer", 15, marks=pytest.mark.whole_gpu), ("graph", 115)]
    )
    def test_it_is_replaced_in_inference(self, saved, mode, least):
        done = run_with(saved, *MODULES, mode)
        assert replaced_in(done) >= least, done.stderr
        assert printed(done) == pytest.approx(printed(run(*MODULES, mode)), rel=1e-5)
        assert mode == "graph" or "bound by their launches" in done.stderr

    @pytest.mark.parametrize("mode", ["train", "keep", "epsilon"])
    def test_but_not_where_an_intermediate_lives_or_a_number_differs(self, saved, mode):
        done = run_with(saved, *MODULES, mode)
        assert "replaced 0 of 20 chains of Norm" in done.stderr
        assert printed(done) == printed(run(*MODULES, mode))

    def test_an_operator_is_a_sequence_and_the_survey_groups_by_module(self, records):
        done = record(records, [*MODULES, "infer"], "--survey", "--group-by", "module")
        assert "--sequence '^Norm$'" in done.stderr
        record(records, [*MODULES, "train"], "--sequence", "^MulBackward0$", "-mr", "1")
        (instance,) = instances(records)
        assert len(instance.steps) > 1
        assert instance.replay().verified
