"""Searches of the grid, from a given launch, and over several instances."""

import json
import re
from dataclasses import replace
from types import SimpleNamespace

import pytest

import mneme
from mneme.binary.signature.spelling import type_of
from mneme.model.timing import Speedup
from mneme.planning.scalars import Scalars
from mneme.planning.values import Declared
from mneme.records.shape import Shape
from mneme.tune.advice import Terms, advice
from mneme.tune.choices import Keep, Knob
from mneme.tune.coverage import learn_coverage
from mneme.tune.knobs import Writer
from mneme.tune.report import report_html, round_ticks
from mneme.tune.results import Outcome
from mneme.tune.space import make_space
from mneme.tune.workload import Member, combined, preferences
from support import FIXTURES, build_for_host, copy_fixture, editing, only_kernel, record, run_mneme
from variant_suite import OnHost, trials_in

#: A block takes a row, or several if the grid is small.
KERNEL = """KERNEL twice(INDEX float *x, int rows, int width) {
  for (int row = index.block.x; row < rows; row += %s)
    for (int i = index.thread.x; i < width; i += index.blockSize.x) x[row * width + i] *= %s;
}"""
MAIN = """
int main() {
  float *x = mneme::host::allocate<float>(1 << 12);
  for (int i = 0; i < 1 << 12; ++i) x[i] = 1 + i;
  for (int rows : {4, 16, 16, 16}) mneme::host::launch(twice, {unsigned(rows)}, {32}, x, rows, 256);
}"""
QUICK = "-it", "5", "--sampler", "grid"


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    root = tmp_path_factory.mktemp("rows")
    (root / "rows.cpp").write_text(OnHost.PRELUDE + KERNEL % ("rows", 2) + MAIN)
    record(root / "records", [build_for_host(root / "rows.cpp", root, "-g1")])
    return only_kernel(root / "records")


def test_each_instance_counts_as_often_as_it_occurs_and_keeps_its_own_grid(kernel, tmp_path):
    flags = "--block-sizes", "16,64", "--results-dir", tmp_path, *QUICK
    summary = json.loads(run_mneme("tune", "-rdb", kernel.path, *flags).stdout)
    assert summary["statuses"] == {"verified": 3}
    assert summary["instances"] == dict(
        zip((each.id for each in kernel.instances), (1, 3), strict=True)
    )
    for trial in trials_in(tmp_path):
        assert set(trial["instances"]) == set(summary["instances"])
        assert trial["config"]["grid"]["x"] in (4, 16)


def test_a_trial_must_be_right_on_every_instance(kernel, tmp_path):
    source = OnHost.PRELUDE + KERNEL % ("rows", "rows == WRONG_AT ? 3 : 2")
    found = mneme.Search(
        kernel,
        mneme.Variant("edited.cpp", source=source),
        params={"WRONG_AT": [4, 0]},
        vary=[],
        iterations=1,
        results_dir=tmp_path,
    ).run()
    (wrong,) = (each for each in found.trials if not each.speedup)
    assert wrong.result["error"].endswith(f"that is on instance {kernel.instances[0].id}")
    assert found.winner.params == {"WRONG_AT": "0"}


@pytest.mark.filterwarnings("ignore:this record does not say")
def test_what_differs_between_the_instances_of_two_ranks_is_not_specialised(tmp_path):
    with editing(only_kernel(copy_fixture("cuda", tmp_path)).path) as (_, instance):
        instance["GridDims"]["x"] += 1
    first, second = (only_kernel(each).instances[0] for each in (FIXTURES / "cuda", tmp_path))
    assert "specialize_dims" in mneme.Search(first).settings()["space"]
    assert "specialize_dims" not in mneme.Search([first, second]).settings()["space"]


def test_it_starts_from_replays_options_and_varies_the_grid(kernel, tmp_path):
    (edited := tmp_path / "edited.cpp").write_text(
        OnHost.PRELUDE + KERNEL % ("index.gridSize.x", 2)
    )
    flags = "-rdb", kernel.path, "-rid", kernel.instances[1].id, "--variant", edited, *QUICK
    start = "--grid", "rows / 4", "--block", "8", "--results-dir", tmp_path / "tuned"
    run_mneme("tune", *flags, *start, "--vary", "grid")
    trials = {each["params"]["grid"]: each for each in trials_in(tmp_path / "tuned")}
    grids = [trials[label]["config"]["grid"]["x"] for label in ("*1", "/2", "*2", "rows", "width")]
    assert grids == [4, 2, 8, 16, 256]
    assert {(t["status"], t["config"]["block"]["x"]) for t in trials.values()} == {("verified", 8)}
    done = run_mneme("tune", *flags, *start, "--vary", "grid", "--resume", "-shem", "4", status=2)
    assert "was searched with another space" in done.stderr


@pytest.mark.parametrize(
    ("grid", "block", "is_right", "coverage"),
    [
        ((64, 1, 1), (64, 1, 1), lambda g, b: g[0] * b[0] >= 4096, None),
        ((64, 1, 1), (64, 1, 1), lambda g, b: g[0] >= 64, (None, 1, 2)),
        ((64, 1, 1), (64, 1, 1), lambda g, b: b[0] == 64, None),
        ((64, 1, 1), (32, 4, 1), lambda g, b: g[0] * b[1] == 256 and g[1] == 1, (None, 0, 2)),
        ((8, 16, 1), (16, 8, 1), lambda g, b: g[0] * b[1] == 64 and g[1] * b[0] == 256, (1, 0, 2)),
    ],
)
def test_launches_show_what_each_axis_of_a_block_covers(grid, block, is_right, coverage):
    space = make_space(Shape(grid, block, 0), None, [Knob.BLOCK], Keep.THREADS, [], {})
    assert learn_coverage(space, lambda config: is_right(config.grid, config.block)) == coverage


def test_instances_are_weighed_by_their_time_and_may_want_other_settings():
    def outcome(tile, *ratios):
        results = [
            mneme.ReplayResult(True, exec_time=[9] * 3, speedup=Speedup(each, each, each, None))
            for each in ratios
        ]
        return Outcome(0, "verified", {"TILE": tile}, {}, *combined(members, [1e4, 3e4], results))

    members = [
        Member(SimpleNamespace(occurrences=count, grid=(count, 1, 1)), None, None, name=name)
        for name, count in (("small", 9), ("large", 1))
    ]
    winner, rival = outcome("8", 3, 1), outcome("32", 1, 2)
    assert (winner.speedup, winner.result["speedup"]["verdict"]) == (120 / 60, "faster")
    assert list(preferences(members, winner, [winner, rival])) == [
        "Instance large (grid 1, 1 launch) wants other settings: it gains 2.00x with TILE=32, "
        "against 1.00x."
    ]


@pytest.mark.parametrize(
    ("writer", "line"),
    [
        (Writer.CUDA, "Launch it with <<<cdiv(n, 64), dim3(1, 64)>>>."),
        (Writer.CUDA, "Make constants of its parameters steps = 3."),
        (Writer.KOKKOS, "Add Kokkos::LaunchBounds<64, 1> to its policy."),
        (Writer.RAJA, "Use the policy RAJA::cuda_exec<64>."),
        (Writer.TRITON, "Launch k.cu with TILE=4."),
    ],
)
def test_the_advice_is_in_the_authors_terms(writer, line):
    recorded, start = (
        Shape((8, 1, 1), (1, 32, 1), 0),
        mneme.Config(grid="cdiv(n, blockDim.y)", specialize=True),
    )
    space = make_space(
        recorded, mneme.Variant("k.cu"), [Knob.BLOCK], Keep.THREADS, [], {"TILE": [4]}
    )
    result = {"speedup": None, "checks": {}, "warnings": []}
    winner = Outcome(0, "verified", {"block": "1x64", "TILE": "4"}, {}, result, 1.2)
    terms = Terms(
        [mneme.Argument(0, "arg0", "int", 3, guessed=True)],
        Scalars({0: b"\3\0\0\0"}, ["arg0"], [], is_certain=True),
        writer,
        {0: Declared("steps", type_of("int"), 4)},
    )
    assert any(
        each.startswith(line) for each in advice(winner, replace(space, start=start), terms, [])
    )


@pytest.mark.parametrize(
    ("low", "high", "ticks"),
    [
        (0.93, 1.27, [0.9, 1, 1.1, 1.2, 1.3]),
        (0.2, 12.8, [0, 5, 10, 15]),
        (1, 1, [0.99, 1, 1.01]),
    ],
)
def test_the_ticks_of_a_plot_are_round_and_span_its_values(low, high, ticks):
    assert round_ticks(low, high) == ticks


def test_neither_a_failed_trial_nor_a_distant_baseline_flattens_a_plot():
    def trial(speedup):
        result = {"error": "wrong", "median_time": 1, "speedup": None, "reg_usage": None}
        return Outcome(0, "verified" if speedup else "runtime_error", {}, {}, result, speedup)

    found = mneme.SearchResult(
        kernel="k",
        axes={},
        baseline={"median_time": 1, "device": "a GPU", "l2": None},
        trials=[trial(23.1), trial(None), trial(27.4)],
        finalists=[],
        advice=[],
        seconds=1,
        report=None,
    )
    captions = re.findall(r">([\d.]+x|failed)<", report_html(found))
    assert captions == ["23x", "24x", "25x", "26x", "27x", "28x", "failed"]
