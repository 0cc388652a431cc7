"""One worker for many records, on the host vendor; and how each kind of failure is reported."""

import json
import os
import pstats
import time

import pytest

import mneme
from many_records_suite import ManyRecordsSuite
from mneme.judge import spawning
from mneme.judge.engine import Engine, Job
from mneme.judge.requests import checked_record
from mneme.model.request import Request
from snapshot_files import meta, write_bytes
from support import (
    FIXTURES,
    copy_fixture,
    editing,
    errors_of,
    instances,
    only_kernel,
    record,
    replay,
    run_mneme,
)
from variant_suite import RIGHT, OnHost, relax

needs_two_cpus = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="there is one CPU")


@pytest.fixture(scope="session")
def sequence_program(app):
    return app


@pytest.fixture
def in_workers(tmp_path, monkeypatch):
    """Makes each worker run some Python before it starts."""

    def install(code):
        guarded = f"import sys\nif 'mneme.worker.main' in sys.orig_argv:\n    exec({code!r}, {{}})"
        (tmp_path / "sitecustomize.py").write_text(guarded)
        paths = [str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])]
        monkeypatch.setenv("PYTHONPATH", os.pathsep.join(paths))

    return install


class TestOnHost(ManyRecordsSuite):
    @pytest.mark.parametrize("state", ["ThreadLocal", "Variable", "Environment"])
    def test_what_a_kernel_leaves_in_the_process_does_not_help_the_next(self, sequence, state):
        statuses = self.statuses(sequence, f"leave{state} use{state} increment")
        assert statuses == ["verified", "failed_verification", "verified"]

    @pytest.mark.parametrize("strays", [False, True])
    def test_a_write_outside_the_buffers_costs_the_worker(self, settled, workers, strays):
        variant = OnHost().variant(relax(RIGHT + "if (i == n) out[i] = 1;" * strays))
        replays = mneme.replay_records([settled["relax"]] * 4, variant, iterations=1)
        assert [each.result.verified for each in replays] == [not strays] * 4
        assert (len(workers) >= 4) == strays  # A taken address may add a worker in either case.

    def test_a_taken_address_costs_a_worker_and_no_verdict(self, sequence, in_workers, workers):
        address = sequence["increment"].prologue.buffers[0].address
        in_workers(f"""if True:
            import numpy
            from mneme import _core
            from mneme.devices.host import HostSpace
            def close(self, close=HostSpace.close):
                close(self)
                _core.host_map(numpy.array([[{address}, {address} + 4096]]))
            HostSpace.close = close""")
        assert self.statuses(sequence, "increment increment") == ["verified"] * 2
        assert len(workers) >= 2

    def test_a_worker_that_is_killed_between_records_costs_no_verdict(self, sequence, workers):
        replays = mneme.replay_records([sequence["increment"]] * 2)
        assert next(replays).result.verified
        workers[-1].kill()
        assert next(replays).result.error == ""

    def test_a_caller_that_stops_early_leaves_no_worker(self, sequence, workers):
        replays = mneme.replay_records([sequence["increment"]] * 2)
        next(replays)
        replays.close()
        assert workers[-1].connection.closed

    @needs_two_cpus
    def test_with_two_workers_a_hang_holds_up_no_other_record(self, sequence):
        chosen = [sequence[name] for name in ("waitForever", "increment", "produce")]
        replays = list(mneme.replay_records(chosen, workers=2, timeout=4))
        assert [(each.number, each.result.verified) for each in replays] == [
            *((1, True), (2, True), (0, False))
        ]

    @needs_two_cpus
    def test_the_json_of_two_workers_keeps_the_order_of_the_listing(self, sequence):
        directory = sequence["produce"].kernel.path.parent
        flags = "--workers", "2", "--timeout", "1"
        done = run_mneme("replay", "-rdb", directory, *flags, status=1)
        listed = [each.kernel.demangled_name for each in instances(directory)]
        assert [each["Kernel"] for each in json.loads(done.stdout)] == listed

    @needs_two_cpus
    def test_a_second_device_that_cannot_run_a_job_hands_it_back(self, sequence):
        def work(session, job):
            if session.supervisor.start.rank:
                raise mneme.MachineError("it is full")
            time.sleep(0.1)
            return "done"

        instance, request = sequence["increment"], Request(workers=2)
        jobs = [Job(instance, checked_record(instance, request.policy), request) for _ in "abc"]
        with Engine(request) as engine:
            assert dict(engine.map(work, jobs)) == dict.fromkeys(jobs, "done")
            assert engine.devices == 2

    def test_a_table_ends_with_a_tally(self, sequence):
        directory = sequence["produce"].kernel.path.parent
        flags = "-k", "increment|produce|useVariable", "--format", "table"
        table = run_mneme("replay", "-rdb", directory, *flags, status=1).stdout
        assert table.endswith("\n3 instances: 2 verified, 1 failed_verification\n")


@pytest.mark.parametrize(("body", "verified"), [(RIGHT, True), ("", False)])
def test_each_record_poisons_its_own_outputs(fresh, settled, body, verified):
    chosen = [settled["relax"], fresh["relax"], settled["relax"]]
    variant = OnHost().variant(relax(body))
    results = [each.result for each in mneme.replay_records(chosen, variant, iterations=1)]
    assert [(each.verified, each.poisoned_bytes > 0) for each in results] == [
        (verified, True),
        (verified, verified),
        (verified, True),
    ]


def test_a_variants_own_variables_start_anew_for_each_record(settled, tmp_path):
    log = tmp_path / "launches"
    logging = f'FILE *log = fopen("{log}", "a"); fprintf(log, "%d ", ++launches); fclose(log);'
    variant = OnHost().variant(
        "#include <cstdio>\n" + relax(RIGHT + f"if (i == 0) {{ {logging} }}")
    )
    replays = mneme.replay_records([settled["relax"]] * 2, variant, iterations=1)
    assert [each.result.error for each in replays] == ["", ""]
    counts = log.read_text().split()
    assert (counts[:2], counts[: len(counts) // 2]) == (["1", "2"], counts[len(counts) // 2 :])


def test_a_variant_that_does_not_compile_is_reported_for_each_record(settled):
    replays = mneme.replay_records([settled["relax"]] * 3, OnHost().variant("no C++"))
    assert [(each.result.status, each.exit_status) for each in replays] == [
        ("compile_error", 2)
    ] * 3


def test_each_kind_of_failure_in_a_directory_has_its_own_status(tmp_path):
    for rank, name in enumerate(("chunked", "cuda", "inline", "inline")):
        copy_fixture(name, tmp_path / f"rank{rank}")
    only_kernel(tmp_path / "rank2").instances[0].prologue_path.write_bytes(b"MNEMESNP")
    with editing(only_kernel(tmp_path / "rank3").path) as (_, instance):
        instance["Launch"]["GlobalOffsets"] = {}
    (tmp_path / "5.json").write_text('{"instances": ')
    done = run_mneme("replay", "-rdb", tmp_path, env={"CUDA_VISIBLE_DEVICES": ""}, status=3)
    report = json.loads(done.stdout)
    assert [each["Result"]["status"] for each in report] == [
        *("verified", "machine_error", "invalid_record", "invalid_record", "invalid_record")
    ]
    assert report[-1]["Replay-config"]["record"] == str(tmp_path / "5.json")
    assert done.stderr.count("mneme: error: ") == 4


@pytest.mark.parametrize("address", [0x10, 1 << 47, 1 << 57, 1 << 63])
def test_an_impossible_address_is_never_called_mnemes_bug(tmp_path, address):
    (instance,) = instances(copy_fixture("inline", tmp_path / "records"))
    arguments = instance.prologue.args
    for path in (instance.prologue_path, instance.epilogue_path):
        write_bytes(tmp_path / "new", [(address, b"1234", meta())], args=arguments).replace(path)
    (replayed,) = mneme.replay_records([instance])
    assert replayed.result.status in ("invalid_record", "machine_error", "runtime_error")


@pytest.mark.parametrize("error", ["KeyError", "TypeError", "OSError"])
def test_a_bug_in_the_worker_is_mnemes_own_and_debug_shows_where(in_workers, error):
    in_workers(f"""if True:
        from mneme.worker.memory.state import ReplayState
        def broken_restore(self, turn):
            raise {error}("planted")
        ReplayState.restore = broken_restore""")
    records = FIXTURES / "chunked"
    (result,) = replay(records, status=4)
    assert result["status"] == "internal_error"
    assert result["error"].startswith(f"Mneme itself failed, which is a bug: {error}('planted')")
    for path in (records, only_kernel(records).path):
        done = run_mneme("-v", "debug", "replay", "-rdb", path, status=4, traceback=True)
        assert "in broken_restore" in done.stderr
    with pytest.raises(mneme.InternalError):
        instances(records)[0].replay()


def test_the_worker_does_no_python_work_for_each_buffer(app, tmp_path, in_workers):
    in_workers(f"""if True:
        import cProfile
        from mneme.worker import service
        def profiled(*arguments, serve=service.serve):
            with cProfile.Profile() as profile:
                serve(*arguments)
            profile.dump_stats({str(tmp_path / "profile")!r})
        service.serve = profiled""")
    calls = []
    for count in ("200", "4200"):
        record(tmp_path / count, [app, "table", count])
        assert instances(tmp_path / count)[0].replay().verified
        calls.append(pstats.Stats(str(tmp_path / "profile")).total_calls)
    assert calls[1] - calls[0] < 2000


def test_bad_arguments_are_refused_before_anything_runs(settled, tmp_path):
    directory = settled["relax"].kernel.path.parent
    for records, options, message in [
        (tmp_path, {}, "holds no records"),
        (directory, {"kernel": "absent"}, "no kernel matches"),
        (directory, {"workers": 0}, "workers must be at least 1"),
        (directory, {"l2": "tepid"}, "l2 must be warm or cold"),
        (directory, {"variant": mneme.Variant("a.cpp", source="", args="x")}, "several kernels"),
        ([settled["relax"]], {"kernel": "relax"}, "choose from a path"),
    ]:
        with pytest.raises(mneme.InputError, match=message):
            mneme.replay_records(records, **options)


def test_a_result_is_made_once_and_never_changed(settled, tmp_path, monkeypatch):
    def set_once(result, name, value):
        assert name not in vars(result)
        object.__setattr__(result, name, value)

    monkeypatch.setattr(mneme.ReplayResult, "__setattr__", set_once)
    variant = OnHost().variant("KERNEL clampAtZero(INDEX float *) {}")
    (replayed,) = mneme.replay_records([settled["clampAtZero"]], variant)
    assert replayed.result.status == "inconclusive"
    assert mneme.Search(settled["relax"], trials=2, results_dir=tmp_path).run().winner


def test_a_variant_that_is_wrong_in_many_buffers_gets_a_short_table(app, records, tmp_path):
    record(records, [app, "table", "200"])
    path = tmp_path / "edited.cpp"
    path.write_text(OnHost.PRELUDE + "KERNEL addToEach(INDEX int **t) { *t[THREAD] += 2; }")
    done = run_mneme("replay", "-rdb", records, "--variant", path, "--format", "table", status=1)
    assert "(and 199 more arrays)" in done.stdout
    assert "nondeterministic" not in done.stdout
    assert done.stdout.count("a bug") == 20
    assert " more arrays, which --format json lists" in done.stdout


def test_noise_in_many_arrays_of_integers_is_found_in_each_and_excused_in_none(
    app, records, tmp_path
):
    record(records, [app, "table", "200"])
    source = """#include <random>
        KERNEL addToEach(INDEX int **t) { *t[THREAD] += 3 + std::random_device()() % 4; }"""
    (replayed,) = mneme.replay_records(records, OnHost().variant(source))
    found = replayed.result.nondeterminism
    assert (len(found.ranges), found.explains_mismatch, found.policy) == (200, False, None)
    assert "look for a race" in replayed.result.error


@pytest.mark.parametrize("is_used", [True, False])
def test_a_worker_that_is_started_ahead_is_used_or_else_ended(monkeypatch, is_used):
    started, child = [], spawning.Child

    def start(*arguments, **options):
        started.append(child(*arguments, **options))
        return started[-1]

    monkeypatch.setattr(spawning, "Child", start)
    with spawning.worker_started_ahead(FIXTURES / "chunked"):
        assert len(started) == 1
        if is_used:
            assert errors_of(FIXTURES / "chunked") == [""]
    (worker,) = started
    assert worker._process.poll() is not None
