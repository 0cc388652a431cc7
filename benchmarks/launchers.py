"""Times each kernel of examples/launchers: as it is, under `mneme run`, and rebuilt.

python benchmarks/launchers.py
"""

import re
import subprocess
import tempfile
import time
from pathlib import Path

EXAMPLE = Path(__file__).parent.parent / "examples" / "launchers"
HANDLE = "[] { static cublasHandle_t own; if (!own) cublasCreate(&own); return own; }()"
#: For each kernel: its launcher's file and name, the call in a rebuilt program, and options.
LAUNCHERS = {
    "total": ("two_passes.cu", "twoPasses", "x, out, n, nullptr", []),
    "sgemm": ("with_cublas.cu", "withCublas", f"{HANDLE}, a, b, c, m, n, k", ["--rounding"]),
    "transpose": ("with_maps.cu", "withMaps", "in, out, rows, columns", []),
}
NVCC = "nvcc", "-O3", "-arch=sm_90a", "-lineinfo", "-w"


def output_of(*command: object) -> str:
    words = list(map(str, command))
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def microseconds(*command: object) -> float:
    """The least of three runs."""
    return min(float(output_of(*command).split()[-1]) for _ in range(3))


def measure(kernel: str, scratch: Path) -> str:
    file, name, arguments, options = LAUNCHERS[kernel]
    app, rebuilt, records, fast = (scratch / each for each in ("app", "new", kernel, f"{name}.d"))
    text = re.sub(rf"{kernel}<<<.*?;", f"{name}({arguments});", (EXAMPLE / "app.cu").read_text())
    (source := scratch / "new.cu").write_text(f'#include "{EXAMPLE / file}"\n{text}')
    output_of(*NVCC, source, "-o", rebuilt, "-lcublas", "-lcuda")
    output_of("mneme", "record", "-rdb", records, "-mr", 1, "--", app, kernel)
    started, variant = time.monotonic(), f"{EXAMPLE / file}:{name}"
    output_of("mneme", "replay", "-rdb", records, "--variant", variant, "--save", fast, *options)
    seconds = time.monotonic() - started
    commands = (app,), ("mneme", "run", "--use", fast, "--", app), (rebuilt,)
    old, replaced, new = (microseconds(*each, kernel) for each in commands)
    return (
        f"{kernel}: {old} us as it is, {replaced} us replaced, {new} us rebuilt "
        f"({replaced / new - 1:+.1%}); built, verified and saved in {seconds:.0f} s"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        output_of(*NVCC, EXAMPLE / "app.cu", "-o", Path(directory, "app"))
        for each in LAUNCHERS:
            print(measure(each, Path(directory)), flush=True)
