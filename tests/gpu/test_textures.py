"""Textures and surfaces: recorded, replayed, judged and put back."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import mneme
from mneme.replacement.description import describe_saved
from replacement_suite import run_with
from support import GPU_PROGRAMS, by_name, errors_of, instances, record_case, run, run_mneme

RIGHT, WRONG, UNWRITTEN, FIXED_HANDLE = 1, 2, 3, 4


@pytest.fixture(autouse=True)
def _in_own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def program(nvcc, architecture):
    return nvcc(f"-arch=sm_{architecture}", "-lineinfo", "textures.cu", "-lcuda")


@pytest.fixture
def recorded(program, once):
    def directory_of(case, *flags):
        return once((program, case, flags), lambda to: record_case(to, program, case, *flags))

    return directory_of


def edit(number, **options):
    source = '#include "texture_kernels.cuh"\n'
    return mneme.Variant(
        "edit.cu", source=source, defines={"EDIT": number}, include_dirs=[GPU_PROGRAMS], **options
    )


def expect_replaced(count, replacement, program, case, **options):
    done = run_with(replacement, program, case, **options)
    original = run(program, case).stdout
    assert done.stdout == original.replace("witnessed 0", f"witnessed {count}"), done.stderr
    return done.stderr


def test_every_kind_replays_and_only_what_is_reached_is_stored(recorded):
    found = by_name(recorded("kinds"))
    assert errors_of(list(found.values())) == ["", ""]
    sampler, writer = found["sampleAll"], found["writeAll"]
    assert (sampler.hazards, writer.hazards) == ({}, {})
    assert sampler.left_out_bytes >= 2048 * 2048 * 4
    assert sampler.before("all+8").shape == (300 * 200,)
    assert (writer.after("all+0") - writer.before("all+0")).tolist() == [1] * 16 + [0] * 24
    written = (-np.arange(16)).tolist()
    assert writer.after("all+8").reshape(6, 24, 40)[3, 2, :16].tolist() == written
    assert writer.after("all+16").reshape(6, 24, 40)[5, 4, :16].tolist() == written
    assert writer.after("all+24")[40 * 24 + 20 :][:16].tolist() == written


def test_trimmed_and_inline_records_replay(recorded, records):
    shutil.copytree(recorded("kinds"), records)
    run_mneme("trim", records)
    inline = recorded("kinds", "--snapshot-store", "inline", "--capture-mode", "full")
    assert errors_of([*instances(records), by_name(inline)["sampleAll"]]) == [""] * 3


def test_a_kernel_with_handles_in_memory_is_verified_but_left_alone(program, recorded):
    own = mneme.Variant(GPU_PROGRAMS / "textures.cu")
    with mneme.Replayer(by_name(recorded("kinds"))["sampleAll"]) as replayer:
        result = replayer.run(own, iterations=1, save="fast")
    assert result.verified, result.error
    assert describe_saved(Path("fast"))[0].startswith("none of sampleAll, since the handle")
    said = expect_replaced(0, "fast", program, "kinds")
    assert "replaced 0 of 1 launch" in said
    assert "lies in an array, where it cannot be checked" in said


def test_a_handle_in_a_global_is_checked_before_each_launch(program, recorded):
    (instance,) = instances(recorded("global", "-mr", "1"))
    with mneme.Replayer(instance, ignore="witness") as replayer:
        result = replayer.run(edit(RIGHT), iterations=1, save="fast")
    assert result.verified, result.error
    said = expect_replaced(2, "fast", program, "global")
    assert "inGlobal is a texture as recorded: 256 texels of f32 in linear memory" in said


class TestLinearMemory:
    @pytest.fixture
    def replayer(self, recorded):
        (instance,) = instances(recorded("linear", "-mr", "1"))
        with mneme.Replayer(instance, ignore="witness") as replayer:
            yield replayer

    def test_an_edit_runs_with_any_like_texture_that_lies_apart(self, program, replayer):
        assert not replayer.run(edit(WRONG), iterations=1).verified
        result = replayer.run(edit(RIGHT), iterations=1, save="fast")
        assert result.verified, result.error
        said = expect_replaced(4, "fast", program, "linear", check=2)
        assert "x is a texture as recorded: 4096 texels of f32 in linear memory" in said
        assert "x.data" in said
        assert replayer.run(mneme.Variant("fast"), iterations=1).verified

    def test_a_pointer_takes_the_place_of_the_texture(self, program, replayer):
        result = replayer.run(edit(RIGHT, kernel="neighboursInMemory"), iterations=1, save="fast")
        assert result.verified, result.error
        expect_replaced(4, "fast", program, "linear")
        assert replayer.run(mneme.Variant("fast"), iterations=1).verified

    def test_an_edit_that_knows_the_handle_runs_only_with_that(self, program, replayer):
        result = replayer.run(edit(FIXED_HANDLE), iterations=1, save="fast")
        assert result.verified, result.error
        assert "x is 1" in expect_replaced(2, "fast", program, "linear")


class TestSurfaces:
    @pytest.fixture
    def instance(self, recorded):
        """The surface already holds its result."""
        return instances(recorded("frames", "-sr", "1", "-mr", "1"))[0]

    def test_wrong_edits_are_refused(self, instance):
        with mneme.Replayer(instance, ignore="witness") as replayer:
            wrong, unwritten = (replayer.run(edit(e), iterations=1) for e in (WRONG, UNWRITTEN))
        assert (wrong.verified, unwritten.verified) == (False, False)
        assert "result differs in 960 of 960 f32 elements" in wrong.error
        assert "result[200] is nan" in unwritten.error
        with mneme.Replayer(instance, ignore="witness", atol=1) as replayer:
            tolerated = replayer.run(edit(WRONG), iterations=1, skip_checks=["inputs", "sizes"])
        assert tolerated.verified, tolerated.error

    def test_a_right_edit_gets_the_programs_own_handles(self, program, instance):
        with mneme.Replayer(instance, ignore="witness") as replayer:
            result = replayer.run(edit(RIGHT), iterations=1, save="fast")
        assert result.verified, result.error
        assert all(result.checks[each].startswith("passed") for each in ("poison", "inputs"))
        said = expect_replaced(4, "fast", program, "frames", check=4)
        assert "image is a texture as recorded: 40 x 24 texels of f32 in an array" in said


def test_a_chain_with_a_texture_is_fused_in_a_stream(program, recorded):
    (instance,) = instances(
        recorded("chain", "-k", "neighbours", "--through", "doubled", "-mr", "1")
    )
    with mneme.Replayer(instance, ignore=["witness", "y"]) as replayer:
        fused = edit(RIGHT, kernel="fused")
        result = replayer.run(fused, mneme.Config(grid=1, block=256), iterations=1, save="fast")
    assert result.verified, result.error
    said = expect_replaced(2, "fast", program, "chain")
    assert "may change between the launches of its CUDA graph" in said


def test_a_graphs_node_with_a_texture_replays(recorded):
    (instance,) = instances(recorded("chain", "-k", "neighbours", "-sr", "2"))
    assert instance.in_graph
    assert errors_of([instance]) == [""]


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("sparse", "a sparse array"),
        ("graph_memory", "memory that is not recorded"),
        ("compressed", "block-compressed format"),
        ("references", "texture or surface references"),
    ],
)
def test_a_texture_that_cannot_be_recorded_is_refused_by_name(recorded, case, words):
    (instance,) = instances(recorded(case))
    result = instance.replay()
    assert not result.verified
    assert words in result.error
    assert "--capture-mode" not in result.error
