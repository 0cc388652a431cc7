"""Searches, on the host vendor. variant_suite.py has the one with broken trials."""

import json
import signal
import struct
import subprocess
import time
from html.parser import HTMLParser
from types import SimpleNamespace

import pytest

import mneme
from mneme.judge.worker_process import WorkerProcess
from mneme.model.timing import Timing
from mneme.planning.scalars import Scalars
from mneme.records.shape import Shape
from mneme.tune.advice import Terms, advice
from mneme.tune.choices import Keep, Knob
from mneme.tune.final import Final
from mneme.tune.other_instances import Elsewhere
from mneme.tune.results import Outcome
from mneme.tune.samplers import shuffled, spread
from mneme.tune.space import make_space
from mneme.tune.trials import Stage
from support import FIXTURES, MNEME, editing, needs, only_kernel, record, run_mneme
from variant_suite import OnHost, relax, trials_in

BLOCKS = ["256", "32", "64", "96", "128", "192", "384", "512", "768", "1024"]
USUAL_KNOBS = {*Knob} - {Knob.GRID}


@pytest.fixture
def command(settled, tmp_path):
    path = settled["relax"].kernel.path
    return ["tune", "-rdb", path, "--results-dir", tmp_path / "tuned", "--max-time", "0.01"]


def blocks_in(directory):
    return sorted(each["params"]["block"] for each in trials_in(directory))


def test_keeping_the_threads_or_the_grid(command, tmp_path):
    table = run_mneme(*command, "--format", "table").stdout
    assert "10 trials: 10 verified" in table
    assert blocks_in(tmp_path / "tuned") == sorted(BLOCKS)
    files = {path.name for path in (tmp_path / "tuned").iterdir()}
    assert files >= {"config.json", "baseline.json", "best.json", "summary.json", "report.html"}

    run_mneme(*command, "--keep", "grid", "--results-dir", tmp_path / "grid")
    for trial in trials_in(tmp_path / "grid"):
        assert trial["config"]["grid"]["x"] == 157
        assert (trial["status"] == "verified") == (int(trial["params"]["block"]) >= 256)
        assert (trial["speedup"] is None) == (trial["status"] != "verified")


@pytest.mark.parametrize("sampler", ["random", pytest.param("tpe", marks=needs("optuna"))])
@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGINT])
def test_it_resumes_after_a_kill_and_repeats_nothing(command, tmp_path, sampler, blow):
    command += ["--sampler", sampler]
    log = tmp_path / "tuned" / "trials.jsonl"
    with subprocess.Popen([*MNEME, *map(str, command), "--max-time", "0.4"]) as search:
        while search.poll() is None and not (log.exists() and log.read_text().count("\n") > 1):
            time.sleep(0.02)
        search.send_signal(blow)
    assert search.returncode in (-signal.SIGKILL, 130)
    before = log.read_text()
    log.write_text(before + '{"trial": 9, "sta')
    assert "go on with --resume" in run_mneme(*command, status=2).stderr
    done = run_mneme(*command, "--resume", "--keep", "grid", status=2)
    assert "was searched with another space" in done.stderr
    run_mneme(*command, "--resume")
    assert log.read_text().startswith(before)
    assert blocks_in(log.parent) == sorted(BLOCKS)
    assert len({each["trial"] for each in trials_in(log.parent)}) == 10


def test_several_workers_and_a_time_limit(command, tmp_path):
    run_mneme(*command, "--workers", "2", "--timeout", "0.05", "--max-time", "0.2")
    assert 1 <= len(trials_in(tmp_path / "tuned")) < 10


def test_a_trial_that_starts_early_gets_its_own_verdict(settled, tmp_path, monkeypatch):
    """A trial is sent early only with several cores."""
    body = """
      const auto block = index.blockSize.x;
      if (block == 102) out[(1ll << 40) + i] = 1;
      while (block == 104 && *(volatile const float *)in == 0) {}
      if (i < n) out[i] = 2 * in[i] + (block == 106 || block == 107 ? 2 : 1);"""
    sent, send = [], WorkerProcess.send_ahead
    monkeypatch.setattr("mneme.tune.rounds.compilers", lambda: 16)
    monkeypatch.setattr(WorkerProcess, "send_ahead", lambda *e: sent.append(send(*e)) or sent[-1])
    found = mneme.Search(
        settled["relax"],
        OnHost().variant(relax(body)),
        block_sizes=range(100, 112),
        sampler="exhaustive",
        launch_timeout=1,
        results_dir=tmp_path / "tuned",
    ).run()
    failed = {e.params["block"]: e.status for e in found.trials if e.status != "verified"}
    assert failed == dict.fromkeys(["102", "104"], "runtime_error") | dict.fromkeys(
        ["106", "107"], "failed_verification"
    )
    assert len(found.trials) == 13
    assert any(sent)


def test_a_hang_is_seen_although_the_next_trial_is_too_large_to_send(
    settled, tmp_path, monkeypatch
):
    ballast = bytes(8 << 20)

    def hanging(source, out, n, way):
        time.sleep(len(ballast))

    monkeypatch.setattr("mneme.tune.rounds.compilers", lambda: 16)
    options = {"params": {"way": range(3)}, "launch_timeout": 1, "results_dir": tmp_path / "tuned"}
    search = mneme.Search(settled["relax"], hanging, **options)
    assert search.run().statuses == {"runtime_error": 3}


def test_without_a_verified_trial_it_exits_1_and_names_no_winner(command, tmp_path):
    path = tmp_path / "empty.cpp"
    path.write_text(OnHost.PRELUDE + relax(""))
    done = run_mneme(*command, "--variant", path, "--trials", "2", status=1)
    assert "no trial was verified" in done.stderr
    assert json.loads((tmp_path / "tuned" / "best.json").read_text()) is None


def test_a_record_whose_kernel_fails_is_refused(app, records, tmp_path):
    record(records, [app, "moody"])
    flags = "-rdb", records, "--results-dir", tmp_path / "tuned"
    done = run_mneme("tune", *flags, env={"KERNEL_DOES": "drift"}, status=1)
    assert "since the recorded kernel itself fails" in done.stderr
    assert trials_in(tmp_path / "tuned") == []


def test_a_dry_run_writes_nothing(command, tmp_path):
    plan = json.loads(run_mneme(*command, "--dry-run", "--block-sizes", "8x8,16").stdout)
    assert (plan["space"], plan["trials"]) == ({"block": ["256", "8x8", "16"]}, 3)
    assert not (tmp_path / "tuned").exists()


def test_a_users_own_files_are_not_overwritten(command, tmp_path):
    (tmp_path / "config.json").write_text("mine")
    done = run_mneme(*command, "--results-dir", tmp_path, status=2)
    assert "config.json: is not from a search" in done.stderr
    assert (tmp_path / "config.json").read_text() == "mine"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--param", "A=1"), "--param needs a --variant"),
        (("--variant", "a.cpp", "--param", "A="), "must be a name and values"),
        (("--variant", "a.cpp", "--param", "A=1", "-DA"), "already in use"),
        (("--vary", "registers"), "--vary registers needs PTX"),
        (("--vary", "colour"), "--vary takes block"),
        (("--block-sizes", "8y8"), "'8y8' is not a block size"),
        (("--timeout", "-1"), "--timeout must be above 0"),
    ],
)
def test_bad_options_are_named(command, flags, message):
    assert message in run_mneme(*command, *flags, status=2).stderr


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def test_the_report_is_whole_in_itself_and_keeps_names_as_text(app, records, tmp_path):
    name = 'k<script>alert("&")</script><img src=x>\x1b[2J'
    record(records, [app, "variants"], env={"MNEME_RR_KERNELS": "relax"})
    with editing(only_kernel(records).path) as (kernel, _):
        kernel["DemangledName"] = name
    run_mneme("tune", "-rdb", records, "--trials", "3", "-it", "5", cwd=tmp_path)
    (report,) = tmp_path.glob("mneme-tune-*/report.html")
    page = Page(report.read_text())
    assert name.replace("\x1b", "\\x1b") in page.text
    assert {"svg", "circle", "table"} <= page.tags
    assert not page.tags & {"script", "img", "link"}
    assert not page.attributes & {"src", "href"}


@pytest.mark.parametrize("size", [1, 2, 7, 360])
def test_each_order_has_every_point_once_and_starts_unchanged(size):
    for order in (shuffled(size, 5), spread(size, 6), spread(size, size)):
        points = list(order)
        assert (points[0], sorted(points)) == (0, list(range(size)))


def space_of(shape, knobs=USUAL_KNOBS, variant=None, params=None):
    return make_space(shape, variant, knobs, Keep.THREADS, [], params or {})


def test_a_new_block_covers_the_recorded_threads_and_gets_more_shared_memory():
    space = space_of(Shape((10, 7, 1), (16, 16, 1), 1024), [Knob.BLOCK])
    config = space.config({"block": "64x8"})
    assert (config.grid, config.shared_mem) == ((3, 14, 1), 2048)
    assert space.config({"block": "8x8"}).shared_mem == 1024
    assert [space.index(space.point(at)) for at in range(space.size)] == list(range(space.size))


@pytest.mark.parametrize(("verdict", "lines"), [("faster", 7), ("tie", 1)])
def test_the_advice_is_source_code_and_only_for_a_clear_gain(verdict, lines):
    space = space_of(
        Shape((8, 1, 1), (256, 1, 1), 0), variant=mneme.Variant("k.cu"), params={"T": [4]}
    )
    point = {"block": "64", "T": "4", "limit": "bounds, 4 blocks"}
    point |= {"specialize": "on", "specialize_dims": "on"}
    result = {"speedup": {"verdict": verdict}, "checks": {"poison": "passed"}, "warnings": []}
    winner = Outcome(0, "verified", point, {}, result, 1.2)
    values = {1: struct.pack("<f", 0.5), 2: struct.pack("<i", -3)}
    scalars = Scalars(values, ["dt", "arg2"], [], is_certain=True)
    arguments = [
        mneme.Argument(0, "pairs", "Pair*", 0x1000),
        mneme.Argument(1, "dt", "float", 0.5, dtype=mneme.DType.F32),
        mneme.Argument(2, "arg2", "int", -3, guessed=True, dtype=mneme.DType.I32),
    ]
    found = advice(winner, space, Terms(arguments, scalars), [])
    assert len(found) == lines
    assert lines == 1 or found[1:5] == [
        "#define T 4",
        "Launch it with <<<32, 64>>>.",
        "Declare it with __launch_bounds__(64, 4).",
        "Make constants of its parameters dt = 0.5, arg2 = 0xfffffffd.",
    ]


def trials_that_give(outcome_of):
    return SimpleNamespace(entry=outcome_of, run=lambda outcome, drafts: outcome)


def final_round(space, run, found):
    trials, results = trials_that_give(run), SimpleNamespace(outcomes=[])
    return Final(trials, space, results, Timing(), lambda point, drafts: Elsewhere({})).run(found)


def test_luck_a_flaky_trial_and_a_useless_setting_do_not_win():
    space = space_of(Shape((8, 1, 1), (256, 1, 1), 0))
    runs = []

    def run(number, index, timing, stage):
        point = space.point(index)
        runs.append(point["block"])
        flaky = 3 if runs.count("32") < 3 else None
        speedup = {"32": flaky, "64": 1.1, "128": 1.5}.get(point["block"], 1)
        return Outcome(number, "verified", point, {}, {"error": ""}, speedup)

    start = space.point(0) | {"specialize": "on"}
    found = {
        space.index(start | {"block": k}): v for k, v in {"32": 3, "64": 9, "128": 1.4}.items()
    }
    winner, *_ = final_round(space, run, found)
    assert winner.params == space.point(0) | {"block": "128"}


def test_a_source_that_fails_as_the_winner_is_given_up_and_not_ranked():
    variant = mneme.Variant("k.cu")
    space = space_of(Shape((8, 1, 1), (256, 1, 1), 0), [Knob.BLOCK], variant, {"RACY": [0, 1]})
    found = {at: 1 + at for at in range(space.size)}
    crowned = []

    def run(number, index, timing, stage):
        point = space.point(index)
        crowned.extend([point["RACY"]] * (stage is Stage.WINNER))
        speedup = None if stage is Stage.WINNER and point["RACY"] == "1" else found[index]
        return Outcome(number, "verified", point, {}, {"error": "a race"}, speedup)

    winner, *others = final_round(space, run, found)
    assert (winner.params, crowned) == ({"block": "1024", "RACY": "0"}, ["1", "1", "1", "0"])
    racy = [each for each in others if each.params["RACY"] == "1"]
    assert (len(racy), {each.speedup for each in racy}) == (10, {None})


def test_a_block_along_y_continues_the_grids_x():
    space = space_of(Shape((1000, 1, 1), (1, 32, 1), 0), [Knob.BLOCK])
    assert {each.split("x")[0] for each in space.axes["block"]} == {"1"}
    assert space.config({"block": "1x256"}).grid == (125, 1, 1)


def test_a_stored_search_of_such_a_launch_keeps_its_blocks(app, records, tmp_path):
    record(records, [app, "variants"], env={"MNEME_RR_KERNELS": "relax"})
    with editing(only_kernel(records).path) as (_, instance):
        instance["BlockDims"] = {"x": 1, "y": 256, "z": 1}
    (instance,) = only_kernel(records).instances
    options = {"trials": 1, "iterations": 1, "results_dir": tmp_path / "tuned"}
    mneme.Search(instance, block_sizes=[(4, 8), (8, 8)], **options).run()
    assert mneme.Search(instance, resume=True, **options).run().axes == {
        "block": ["1x256", "4x8", "8x8"]
    }


def test_a_record_that_does_not_say_what_changes_gets_a_warning():
    (instance,) = only_kernel(FIXTURES / "cuda").instances
    with pytest.warns(UserWarning, match="does not say which arguments change"):
        assert mneme.Search(instance).settings()["specialized"]


def test_a_search_from_python_writes_what_the_command_resumes(settled, tmp_path):
    path = tmp_path / "edited.cpp"
    path.write_text(OnHost.PRELUDE + relax("if (i < n) out[i] = SCALE * in[i] + 1;"))
    search = mneme.Search(
        settled["relax"],
        path,
        params={"SCALE": [3, 2]},
        block_sizes=[(128, 1)],
        sampler="grid",
        trials=3,
        iterations=5,
        results_dir=tmp_path / "tuned",
    )
    assert search.settings()["space"] == {"block": ["256", "128"], "SCALE": ["3", "2"]}
    assert not search.results_dir.exists()
    found = search.run()
    assert found.statuses == {"failed_verification": 2, "verified": 1}
    assert found.winner.params["SCALE"] == "2"
    assert json.loads((search.results_dir / "summary.json").read_text()) == json.loads(
        json.dumps(found.to_json())
    )
    flags = "--variant", path, "--param", "SCALE=3,2", "--block-sizes", "128", "--resume"
    run_mneme(
        "tune", "-rdb", settled["relax"].kernel.path, *flags, "--results-dir", search.results_dir
    )
    assert len(trials_in(search.results_dir)) == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variant": "a.cpp", "params": {"A": "12"}}, "must be a name and values"),
        ({"sampler": "luck"}, "--sampler takes random, tpe"),
        ({"keep": "all"}, "--keep takes threads, grid"),
        ({"trials": 0}, "trials must be at least 1"),
        ({"block_sizes": [0]}, "a block size must be at least 1"),
    ],
)
def test_a_search_from_python_checks_its_arguments(settled, options, message):
    with pytest.raises(mneme.InputError, match=message):
        mneme.Search(settled["relax"], **options)


@pytest.mark.parametrize(
    ("trials", "finalists"),
    [
        ([(3.0, 3.01, 3.0), (2.99, 3.0, 2.99), (2.0, 2.1, 2.0)], {0}),
        ([(3.0, 3.01, 2.5), (2.9, 2.91, 2.9), (2.0, 2.1, 2.0)], {0, 1}),
        ([(3.0, 3.01, None), (2.0, 2.01, 2.0), (1.0, 1.1, 1.0)], {0, 1}),
        ([(3.0, 3.01, 3.0), (2.9, 2.91, 2.9), (2.8, 3.5, 3.4)], {0, 2}),
        ([(3.0, None, 3.0)] * 7, {0, 1, 2, 3, 4}),
    ],
)
def test_a_trial_is_a_finalist_only_if_it_may_win(trials, finalists):
    """Each trial is its speed-up, the top of its interval, and its speed-up as a finalist."""

    def outcome(index, ratio, high=None):
        result = {"speedup": {"ratio": ratio, "high": high}}
        return Outcome(index, "verified", {"at": index}, {}, result, ratio)

    space = SimpleNamespace(
        index=lambda point: point["at"], axes={}, macros=[], is_changed=lambda _: False
    )
    again = trials_that_give(lambda _, index, *rest: outcome(index, trials[index][2]))
    first = [outcome(index, *each[:2]) for index, each in enumerate(trials)]
    final = Final(again, space, SimpleNamespace(outcomes=first), Timing(), None)
    found = final.run({each.trial: each.speedup for each in first})
    assert {each.trial for each in found} == finalists
    assert found[0].speedup == max(each[2] or 0 for each in trials)
