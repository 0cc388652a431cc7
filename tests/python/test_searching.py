"""Origins, `--on` and trimming on the host vendor, and what the recorder asks of Python."""

import signal
import sys
from pathlib import Path

import pytest

import mneme
from mneme.judge import trimming
from search_suite import FAR, HuntSuite, OriginSuite, Searching, TrimSuite, copy_records
from support import file_contents, instances, record, run, run_mneme
from variant_suite import OnHost


class TestOriginsOnHost(OnHost, OriginSuite):
    @pytest.mark.parametrize(
        ("flags", "said"),
        [
            (("--range", "("), "--range "),
            (("-k", "["), "-k/--kernel "),
            (("--on", "nan:i32"), "--on must be fault, nan or nan:TYPE"),
            (("--on", "fault", "--survey"), "--on cannot be used with --survey"),
            (("--group-by", "line"), "--group-by needs --survey"),
            (("--no-hooks", "--range", "a"), "--no-hooks cannot be used with"),
        ],
    )
    def test_bad_options_are_named_and_nothing_runs(self, records, flags, said):
        done = record(records, ["echo", "started"], *flags, status=2)
        assert (done.stdout, said in done.stderr) == ("", True)

    def test_the_option_beats_the_variable_and_a_range_may_match_nothing(self, program, records):
        env = {"MNEME_RR_KERNELS": "relax"}
        said = record(records, [program, "sizes"], "-k", "step", "--range", "x", env=env).stderr
        assert "passed over 6 launches that --range does not match" in said
        assert "--range 'x' matched no launch" in said

    def test_the_users_own_tools_stay(self, program, records):
        done = record(records, [program, "kokkos"], env={"KOKKOS_PROFILE_LIBRARY": "other.so"})
        assert done.stdout == "fences 1\n"
        assert "KOKKOS_PROFILE_LIBRARY names another tool" in done.stderr
        record("plain", [program, "ranges"], "--no-hooks", "-sr", 1)
        assert instances("plain")[0].origin == mneme.Origin()

    @pytest.mark.parametrize(
        "line",
        [
            "export KOKKOS_PROFILE_LIBRARY=other.so",
            '. "$(dirname "$0")/$NAME.sh"',
            'if true; then eval "$SETTING"; fi',
            'module() { export "$SETTING"; }\nmodule load kokkos-tools',
        ],
    )
    def test_kokkos_never_gets_two_tools_from_a_script(self, records, tmp_path, line):
        """It aborts if both of its variables are set."""
        setting = "KOKKOS_PROFILE_LIBRARY=other.so"
        (tmp_path / "tools.sh").write_text(f"export {setting}")
        (tmp_path / "job.sh").write_text(f"set -a\n{line}\nenv | grep ^KOKKOS")
        given = {"NAME": "tools", "SETTING": setting}
        assert record(records, ["sh", tmp_path / "job.sh"], env=given).stdout == f"{setting}\n"

    def test_a_plain_script_keeps_kokkoss_labels(self, records, tmp_path):
        (tmp_path / "README.md").write_text("This times one\nmodule of the program.")
        script = "cd . # The source of a module; see README.md\nenv | grep ^KOKKOS"
        (tmp_path / "job.sh").write_text(script)
        assert record(records, ["sh", tmp_path / "job.sh"]).stdout.startswith("KOKKOS_TOOLS_LIBS=")


class TestHuntsOnHost(OnHost, HuntSuite):
    pass


class TestTrimmingOnHost(OnHost, TrimSuite):
    #: Without a tracer, what lies between two written parts of an array is kept.
    MOST_HELD = 4 * FAR + (320 << 10)

    @pytest.mark.parametrize("step", ["write_trimmed", "adopt_snapshots", "collect"])
    def test_a_kill_loses_nothing_and_the_next_run_finishes(self, whole, records, step):
        copy_records(whole, records)
        script = f"""import os, mneme.judge.trimming as trimming
real = trimming.{step}
def killed(*arguments):
    {"real(*arguments)" if step == "write_trimmed" else "pass"}
    os.kill(os.getpid(), 9)
trimming.{step} = killed
trimming.trim_records("records")"""
        run(sys.executable, "-c", script, status=-signal.SIGKILL)
        (instance,) = instances(records)
        assert (instance.is_trimmed, instance.after("y")[1]) == (
            step == "collect",
            pytest.approx(2 + 1 / 7),
        )
        mneme.trim_records(records)
        assert len(list(records.glob("*.mneme"))) == 2
        assert sum(map(len, file_contents(records / "mneme-chunks").values())) < 5 * FAR

    def test_a_trimmed_form_that_does_not_verify_is_not_adopted(self, whole, records, monkeypatch):
        copy_records(whole, records)
        before, real = file_contents(records), trimming.write_trimmed

        def without_input(prologue, epilogue, kept, _blank, paths):
            real(prologue, epilogue, kept, kept, paths)

        monkeypatch.setattr("mneme.judge.trimming.write_trimmed", without_input)
        ((_, why),) = mneme.trim_records(records).left_alone
        assert why.startswith("without the memory that it was not seen to use")
        assert file_contents(records) == before


#: It stands in for PyTorch, as far as the recorder asks it. A pool of 4 MiB has two live blocks of
#: 4 KiB with free memory between them, and one more right behind the second.
SCRIPT = """import ctypes, sys, types
library = ctypes.{loader}(sys.argv[1])
library.allocateFloats.restype = ctypes.c_void_p
pool = library.allocateFloats(1 << 20)
def block(size, requested=0):
    return dict(size=size, requested_size=requested, state="active" if requested else "inactive")
blocks = [block(4608, 4096), block(1 << 20), block(4096, 4096), block(512, 512)]
class Tensor:
    is_cuda, dtype, shape = True, "torch.float32", (32, 32)
    data_ptr, nbytes = lambda self: pool, lambda self: 4096
    untyped_storage = lambda self: self
torch = sys.modules["torch"] = types.SimpleNamespace(Tensor=Tensor)
torch.nn = types.SimpleNamespace(Parameter=type("Parameter", (), dict()))
torch._C = types.SimpleNamespace(_is_cow_tensor=lambda tensor: False)
torch.cuda = sys.modules["torch.cuda"] = types.SimpleNamespace(
    _initialized=True, get_allocator_backend=lambda: "native", memory_snapshot=lambda: {snapshot})
x = Tensor()
def forward(offset):
    library.launchInvert(ctypes.c_void_p(pool + offset), ctypes.c_void_p(pool + 4608 + (1 << 20)))
forward(0)
forward(65536)
"""
SEGMENT = "[dict(address=pool, total_size=4 << 20, segment_pool_id=({}, 0), blocks=blocks)]"
USUAL_SEGMENT = SEGMENT.format(0)


class TestInPython(OnHost, Searching):
    def record(self, program, *flags, loader="CDLL", snapshot=USUAL_SEGMENT):
        Path("model.py").write_text(SCRIPT.format(loader=loader, snapshot=snapshot))
        command = [sys.executable, "model.py", program.with_name("libsearched.so")]
        return record("records", command, "--keep-repeats", *flags).stderr

    # With PyDLL, the launching thread holds the GIL.
    @pytest.mark.parametrize("loader", ["CDLL", "PyDLL"])
    def test_a_record_has_its_line_and_only_the_blocks_it_reaches(self, program, loader):
        self.record(program, loader=loader)
        first, freed = instances("records")
        assert [(each.line, each.function) for each in first.origin.frames] == [
            (19, "forward"),
            (20, "<module>"),
        ]
        assert [each.size for each in first.prologue.buffers] == [4096, 4096]
        assert (first.arguments[0].array.shape, "freed" in first.hazards) == ((32, 32), False)
        assert first.replay(iterations=1).verified
        assert "in memory that PyTorch has freed" in freed.hazards["freed"]

    def test_a_line_selects_launches_and_a_graphs_pool_stays_whole(self, program):
        self.record(program, "--range", r"model\.py:21$", snapshot=SEGMENT.format(1))
        (instance,) = instances("records")
        assert (instance.launch_number, instance.prologue.buffers[0].size) == (1, 4 << 20)
        shown = run_mneme("inspect", "records", "--format", "table").stdout
        assert "model.py:19 in forward" in shown

    def test_an_error_in_python_costs_only_detail(self, program):
        said = self.record(program, snapshot="1 / 0")
        assert "hold more of PyTorch's memory than they need: ZeroDivisionError" in said
        assert [each.prologue.buffers[0].size for each in instances("records")] == [4 << 20] * 2
