"""Runs the core of the GPU tests as if the driver were one for CUDA 12.

`python tests/old_driver.py 12.4 [PYTEST_OPTION]...` needs a GPU, and the extra `cuda12` with the
CUPTI of that version. The programs are still built by nvcc 13.
"""

import ctypes
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from mneme._support.installation import cupti_libraries
from support import GPU_PROGRAMS, ROOT

CORE = [
    "tests/gpu/test_features.py",
    "tests/gpu/test_graphs.py",
    "tests/gpu/test_shared_gpu.py",
    "tests/gpu/test_gpu_checks.py::test_a_read_past_a_constant_table_fails_unless_waived",
    "tests/gpu/test_concurrency.py::test_a_capture_waits_for_a_200_ms_producer",
    "tests/gpu/test_concurrency.py::test_the_survey_counts_the_nodes_of_graphs",
    "tests/gpu/test_faults.py::test_a_fault_reaches_the_program_and_is_reproduced",
]


def main(version, *options):
    major, minor = map(int, version.split("."))
    cupti, number = next(each for each in cupti_libraries() if each.endswith(".12")), ctypes.c_int()
    ctypes.CDLL(cupti).cuptiGetVersion(ctypes.byref(number))
    print(f"The driver is capped at CUDA {version}, and CUPTI is 12.{number.value - 18}.")
    with tempfile.TemporaryDirectory() as scratch:
        library = Path(scratch, "old_driver.so")
        build = ["c++", "-O2", "-shared", "-fPIC", GPU_PROGRAMS / "old_driver.cpp", "-o", library]
        subprocess.run(build, check=True)
        cap = {"LD_PRELOAD": str(library), "OLD_DRIVER_VERSION": str(1000 * major + 10 * minor)}
        command = [sys.executable, "-m", "pytest", *CORE, *options]
        return subprocess.run(command, cwd=ROOT, env=os.environ | cap).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
