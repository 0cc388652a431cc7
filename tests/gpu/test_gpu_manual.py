"""The tutorials, and those blocks of the manual that need a GPU."""

import re
import shutil

import pytest

import manual
from support import ROOT, needs, run, tool


@pytest.fixture(scope="module")
def sandbox(variant_program, tmp_path_factory):
    return manual.make_sandbox(tmp_path_factory.mktemp("manual"), variant_program)


def as_case(block):
    """Nsight Compute needs the whole GPU, and whether a candidate is saved depends on its time."""
    alone = re.search("^ncu |--save|--results-dir", block.text, re.M)
    return pytest.param(block, marks=[pytest.mark.whole_gpu] if alone else [], id=str(block))


@pytest.mark.parametrize("block", [as_case(each) for each in manual.blocks(on_gpu=True)])
def test_a_block_of_the_manual_runs(block, sandbox, tmp_path):
    block.run(sandbox, tmp_path)


def follow(page, example, directory):
    shutil.copytree(ROOT / "examples" / example, directory, dirs_exist_ok=True)
    printed = ""
    for block in re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S):
        done = run("bash", "-ec", block, cwd=directory)
        printed += f"{block}{done.stdout}{done.stderr}\n"
    print(printed)  # For the page's figures.
    return printed


@needs("torch")
@needs("triton")
@pytest.mark.whole_gpu
def test_the_tutorial_for_pytorch_ends_with_a_faster_kernel(tmp_path):
    printed = follow("tutorial-pytorch.md", "pytorch", tmp_path)
    verdicts = re.findall(r"^(NOT VERIFIED|verified):", printed, re.M)
    assert verdicts == ["verified", "verified", "NOT VERIFIED"]
    assert re.search("6 trials: (3 verified|3 failed_verification), 3 [vf]", printed)
    assert "Launch fused.py:with_triton with BLOCK=2048" in printed
    assert re.search(r"replaced (3,9\d\d|4,00\d) of 4,002 chains", printed), printed
    assert re.search(r"(?s)replaced 0 of 10 chains.*not seen to free an intermediate", printed)
    first, second = re.findall(r"gradients (\S+)", printed)
    assert first == second


@pytest.mark.whole_gpu
def test_the_tutorial_runs_and_keeps_the_programs_result(tmp_path):
    tool("nvcc")
    printed = follow("tutorial.md", "heat", tmp_path)
    totals = re.findall(r"total heat (\S+)", printed)
    assert (len(totals), len(set(totals))) == (7, 1)
    assert re.search(r"1\. at diffuse.cuh:1\d.* sectors for each request, where 4 would", printed)
    assert "exit status: 0 alone, 0 replaced" in printed
    assert "replaced 2,000 of 2,000 launches of diffuse" in printed
    assert printed.count("NOT VERIFIED") == 2
    assert printed.count("that looks like rounding\n  it would pass with --rounding") == 1
    assert "Launch it with <<<" in printed
