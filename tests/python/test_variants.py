"""Edited kernels and launch overrides, on the host vendor."""

import json
import os
import signal

import pytest

import mneme
from support import by_name, editing, only_kernel, record, replay, run_mneme, worker_of
from variant_suite import COUNT, RIGHT, OnHost, VariantSuite, relax


class TestOnHost(OnHost, VariantSuite):
    @pytest.mark.parametrize(
        ("body", "verified", "poisoned"),
        [
            ("if (i < n) out[i] = 2 * in[i] + 1.25f;", True, 4 * COUNT),
            ("if (i < n) out[i] = 2 * in[i] + 2;", False, 0),
            ("if (i > 0 && i < n) out[i] = 2 * in[i] + 1;", False, 4 * COUNT),
            (RIGHT + 'if (i == 7) out[i] = __builtin_nanf("");', False, 0),
        ],
    )
    def test_a_tolerance_admits_neither_poison_nor_nan(
        self, app, records, body, verified, poisoned
    ):
        record(records, [app, "variants", "0.5"], "-sr", "1", env={"MNEME_RR_KERNELS": "relax"})
        with mneme.Replayer(by_name(records)["relax"]) as replayer:
            result = replayer.run(self.variant(relax(body)))
        assert (result.verified, result.poisoned_bytes) == (verified, poisoned)

    @pytest.mark.parametrize(
        ("recorded", "replayed", "error"),
        [
            ("", "drift", "the recorded kernel itself fails: x differs"),
            ("", "crash", "the recorded kernel itself fails: the kernel faulted: SIGSEGV"),
            ("kill", "", "the record has no epilogue"),
        ],
    )
    def test_a_right_variant_of_a_bad_record_is_inconclusive(
        self, app, records, saved, recorded, replayed, error
    ):
        record(records, [app, "moody"], env={"KERNEL_DOES": recorded}, status=None)
        right = "KERNEL moody(INDEX float *x, int *n) { for (int i = 64; i--;) ++x[i]; ++*n; }"
        flags = "--variant", saved(right)
        (result,) = replay(records, *flags, env={"KERNEL_DOES": replayed}, status=1)
        assert (result["status"], result["verified"]) == ("inconclusive", False)
        assert error in result["error"]

    @pytest.mark.parametrize("does", ["drift", "crash"])
    def test_a_variant_that_spoils_the_recorded_kernel_gets_no_verdict(self, app, records, does):
        record(records, [app, "moody"])
        source = """#include <cstdlib>
            KERNEL moody(INDEX float *x, int *n) { for (int i = 64; i--;) ++x[i]; ++*n; ALSO; }"""
        spoiling = {"ALSO": f'setenv("KERNEL_DOES", "{does}", 1)'}
        with mneme.Replayer(by_name(records).popitem()[1]) as replayer:
            assert replayer.run(self.variant(source, defines=spoiling)).status == "inconclusive"
            assert replayer.run(self.variant(source, defines={"ALSO": ""})).verified

    def test_what_the_kernel_prints_on_scrambled_inputs_is_not_shown(self, app, records):
        record(records, [app, "moody"])
        done = run_mneme(
            "replay", "-rdb", records, "-shem", "0", "-it", "1", env={"KERNEL_DOES": "print"}
        )
        # Two launches show that the record verifies, and then each kernel has three.
        assert done.stderr == "from the kernel\n" * 8

    @pytest.mark.parametrize(("words", "poisoned"), [(["writes"], 4 << 20), ([], 0)])
    def test_in_a_large_array_only_what_is_not_read_is_poisoned(
        self, app, records, words, poisoned
    ):
        record(records, [app, "halves", *words], "-sr", "1")
        with mneme.Replayer(by_name(records).popitem()[1]) as replayer:
            result = replayer.run(None, mneme.Config(grid=1), iterations=1)
        assert (result.verified, result.poisoned_bytes) == (True, poisoned)

    def test_a_replayer_outlives_its_worker_and_ends_with_its_block(self, settled):
        with mneme.Replayer(settled["relax"], timeout=1) as replayer:
            hang = replayer.run(self.variant(relax("while (*(volatile float *)in == 0) {}")))
            assert (hang.status, hang.failed) == ("runtime_error", True)
            assert replayer.run(self.variant(relax(RIGHT))).verified
            worker = worker_of(replayer).process._child._process.pid
            os.kill(worker, signal.SIGKILL)
            assert "died outside the kernel: SIGKILL" in replayer.run().error
            assert replayer.run().verified
            worker = worker_of(replayer).process._child._process.pid
        with pytest.raises(ProcessLookupError):
            os.kill(worker, 0)
        with pytest.raises(mneme.InputError, match="closed"):
            replayer.run()

    def test_overrides_are_reported_and_sampling_adapts(self, settled):
        flags = "-bidx", "64", "--grid-dim-x", "625", "-shem", "8", "--max-time", "0.01"
        report = json.loads(
            run_mneme("replay", "-rdb", settled["relax"].kernel.path, *flags).stdout
        )
        config, result = report["Replay-config"], report["Result"]
        assert (config["block"]["x"], config["grid"]["x"], config["shared_mem"]) == (64, 625, 8)
        assert len(result["exec_time"]) == len(result["baseline_time"]) >= 12
        assert result["speedup"]["verdict"] in ("faster", "slower", "tie")
        table = run_mneme(
            "replay", "-rdb", settled["relax"].kernel.path, *flags, "--format", "table"
        )
        assert "grid 625, block 64" in table.stdout
        assert "speed-up " in table.stdout

    @pytest.mark.parametrize(
        ("flags", "message"),
        [
            (("--specialize",), "--specialize cannot apply, since the record has no PTX"),
            (("-sdims", "-slb"), "--set-launch-bounds, --specialize-dims cannot apply"),
            (("-co", "0"), "--codegen-opt cannot apply"),
            (("--max-registers", "32"), "--max-registers cannot apply"),
            (("--max-registers", "3"), "max_registers must be at least 16 (got 3)"),
            (("--variant", "absent.cpp"), "absent.cpp: cannot be read: No such file"),
            (("--variant", "edited.cu"), "a variant of a host kernel is .cpp"),
            (("--variant", "edited.txt"), "a variant must end in one of"),
            (("-DA",), "need a --variant"),
            (("--variant", "a.cpp", "-D", "1st"), "'1st' is not the name of a macro"),
            (("--variant", "a.cpp", "-I", "absent"), "-I absent: is not a directory"),
            (("--l2", "cold"), "only for GPUs"),
            (("--max-time", "0"), "--max-time must be above 0"),
        ],
    )
    def test_bad_options_are_named(self, settled, flags, message):
        done = run_mneme("replay", "-rdb", settled["relax"].kernel.path, *flags, status=2)
        assert message in done.stderr

    def test_a_variant_is_looked_up_by_name_for_each_kernel_of_a_directory(self, settled, saved):
        flags = "-rdb", settled["relax"].kernel.path.parent, "--variant", saved(relax(RIGHT))
        table = run_mneme("replay", *flags, "--format", "table", status=1).stdout
        assert table.endswith(", 4 missing\n")
        refusal = run_mneme("replay", *flags, "--variant-kernel", "relax", status=2).stderr
        assert "choose the variant's with -k" in refusal
        saved(relax(RIGHT, name="renamed"))
        assert "has none of the recorded kernels" in run_mneme("replay", *flags, status=2).stderr
        saved(relax(RIGHT))
        run_mneme("replay", *flags, "-k", "relax")

    @pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
    def test_a_file_from_a_windows_editor_compiles(self, replayer, tmp_path, encoding):
        path = tmp_path / "EDITED.CPP"
        path.write_text(self.PRELUDE + relax(RIGHT) + "// é", encoding, newline="\r\n")
        assert replayer.run(path, iterations=1).verified

    def test_a_pipeline_that_cannot_apply_leaves_the_machine_code(self, app, records):
        record(records, [app, "moody"])
        (records / "broken.ptx").write_text("no PTX")
        with editing(only_kernel(records).path) as (kernel, _):
            kernel["PTX"] = "broken.ptx"
        done = run_mneme("replay", "-rdb", records, "default<O2>")
        assert "its machine code runs and default<O2> is unused" in done.stderr
        assert len(json.loads(done.stdout)[0]["Result"]["exec_time"]) == 5


@pytest.mark.parametrize(
    "fields", [{"block": 0}, {"grid": (1, 1, 1, 1)}, {"block": 1.5}, {"opt_level": True}]
)
def test_a_bad_configuration_is_refused_when_it_is_made(fields):
    with pytest.raises(mneme.InputError, match=next(iter(fields))):
        mneme.Config(**fields)
