import re
import sys

import pytest

from support import ROOT, record, run, run_mneme, tool


def test_spec_mkdocs_builds_the_site_with_doxygens_output_under_dev_index(tmp_path):
    tool("doxygen")
    pytest.importorskip("mkdocs")
    run(sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path, cwd=ROOT)
    assert (ROOT / "docs" / "dev" / "index" / "index.html").exists()
    assert "record_scope" in (tmp_path / "dev" / "index" / "annotated.html").read_text()


def test_the_cli_reference_names_every_option():
    reference = (ROOT / "docs" / "cli.md").read_text()
    commands = re.findall(r"^  (\w+) ", run_mneme("--help").stdout.split("Commands:")[1], re.M)
    assert "replay" in commands
    for command in commands:
        assert f"mneme {command}" in reference
        options = set(re.findall(r"(?<= )--[a-z-]+", run_mneme(command, "--help").stdout))
        assert [option for option in options if option not in reference] == []


def test_the_python_references_first_example_runs(app, records):
    record(records, [app, "moody", "0.5"])
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text(), re.S)[1]
    assert "verified: True" in run(sys.executable, "-c", example, cwd=records.parent).stdout
