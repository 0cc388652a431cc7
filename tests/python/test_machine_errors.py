"""What a machine lacks is named, with its remedy."""

import sys
from types import SimpleNamespace

import pytest

import mneme
from mneme._support.installation import cupti_libraries
from mneme.devices.cuda import device as cuda_device
from mneme.devices.cuda import driver as cuda_driver
from support import FIXTURES, record, run, run_mneme, tool

STARTING_CUDA = """
import ctypes, json, os, pathlib, sys
config = pathlib.Path(os.environ["MNEME_RECORDER_CONFIG"])
config.write_text(json.dumps(json.loads(config.read_text()) | {"cupti_libraries": sys.argv[1:]}))
ctypes.CDLL(os.environ["CUDA_INJECTION64_PATH"]).InitializeInjection()
"""


def driver_in(directory, version):
    """The environment that finds a driver of that version, whose other functions all fail."""
    source = f"""
    static int fail() {{ return 1; }}
    extern "C" int cuDriverGetVersion(int *version) {{ *version = {version}; return 0; }}
    extern "C" int cuGetProcAddress_v2(const char *, int (**found)(), int version) {{
      *found = fail;
      return version > {version};
    }}"""
    library = directory / "libcuda.so.1"
    run(tool("c++"), "-shared", "-fPIC", "-xc++", "-", "-o", library, input=source)
    return {"LD_LIBRARY_PATH": str(directory)}


@pytest.mark.parametrize(
    ("version", "message"),
    [
        (12020, "for CUDA 12.2, which is too old; install one for CUDA 12.4 or later, version 550"),
        (12040, "CUPTI for CUDA 12 was not found; install the extra `mneme-gpu[cuda12]`"),
        (13000, "CUPTI for CUDA 13 was not found; install it with `pip install nvidia-cuda-cupti`"),
    ],
)
def test_recording_with_an_old_driver_or_without_its_cupti(records, tmp_path, version, message):
    """Under a driver for CUDA 12, the CUPTI of CUDA 13 is there and must not be taken."""
    cupti = "absent" if version >= 13000 else cupti_libraries()[0]
    command = [sys.executable, "-c", STARTING_CUDA, cupti]
    assert message in record(records, command, env=driver_in(tmp_path, version)).stderr


def test_replaying_without_a_gpu():
    done = run_mneme(
        "replay", "-rdb", FIXTURES / "cuda", env={"CUDA_VISIBLE_DEVICES": ""}, status=3
    )
    assert "; install one for CUDA 12.4" in done.stderr or "; see that `nvidia-smi`" in done.stderr


def test_replaying_with_an_old_driver(monkeypatch):
    results = cuda_driver.cu.CUresult
    old = SimpleNamespace(
        CUresult=results, cuDriverGetVersion=lambda: (results.CUDA_SUCCESS, 12020)
    )
    monkeypatch.setattr(cuda_driver, "cu", old)
    with pytest.raises(mneme.MachineError, match=r"CUDA 12\.2, which is too old; install one"):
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
