"""Commands keep what was there, tell of what did not finish, and leave nothing behind."""

import os
import resource
import signal
import subprocess
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

import mneme
from host_project import KERNEL, RIGHT
from support import MNEME, instances, record, run_mneme

BODY = "  y[index.global()] = op("


def edited(prelude, statement):
    source = KERNEL.replace('#include "op.hpp"', f"{prelude}\n{RIGHT}")
    return source.replace(BODY, f"{statement}\n{BODY}")


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except (FileNotFoundError, ProcessLookupError):
        return True


def test_record_trims_only_its_own_records(project):
    record(project.records, [project.new / "app"], "--trim", "--capture-mode", "full")
    said = record(project.records, [project.new / "app"], "--trim").stderr
    assert " of 1 record; they took" in said
    (old,) = instances(project.instance.kernel.path)
    assert (old.is_trimmed, old.prologue_path) == (False, project.instance.prologue_path)


def test_a_hunted_launch_and_a_good_one_never_replace_each_other(project):
    def finite():
        return sorted(bool(each.after("arg1")[0] < 1e38) for each in instances(project.records))

    record(project.records, [project.old / "app", "huge"], "--on", "nan")
    assert finite() == [False, True]
    record(project.records, [project.old / "app"])
    assert finite() == [False, True]


class TestJunit:
    @pytest.fixture
    def report(self, project):
        """A green one."""
        path = project.root / "report.xml"
        mneme.write_junit(mneme.replay_records(project.records), path)
        assert not self.failures(path)
        return path

    def failures(self, report):
        return [each.get("message") for each in ElementTree.parse(report).iter("failure")]

    def test_jenkins_takes_the_record_for_the_class(self, project, report):
        package, _, name = (
            ElementTree.parse(report).find(".//testcase").get("classname").rpartition(".")
        )
        assert (name, "." in package) == (project.instance.kernel.path.stem, False)

    @pytest.mark.parametrize("mistake", ["--no-such-option", "--variant=missing.txt"])
    def test_a_run_that_does_not_start_leaves_a_failure(self, project, report, mistake):
        run_mneme("replay", "-rdb", project.records, mistake, f"--junit={report}", status=2)
        assert self.failures(report) == ["the replay did not start, or was killed"]

    def test_an_interrupted_run_leaves_a_failure(self, project, report):
        mark = project.root / "started"
        statement = f'close(creat("{mark}", 0600)); pause();'
        project.write({"src/k.cpp": edited("#include <fcntl.h>\n#include <unistd.h>", statement)})
        options = "-rdb", project.records, "--variant", project.source, "--junit", report
        with subprocess.Popen([*MNEME, "replay", *options], stdout=subprocess.DEVNULL) as replay:
            wait_until(mark.exists)
            replay.terminate()
        assert self.failures(report) == ["the replay was interrupted"]


def test_a_failed_assertion_is_in_the_error_and_not_on_stderr(project, capfd):
    variant = mneme.Variant("k.cpp", source=edited("#include <cassert>", "assert(x[0] < 0);"))
    (each,) = mneme.replay_records(project.records, variant)
    assert each.result.error.endswith("Assertion `x[0] < 0' failed")
    assert "Assertion" not in capfd.readouterr().err


def test_the_children_of_a_variant_end_with_its_worker(project):
    statement = f"""static const int child = fork();
  if (child == 0) for (;;) pause();
  if (index.global() == 0) std::ofstream("{project.root}/child") << child;"""
    source = edited("#include <fstream>\n#include <unistd.h>", statement)
    list(mneme.replay_records(project.records, mneme.Variant("k.cpp", source=source), iterations=1))
    child = int((project.root / "child").read_text())
    wait_until(lambda: has_ended(child))


def test_the_next_run_removes_what_a_killed_one_has_left_and_no_more(project):
    project.write({"src/op.hpp": RIGHT})
    list(
        mneme.replay_records(project.records, project.source, iterations=1, save=project.root / "f")
    )
    command = [*MNEME, "run", "--use", "f", "--", "sh", "-c", "echo; exec sleep 60"]
    options = {"cwd": project.root, "stdout": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen(command, **options) as first:
        first.stdout.readline()
        run_mneme("run", "--use", "f", "--", "true", cwd=project.root)
        assert len(list(project.root.glob(".mneme-replacing-*"))) == 1
        os.killpg(first.pid, signal.SIGKILL)
    run_mneme("run", "--use", "f", "--", "true", cwd=project.root)
    assert not list(project.root.glob(".mneme-replacing-*"))


@pytest.mark.parametrize("command", ["export", "copy"])
def test_a_write_that_fails_names_its_file(project, command):
    """A limit on the size of files fails as a full disk does: in a write, which has no path."""

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    words = ["export", "--all-memory", "-rdb"] if command == "export" else ["copy"]
    target = project.root / ("out.npz" if command == "export" else "out")
    done = run_mneme(*words, project.records, target, status=2, preexec_fn=limit)
    assert str(target) in done.stderr
    assert "[Errno" not in done.stderr
