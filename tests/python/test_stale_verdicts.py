"""No verdict and no trial may be of other code than the user has now."""

import json
import shutil

import pytest

import mneme
from host_project import RIGHT, WRONG
from mneme.building.compile_database import Command
from mneme.building.own_command import bare_words
from support import build_for_host, instances, record, run_mneme, tool

VERIFIED, FAILED = "verified", "failed_verification"
#: It is recorded when it has converged. On other inputs it sleeps, or does what $ON_OTHERS says.
SOLVER = """#include "mneme/MnemeHost.hpp"
#include <csignal>
#include <cstdlib>
#include <unistd.h>
void solve(mneme::host::Index index, const float *b, const float *u, float *out) {
  const auto i = index.global();
  out[i] = u[i];
#ifndef WRONG
  if (u[i] != b[i] && i == 0 && std::getenv("ON_OTHERS") != nullptr)
    *std::getenv("ON_OTHERS") == 'k' ? std::raise(SIGKILL) : sleep(100);
  out[i] = b[i];
#endif
}
int main() {
  float *b = mneme::host::allocate<float>(64), *u = mneme::host::allocate<float>(64);
  for (int i = 0; i < 64; ++i) b[i] = u[i] = 1 + (i * 37 % 101) / 7.F;
  mneme::host::launch(solve, {1}, {64}, (const float *)b, (const float *)u,
                      mneme::host::allocate<float>(64));
}
"""


@pytest.mark.parametrize("mishap", ["sleep", "kill"])
def test_an_experiment_that_did_not_end_weakens_only_its_own_run(
    once, records, tmp_path, monkeypatch, mishap
):
    def build(directory):
        directory.mkdir()
        (directory / "solver.cpp").write_text(SOLVER)
        build_for_host(directory / "solver.cpp", directory)

    built = once("the solver", build)
    record(records, [built / "solver"])
    wrong = mneme.Variant(built / "solver.cpp", defines={"WRONG": 1})
    with monkeypatch.context() as patch:
        patch.setenv("ON_OTHERS", mishap)
        (weak,) = mneme.replay_records(records, wrong, iterations=1, timeout=0.3)
    assert weak.result.checks["inputs"].startswith("not run: the recorded kernel did not finish")
    assert any("`inputs` is incomplete" in each for each in weak.result.warnings)
    (later,) = mneme.replay_records(records, wrong, iterations=1)
    assert later.result.checks["inputs"] == "failed"


class TestBuilds:
    def test_a_header_that_shadows_another_or_a_link_that_leads_elsewhere(self, project):
        project.write({"inc/right.hpp": RIGHT, "inc/wrong.hpp": WRONG})
        (link := project.root / "inc" / "op.hpp").unlink()
        link.symlink_to("right.hpp")
        project.compile_by()
        with mneme.Replayer(project.instance) as replayer:
            assert replayer.run(project.source, iterations=1).status == VERIFIED
            project.write({"src/op.hpp": WRONG})
            assert replayer.run(project.source, iterations=1).status == FAILED
        (project.root / "src" / "op.hpp").unlink()
        assert project.status() == VERIFIED
        link.unlink()
        link.symlink_to("wrong.hpp")
        assert project.status() == FAILED

    def test_a_header_that_is_only_asked_for(self, project):
        asking = f'#if __has_include("tuned.hpp")\n{WRONG}\n#else\n{RIGHT}\n#endif\n'
        project.write({"inc/op.hpp": asking})
        project.compile_by()
        assert project.status() == VERIFIED
        project.write({"inc/tuned.hpp": ""})
        assert project.status() == FAILED

    def test_a_directory_that_only_the_preprocessor_is_told_of(self, project):
        flags = [f"-Wp,-I{project.root / 'inc'}"]
        assert project.status(flags=flags) == VERIFIED
        project.write({"inc/op.hpp": WRONG})
        assert project.status(flags=flags) == FAILED

    def test_another_compiler_at_the_same_path(self, project, monkeypatch):
        project.write({"src/op.hpp": RIGHT.replace("+", "SIGN")})
        monkeypatch.setenv("CXX", str(project.root / "cxx"))
        for sign, status in (("+", VERIFIED), ("-", FAILED)):
            project.write({"cxx": f'#!/bin/sh\nexec {tool("c++")} -DSIGN={sign} "$@"'})
            (project.root / "cxx").chmod(0o755)
            assert project.status() == status

    def test_a_command_may_set_variables(self, project):
        project.compile_by("env LC_ALL=C CPATH=inc c++")
        assert project.status() == VERIFIED

    @pytest.mark.parametrize(
        ("stated", "bare"),
        [
            ("nvcc --options-file a.rsp,b.rsp", "nvcc -DA -DB"),
            ("nvcc -optf=nested.rsp", "nvcc -DA"),
            ("nvcc -Xcompiler -MMD -DA", "nvcc -DA"),
            ("nvcc -Xcompiler=-fPIC,-MMD,-MF,k.d", "nvcc -Xcompiler=-fPIC"),
            ("nvcc -Xcompiler -MF -Xcompiler k.d -DA", "nvcc -DA"),
            ("VAR=1 OTHER='a b' ccache nvcc -DA=1", "nvcc -DA=1"),
        ],
    )
    def test_the_forms_of_nvccs_commands(self, tmp_path, stated, bare):
        for name, text in {"a": "-DA", "b": "-DB", "nested": "--options-file a.rsp"}.items():
            (tmp_path / f"{name}.rsp").write_text(text)
        command = Command(tmp_path, tmp_path / "k.cu", f"{stated} -c k.cu -o k.o")
        assert bare_words(command) == bare.split()

    @pytest.mark.parametrize("name", ["src/k.cpp", "inc/op.hpp", "compile_commands.json"])
    def test_a_huge_file_is_refused_with_the_limit(self, project, name):
        with (project.root / name).open("a") as file:
            file.truncate(2 << 30)
        options = {"include_dirs": [project.root / "inc"], "compile_commands": project.root}
        (each,) = mneme.replay_records(project.records, mneme.Variant(project.source, **options))
        assert f"{name}: has 2.0 GiB, and the limit is " in each.result.error


class TestTheGate:
    def gate(self, project, program, status):
        options = "--variant", program, "--fail-slower", 5, "--format", "table"
        env = {"LD_LIBRARY_PATH": str(project.old)}
        return run_mneme("replay", "-rdb", project.records, *options, env=env, status=status)

    def test_it_judges_the_builds_own_library_and_names_it(self, project):
        assert str(project.new / "libk.so") in self.gate(project, project.new / "app", 1).stderr

    def test_it_refuses_to_choose_between_two(self, project):
        for name, folder in (("app", "bin"), ("libk.so", "lib")):
            (project.root / folder).mkdir()
            shutil.copy(project.new / name, project.root / folder)
        assert "and they differ" in self.gate(project, project.root / "bin" / "app", 2).stderr

    def test_a_newer_record_supersedes_the_older_and_deletes_nothing(self, project):
        record(project.records, [project.new / "app"])
        done = self.gate(project, project.new / "app", 0)
        assert f"{project.instance.kernel.path} is left out" in done.stderr
        assert len(instances(project.records)) == 2
        plan = run_mneme("tune", "-rdb", project.records, "--dry-run").stdout
        assert json.loads(plan)["record"] != str(project.instance.kernel.path)


class TestResuming:
    def search(self, project, variant, **options):
        usual = {"vary": ["block"], "block_sizes": [64], "results_dir": project.root / "results"}
        usual["save_slower"] = True
        return mneme.Search(project.instance, variant, iterations=1, **usual | options).run()

    def test_a_changed_header_or_other_checks_are_refused(self, project):
        project.compile_by()
        study = {"optuna_storage": str(project.root / "study.log")}
        self.search(project, project.source, **study)
        assert len(self.search(project, project.source, resume=True).trials) == 2
        with pytest.raises(mneme.InputError, match="searched with another --skip-check"):
            self.search(project, project.source, resume=True, skip_checks="inputs")
        project.write({"inc/op.hpp": WRONG})
        with pytest.raises(mneme.InputError, match="results: its trials ran other code"):
            self.search(project, project.source, resume=True)
        with pytest.raises(mneme.InputError, match="the study: its trials ran other code"):
            self.search(project, project.source, results_dir=project.root / "other", **study)

    def test_a_changed_library_is_refused(self, project):
        build = shutil.copytree(project.old, project.root / "build")
        self.search(project, build / "app")
        shutil.copy(project.new / "libk.so", build)
        with pytest.raises(mneme.InputError, match="its trials ran other code"):
            self.search(project, build / "app", resume=True)

    def test_a_changed_python_helper_is_refused(self, project):
        function = "from helpers.ops import op\ndef combine(x, y): y[:] = op(x, y)"
        project.write({"edit.py": function, "helpers/ops.py": "op = lambda x, y: x + y"})
        options = {"vary": None, "block_sizes": ()}
        self.search(project, project.root / "edit.py", **options)
        project.write({"helpers/ops.py": "op = lambda x, y: x - y"})
        with pytest.raises(mneme.InputError, match="its trials ran other code"):
            self.search(project, project.root / "edit.py", resume=True, **options)

    def test_the_winner_outlives_a_resume_that_fails(self, project, monkeypatch):
        project.write({"src/op.hpp": RIGHT})
        results = self.search(project, project.source).replacement
        monkeypatch.setenv("CXX", "no-such-compiler")
        with pytest.raises(mneme.MachineError):
            self.search(project, project.source, resume=True)
        assert (results / "best.json").exists()
        done = run_mneme("run", "--use", results, "--", project.old / "app", cwd=project.root)
        assert "replaced 1 of 1 launch" in done.stderr
