import re
import runpy
import sys

import pytest
import typer

import manual
from mneme import cli
from support import ROOT, only_kernel, record, run, run_mneme, tool

COMMANDS = [each.name or each.callback.__name__ for each in cli.app.registered_commands]


def test_spec_mkdocs_builds_the_site_with_doxygens_output_under_dev_index(tmp_path):
    tool("doxygen")
    pytest.importorskip("mkdocs")
    run(sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path, cwd=ROOT)
    assert (ROOT / "docs" / "dev" / "index" / "index.html").exists()
    assert "record_scope" in (tmp_path / "dev" / "index" / "annotated.html").read_text()


def options_in(text):
    return re.findall(r"^  (?:-\w+, )?(--[a-z0-9-]+)", text.partition("Records:")[2], re.M)


def test_the_cli_reference_is_what_the_code_generates():
    script = runpy.run_path(ROOT / "scripts" / "cli_reference.py")
    reference = script["PAGE"].read_text()
    assert reference == script["reference"](), "run scripts/cli_reference.py"
    for name, command in typer.main.get_command(cli.app).commands.items():
        section = reference.split(f"## {name}\n")[1].split("\n## ")[0]
        options = {max(each.opts, key=len) for each in command.params if not each.is_eager}
        assert [each for each in options if each[0] == "-" and each not in section] == []


@pytest.mark.parametrize("name", ["record", "replay", "explain", "tune"])
def test_help_shows_at_most_20_options_and_help_all_shows_each_once(name):
    common, every = (options_in(run_mneme(name, flag).stdout) for flag in ("--help", "--help-all"))
    assert {"--kernel", "--help-all"} <= set(common) < set(every)
    assert len(common) <= 20
    command = typer.main.get_command(cli.app).commands[name]
    declared = [max(each.opts, key=len) for each in command.params if each.opts[0][0] == "-"]
    assert sorted(every) == sorted([*declared, "--help"])


def test_the_readme_and_the_site_list_every_page():
    pages = {each.name for each in (ROOT / "docs").glob("*.md")} - {"index.md"}
    for listing in ("README.md", "mkdocs.yml"):
        text = (ROOT / listing).read_text()
        assert [page for page in pages if page not in text] == []


def test_every_commands_help_has_an_example():
    for command in COMMANDS:
        text = " ".join(run_mneme(command, "--help").stdout.split())
        assert re.search(f"Example: .*mneme {command} ", text), command


@pytest.fixture(scope="module")
def sandbox(app, tmp_path_factory):
    directory = manual.make_sandbox(tmp_path_factory.mktemp("manual"), app)
    record(directory / "noisy", [app, "moody"], env=manual.ENVIRONMENT)
    only_kernel(directory / "noisy").path.rename(directory / "noisy" / "123.json")
    return directory


@pytest.mark.parametrize("block", manual.blocks(on_gpu=False), ids=str)
def test_a_block_of_the_manual_runs(block, sandbox, tmp_path):
    block.run(sandbox, tmp_path)
