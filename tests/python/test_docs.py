import re
import sys

import pytest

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


def test_the_cli_reference_names_every_option():
    reference = (ROOT / "docs" / "cli.md").read_text()
    assert "replay" in COMMANDS
    for command in COMMANDS:
        assert f"mneme {command}" in reference
        options = set(re.findall(r"(?<= )--[a-z-]+", run_mneme(command, "--help").stdout))
        assert [option for option in options if option not in reference] == []


def test_long_help_has_groups_with_the_common_options_first():
    for command in ("record", "replay", "tune"):
        text = run_mneme(command, "--help").stdout
        groups = re.findall(r"^(\w[\w ]*):\n((?:  .*\n)+)", text, re.M)
        groups = [each for each in groups if each[0] != "Arguments"]
        assert (groups[0][0], groups[-1][0]) == ("Common options", "Other options")
        assert "--kernel" in groups[0][1]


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
