"""Times the chain of examples/fusion as it is, under `mneme run`, and rebuilt.

It also measures what a saved chain adds to launches that are no part of it.

python benchmarks/fusion.py
"""

import re
import tempfile
from pathlib import Path

from launchers import NVCC, microseconds, output_of

EXAMPLE = Path(__file__).parent.parent / "examples" / "fusion"
FUSED_CALL = "fused<<<Count / 256, 256>>>(x, bias, y, 1.5F, Count);"
EMPTY_LAUNCHES = """#include <chrono>
#include <cstdio>
__global__ void nothing() {}
int main() {
  nothing<<<1, 1>>>(), cudaDeviceSynchronize();
  const auto start = std::chrono::steady_clock::now();
  for (int done = 0; done < 200000; ++done) nothing<<<1, 1>>>();
  cudaDeviceSynchronize();
  const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
  printf("%.3f", time.count() / 200000);
}"""


def built(scratch: Path, name: str, text: str) -> Path:
    (source := scratch / f"{name}.cu").write_text(text)
    output_of(*NVCC, source, "-o", scratch / name)
    return scratch / name


def measure(scratch: Path) -> None:
    text = (EXAMPLE / "app.cu").read_text()
    fused = re.sub(r"scale<<<.*add<<<.*?;", FUSED_CALL, text, flags=re.S)
    app, empty = built(scratch, "app", text), built(scratch, "empty", EMPTY_LAUNCHES)
    rebuilt = built(scratch, "rebuilt", f'#include "{EXAMPLE / "fused.cu"}"\n{fused}')

    def saved(name: str, chosen: list[str], *candidate: object) -> list[object]:
        records, fast = scratch / f"{name}-records", scratch / name
        output_of("mneme", "record", "-rdb", records, *chosen, "--", app)
        output_of("mneme", "replay", "-rdb", records, *candidate, "--save", fast, "--save-slower")
        return ["mneme", "run", "--use", fast, "--"]

    variant = "--variant", EXAMPLE / "fused.cu", "--ignore", "scaled", "--ignore", "clamped"
    with_chain = saved("chain", ["-k", "scale", "--through", "add"], *variant)
    with_kernel = saved("kernel", ["-k", "scale"], "--block", 128, "--grid", "cdiv(n, 128)")
    old, replaced, new = microseconds(app), microseconds(*with_chain, app), microseconds(rebuilt)
    print(
        f"{old} us as it is, {replaced} us replaced, {new} us rebuilt ({replaced / new - 1:+.1%})"
    )
    alone, kernel, chain = (microseconds(*each, empty) for each in ([], with_kernel, with_chain))
    print(
        f"another launch: {alone} us alone, {kernel} us beside a kernel, {chain} us beside a chain"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        measure(Path(directory))
