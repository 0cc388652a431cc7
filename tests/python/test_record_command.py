"""`mneme record` leaves the program as it is, and earlier records whole."""

import json
import os
import re
import resource
import shlex
import signal
import subprocess
import sys

import pytest

import mneme
from mneme._support.installation import RECORDER_LIBRARY
from support import (
    MNEME,
    editing,
    file_contents,
    files_beside_store,
    instances,
    marks,
    only_kernel,
    record,
    replay,
    run,
    run_mneme,
    tool,
)


def test_status_stdin_stdout_and_options_pass_through(records):
    done = record(records, ["sh", "-c", 'cat; echo "$0"; exit 7', "--help"], input="in\n", status=7)
    assert done.stdout == "in\n--help\n"
    assert "recorded nothing: the program started neither CUDA nor the host vendor" in done.stderr
    assert list(records.iterdir()) == []


def test_the_program_gets_its_own_environment_signal_state_and_files(records):
    reading, writing = os.pipe()
    script = (
        f"grep -E '^Sig(Blk|Ign)' /proc/self/status; echo ${{LC_CTYPE-unset}}; ls /dev/fd/{writing}"
    )
    options = {"env": {"LANG": "C", "LC_ALL": "", "LC_CTYPE": ""}, "pass_fds": [writing]}
    alone = run("bash", "-c", script, **options).stdout
    assert record(records, ["bash", "-c", script], **options).stdout == alone
    os.close(reading)
    os.close(writing)


@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_is_passed_on(records, sent):
    command = [*MNEME, "record", "-rdb", records, "--", "sh", "-c", "echo ready; exec sleep 60"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as recorder:
        assert recorder.stdout.readline() == b"ready\n"
        recorder.send_signal(sent)
        assert f"killed by signal {sent.value}".encode() in recorder.communicate(timeout=30)[1]
    assert recorder.returncode == 128 + sent


def test_bad_commands_and_directories_exit_2(records, tmp_path):
    assert "cannot run 'no-such-program'" in record(records, ["no-such-program"], status=2).stderr
    assert "the program to run is empty" in record(records, [""], status=2).stderr
    (tmp_path / "file").touch()
    assert (
        "cannot write to the record directory"
        in record(tmp_path / "file", ["true"], status=2).stderr
    )


def test_the_directory_is_the_option_else_the_variable_else_the_current_one(app, tmp_path):
    command = ("--", "sh", "-c", f"cd / && {shlex.quote(str(app))} nested")
    options = {"cwd": tmp_path, "env": {"MNEME_DATA_DIR": "b/c"}}
    run_mneme("record", "--record-db-dir", "a \udcff", *command, **options)
    assert not (tmp_path / "b").exists()
    run_mneme("record", *command, **options)
    assert marks(tmp_path) == []
    run_mneme("record", *command, cwd=tmp_path)
    assert [marks(tmp_path / name) for name in ("a \udcff", "b/c", ".")] == [[1]] * 3


def test_the_summary(app, records):
    lines = record(records, [app, "loop", "6", "growing"]).stderr.splitlines()
    files = file_contents(records)
    size = sum(len(files[name]) for name in files if not name.endswith((".json", ".index")))
    assert lines == [
        f"mneme: recorded 8 launches of 2 kernels ({size / 1024:.1f} KiB) in {records}",
        "mneme:   bar(mneme::host::Index, int*, int)",
        "mneme:   foo(mneme::host::Index, int*, int)",
        "mneme: passed over 4 launches beyond the kernel's maximum number of records",
        f"mneme: next: mneme replay -rdb {records}",
    ]
    assert run_mneme("-v", "critical", "record", "-rdb", records, app, "nested").stderr == ""


def test_the_directory_has_the_documented_names_and_keys(app, records):
    record(records, [app, "scale"])
    kernel = only_kernel(records)
    content = json.loads(kernel.path.read_text())
    ((key, instance),) = content["instances"].items()
    assert kernel.path.name == f"{content['StaticHash']}.json"
    assert instance["Prologue"] == f"DeviceState.prologue.{content['StaticHash']}.{key}.mneme"
    assert instance["Epilogue"] == f"DeviceState.epilogue.{content['StaticHash']}.{key}.mneme"
    assert (content["ArgNames"], content["Specializations"]) == (["x", "a"], [False, False])
    assert instance["Args"][1] == "0000000000000040"
    assert re.fullmatch(r"mneme-code/\d+\.so", *content["Modules"])
    assert len(files_beside_store(records)) == 4


def test_a_later_run_replaces_an_instance_only_once_its_own_is_whole(app, records):
    record(records, [app, "moody"])
    (first,) = instances(records)
    with editing(first.kernel.path) as (content, _):
        content["Note"] = "mine"
    first_files = {path: path.read_bytes() for path in (first.prologue_path, first.epilogue_path)}

    record(records, [app, "moody"], env={"KERNEL_DOES": "kill"}, status=128 + 9)
    assert [each.epilogue is None for each in instances(records)] == [False, True]
    assert only_kernel(records).total_launches is None
    assert {path: path.read_bytes() for path in first_files} == first_files

    record(records, [app, "moody", "0.5"])
    (last,) = instances(records)
    assert (last.id, last.epilogue.buffer("x").metadata.threshold) == (first.id, 0.5)
    assert len(files_beside_store(records)) == 4
    assert last.kernel.total_launches == 1
    assert json.loads(last.kernel.path.read_text())["Note"] == "mine"


def test_processes_of_one_run_never_overwrite_each_other(app, records):
    script = 'for n in 1 2 3 4; do "$0" loop 2 same & done; wait'
    record(records, ["sh", "-c", script, app])
    ids = {instance.id for instance in instances(records)}
    assert marks(records) == [0] * 4 + [100] * 4
    assert [kernel.total_launches for kernel in mneme.open_records(records)] == [8, 8]
    record(records, ["sh", "-c", script, app])
    assert len(instances(records)) == 8
    assert {instance.id for instance in instances(records)} == ids


@pytest.mark.parametrize("store", ["shared", "inline"])
def test_a_capture_that_cannot_be_written_costs_only_its_record(app, records, tmp_path, store):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    (tmp_path / "buffer").write_bytes(os.urandom(8 << 20))
    command = [app, "flip", tmp_path / "buffer"]
    done = record(records, command, "--snapshot-store", store, preexec_fn=limit_files)
    assert done.stdout == "flip ok\n"
    assert re.search("dropped 1 launch: cannot write .*: File too large", done.stderr)
    assert file_contents(records) == {}


def test_a_child_that_calls_exit_directly_keeps_its_record_and_is_named(app, records):
    done = record(records, ["sh", "-c", 'cd / && "$0" fork | cat', app])
    assert "1 process ended by _exit or a signal, so launch counts may be too low" in done.stderr
    assert [each.incomplete for each in instances(records)] == [None] * 3
    assert "by _exit" not in record(records, [app, "scale"]).stderr


def test_a_child_that_outlives_the_program_goes_on_recording(app, records):
    command = [*MNEME, "record", "-rdb", records, "--", app, "lingers"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as recorder:
        assert recorder.wait() == 0
        assert len(instances(records)) == 1
        stdout, stderr = recorder.communicate()
    assert stdout == "lingers ok\n" * 2
    assert "1 process still running" in stderr
    assert [each.incomplete for each in instances(records)] == [None] * 2


@pytest.mark.parametrize("seconds", ["0", "-1", "nan"])
def test_a_capture_timeout_must_be_above_0(records, seconds):
    done = record(records, ["true"], "--capture-timeout", seconds, status=2)
    assert "--capture-timeout must be above 0" in done.stderr


def test_a_damaged_json_is_never_overwritten(app, records):
    record(records, [app, "scale"])
    path = only_kernel(records).path
    path.write_text("{ half")
    before = file_contents(records)
    assert "is damaged" in record(records, [app, "scale"]).stderr
    assert file_contents(records).items() >= before.items()


def test_a_kernels_exception_reaches_the_program_and_recording_goes_on(app, records):
    assert record(records, [app, "moody"], env={"KERNEL_DOES": "throw"}).stdout == "moody ok\n"
    assert [each.incomplete for each in instances(records)] == [
        "the kernel threw an exception",
        None,
    ]
    assert replay(records, "-k", "scale")[0]["verified"]


def test_a_host_kernel_in_the_executable_runs_and_is_refused_by_name(app, records):
    done = record(records, [app, "in_executable"])
    assert done.stdout == "in_executable ok\n"
    assert "dropped 1 launch: a host kernel and its launch must be in one shared" in done.stderr


def test_another_version_of_the_runtime_is_named(app, records, tmp_path):
    source = 'extern "C" unsigned mnemeRuntimeVersion() { return 99; }'
    run(tool("c++"), "-shared", "-fPIC", "-xc++", "-", "-o", tmp_path / "other.so", input=source)
    done = record(records, ["env", f"LD_PRELOAD={tmp_path / 'other.so'}", app, "scale"])
    assert done.stdout == "scale ok\n"
    assert "the program uses version 99 of libmnemert" in done.stderr
    assert instances(records) == []


def test_the_injection_needs_no_cuda_library_and_never_fails_the_driver(records):
    assert "libcu" not in run(tool("ldd"), RECORDER_LIBRARY).stdout
    script = (
        "import ctypes, os; "
        "print(ctypes.CDLL(os.environ['CUDA_INJECTION64_PATH']).InitializeInjection())"
    )
    done = record(records, [sys.executable, "-c", script])
    assert done.stdout == "1\n"
    assert re.search("NVIDIA driver cannot be loaded|launched no kernel", done.stderr)
