"""Which launches are recorded. Each test records, and reads the answer from the snapshots."""

import json
import os
import sys

import pytest

import mneme
from mneme import _core
from support import MNEME, RANK_VARIABLES, ROOT, instances, marks, only_kernel, record, run, tool

SCOPED = ("--filter-mode", "scoped")
FIRST_FOUR = [0, 1, 2, 3, 100, 101, 102, 103]


@pytest.fixture
def recorded(app, records):
    """Records a case, by default 25 launches of foo and bar with growing grids."""

    def recorded(*flags, case="loop 25 growing", **options):
        done = record(records, [app, *case.split()], *flags, **options)
        assert done.stdout == f"{case.split()[0]} ok\n"
        recorded.stderr = done.stderr
        return marks(records)

    return recorded


@pytest.fixture
def filter_file(tmp_path):
    def filter_file(**recording):
        (tmp_path / "filter.yaml").write_text(json.dumps({"recording": recording}))
        return "--filter-config", tmp_path / "filter.yaml"

    return filter_file


def override(pattern, **counts):
    return {"match": {"demangled_regex": pattern}, **counts}


@pytest.fixture
def refusal(records, tmp_path):
    """The message of a `record` that must stop before the program starts."""

    def refusal(*flags, **options):
        done = record(records, ["touch", tmp_path / "started"], *flags, status=2, **options)
        assert not (tmp_path / "started").exists()
        return done.stderr

    return refusal


class TestScopes:
    @pytest.mark.parametrize(
        ("case", "expected"),
        [
            pytest.param("iteration", [5, 105], id="spec: a wildcard covers helpers' kernels"),
            pytest.param("one_kernel", [5], id="spec: a kernel's scope selects it while it lives"),
            pytest.param("nested", [1], id="spec: the innermost matching scope decides"),
            pytest.param("mixed_nesting", [2, 4], id="spec: scopes for other kernels are ignored"),
            pytest.param("selectors", [2, 4, 5], id="spec: templates and overloads, by address"),
            pytest.param("workers", [2], id="spec: worker threads need their own scopes"),
            pytest.param("null", [], id="spec: null pointers throw invalid_argument"),
            pytest.param("loop 3 same", [], id="spec: nothing is recorded without a scope"),
            pytest.param("exception", [1], id="an exception closes the scope"),
        ],
    )
    def test_scoped_mode(self, recorded, case, expected):
        assert recorded(*SCOPED, "--keep-repeats", case=case) == expected

    def test_spec_memory_allocated_before_a_scope_is_recorded(self, recorded, records):
        recorded(*SCOPED, case="one_kernel")
        assert instances(records)[0].prologue.buffer("mark").array().tolist() == [204]

    def test_spec_all_kernels_execute_whether_or_not_recorded(self, recorded, records):
        recorded(*SCOPED, case="iteration")
        before = sorted(int(i.prologue.buffer("mark").array()[0]) for i in instances(records))
        assert before == [5, 104]

    def test_spec_default_mode_ignores_scopes(self, recorded):
        assert recorded(case="iteration") == [0, 100]

    def test_spec_config_mode_ignores_scopes(self, recorded, filter_file):
        assert recorded(*filter_file(), case="iteration") == [0, 100]

    def test_launches_outside_a_scope_count_and_the_summary_names_them(self, recorded, records):
        recorded(*SCOPED, case="iteration")
        assert [instance.launch_number for instance in instances(records)] == [5, 5]
        assert "passed over 14 launches outside an enabled mneme::record_scope" in recorded.stderr

    @pytest.mark.parametrize("case", ["null", "bad_arguments", "iteration"])
    def test_the_program_runs_the_same_outside_mneme_record(self, app, tmp_path, case):
        done = run(app, case, cwd=tmp_path)
        assert (done.stdout, done.stderr, list(tmp_path.iterdir())) == (f"{case} ok\n", "", [])


class TestModes:
    @pytest.mark.parametrize("mode", ["scope", "everything", ""])
    def test_spec_invalid_modes_are_rejected(self, refusal, mode):
        assert "--filter-mode" in refusal("--filter-mode", mode)

    @pytest.mark.parametrize("mode", ["scoped", "default"])
    def test_spec_a_filter_file_is_an_error_in_another_mode(self, refusal, filter_file, mode):
        assert f"with --filter-mode {mode}" in refusal("--filter-mode", mode, *filter_file())

    def test_config_mode_needs_a_file(self, refusal):
        assert "needs a file" in refusal("--filter-mode", "config")

    def test_a_bad_file_stops_before_the_program_starts(self, refusal, filter_file):
        assert "every must be at least 1" in refusal(*filter_file(defaults={"every": 0}))
        assert "absent.yaml: cannot be read" in refusal("--filter-config", "absent.yaml")

    @pytest.mark.parametrize("flags", [(), ("--filter-mode", "default")])
    def test_spec_the_default_is_four_configurations_of_all_kernels(self, recorded, flags):
        assert recorded(*flags) == FIRST_FOUR

    @pytest.mark.parametrize("mode", ["scoped", "config"])
    def test_spec_other_modes_ignore_the_controls_with_a_warning(self, recorded, filter_file, mode):
        flags = SCOPED if mode == "scoped" else filter_file()
        variables = {
            "MNEME_SKIP_RECORDINGS": "x",
            "MNEME_MAX_RECORDINGS": "0",
            "MNEME_RR_KERNELS": "(",
        }
        found = recorded(*flags, "-sr", "7", "-mr", "no", env=variables, case="iteration")
        assert found == ([5, 105] if mode == "scoped" else [0, 100])
        (warning,) = [line for line in recorded.stderr.splitlines() if "warning" in line]
        assert all(name in warning for name in ("-sr", "-mr", *variables))


class TestConfigMode:
    @pytest.mark.parametrize("mode", [("--filter-mode", "config"), ()], ids=["full", "shorthand"])
    def test_spec_example_file(self, recorded, mode):
        file = ROOT / "examples" / "filter.yaml"
        assert recorded(*mode, "--filter-config", file) == [5, 101, 111, 121]

    def test_spec_built_in_defaults(self, recorded, filter_file):
        assert recorded(*filter_file()) == FIRST_FOUR

    def test_spec_the_first_matching_override_changes_only_its_fields(self, recorded, filter_file):
        overrides = [override("oo", skip=2), override("foo", skip=9, max_records=1)]
        flags = filter_file(defaults={"every": 3, "max_records": 2}, kernel_overrides=overrides)
        assert recorded(*flags) == [2, 5, 100, 103]

    @pytest.mark.parametrize(
        ("shapes", "flags", "expected"),
        [("same", (), [1]), ("growing", (), [1, 3, 5]), ("same", ("--keep-repeats",), [1, 3, 5])],
    )
    def test_a_repeat_uses_no_slot(self, recorded, filter_file, shapes, flags, expected):
        file = filter_file(
            defaults={"skip": 1, "every": 2, "max_records": 3},
            kernel_overrides=[override("bar", max_records=0)],
        )
        assert recorded(*file, *flags, case=f"loop 9 {shapes}") == expected

    def test_the_summary_names_each_pattern_that_matched_no_kernel(self, recorded, filter_file):
        recorded(*filter_file(kernel_overrides=list(map(override, ["^_Z", "foo", "fo+", "baz"]))))
        unmatched = [
            line.split("'")[1] for line in recorded.stderr.splitlines() if "matched" in line
        ]
        assert unmatched == ["^_Z", "baz"]

    def test_a_templates_name_starts_with_its_return_type(self, recorded, filter_file):
        only = [override("^void generic<double>", max_records=1)]
        flags = filter_file(defaults={"max_records": 0}, kernel_overrides=only)
        assert recorded(*flags, case="selectors") == [2]


class TestDefaultMode:
    def test_spec_example_command(self, recorded):
        assert recorded("-sr", "5", "-mr", "2", env={"MNEME_RR_KERNELS": "foo"}) == [5, 6]

    def test_spec_long_options(self, recorded):
        flags = ("--per-kernel-skip-recordings", "3", "--per-kernel-max-recordings", "1")
        assert recorded(*flags) == [3, 103]

    @pytest.mark.parametrize(
        ("flags", "expected"),
        [
            pytest.param((), [7, 107], id="spec: the environment variables apply"),
            pytest.param(("-sr", "0", "-mr", "4"), FIRST_FOUR, id="spec: explicit 0 and 4 win"),
            pytest.param(("-mr", "0"), [], id="spec: an explicit maximum of 0 wins"),
        ],
    )
    def test_precedence(self, recorded, flags, expected):
        variables = {"MNEME_SKIP_RECORDINGS": "7", "MNEME_MAX_RECORDINGS": "1"}
        assert recorded(*flags, env=variables) == expected

    def test_spec_the_maximum_counts_unique_configurations(self, recorded, records):
        assert recorded(case="loop 6 same") == [0, 100]
        assert [kernel.total_launches for kernel in mneme.open_records(records)] == [6, 6]
        assert [instance.occurrences for instance in instances(records)] == [6, 6]

    def test_the_kernel_pattern_sees_the_mangled_name_too(self, recorded):
        assert recorded("-mr", "1", env={"MNEME_RR_KERNELS": "^_Z3bar"}) == [100]

    def test_a_different_rule_starts_a_new_configuration(self, recorded):
        assert recorded(case="changing_rule") == [0, 2, 4]

    @pytest.mark.parametrize(
        ("flags", "variables", "message"),
        [
            (("-sr", "-1"), {}, "-sr/--per-kernel-skip-recordings must be at least 0"),
            ((), {"MNEME_MAX_RECORDINGS": "2.5"}, "MNEME_MAX_RECORDINGS must be a whole number"),
            ((), {"MNEME_RR_KERNELS": "a)(b"}, "MNEME_RR_KERNELS is not an ECMAScript"),
            (("-rr", "0-3"), {}, "-rr/--record-ranks must be `all` or ranks"),
            (("-rbd", "x"), {}, "No such option"),
        ],
    )
    def test_bad_controls_stop_before_the_program(self, refusal, flags, variables, message):
        assert message in refusal(*flags, env=variables)

    @pytest.mark.parametrize(
        ("pattern", "expected"),
        [(".*foo.*", []), (".*long.*int.*", [1]), (r"^(v).*(int), \2", [1])],
    )
    def test_a_64_kib_name_does_not_crash_the_program(self, recorded, records, pattern, expected):
        assert recorded(case="long_name", env={"MNEME_RR_KERNELS": pattern}) == expected
        assert not expected or len(only_kernel(records).demangled_name) > 65536

    @pytest.mark.parametrize(
        ("pattern", "name", "matches"),
        [
            ("^b|c$", "abc", True),
            ("^b|b$", "abc", False),
            (r"\bfoo\b", "a foo(", True),
            (r"\bfoo\b", "afoo(", False),
            ("^(?!.*double)void", "void f<float>", True),
            ("^(?!.*double)void", "void f<double>", False),
            (r"<(\w+), \1>", "f<int, long>", False),
            ("", "anything", True),
        ],
    )
    def test_patterns_are_unanchored_ecmascript(self, pattern, name, matches):
        assert _core.NamePattern(pattern).matches(name) == matches


class TestRanks:
    @pytest.mark.parametrize(
        ("ranks", "rank", "enabled"),
        [
            pytest.param([0, 2], 2, True, id="spec: a listed rank records"),
            pytest.param([0, 2], 1, False, id="spec: an unlisted rank does not"),
            pytest.param("all", 7, True, id="spec: all"),
            pytest.param([], 0, False, id="spec: an empty list disables all ranks"),
        ],
    )
    def test_the_files_ranks(self, recorded, filter_file, ranks, rank, enabled):
        flags = filter_file(defaults={"ranks": ranks})
        assert bool(recorded(*flags, env={"PMI_RANK": str(rank)})) == enabled
        assert enabled or f"recorded nothing: rank {rank} is not enabled" in recorded.stderr

    def test_the_option_beats_the_variable_which_beats_the_file(self, recorded, filter_file):
        flags = filter_file(defaults={"ranks": "all"})
        variables = {"RANK": "1", "MNEME_RECORD_RANKS": "0"}
        assert not recorded(*flags, env=variables)
        assert recorded(*flags, "-rr", "1,3", env=variables)

    def test_only_rank_0_records_by_default(self, recorded):
        assert not recorded(*SCOPED, case="iteration", env={"SLURM_PROCID": "1"})

    def test_a_task_that_openpbs_spawns_on_the_first_node_is_rank_0(self, recorded):
        variables = {"PBS_TASKNUM": "00000002", "PBS_NODENUM": "0"}
        assert recorded(*SCOPED, case="iteration", env=variables)

    def test_the_innermost_launcher_decides(self, app, records):
        """A case has a command line for each launcher, which is a process of its own."""
        torchrun = "LOCAL_RANK=0 RANK"
        cases = [
            *([f"{name}=N"] for name in RANK_VARIABLES if name != "LOCAL_RANK"),
            ["FLUX_TASK_RANK=-1 OMPI_COMM_WORLD_RANK=x PMI_RANK= MPI_RANK=2x SLURM_PROCID=N"],
            ["PBS_TASKNUM=1 RANK=N"],
            ["PBS_TASKNUM=4000000A PBS_NODENUM=N"],
            ["PBS_TASKNUM=80000001 PBS_NODENUM=99", "OMPI_COMM_WORLD_RANK=N"],
            ["SLURM_PROCID=0 RANK=N"],
            [f"SLURM_PROCID=99 {torchrun}=N"],
            ["SLURM_PROCID=99 PMIX_RANK=N"],
            ["SLURM_PROCID=N RANK=99"],
            ["FLUX_TASK_RANK=99", "OMPI_COMM_WORLD_RANK=N"],
            ["OMPI_COMM_WORLD_RANK=99", "FLUX_TASK_RANK=N"],
            ["PMIX_RANK=99 SLURM_PROCID=99", f"{torchrun}=N"],
            [f"{torchrun}=99", "SLURM_PROCID=N"],
        ]
        lines = ['PBS_TASKNUM=1 "$0" nested']
        for rank, launchers in enumerate(cases, 2):
            words = [f"{each} sh -c 'env \"$@\"; :' sh" for each in launchers]
            lines.append(" ".join(words).replace("=N", f"={rank}") + ' "$0" nested')
        record(records, ["sh", "-c", "\n".join(lines), app], "-rr", "all")
        ranks = {kernel.path.parent.name for kernel in mneme.open_records(records)}
        assert ranks == {"records", *(f"rank{rank}" for rank in range(2, len(cases) + 2))}

    @pytest.mark.parametrize("outside", ["mpirun", "mneme"])
    @pytest.mark.parametrize("ranks", ["all", "0"])
    def test_two_mpi_ranks(self, app, records, outside, ranks):
        if "Open MPI" not in run(tool("mpirun"), "--version").stdout:
            pytest.skip("the options below are Open MPI's")
        mpirun = [tool("mpirun"), "-n", "2", "--oversubscribe"]
        mpirun += ["--allow-run-as-root"] if os.geteuid() == 0 else []
        # On this machine only, over no network.
        mpirun += ["--host", "localhost:2", "--mca", "plm_rsh_agent", "false"]
        recorder = [*MNEME, "record", "-rdb", records, "-rr", ranks, "--"]
        prefix = mpirun + recorder if outside == "mpirun" else recorder + mpirun
        assert run(*prefix, app, "loop", "1", "same").stdout == "loop ok\n" * 2
        assert marks(records) == ([0, 100, 1000, 1100] if ranks == "all" else [0, 100])
        assert ranks == "0" or marks(records / "rank1") == [1000, 1100]


PYTHON_PRELUDE = """
import ctypes, sys, threading, mneme, numpy as np
library = ctypes.CDLL(sys.argv[1])
library.allocateInts.restype = ctypes.POINTER(ctypes.c_int)
memory = library.allocateInts(ctypes.c_size_t(16))
array = np.ctypeslib.as_array(memory, [16])
mneme.annotate(array[:1], tag="mark")
launch = lambda mark: library.launchFoo(memory, mark)
def in_thread(work):
    thread = threading.Thread(target=work); thread.start(); thread.join()
"""


class TestPython:
    @pytest.fixture
    def run_python(self, app, records):
        def run_python(script):
            command = [sys.executable, "-c", PYTHON_PRELUDE + script, app.parent / "libcases.so"]
            record(records, command, *SCOPED, "--keep-repeats")
            return marks(records)

        return run_python

    def test_scopes(self, run_python):
        script = """
with mneme.record_scope():
    launch(1)
    in_thread(lambda: launch(2))
    with mneme.record_scope(False):
        launch(3)
with mneme.record_scope(np.int64(5) == 5, all_threads=True):
    in_thread(lambda: launch(4))
    in_thread(mneme.record_scope(False)(lambda: launch(5)))
try:
    with mneme.record_scope():
        raise KeyError
except KeyError:
    launch(6)
"""
        assert run_python(script) == [1, 4]

    def test_an_annotation_has_the_arrays_extent_and_ends_with_its_storage(
        self, run_python, records
    ):
        script = """
other = np.frombuffer(memoryview(array), np.float32)
mneme.annotate(other[4:12].reshape(2, 4).T[::-1], threshold=0.5, norm="l2", tag="view")
with mneme.record_scope():
    launch(1)
    del other
    launch(2)
"""
        run_python(script)
        first, second = (instance.epilogue for instance in instances(records))
        view = first.buffer("view")
        assert (view.address - first.buffer("mark").address, view.size) == (16, 32)
        assert view.metadata == mneme.Metadata("f32", 0.5, "absolute", "l2", "view")
        assert second.buffer(view.address).metadata == mneme.Metadata()

    def test_the_cuda_array_interface(self, run_python, records):
        script = """
class Foreign:
    __cuda_array_interface__ = {
        "data": (array.ctypes.data + 8, False), "shape": (3,), "typestr": "<c8", "version": 3}
foreign = Foreign()
mneme.annotate(foreign, tag="complex")
with mneme.record_scope():
    launch(1)
"""
        run_python(script)
        buffer = instances(records)[0].epilogue.buffer("complex")
        assert (buffer.size, buffer.metadata.builtin) == (24, "f32")
