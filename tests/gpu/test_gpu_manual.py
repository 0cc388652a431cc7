"""The tutorial, and those blocks of the manual that need a GPU."""

import re
import shutil

import pytest

import manual
from support import ROOT, run, tool


@pytest.fixture(scope="module")
def sandbox(variant_program, tmp_path_factory):
    return manual.make_sandbox(tmp_path_factory.mktemp("manual"), variant_program)


@pytest.mark.whole_gpu  # Nsight Compute needs that.
@pytest.mark.parametrize("block", manual.blocks(on_gpu=True), ids=str)
def test_a_block_of_the_manual_runs(block, sandbox, tmp_path):
    block.run(sandbox, tmp_path)


@pytest.mark.whole_gpu
def test_the_tutorial_runs_and_keeps_the_programs_result(tmp_path):
    tool("nvcc")
    shutil.copytree(ROOT / "examples" / "heat", tmp_path, dirs_exist_ok=True)
    printed = ""
    for block in re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S):
        done = run("bash", "-ec", block, cwd=tmp_path)
        printed += f"{block}{done.stdout}{done.stderr}\n"
    print(printed)  # For the page's figures.
    totals = re.findall(r"total heat (\S+)", printed)
    assert (len(totals), len(set(totals))) == (4, 1)
    assert printed.count("NOT VERIFIED") == 2
    assert printed.count("that looks like rounding; it would pass with --rtol") == 1
    assert "Launch it with <<<" in printed
