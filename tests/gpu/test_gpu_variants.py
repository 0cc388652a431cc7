"""Edited kernels, rewritten PTX, timing and searches on a GPU."""

import json

import pytest

import mneme
from support import (
    FIXTURES,
    GPU_PROGRAMS,
    by_name,
    editing,
    record,
    replay,
    run,
    run_mneme,
    tool,
    worker_of,
)
from variant_suite import RIGHT, OnGpu, VariantSuite, relax, trials_in

MIX = "void mix<48>"


class TestOnGpu(OnGpu, VariantSuite):
    @pytest.mark.parametrize("kind", ["ptx", "cubin"])
    @pytest.mark.parametrize(("body", "status"), [(RIGHT, 0), ("", 1)])
    def test_compiled_variants(self, settled, saved, architecture, kind, body, status):
        source = saved(relax(body))
        built = source.with_suffix(f".{kind}")
        run(tool("nvcc"), f"-{kind}", f"-arch=sm_{architecture}", source, "-o", built)
        replay(settled["relax"].kernel.path, "--variant", built, status=status)

    def test_a_cubin_for_another_gpu_is_refused(self, replayer, saved):
        source = saved(relax(RIGHT))
        run(tool("nvcc"), "-cubin", "-arch=sm_75", source, "-o", source.with_suffix(".cubin"))
        result = replayer.run(source.with_suffix(".cubin"))
        assert result.status == "invalid_config"
        assert "the driver cannot load the variant" in result.error

    def test_a_refused_launch_leaves_the_worker_warm(self, replayer):
        assert replayer.run().verified
        worker = worker_of(replayer)
        for config, cause in [
            (mneme.Config(block=2048), "has at most 1024 threads, and not 2048"),
            (mneme.Config(max_threads=128), "has at most 128 threads, and not 256"),
            (mneme.Config(shared_mem=1 << 20), "no room for 1048576 bytes of shared memory"),
        ]:
            result = replayer.run(None, config)
            assert result.status == "invalid_launch"
            assert cause in result.error
        result = replayer.run(None, mneme.Config(shared_mem=100_000))
        assert (result.verified, result.shared_mem_usage) == (True, 100_000)
        assert 0 < result.occupancy < 0.5
        assert worker_of(replayer) is worker

    def test_a_record_of_llnls_mneme_replays_with_a_variant(self, variant_program, records, saved):
        flags = "--snapshot-store", "inline", "--epilogue-format", "bytes"
        record(records, [variant_program, "variants"], *flags, env={"MNEME_RR_KERNELS": "relax"})
        instance = by_name(records)["relax"]
        with editing(instance.kernel.path) as (kernel, fields):
            kernel["Modules"] = ["RecordedIR.bc"]
            for key in ("SchemaVersion", "Vendor", "PTX"):
                del kernel[key]
            for key in ("Launch", "Allocations", "Args"):
                del fields[key]
        (result,) = replay(records, "--variant", saved(relax(RIGHT)))
        assert (result["speedup"], result["poisoned_bytes"]) == (None, 0)
        assert "no output is poisoned" in " ".join(result["notes"])
        for check in ("poison", "inputs", "overlap"):
            assert result["checks"][check] == "not run: the record has no kernel to compare with"
        assert result["checks"]["races"].startswith("passed")
        racy = saved(
            relax(RIGHT + "if (i == 0) [[maybe_unused]] auto v = *(volatile float *)&out[99];")
        )
        (result,) = replay(records, "--variant", racy, status=1)
        assert result["checks"]["races"] == "failed"
        flags = "--block-sizes", "64", "--vary", "block", "--results-dir", records / "tuned"
        run_mneme("tune", "-rdb", records, "--variant", saved(relax(RIGHT)), *flags)
        replay(records, "--variant", saved(relax("")), status=1)


def test_a_stored_record_replays_and_its_ptx_builds(architecture):
    if architecture != 90:
        pytest.skip("it is of sm_90")
    assert replay(FIXTURES / "cuda", "--specialize")[0]["spill_bytes"] == 0


def test_the_programs_own_source_is_a_variant_of_each_kernel(settled):
    for name in ("weigh", MIX):
        (result,) = replay(settled[name].kernel.path, "--variant", GPU_PROGRAMS / "variants.cu")
        assert result["speedup"]["ratio"] > 0


def test_the_records_ptx_is_rebuilt_with_each_setting(settled):
    with mneme.Replayer(settled[MIX]) as replayer:
        plain, unoptimised, few, bounded, special = results = [
            replayer.run(None, mneme.Config(**fields))
            for fields in (
                {"opt_level": 3},
                {"opt_level": 0},
                {"max_registers": 24},
                {"min_blocks": 8},
                {"specialize": True, "specialize_dims": True},
            )
        ]
    assert [result.error for result in results] == [""] * 5
    assert (plain.spill_bytes, few.reg_usage, bounded.reg_usage) == (0, 24, 32)
    assert min(few.spill_bytes, few.local_mem_usage) > 0
    assert plain.occupancy < bounded.occupancy == 1
    assert len({unoptimised.reg_usage, plain.reg_usage}) == 2
    assert special.speedup is not None


def test_a_pipeline_selects_the_level_and_the_cache_state_is_stated(settled):
    path = settled["relax"].kernel.path
    report = json.loads(run_mneme("replay", "-rdb", path, "default<O1>", "--l2", "cold").stdout)
    assert (report["Replay-config"]["opt_level"], report["Result"]["l2"]) == (1, "cold")


def test_without_ptx_its_settings_are_refused_by_name(nvcc, architecture, records):
    program = nvcc(f"-gencode=arch=compute_{architecture},code=sm_{architecture}", "variants.cu")
    record(records, [program, "variants"], env={"MNEME_RR_KERNELS": "relax"})
    done = run_mneme("replay", "-rdb", records, "--specialize", status=2)
    assert "--specialize cannot apply, since the record has no PTX" in done.stderr
    assert "holds no PTX" in run_mneme("replay", "-rdb", records, "default<O3>").stderr


def test_a_search_over_every_axis(settled, tmp_path):
    flags = "--trials", "16", "--max-time", "0.01", "--results-dir", tmp_path
    summary = json.loads(run_mneme("tune", "-rdb", settled[MIX].kernel.path, *flags).stdout)
    assert summary["space_size"] == 400
    assert {each["status"] for each in trials_in(tmp_path)} <= {"verified", "invalid_launch"}
    assert summary["best"]["status"] == "verified"
