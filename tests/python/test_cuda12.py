"""What Mneme does for a driver for CUDA 12, as far as that can be seen without a GPU."""

import sys
from pathlib import Path

import pytest

from mneme import _core
from mneme._support import installation
from mneme._support.installation import RECORDER_LIBRARY, cupti_libraries, toolkits
from mneme.building.tools import find_tool
from mneme.errors import MachineError
from support import run


@pytest.fixture
def driver_12(monkeypatch):
    monkeypatch.setattr(installation, "driver_version", lambda: 12040)


def recorders_ptx():
    library = RECORDER_LIBRARY.read_bytes()
    start = library.index(b"\n.version ")
    return library[start : library.index(b"\0", start)]


@pytest.mark.parametrize(
    ("ptx", "options"),
    [
        (recorders_ptx, []),
        (_core.replay_kernels_ptx, []),
        (_core.trace_patches_ptx, ["--compile-as-tools-patch"]),
    ],
    ids=["recorder", "replay", "tracer"],
)
@pytest.mark.usefixtures("driver_12")
def test_the_embedded_ptx_assembles_for_volta_with_cuda_12(tmp_path, ptx, options):
    try:
        ptxas = find_tool("ptxas")
    except MachineError as error:
        pytest.skip(str(error))
    assert "release 12." in run(ptxas, "--version").stdout
    (tmp_path / "code.ptx").write_bytes(ptx())
    run(ptxas, "-arch=sm_70", *options, "code.ptx", "-o", "code.cubin", cwd=tmp_path)
    assert b"mneme" in (tmp_path / "code.cubin").read_bytes()


def make(root, *files):
    for name in files:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch(0o755)
    return root


def test_tools_and_cupti_are_chosen_by_the_driver_and_the_gpu(tmp_path, monkeypatch):
    new = make(tmp_path / "13", "bin/ptxas", "bin/nvprune", "lib64/libcudart.so.13")
    make(new, "lib64/libcupti.so.13")
    make(tmp_path / "site/nvidia", "cuda_nvcc/bin/ptxas", "cuda_cupti/lib/libcupti.so.12")
    monkeypatch.setenv("CUDA_HOME", str(new))
    monkeypatch.setenv("PATH", str(new / "bin"))
    monkeypatch.setattr(sys, "path", [str(tmp_path / "site")])
    for version, is_volta, major in ((13000, False, 13), (12040, False, 12), (13000, True, 12)):
        monkeypatch.setattr(installation, "driver_version", lambda given=version: given)
        monkeypatch.setattr(installation, "_has_volta", lambda given=is_volta: given)
        assert find_tool("ptxas").is_relative_to(new) == (new in toolkits()) == (major == 13)
        assert Path(cupti_libraries()[0]).name == f"libcupti.so.{12 if is_volta else 13}"
    with pytest.raises(MachineError, match=r"mneme-gpu\[cuda12\]"):
        find_tool("nvprune")
