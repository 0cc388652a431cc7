"""What a machine lacks is named, with its remedy."""

import sys
from types import SimpleNamespace

import pytest

import mneme
from mneme.devices.cuda import device as cuda_device
from mneme.devices.cuda import driver as cuda_driver
from support import FIXTURES, record, run, run_mneme, tool

STARTING_CUDA = """
import ctypes, json, os, pathlib, sys
config = pathlib.Path(os.environ["MNEME_RECORDER_CONFIG"])
if sys.argv[1:]:
    config.write_text(json.dumps(json.loads(config.read_text()) | {"cupti_libraries": ["absent"]}))
ctypes.CDLL(os.environ["CUDA_INJECTION64_PATH"]).InitializeInjection()
"""


def driver_in(directory, version):
    """The environment that finds a driver which can tell its version, and nothing else."""
    source = (
        f'extern "C" int cuDriverGetVersion(int *version) {{ *version = {version}; return 0; }}'
    )
    library = directory / "libcuda.so.1"
    run(tool("c++"), "-shared", "-fPIC", "-xc++", "-", "-o", library, input=source)
    return {"LD_LIBRARY_PATH": str(directory)}


def test_recording_with_an_old_driver(records, tmp_path):
    done = record(records, [sys.executable, "-c", STARTING_CUDA], env=driver_in(tmp_path, 12040))
    assert "for CUDA 12.4, which is too old; install one for CUDA 13, version 580" in done.stderr


def test_recording_without_cupti(records):
    done = record(records, [sys.executable, "-c", STARTING_CUDA, "without CUPTI"])
    assert "CUPTI was not found; install it with `pip install nvidia-cuda-cupti`" in done.stderr


def test_replaying_without_a_gpu():
    done = run_mneme(
        "replay", "-rdb", FIXTURES / "cuda", env={"CUDA_VISIBLE_DEVICES": ""}, status=3
    )
    assert "; install one for CUDA 13" in done.stderr or "; see that `nvidia-smi`" in done.stderr


def test_replaying_with_an_old_driver(monkeypatch):
    results = cuda_driver.cu.CUresult
    old = SimpleNamespace(
        CUresult=results, cuDriverGetVersion=lambda: (results.CUDA_SUCCESS, 12080)
    )
    monkeypatch.setattr(cuda_driver, "cu", old)
    with pytest.raises(mneme.MachineError, match=r"CUDA 12\.8, which is too old; install one"):
        cuda_driver.device_count()


def test_replaying_on_another_architecture(monkeypatch):
    monkeypatch.setattr(cuda_device, "device_count", lambda: 1)
    monkeypatch.setattr(cuda_device, "architecture_of", lambda _: "sm_80")
    with pytest.raises(mneme.MachineError, match="sm_90, and this machine has sm_80; replay it on"):
        cuda_device.suitable_devices("sm_90", 0)


def test_searching_without_optuna(tmp_path):
    (tmp_path / "optuna.py").write_text("raise ImportError")
    words = "tune", "-rdb", FIXTURES / "chunked", "--sampler", "tpe"
    done = run_mneme(*words, env={"PYTHONPATH": str(tmp_path)}, cwd=tmp_path, status=3)
    assert "install the extra `mneme-gpu[optuna]`" in done.stderr
